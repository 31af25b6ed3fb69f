"""List the rows that have a conversation."""

from __future__ import annotations

import argparse
from functools import partial

from ...api.handles import overview
from ...errors import StateError
from ...orm.keys import Key
from .. import options, tables
from ..database import on_rows
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_owner(parser)
    options.add_limit(parser)
    options.add_json(parser)


@on_rows("Cannot list")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    chosen = rows.of_owner(arguments.owner)
    running = set(rows.keys(rows.running, *chosen))
    records = rows.each(partial(_record, rows, running), *chosen)
    found = tables.first(records, arguments.limit, as_json=arguments.json)
    tables.show(found, as_json=arguments.json, empty="No conversations.")


def _record(rows: Rows, running: set[Key], row: Row) -> tables.Record:
    named = {"key": row.key, **({"owner": row.owner} if rows.owner else {})}
    try:
        seen = overview(row.agent)
    except StateError:
        unknown = dict.fromkeys(("messages", "total_tokens", "cost", "last_active"))
        return {**named, **unknown, "status": "unreadable"}
    states = {
        "running": row.key in running,
        "unfinished": seen.unfinished,
        "awaiting_approval": seen.pending,
        "awaiting_result": seen.deferred,
    }
    return {
        **named,
        "messages": seen.messages,
        "total_tokens": seen.usage.total_tokens,
        "cost": seen.usage.cost,
        "last_active": seen.last_active,
        "status": next((name for name, holds in states.items() if holds), "idle"),
    }
