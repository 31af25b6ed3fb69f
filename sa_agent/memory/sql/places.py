"""The passages that a search covers, and their places as `memory.ranking` numbers them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, or_, select, tuple_

from ...sql.expressions import among
from ...sql.tables import has_key
from ..ranking.corpus import Spot
from ..search import MESSAGE
from .tables import RecallTables

# More than any ``seq``.
_ROW = 2**32
_MOST_NAMED = 100


class Places:
    """``rows`` selects the keys of the rows whose passages are searched."""

    def __init__(
        self, tables: RecallTables, rows: Select[Any], filters: Sequence[ColumnElement[bool]]
    ) -> None:
        c = self._c = tables.passages.c
        self._parent = tables.parent_key
        self._key = slice(3, 3 + len(tables.parent_key))
        self._rows: dict[tuple[Any, ...], int] = {}
        self._filtered = select(c.id, c.kind, c.seq, *tables.parent_key).where(*filters)
        #: A result of this, or of this with more columns, has a `spot` and a `key`.
        self.query = self._filtered.where(tuple_(*self._parent).in_(rows))

    def narrow(self, condition: ColumnElement[bool]) -> None:
        self._filtered, self.query = self._filtered.where(condition), self.query.where(condition)

    def name_rows(self, keys: Collection[tuple[Any, ...]]) -> None:
        """In place of the subquery, or a planner may test every owner's terms before it joins."""
        if 0 < len(keys) <= _MOST_NAMED:
            first, *others = self._parent
            named = (has_key(self._parent, key) for key in keys)
            is_one = or_(*named) if others else first.in_([value for [value] in keys])
            self.query = self._filtered.where(is_one)

    def key(self, result: Any) -> tuple[Any, ...]:
        key: tuple[Any, ...] = result[self._key]
        return key

    def spot(self, result: Any) -> Spot:
        return self.of_message(result[self._key], result[2]) if result[1] == MESSAGE else -result[0]

    def of_message(self, key: tuple[Any, ...], seq: int) -> Spot:
        if (first := self._rows.get(key)) is None:
            first = self._rows[key] = (len(self._rows) + 1) * _ROW
        return first + seq

    def at(self, spots: Iterable[Spot]) -> ColumnElement[bool]:
        """Of messages."""
        keys, by_row = list(self._rows), defaultdict(list)
        for row, seq in (divmod(spot, _ROW) for spot in spots):
            by_row[keys[row - 1]].append(seq)
        return or_(
            *(has_key(self._parent, key) & among(self._c.seq, seqs) for key, seqs in by_row.items())
        )
