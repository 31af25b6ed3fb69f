"""Records as a table to read, or as JSON."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..formats.controls import spell_out
from ..orm.keys import Key
from ..state.encoding import dumps
from . import terminal

if TYPE_CHECKING:
    from rich.table import Table

Record = Mapping[str, Any]

#: How many records a table has unless told otherwise.
PAGE = 100
_NARROWEST = 35
_TITLES = {"total_tokens": "tokens", "input_tokens": "in", "output_tokens": "out"}


def first(records: Iterable[Record], limit: int | None, *, as_json: bool) -> list[Record]:
    """A person gets a page; a script gets everything, unless it gives a limit."""
    if limit is not None or as_json:
        return list(islice(records, limit))
    found = list(islice(records, PAGE + 1))
    if len(found) > PAGE:
        terminal.warn(f"These are the first {PAGE}. For more, pass --limit or --json.")
    return found[:PAGE]


def show(records: Sequence[Record], *, as_json: bool, empty: str) -> None:
    if as_json:
        terminal.say_json([jsonable(record) for record in records])
        return
    if not records:
        terminal.say(empty)
        return
    from rich.cells import cell_len

    lines = _rendered(_side_by_side(records), sys.maxsize)
    if (width := terminal.width()) and max(map(cell_len, lines)) > width:
        lines = _rendered(_one_by_one(records), max(width, _NARROWEST))
    terminal.say("\n".join(lines))


def _side_by_side(records: Sequence[Record]) -> Table:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for name in records[0]:
        numbers = name != "owner" and any(isinstance(r[name], int | Decimal) for r in records)
        table.add_column(_title(name), justify="right" if numbers else "left", no_wrap=True)
    for record in records:
        table.add_row(*(cell(record[name]) for name in records[0]))
    return table


def _one_by_one(records: Sequence[Record]) -> Table:
    """For a table that is wider than the terminal."""
    from rich.table import Column, Table

    table = Table(Column(no_wrap=True), Column(overflow="fold"), box=None, pad_edge=False)
    table.show_header = False
    for at, record in enumerate(records):
        if at:
            table.add_row()
        for name, value in record.items():
            table.add_row(_title(name), cell(value))
    return table


def _rendered(table: Table, width: int) -> list[str]:
    """Plain text, in which nothing that was stored is read as markup or an emoji's name."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    lines = console.render_lines(table, console.options.update_width(width), pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _title(name: str) -> str:
    return _TITLES.get(name, name).replace("_", " ").upper()


def jsonable(record: Record) -> dict[str, Any]:
    return {name: item.plain if isinstance(item, Key) else item for name, item in record.items()}


def cell(value: Any) -> str:
    """On one line, with nothing left out."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, Decimal):
        return f"${value:,.4f}"
    return spell_out(dumps(value) if isinstance(value, dict | list) else str(value), also="\t\n")


def without_blank(records: list[Record], *names: str) -> list[Record]:
    """Less those of these columns that no record has a value in."""
    blank = {name for name in names if all(record[name] is None for record in records)}
    return [{name: v for name, v in record.items() if name not in blank} for record in records]
