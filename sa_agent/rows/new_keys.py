"""Giving what a run makes up, such as keys, the names that another run would give its own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from typing import Any

from ..state.encoding import dumps
from .protocols import Run
from .values import plain
from .writes import Cell, RowWrite, StatementWrite, Write

_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])", re.I)
_NAMES_A_KEY = re.compile(r"(?i:(^|_)(id|pk|key)(_m?\d+)?)$|Id$")
_NUMBER = re.compile(r"\[new [^]]*\]|\d+")  # but not one in a name of ours


def uuids_in(run: Run[Any], own_ids: Collection[str]) -> set[str]:
    """Those that it may have made up, or may have read."""
    cells = (cell for write in run.writes for cell in _cells_of(write) if not cell.refers_to)
    texts = (_text(cell.new) for cell in cells if not (cell.is_automatic or cell.is_generated))
    return {_hex(found) for text in texts for found in _UUID.findall(text)} - set(own_ids)


def _cells_of(write: Write) -> Iterator[Cell]:
    for cells in write.parameters if isinstance(write, StatementWrite) else [write.cells]:
        yield from cells


class NewKeys:
    """``known`` are UUIDs that the run did not make up, and ``own_ids`` are those of its call.

    New rows are numbered as they were written, or ``by_content``, since a set has no order.
    """

    def __init__(
        self,
        writes: list[Write],
        known: Collection[str],
        own_ids: Collection[str],
        *,
        by_content: bool,
    ) -> None:
        self._known, self._own_ids = known, own_ids
        #: The table and number of a new row, by a column that holds its key, and that value.
        self._rows: dict[tuple[tuple[str, str], str], tuple[str, int]] = {}
        self._by_value: dict[str, str] = {}
        inserts = [w for w in writes if isinstance(w, RowWrite) and w.action == "insert"]
        counts: Counter[str] = Counter()
        for write in sorted(inserts, key=self._content) if by_content else inserts:
            counts[write.table] += 1
            row = write.table, counts[write.table]
            for cell in filter(self._is_new_key, write.cells):
                self._rows[(write.table, cell.column), _text(cell.new)] = row
                self._by_value.setdefault(_text(cell.new), _reference(row))
        for write in inserts:  # a reference may be referred to, as in joined inheritance
            for cell in write.cells:
                if cell.refers_to and (to := self._rows.get((cell.refers_to, _text(cell.new)))):
                    self._rows[(write.table, cell.column), _text(cell.new)] = to

    def _content(self, write: RowWrite) -> list[str]:
        return [
            _UUID.sub("", _text(cell.new))
            for cell in write.cells
            if isinstance(cell.new, str | int | Decimal | Enum)
            and not (cell.is_automatic or cell.is_generated or cell.refers_to)
            and not _NAMES_A_KEY.search(cell.column)
        ]

    def _is_new_key(self, cell: Cell) -> bool:
        if not cell.is_unique or cell.refers_to:
            return False
        uuid = _hex(text := _text(cell.new))
        is_random = _UUID.fullmatch(text) and not (uuid in self._known or uuid in self._own_ids)
        return cell.is_automatic or cell.is_generated or bool(is_random)

    def settled(self, write: Write) -> Write:
        """With names in place of the values that another run would make anew, or without them."""
        if isinstance(write, StatementWrite):
            return replace(write, parameters=[self._chosen(cells) for cells in write.parameters])
        key, cells = write.key, write.cells
        if write.action == "insert":
            key = [self._of_new_row(write.table, cell) for cell in key]
            cells = [cell for cell in cells if not self._is_new_key(cell)]
        cells = self._chosen(cells)
        if write.action != "update" and all(cell.is_generated for cell in cells):
            cells = [*(replace(cell, is_generated=False) for cell in key), *cells]  # it counts
        return replace(write, key=key, cells=cells)

    def _of_new_row(self, table: str, cell: Cell) -> Cell:
        row = self._rows.get(((table, cell.column), _text(cell.new)))
        if row and not cell.refers_to:
            return replace(cell, new=f"[new {row[1]}]")
        return self._named(cell)

    def _chosen(self, cells: list[Cell]) -> list[Cell]:
        return [self._named(cell) for cell in cells if not cell.is_automatic]

    def _named(self, cell: Cell) -> Cell:
        if cell.is_generated and cell.new is not None:
            return replace(cell, new="[generated]")
        text = _text(cell.new)
        if cell.refers_to:
            row = self._rows.get((cell.refers_to, text))
            return replace(cell, new=_reference(row)) if row else cell
        named = _UUID.sub(self._name_of_uuid, text)
        return cell if named == text else replace(cell, new=named)

    def _name_of_uuid(self, found: re.Match[str]) -> str:
        if (uuid := _hex(found[0])) in self._own_ids:
            return "[this call]"
        return found[0] if uuid in self._known else self._by_value.get(found[0], "[random]")

    def likely(self, cell: Cell, value: Any) -> Any:
        """With names for the numbers that equal a new key, which they may do by chance."""
        if not self._by_value or cell.refers_to:
            return value
        if isinstance(value, str) and isinstance(cell.new, str | dict | list):
            numbered = _NUMBER.sub(lambda found: self._by_value.get(found[0], found[0]), value)
            return self._by_value.get(value, numbered)
        return self._by_value.get(str(value), value) if _NAMES_A_KEY.search(cell.column) else value


def _reference(row: tuple[str, int]) -> str:
    return f"[new {row[0]} {row[1]}]"


def _text(value: Any) -> str:
    return data if isinstance(data := plain(value), str) else dumps(data)


def _hex(uuid: str) -> str:
    return uuid.replace("-", "").lower()
