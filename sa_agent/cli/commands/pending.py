"""List the tool calls that wait for approval."""

from __future__ import annotations

import argparse
from itertools import chain

from .. import options, tables
from ..database import on_rows
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    options.add_owner(parser)
    options.add_json(parser)


@on_rows("Cannot list the approvals")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    waiting = rows.queries.awaiting_approval
    calls = rows.each_chosen(_calls, arguments.key, arguments.owner, waiting)
    found = sorted(chain.from_iterable(calls), key=lambda call: call["requested_at"])
    if not arguments.json:
        found = tables.without_blank(found, "actor", "expires_at")
    tables.show(found, as_json=arguments.json, empty="Nothing waits for approval.")


def _calls(row: Row) -> list[tables.Record]:
    fields = ("id", "requested_at", "name", "args", "actor", "expires_at")
    return [
        {"key": row.key, **{name: getattr(approval, name) for name in fields}}
        for approval in row.agent.pending()
    ]
