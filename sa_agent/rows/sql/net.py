"""From all the writes of a run to what they come to, row by row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, Table, UniqueConstraint

from ...change import Action
from ...state.encoding import digest
from ..values import plain
from ..writes import Cell, RowWrite, StatementWrite, Write
from .flushed import Touch, is_set_on_update
from .images import Source, Values, name_of
from .named import NamedColumns


@dataclass(frozen=True)
class Rules:
    masked: NamedColumns
    generated: NamedColumns
    #: The names of a table's columns that hold conversations. All, if it is an agent's own.
    private: Callable[[Table], frozenset[str]]
    #: The version counters that the ORM keeps, by table and column.
    versions: Collection[tuple[str, str]]

    def columns(self, table: Table) -> list[Column[Any]]:
        private = self.private(table)
        return [column for column in table.c if column.name not in private]


@dataclass
class NetRow:
    source: Source
    #: As it was first seen, and as it is now.
    first_key: Values
    key: Values
    existed: bool
    exists: bool = True
    #: If it ``existed`` too, it was deleted first.
    is_inserted: bool = False
    old: Values = field(default_factory=dict)
    given: Values = field(default_factory=dict)
    new: Values = field(default_factory=dict)


def folded(log: Iterable[Touch | StatementWrite]) -> list[NetRow | StatementWrite]:
    """In the order of each one's first write."""
    items: list[NetRow | StatementWrite] = []
    rows: dict[tuple[Source, tuple[str, ...]], NetRow] = {}
    for touch in log:
        if isinstance(touch, StatementWrite):
            items.append(touch)
            continue
        if (row := rows.pop((touch.source, name_of(touch.key)), None)) is None:
            items.append(
                row := NetRow(touch.source, touch.key, touch.key, touch.action != "insert")
            )
        row.exists, row.given = touch.action != "delete", row.given | touch.given
        row.is_inserted |= touch.action == "insert"
        row.old = touch.old | row.old if row.existed else {}
        if touch.action == "update":
            moved = {n: v for n, v in touch.given.items() if n in touch.key and v is not None}
            row.key = touch.key | moved
        rows[touch.source, name_of(row.key)] = row
    return items


def writes_of(items: Sequence[NetRow | StatementWrite], rules: Rules) -> list[Write]:
    rows = [item for item in items if isinstance(item, NetRow)]
    tables = {table: _Cells(table, rules) for table in {row.source.table for row in rows}}
    for group in _alike(row for row in rows if row.exists):
        first = group[0]
        names = [*first.old] if first.existed else [*tables[first.source.table].columns]
        # To lock takes the right to update, which a ledger may not give.
        found = first.source.each([row.key for row in group], names, lock=not first.is_inserted)
        for row, values in zip(group, found, strict=True):
            row.new = values or row.old | row.given | row.key  # a policy may hide it now
    writes = (i if isinstance(i, StatementWrite) else tables[i.source.table].of(i) for i in items)
    return [write for write in writes if write]


def lock_unchanged(items: Sequence[NetRow | StatementWrite]) -> bool:
    """After a rollback: whether the rows that were there are still as they were."""
    unchanged = True
    for group in _alike(item for item in items if isinstance(item, NetRow) and item.existed):
        first, keys = group[0], [row.first_key for row in group]
        lock = (first.exists and not first.is_inserted) or first.source.can_lock(keys)
        found = first.source.each(keys, [*first.old], lock=lock)
        for row, values in zip(group, found, strict=True):
            unchanged &= bool(values and all(_same(row.old[n], values[n]) for n in row.old))
    return unchanged


def _alike(rows: Iterable[NetRow]) -> Iterable[list[NetRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[
            row.source, row.existed, row.exists, row.is_inserted, tuple(row.key), tuple(row.old)
        ].append(row)
    return groups.values()


def _same(one: Any, other: Any) -> bool:
    return digest(plain(one)) == digest(plain(other))


class _Cells:
    def __init__(self, table: Table, rules: Rules) -> None:
        self._name = table.fullname
        self._rules = rules
        self.columns = {column.name: column for column in rules.columns(table)}
        uniques = [c.columns for c in table.constraints if isinstance(c, UniqueConstraint)]
        uniques += [index.columns for index in table.indexes if index.unique]
        self._unique = {column.name for column in table.primary_key}
        self._unique |= {columns[0].name for columns in uniques if len(columns) == 1}
        self._parents = {
            key.parent.name: (key.column.table.fullname, key.column.name)
            for key in table.foreign_keys
        }

    def of(self, row: NetRow) -> RowWrite | None:
        action: Action = "insert" if not row.existed else "update" if row.exists else "delete"
        cells = [
            self._cell(name, row.old.get(name), row.new.get(name), self._is_automatic(row, name))
            for name in self.columns
            if not _same(row.old.get(name), row.new.get(name))
            and (action != "update" or name in row.old)
        ]
        named = row.first_key if row.existed else {n: row.new.get(n) for n in row.key}
        key = [self._cell(name, None, value, False) for name, value in named.items()]
        return RowWrite(action, self._name, key, cells) if cells else None

    def _is_automatic(self, row: NetRow, name: str) -> bool:
        column = self.columns[name]
        if (self._name, name) in self._rules.versions:
            return True
        if not row.exists:
            return is_set_on_update(column)
        is_fixed = row.is_inserted and (row.new.get(name) is None or _has_fixed_default(column))
        return name not in row.given and not is_fixed

    def _cell(self, name: str, old: Any, new: Any, is_automatic: bool) -> Cell:
        return Cell(
            name,
            old,
            new,
            is_masked=self._rules.masked.has(self._name, name),
            is_automatic=is_automatic,
            is_generated=self._rules.generated.has(self._name, name),
            is_unique=name in self._unique,
            refers_to=self._parents.get(name),
        )


def _has_fixed_default(column: Column[Any]) -> bool:
    if column.default is not None:
        return column.default.is_scalar
    return isinstance(getattr(column.server_default, "arg", None), str)
