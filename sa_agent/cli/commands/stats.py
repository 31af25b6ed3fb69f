"""Count messages, tokens, cost and tool calls."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from ...orm.keys import Key
from ...state.record import Record
from .. import options, tables
from ..database import on_rows
from ..rows import Row, Rows

_GROUPS = ("agent", "owner", "model", "hour", "day")
_TOTALS = ("messages", "input_tokens", "output_tokens", "total_tokens", "cost", "tool_calls")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    about = f"any of {', '.join(_GROUPS)}, as in --by owner,day; agent is the row"
    parser.add_argument("--by", type=_groups, action="extend", default=[], help=about)
    options.add_owner(parser)
    options.add_filters(parser)
    options.add_json(parser)


def _groups(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in _GROUPS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(_GROUPS)}")
    return names


@on_rows("Cannot count")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    by = list(dict.fromkeys(arguments.by))
    if "owner" in by:
        rows.owner_column()
    count = _in_python if rows.binding.schema.history is None else _in_sql
    found = [
        {**record, "day": record["day"].date()} if "day" in by else record
        for record in count(rows, by, arguments)
    ]
    tables.show(found, as_json=arguments.json, empty="No messages.")


def _in_sql(rows: Rows, by: list[str], arguments: argparse.Namespace) -> Iterator[tables.Record]:
    rows.require_schema()
    statement = rows.queries.stats(by, **options.filters(arguments))
    with rows.session() as session:
        found = session.execute(statement.where(*rows.of_owner(arguments.owner))).all()
    parts = len(rows.key_columns)
    for values in map(iter, found):
        yield {
            name: Key(tuple(islice(values, parts))) if name == "agent" else next(values)
            for name in (*by, *_TOTALS)
        }


def _in_python(rows: Rows, by: list[str], arguments: argparse.Namespace) -> Iterator[tables.Record]:
    from ...stores.statistics import totals

    records = rows.each(partial(_records, arguments), *rows.of_owner(arguments.owner))
    for found in totals(chain.from_iterable(records), by):
        yield found.group | {name: getattr(found, name) for name in _TOTALS}


def _records(arguments: argparse.Namespace, row: Row) -> list[Record]:
    common: dict[str, Any] = {"agent": row.key, "owner": row.owner, "id": "", "conversation": ""}
    counted = ("created_at", "model", "usage", "tool_calls")
    return [
        Record(kind="message", **common, **{name: getattr(message, name) for name in counted})
        for message in row.agent.messages(superseded=True, **options.filters(arguments))
    ]
