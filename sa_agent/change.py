"""One thing that a tool wrote to the database, or would."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, TypeAlias

Action: TypeAlias = Literal["insert", "update", "delete", "statement"]

_PLAIN_KEY = re.compile(r"[\w.@/+-]+|\[[\w ]+\]")


@dataclass(frozen=True, slots=True)
class Change:
    """One column of one row. Its values are JSON data, and a key of several columns is a list.

    A ``statement`` has its ``sql``, ``parameters`` and count of ``rows`` in ``new``. Any change
    with no ``column`` and a number in ``new`` stands for that many rows past the limit.
    """

    action: Action
    table: str | None
    key: Any = None
    column: str | None = None
    old: Any = None
    new: Any = None

    def __str__(self) -> str:
        return describe([self])[0]


def describe(changes: Iterable[Change]) -> list[str]:
    """A line for each row, as in ``orders 7: refunded 0 → 500``."""
    lines = []
    for (action, table, key), group in groupby(changes, lambda c: (c.action, c.table, c.key)):
        cells = []
        for change in group:
            if change.column is None:
                lines.append(_without_row(change))
            else:
                values = {"insert": [change.new], "delete": [change.old]}
                shown = values.get(action, [change.old, change.new])
                cells.append(f"{change.column} {' → '.join(map(_quoted, shown))}")
        if cells:
            verb = "" if action == "update" else f"{action} "
            lines.append(f"{verb}{table} {_name(key)}: {', '.join(cells)}")
    return lines


def _without_row(change: Change) -> str:
    if isinstance(change.new, int):
        return f"{change.table or 'SQL'}: {change.new:,} more {change.action}s"
    sql, parameters, rows = (change.new[name] for name in ("sql", "parameters", "rows"))
    given = f" with {_quoted(parameters)}" if parameters else ""
    count = "" if rows is None else f" ({rows:,} row{'' if rows == 1 else 's'})"
    return f"statement: {' '.join(sql.split())}{given}{count}"


def _name(key: Any) -> str:
    return key if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else _quoted(key)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
