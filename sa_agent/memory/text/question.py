"""What a query asks for: the words that it means, its identifiers and its dates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .dates import Period, periods_in
from .identifiers import identifiers
from .meant import Reader
from .terms import Languages, normal, pieces_of, spellings, term, with_capitals, words_of
from .vocabulary import vocabulary

#: A word's terms. A passage has the word if it has any of them.
Word = tuple[str, ...]

QUESTION_MARKS = ("?", "\uff1f", "\u061f")

_VAGUE = 0.5
_MOST_WORDS = 48
_REACH = 50 * _MOST_WORDS
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。\n])")
_LONGEST_QUESTION = 300
_ASKS = re.compile(
    r"[?\u061f]\W*$"
    r"|^(please )?(tell me|remind me|(wh(at|ere|en|o|y)|how)('?s| is| was| are| did))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    #: Each with the number of the sentence that first has it.
    words: dict[Word, int]
    #: Of the words, those that only name a date.
    date_words: frozenset[Word]
    #: Of the words, the identifiers, each with those that are only its pieces.
    wholes: dict[Word, list[Word]]
    periods: list[Period]
    #: Of the words, those that would be small talk on their own: "good", "got", "like".
    vague: frozenset[Word]

    def worth(self, word: Word) -> float:
        return _VAGUE if word in self.vague else 1

    @property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(each for word in self.words for each in word))


def whole(identifier: str) -> Word:
    """One that is a single word has that word's term."""
    return spellings(identifier[:64], ()) if identifier.isalnum() else (term(f"={identifier}"),)


def only_asks(text: str) -> bool:
    """Whether it is a question, with at most a word or two beside that."""
    if len(text) > _LONGEST_QUESTION:
        return False
    sentences = [each for each in _SENTENCE.split(normal(text).strip()) if each]
    others = [sentence for sentence in sentences if not _ASKS.search(sentence)]
    return len(others) < len(sentences) and all(len(words_of(each)) <= 2 for each in others)


def read(text: str, languages: Languages, *, is_prompt: bool = False) -> Question:
    """Small talk has no words. Of a long text, the start and the end count: its question is there.

    A search for nothing but common words means those, while a prompt of them means nothing.
    """
    if len(text) > 2 * _REACH:
        text = f"{text[:_REACH]}\n{text[-_REACH:]}"
    text, lists = normal(text), vocabulary(languages)
    every = words_of(text)
    reader = Reader(text, lists, lists.common_in([word.lower() for word in every]))
    words: dict[Word, int] = {}
    wholes: list[str] = []
    for number, sentence in enumerate(_SENTENCE.split(text)):
        wholes += (found := identifiers(sentence))
        for word in (*map(whole, found), *_as_words(reader.meant(sentence, is_prompt), languages)):
            words.setdefault(word, number)
    if not (words or is_prompt or reader.is_small_talk(every)):
        words = dict.fromkeys(_as_words(every, languages), 0)
    if len(listed := list(words.items())) > _MOST_WORDS:
        words = dict(listed[: _MOST_WORDS // 2] + listed[-_MOST_WORDS // 2 :])
    periods, rest = periods_in(text.lower(), languages)
    dated = set(_as_words(every, languages)) if periods else set()
    dated.difference_update(_as_words(words_of(rest) if periods else [], languages))
    pieces = {
        whole(found): [p for p in _as_words(words_of(found), languages) if p != whole(found)]
        for found in wholes
        if whole(found) in words
    }
    return Question(
        words, frozenset(dated), pieces, periods, frozenset(_as_words(reader.vague, languages))
    )


def _as_words(written: list[str], languages: Languages) -> Iterator[Word]:
    for word in written:
        yield from (spellings(piece, languages) for piece in pieces_of(word))
        if capitals := with_capitals(word):
            yield (capitals,)
