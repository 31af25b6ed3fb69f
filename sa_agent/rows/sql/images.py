"""Reading rows as they are before and after a flush writes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Table, and_, or_, select
from sqlalchemy.exc import ProgrammingError

from ..values import plain

#: By column name.
Values: TypeAlias = dict[str, Any]

_BATCH = 200


def name_of(key: Values) -> tuple[str, ...]:
    """The same for a key as the app gave it, and as the database gives it back."""
    return tuple(f"{name}={plain(key[name])}" for name in sorted(key))


@dataclass(frozen=True)
class Source:
    """A table, as one statement reached it."""

    connection: Connection
    table: Table
    options: Mapping[str, Any] = field(compare=False)

    def read(self, keys: Sequence[Values], names: Iterable[str], *, lock: bool) -> list[Values]:
        """These columns of the rows that have those values.

        A read that locks also sees past the transaction's snapshot, as the write will.
        """
        columns = {column.name: column for column in self.table.c}
        wanted, found = list(dict.fromkeys([*keys[0], *names])), []
        for start in range(0, len(keys), _BATCH):
            query = select(*(columns[name] for name in wanted))
            query = query.where(_any_of(columns, keys[start : start + _BATCH]))
            query = query.order_by(*self.table.primary_key)
            query = query.with_for_update(key_share=True) if lock else query
            rows = self.connection.execute(query, execution_options=self.options)
            found += [dict(zip(wanted, row, strict=True)) for row in rows]
        return found

    def can_lock(self, keys: Sequence[Values]) -> bool:
        """On PostgreSQL that takes the right to update, which a role that deletes may not have."""
        try:
            with self.connection.begin_nested():
                return bool(self.read(keys[:_BATCH], [], lock=True))
        except ProgrammingError:
            return False

    def each(
        self, keys: Sequence[Values], names: Sequence[str], *, lock: bool
    ) -> list[Values | None]:
        """One for each key."""
        rows = self.read(keys, names, lock=lock)
        by_key = {name_of({name: row[name] for name in keys[0]}): row for row in rows}
        # The database may have rounded a key, or taken it in another letter case.
        return [
            by_key.get(name_of(key)) or next(iter(self.read([key], names, lock=lock)), None)
            for key in keys
        ]


def _any_of(columns: Mapping[str, Any], keys: Sequence[Values]) -> ColumnElement[bool]:
    if len(keys[0]) == 1:
        [name] = keys[0]
        among: ColumnElement[bool] = columns[name].in_([key[name] for key in keys])
        return among
    return or_(*(and_(*(columns[name] == value for name, value in key.items())) for key in keys))
