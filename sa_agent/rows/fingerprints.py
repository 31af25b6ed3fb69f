"""Telling whether two runs of a tool wrote the same, but for generated keys and the clock.

A fingerprint has an item for each column that was written, with a digest of its ``exact``
values in all rows. A ``loose`` digest leaves out those that may be new keys or times, and the
``times`` are kept, to see whether they have just moved with the clock.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, TypeAlias

from ..state.audit import Preview
from ..state.encoding import as_utc, digest, dumps
from .protocols import Run
from .values import plain
from .writes import MOST_ROWS, Cell, RowWrite, StatementWrite, Write, changes_of

Fingerprint: TypeAlias = dict[str, Any]

#: The seconds by which a clock's reading may lie outside its run, as a transaction's start does.
_SLACK = 60
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_NAMES_A_KEY = re.compile(r"(?i:(^|_)(id|pk|key)(_m?\d+)?)$|Id$")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_ROUNDS = 100_000


def preview_of(run: Run[Any], args: dict[str, Any], own_ids: Collection[str]) -> Preview:
    """``own_ids`` are those of the call, which it gets only once it is approved."""
    keys = _NewKeys(run.writes, dumps(args).lower(), own_ids)
    writes = [settled for write in run.writes if (settled := keys.settled(write))]
    by_column: dict[str, list[tuple[str, Cell]]] = defaultdict(list)
    for name, row, cell in _cells(writes):
        by_column[name].append((row, cell))
    columns = {name: _column(cells, keys, run) for name, cells in by_column.items()}
    span = {"began": int(run.began), "ended": int(run.ended)}
    return Preview(changes_of(writes), {**span, "columns": columns})


def differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    """The columns in which a later run differs, as in ``update orders.refunded``."""
    ours, theirs = one["columns"], other["columns"]

    def agree(name: str) -> bool:
        if name not in ours or name not in theirs:  # the clock may not have moved since its write
            return bool({**ours, **theirs}[name].get("touch"))
        a, b = ours[name], theirs[name]
        if a["exact"] == b["exact"]:
            return True
        is_alike = a.get("loose", a["exact"]) == b.get("loose", b["exact"])
        return is_alike and _moved_with_the_clock(a, b, one, other)

    return [name for name in sorted({*ours, *theirs}) if not agree(name)]


def _moved_with_the_clock(
    a: dict[str, Any], b: dict[str, Any], one: Fingerprint, other: Fingerprint
) -> bool:
    shifts = [y - x for x, y in zip(a.get("times", ()), b.get("times", ()), strict=True)]
    if a.get("days"):
        days = [_day(other["began"], zone) - _day(one["began"], zone) for zone in (UTC, None)]
        return all(shift in days for shift in shifts)
    least, most = other["began"] - one["ended"], other["ended"] - one["began"]
    return all(least - _SLACK <= shift <= most + _SLACK for shift in shifts)


def _day(at: float, zone: Any) -> int:
    return datetime.fromtimestamp(at, zone).toordinal()


class _NewKeys:
    """The keys that a run has made up, each with a name that another run would give it too."""

    def __init__(self, writes: list[Write], args: str, own_ids: Collection[str]) -> None:
        self._args, self._own_ids = args, own_ids
        self._names: dict[tuple[str, str], str] = {}
        self._by_value: dict[str, list[str]] = {}
        counts: Counter[str] = Counter()
        for write in writes:
            if isinstance(write, RowWrite) and write.action == "insert":
                counts[write.table] += 1
                name = f"[new {counts[write.table]}]"
                for cell in (cell for cell in write.cells if self._is_new_key(cell)):
                    self._names[write.table, _text(cell.new)] = name
                    self._by_value.setdefault(_text(cell.new), [write.table, name])

    def _is_new_key(self, cell: Cell) -> bool:
        if not cell.is_unique or cell.refers_to:
            return False
        is_random = _UUID.fullmatch(text := _text(cell.new)) and text.lower() not in self._args
        return cell.is_automatic or cell.is_generated or bool(is_random)

    def settled(self, write: Write) -> Write | None:
        """Less the values that another run would make anew. None if nothing else is left."""
        if isinstance(write, StatementWrite):
            return replace(write, parameters=[self._chosen(cells) for cells in write.parameters])
        key, cells = [self._named(cell, write) for cell in write.key], write.cells
        if write.action == "insert":
            cells = [cell for cell in cells if not self._is_new_key(cell)]
        if not (cells := self._chosen(cells)) and write.action == "update":
            return None
        return replace(write, key=key, cells=cells or key)

    def _chosen(self, cells: list[Cell]) -> list[Cell]:
        chosen = (cell for cell in cells if not (cell.is_automatic or cell.is_generated))
        return [self._named(cell) for cell in chosen]

    def _named(self, cell: Cell, row: RowWrite | None = None) -> Cell:
        if isinstance(cell.new, str) and cell.new in self._own_ids:
            return replace(cell, new="[this call]")
        table = cell.refers_to or (row.table if row and row.action == "insert" else None)
        if table is None or cell.new is None:
            return cell
        return replace(cell, new=self._names.get((table, _text(cell.new)), cell.new))

    def likely_name(self, cell: Cell) -> list[str] | None:
        """With no foreign key, a number may equal a new key by chance."""
        if not self._by_value or cell.refers_to:
            return None
        text = _text(cell.new)
        may_be_key = _NAMES_A_KEY.search(cell.column) or _UUID.fullmatch(text)
        return self._by_value.get(text) if may_be_key else None


def _text(value: Any) -> str:
    return str(plain(value))


def _cells(writes: list[Write]) -> Iterator[tuple[str, str, Cell]]:
    """Each with the name of its column, and of its row."""
    statements = (write for write in writes if isinstance(write, StatementWrite))
    for at, statement in enumerate(statements):
        name, masked = f"statement {statement.table or ''}".strip(), statement.is_masked
        yield name, f"{at}", Cell("", None, [statement.sql, statement.rows], masked)
        for execution, cells in enumerate(statement.parameters):
            for cell in cells:
                yield f"{name}.{cell.column}", f"{at} {execution}", replace(cell, is_masked=masked)
    for write in writes:
        if isinstance(write, RowWrite):
            row = dumps([plain(cell.new) for cell in write.key])
            is_secret = any(cell.is_masked for cell in write.key)
            for cell in write.cells:
                cell = replace(cell, is_masked=True) if is_secret else cell
                yield f"{write.action} {write.table}.{cell.column}", row, cell


def _column(cells: list[tuple[str, Cell]], keys: _NewKeys, run: Run[Any]) -> dict[str, Any]:
    cells = sorted(cells, key=lambda pair: pair[0])
    exact = [[row, plain(cell.old), plain(cell.new)] for row, cell in cells]
    if any(cell.is_masked for _, cell in cells):  # slow, since a secret may be easy to guess
        salt = digest([row for row, _ in cells], cells[0][1].column).encode()
        return {"exact": hashlib.pbkdf2_hmac("sha256", digest(exact).encode(), salt, _ROUNDS).hex()}
    days = all(type(cell.new) is date for _, cell in cells)
    loose, times = [], []
    for (row, old, new), (_, cell) in zip(exact, cells, strict=True):
        if (time := cell.new.toordinal() if days else _seconds(cell.new, run)) is not None:
            times.append(time)
            loose.append([row, days])
        else:
            loose.append([row, old, keys.likely_name(cell) or new])
    column: dict[str, Any] = {"exact": digest(exact)}
    if loose != exact:
        column["loose"] = digest(loose)
    if times:
        rest = times[MOST_ROWS:]
        column["times"] = times[:MOST_ROWS] + ([min(rest), max(rest)] if rest else [])
        is_touch = len(times) == len(cells) and all(cell.old is not None for _, cell in cells)
        column |= {"days": days, "touch": is_touch and all(_is_now(t, days, run) for t in times)}
    return column


def _seconds(value: Any, run: Run[Any]) -> int | None:
    """A time as Unix seconds, and a naive one as if it were UTC."""
    if isinstance(value, str) and _ISO_TIME.match(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        with suppress(OverflowError):
            return int(as_utc(value).timestamp())
    if isinstance(value, int | float):
        for seconds in (value, value / 1000):
            if run.began - _SLACK <= seconds <= run.ended + _SLACK:
                return int(seconds)
    return None


def _is_now(time: int, days: bool, run: Run[Any]) -> bool:
    if days:
        return time in (_day(run.began, UTC), _day(run.began, None))
    local = as_utc(datetime.fromtimestamp(run.began)).timestamp() - run.began
    return any(run.began - _SLACK <= time - off <= run.ended + _SLACK for off in (0, local))
