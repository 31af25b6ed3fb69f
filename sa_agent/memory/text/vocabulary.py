"""The word lists of ``vocabulary.toml``, for some languages."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from .terms import Languages, fold

_KINDS = ("greetings", "pleasant", "negations", "changes", "hints", "retractions")


@dataclass(frozen=True)
class Vocabulary:
    """Each word is in lower case, with its accents and without."""

    #: For each language apart, since one's "die" is another's verb.
    common: tuple[frozenset[str], ...]
    greetings: frozenset[str]
    pleasant: frozenset[str]
    negations: frozenset[str]
    changes: frozenset[str]
    hints: frozenset[str]
    retractions: frozenset[str]
    months: dict[str, int]

    def common_in(self, words: list[str]) -> frozenset[str]:
        """Of the language that most of these belong to."""
        return max(self.common, key=lambda common: sum(word in common for word in words))


@cache
def vocabulary(languages: Languages) -> Vocabulary:
    """English is always among them."""
    every = _lists()
    chosen = [every[code] for code in dict.fromkeys([*languages, "en", "any"]) if code in every]
    months = {
        name: number
        for lists in chosen
        for number, names in enumerate(lists.get("months", "").split(), 1)
        for name in _words(names.replace("/", " "))
    }
    return Vocabulary(
        common=tuple(_words(lists.get("common", "")) for lists in chosen),
        months=months,
        **{kind: _words(" ".join(lists.get(kind, "") for lists in chosen)) for kind in _KINDS},
    )


@cache
def _lists() -> dict[str, dict[str, str]]:
    return tomllib.loads((files(__package__) / "vocabulary.toml").read_text("utf-8"))


def _words(text: str) -> frozenset[str]:
    return frozenset([*text.split(), *fold(text).split()])
