"""Telling whether two runs of a tool wrote the same, but for generated keys and the clock.

A fingerprint has an item for each column that was written, with a digest of its ``exact``
values in all rows. A ``loose`` digest leaves out what may be a new key or a time. The ``times``
other than now are kept, to see whether they have just moved with the clock. A column that was
only ``touched``, from other times to now, has the first and last of those.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from ..state.audit import Preview
from ..state.encoding import digest, dumps
from .clock import NOW, Span
from .new_keys import NewKeys
from .protocols import Run
from .values import plain
from .writes import MOST_ROWS, Cell, StatementWrite, Write, changes_of

Fingerprint: TypeAlias = dict[str, Any]

_ROUNDS = 100_000


def preview_of(run: Run[Any], known: Collection[str], own_ids: Collection[str]) -> Preview:
    """``known`` and ``own_ids`` are as for `NewKeys`."""
    shown, keys = (NewKeys(run.writes, known, own_ids, by_content=by) for by in (False, True))
    by_column: dict[str, list[tuple[str, Cell]]] = defaultdict(list)
    for name, row, cell in _cells(map(keys.settled, run.writes)):
        if not cell.is_generated:
            by_column[name].append((row, cell))
    span = Span(int(run.began), int(run.ended))
    columns = {name: _column(cells, keys, span) for name, cells in by_column.items()}
    writes = (w for w in map(shown.settled, run.writes) if isinstance(w, StatementWrite) or w.cells)
    return Preview(changes_of(writes), {**vars(span), "columns": columns})


def differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    """The columns in which a later run differs, as in ``update orders.refunded``."""
    ours, theirs = one["columns"], other["columns"]
    first, later = (Span(each["began"], each["ended"]) for each in (one, other))

    def agree(name: str) -> bool:
        # To set a column to now writes nothing if it holds that already, as it may hold today.
        if name not in theirs:
            return "touched" in ours[name]
        if name not in ours:
            return all(map(first.is_now, theirs[name].get("touched", [None])))
        a, b = ours[name], theirs[name]
        if a["exact"] == b["exact"]:
            return True
        times = zip(a.get("times", ()), b.get("times", ()), strict=False)
        is_alike = a.get("loose", a["exact"]) == b.get("loose", b["exact"])
        return is_alike and all(first.has_moved(time, later, to) for time, to in times)

    return [name for name in sorted({*ours, *theirs}) if not agree(name)]


def _cells(writes: Iterable[Write]) -> Iterator[tuple[str, str, Cell]]:
    """Each with the name of its column, and of its row."""
    statements = 0
    for write in writes:
        if isinstance(write, StatementWrite):
            name, masked = f"statement {write.table or ''}".strip(), write.is_masked
            statements += 1
            yield name, f"{statements}", Cell("", None, (write.sql, write.rows), masked)
            for execution, cells in enumerate(write.parameters):
                row = f"{statements} {execution}"
                for cell in cells:
                    yield f"{name}.{cell.column}", row, replace(cell, is_masked=masked)
        else:
            row = dumps([plain(cell.new) for cell in write.key])
            is_secret = any(cell.is_masked for cell in write.key)
            for cell in write.cells:
                cell = replace(cell, is_masked=True) if is_secret else cell
                yield f"{write.action} {write.table}.{cell.column}", row, cell


def _column(cells: list[tuple[str, Cell]], keys: NewKeys, span: Span) -> dict[str, Any]:
    is_masked = any(cell.is_masked for _, cell in cells)
    exact, loose, times, touched = [], [], [], []
    for row, cell in sorted(cells, key=lambda pair: pair[0]):
        old, new, time = plain(cell.old), plain(cell.new), span.time_of(cell.new, cell.column)
        exact.append([row, old, new])
        if span.is_now(time):
            loose.append([row, old is None, NOW])
            touched.append(span.time_of(cell.old, "at"))
        elif time is not None and not is_masked:
            loose.append([row, old])
            times.append(time)
        else:
            if isinstance(cell.new, str | dict | list):
                new = span.without_now(new if isinstance(new, str) else dumps(new))
            loose.append([row, old, keys.likely(cell, new)])

    def sealed(values: list[Any]) -> str:
        if not is_masked:
            return digest(values)
        # Slow, since a secret may be easy to guess.
        salt = digest([row for row, *_ in values], cells[0][1].column).encode()
        return hashlib.pbkdf2_hmac("sha256", digest(values).encode(), salt, _ROUNDS).hex()

    column: dict[str, Any] = {"exact": sealed(exact)}
    if loose != exact:
        column["loose"] = sealed(loose)
    if times:
        rest = times[MOST_ROWS:]
        column["times"] = times[:MOST_ROWS] + ([min(rest), max(rest)] if rest else [])
    before = [time for time in touched if time is not None]
    if len(before) == len(cells) and not is_masked:
        column["touched"] = [min(before), max(before)]
    return column
