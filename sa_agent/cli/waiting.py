"""What the commands that list waiting calls have in common."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from itertools import chain

from ..api.handles import Handle
from . import options, tables
from .rows import Condition, Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    options.add_owner(parser)
    options.add_json(parser)


def calls(
    rows: Rows,
    arguments: argparse.Namespace,
    having: Condition,
    read: Callable[[Handle], Sequence[object]],
    *more_fields: str,
) -> list[tables.Record]:
    """Those that ``read`` gives of each chosen row, oldest first."""
    fields = ("id", "requested_at", "name", "args", *more_fields)

    def of(row: Row) -> list[tables.Record]:
        return [
            {"key": row.key, **{name: getattr(call, name) for name in fields}}
            for call in read(row.agent)
        ]

    found = rows.each_chosen(of, arguments.key, arguments.owner, having)
    return sorted(chain.from_iterable(found), key=lambda call: call["requested_at"])
