"""Searching records where a store cannot."""

from __future__ import annotations

from collections.abc import Iterable

from ..state.record import Record
from .protocol import in_order


def by_shared_words(text: str, records: Iterable[Record]) -> list[Record]:
    """Those that have any of its words: the most first, and then the newest."""
    from ..memory.text.terms import terms_of  # slow to import

    wanted = set(terms_of(text))
    scored = [(len(wanted.intersection(terms_of(r.text))), r) for r in in_order(records)[::-1]]
    return [record for shared, record in sorted(scored, key=lambda pair: -pair[0]) if shared]
