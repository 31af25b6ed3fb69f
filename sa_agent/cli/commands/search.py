"""Find the messages that hold some text, in any letter case."""

from __future__ import annotations

import argparse
import re
from functools import partial
from itertools import chain
from typing import Any

from .. import options, tables
from ..database import on_rows
from ..errors import UsageError
from ..rows import Condition, Row, Rows

_AROUND = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("query", metavar="QUERY", help="plain text: no character is special")
    options.add_owner(parser)
    options.add_filters(parser)
    options.add_limit(parser)
    options.add_json(parser)


@on_rows("Cannot search")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    if not arguments.query.strip():
        raise UsageError("QUERY is empty.")
    chosen = rows.of_owner(arguments.owner) + _may_match(rows, arguments.query)
    matches = chain.from_iterable(rows.each(partial(_matches, arguments), *chosen))
    found = tables.first(matches, arguments.limit, as_json=arguments.json)
    tables.show(found, as_json=arguments.json, empty="No message holds that.")


def _may_match(rows: Rows, query: str) -> list[Condition]:
    """Spares reading every row. Databases agree with Python only on the case of ASCII."""
    longest = max(re.findall("[ -~]+", query), key=len, default="")
    if rows.binding.schema.history is None or rows.binding.spec.is_encrypted or not longest:
        return []
    holds = rows.queries.Message.text.icontains(longest, autoescape=True)
    return [rows.queries._has_message(holds)]


def _matches(arguments: argparse.Namespace, row: Row) -> list[dict[str, Any]]:
    pattern = re.compile(re.escape(arguments.query), re.IGNORECASE)
    return [
        {
            "key": row.key,
            "seq": message.seq,
            "created_at": message.created_at,
            "role": message.role,
            "text": message.text if arguments.json else _excerpt(match),
        }
        for message in row.agent.messages(**options.filters(arguments))
        if (match := pattern.search(message.text))
    ]


def _excerpt(match: re.Match[str]) -> str:
    start, end = max(match.start() - _AROUND, 0), match.end() + _AROUND
    text = " ".join(match.string[start:end].split())
    return f"{'...' if start else ''}{text}{'...' if end < len(match.string) else ''}"
