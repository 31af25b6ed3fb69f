"""A shortlisted text, and what can be told from reading it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import pairwise

from ..text.passage import gist
from ..text.question import QUESTION_MARKS, only_asks
from ..text.terms import Languages, words_of
from ..text.vocabulary import Vocabulary, vocabulary
from .corpus import Spot

#: Of a longer text, only so many characters are read.
READ = 2000
_DIGIT = re.compile(r"[\d@]")


@dataclass(eq=False)
class Text:
    spot: Spot
    text: str
    #: A message's role, or the kind of any other passage.
    kind: str
    name: str | None
    created_at: datetime
    length: int
    follows_a_question: bool
    languages: Languages
    score: float = 0

    @property
    def lists(self) -> Vocabulary:
        return vocabulary(self.languages)

    @cached_property
    def when(self) -> tuple[datetime, int]:
        return self.created_at, abs(self.spot)

    @property
    def day(self) -> date:
        return self.created_at.date()

    @cached_property
    def runs(self) -> frozenset[str]:
        """What lies between its spaces."""
        return frozenset(self.text[:READ].lower().split())

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.text[:READ].lower())

    @cached_property
    def expressions(self) -> set[str]:
        return expressions(self.words)

    @cached_property
    def phrases(self) -> set[tuple[str, str, str]]:
        return set(zip(self.words, self.words[1:], self.words[2:], strict=False))

    @cached_property
    def gist(self) -> list[str]:
        text = self.text[:READ]
        return gist(words_of(text), text, self.languages, asks=self.asks)

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(self.gist)

    @cached_property
    def asks(self) -> bool:
        return only_asks(self.text)

    @property
    def has_particulars(self) -> bool:
        """A number, an e-mail address or a name, other than as in "Thanks, Ana" or "Hi Ana"."""
        words = self.text[:READ].split()
        return _DIGIT.search(self.text, 0, READ) is not None or any(
            not word.islower() and before.islower() and before.isalpha() and _is_a_name(word)
            for before, word in pairwise(words)
        )

    @property
    def ends_in_a_question(self) -> bool:
        return self.text.rstrip().endswith(QUESTION_MARKS)


def expressions(words: list[str]) -> set[str]:
    """Each word and each pair, as the word lists have them."""
    return {*words, *map("_".join, pairwise(words))}


def _is_a_name(word: str) -> bool:
    bare = word.lstrip("\"'(\u201c\u2018")
    return bare[:1].isupper() and bare[1:2].isalpha()
