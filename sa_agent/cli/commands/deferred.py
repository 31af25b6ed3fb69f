"""List the tool calls that wait for a result."""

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


@on_rows("Cannot list the deferred calls")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    calls = rows.each_chosen(_calls, arguments.key, arguments.owner, rows.queries.awaiting_result)
    found = sorted(chain.from_iterable(calls), key=lambda call: call["requested_at"])
    tables.show(found, as_json=arguments.json, empty="Nothing waits for a result.")


def _calls(row: Row) -> list[tables.Record]:
    fields = ("id", "requested_at", "name", "args")
    return [
        {"key": row.key, **{name: getattr(call, name) for name in fields}}
        for call in row.agent.deferred()
    ]
