"""What one run of a tool wrote, in full, and the `Change` objects that are kept of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..change import Action, Change
from .values import shown

#: The most rows that are listed for one table and action. The rest are counted.
MOST_ROWS = 100
MASKED = "[masked]"


@dataclass(frozen=True, slots=True)
class Cell:
    column: str
    old: Any
    new: Any
    is_masked: bool = False
    #: Whether its value is not the tool's choice: a default's, an ``onupdate``'s or a version's.
    is_automatic: bool = False
    #: Whether the tool's ``generated=`` names it.
    is_generated: bool = False
    is_unique: bool = False
    #: The table and column of its foreign key.
    refers_to: tuple[str, str] | None = None


@dataclass(frozen=True, slots=True)
class RowWrite:
    action: Action
    table: str
    #: Each has its value as ``new``.
    key: list[Cell]
    cells: list[Cell]


@dataclass(frozen=True, slots=True)
class StatementWrite:
    table: str | None
    sql: str
    #: One list for each execution.
    parameters: list[list[Cell]]
    rows: int | None
    is_masked: bool
    action: Action = field(default="statement", init=False)


Write: TypeAlias = RowWrite | StatementWrite


def changes_of(writes: Iterable[Write]) -> list[Change]:
    changes: list[Change] = []
    counts: Counter[tuple[Action, str | None]] = Counter()
    for write in writes:
        counts[write.action, write.table] += 1
        if counts[write.action, write.table] <= MOST_ROWS:
            changes += _of_row(write) if isinstance(write, RowWrite) else [_of_statement(write)]
    over = ((kind, count - MOST_ROWS) for kind, count in counts.items() if count > MOST_ROWS)
    return [*changes, *(Change(action, table, new=more) for (action, table), more in over)]


def _of_row(write: RowWrite) -> Iterator[Change]:
    parts = [_value(cell, cell.new) for cell in write.key]
    key = parts[0] if len(parts) == 1 else parts
    for cell in write.cells:
        old, new = _value(cell, cell.old), _value(cell, cell.new)
        yield Change(write.action, write.table, key, cell.column, old, new)


def _value(cell: Cell, value: Any) -> Any:
    return MASKED if cell.is_masked and value is not None else shown(value)


def _of_statement(write: StatementWrite) -> Change:
    about: Mapping[str, Any]
    if write.is_masked:  # a secret may be in the text, or in a parameter of any name
        about = {"sql": MASKED, "parameters": None}
    else:
        sets = [{c.column: shown(c.new) for c in cells} for cells in write.parameters[:MOST_ROWS]]
        about = {"sql": shown(write.sql), "parameters": shown(sets[0] if len(sets) == 1 else sets)}
    return Change("statement", write.table, new={**about, "rows": write.rows})
