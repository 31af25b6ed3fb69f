"""Searching records where a store cannot."""

from __future__ import annotations

from collections.abc import Iterable

from ..state.record import Record
from .protocol import in_order

#: Of a query, how many different words count, and how many characters are read at each end.
_MOST_WORDS, _REACH = 48, 2400


def by_shared_words(text: str, records: Iterable[Record]) -> list[Record]:
    """Those that have any of its words: the most first, and then the newest."""
    from ..memory.text.terms import terms_of  # slow to import

    # Of a long query, the start and the end, which is where its question tends to be.
    if len(text) > 2 * _REACH:
        text = f"{text[:_REACH]} {text[-_REACH:]}"
    words, half = list(dict.fromkeys(terms_of(text))), _MOST_WORDS // 2
    wanted = {*words[:half], *words[-half:]}
    scored = [(len(wanted.intersection(terms_of(r.text))), r) for r in in_order(records)[::-1]]
    return [record for shared, record in sorted(scored, key=lambda pair: -pair[0]) if shared]
