"""Terms under an encryption key. Anyone could make a plain one, and so test a guess at a word.

A term's first letter and its count stay, and the eight characters between are replaced.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Iterable
from functools import cache

from ...state.cipher import CLEAR, Cipher


def _keyed_by(cipher: Cipher, key_id: str) -> Callable[[str], str]:
    @cache
    def body(plain: str) -> str:
        return base64.b32encode(cipher.digest(plain, key_id)[:5]).decode().lower()

    return lambda term: term if term[0] == "v" else term[0] + body(term[1:9]) + term[9:]


def to_store(terms: str, cipher: Cipher) -> str:
    if not cipher.encrypts:
        return terms
    first, *others = map(_keyed_by(cipher, cipher.key_id), terms.split())
    return " ".join([first, *sorted(others)])  # or they would show the order of the words


class Lookup:
    """Some plain terms, as the passages under ``key_ids`` have them."""

    def __init__(self, terms: Iterable[str], cipher: Cipher, key_ids: Collection[str]) -> None:
        keyed = [_keyed_by(cipher, id) for id in sorted(key_ids) if id != CLEAR]
        self._has_clear = CLEAR in key_ids
        self._keyed = {term: [each(term) for each in keyed] for term in terms}

    def stored(self, terms: Iterable[str]) -> list[str]:
        return [each for term in terms for each in [term] * self._has_clear + self._keyed[term]]

    def plain(self, stored: str) -> str:
        """A passage's terms, with ours among them as they would be with no key."""
        for term, forms in self._keyed.items():
            for form in forms:
                stored = stored.replace(form[1:], term[1:])
        return stored
