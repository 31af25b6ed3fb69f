"""What a query asks for: the words that it means, its identifiers and its dates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .dates import Period, periods_in
from .identifiers import identifiers
from .terms import Languages, fold, normal, pieces_of, spellings, term, with_capitals, words_of
from .vocabulary import Vocabulary, vocabulary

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
_CLAUSE = re.compile(r"[,;:(](?:\s|$)|\s[-\u2013\u2014]\s|[、\u2014]")
_QUOTED = re.compile(r"[\"“„«`]([^\"“”«»`\n]{1,60})[\"“”»`]|(?<!\w)'([^'\n]{1,60})'(?!\w)")
# Faces, hands, hearts and ticks.
_GESTURE = re.compile(
    "[\u263a\u2665\u2705\u2764\U0001f3fb-\U0001f3ff\U0001f44b-\U0001f44f"
    "\U0001f600-\U0001f64f\U0001f917\U0001f91d\U0001f923\U0001f970]"
)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# English common words that also name things.
_MODALS = _set("will can may don might must")
# Of the pleasant words, those that nobody would search for.
_NODS = _set(
    "ok okay okey k kk yes yeah yea yep yup nope nah sure alright good great cool awesome perfect "
    "excellent understood gotcha noted"
)
_PRONOUNS = _set("i you u he she it we they that this there")
_DETERMINERS = _set("the my our his her their which")
_AFTER_MODALS = _PRONOUNS | _DETERMINERS | _set("a an your not t be have do someone anyone")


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
    reader = _Reader(text, lists, lists.common_in([word.lower() for word in every]))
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


class _Reader:
    def __init__(self, text: str, lists: Vocabulary, common: frozenset[str]) -> None:
        self._text = text
        self._lists = lists
        self._common = common
        self.vague: list[str] = []
        quotes = (first or second for first, second in _QUOTED.findall(text))
        self._quoted = {word for quote in quotes for word in words_of(quote)}

    def meant(self, sentence: str, is_prompt: bool) -> list[str]:
        clauses = [words_of(clause) for clause in _CLAUSE.split(sentence)]
        kept = [word for clause in clauses for word in self._of_clause(clause)]
        greets = any(map(self._greets, (word for clause in clauses for word in clause)))
        is_a_name = len(kept) == 1 and kept[0].istitle() and kept[0] not in self._quoted
        ends_with_it = is_a_name and "?" not in sentence and clauses[-1][-1:] == kept
        is_short = sum(map(len, clauses)) <= 3
        return (
            [] if is_prompt and greets and ends_with_it and is_short else kept
        )  # "Thank you, Ana"

    def _of_clause(self, clause: list[str]) -> list[str]:
        low = [word.lower() for word in clause]
        greets = any(map(self._greets, clause))
        # Where every word has a capital, that says nothing.
        has_names = not greets and (len(clause) < 3 or any(map(str.islower, clause)))
        meant: set[int] = set()
        pleasant: set[int] = set()
        for at, word in enumerate(clause):
            before, after = low[at - 1] if at else "", low[at + 1] if low[at + 1 :] else ""
            if word in self._quoted:
                meant.add(at)
            elif self._greets(word):
                continue
            elif low[at] in self._lists.pleasant:
                is_noun = before in _DETERMINERS and low[at] != "best"
                is_a_name = at and word.istitle() and clause[at - 1].islower()
                is_meant = (is_noun or (is_a_name and self._is_english)) and not greets
                (meant if is_meant else pleasant).add(at)
            elif low[at] not in self._common or (has_names and _is_a_name(word, at)):
                meant.add(at)
            elif low[at] in _MODALS and self._is_english:
                if before not in _PRONOUNS and after not in _AFTER_MODALS and not greets:
                    meant.add(at)
            elif len(word) == 1 and at - 1 in meant and self._is_a_letter(before, low[at], after):
                meant.add(at)
        self.vague += (clause[at] for at in pleasant)
        return [clause[at] for at in sorted(meant | pleasant)] if meant else []

    @property
    def _is_english(self) -> bool:
        return "the" in self._common

    def _is_a_letter(self, before: str, letter: str, after: str) -> bool:
        """As in "vitamin d" and "size s", and not "Ana's" or "buy a bike"."""
        stands_apart = f"{before} {letter}" in self._text.lower()
        return self._is_english and stands_apart and (letter not in "aiu" or not after)

    def _greets(self, word: str) -> bool:
        return fold(word) in self._lists.greetings or bool(_GESTURE.match(word))

    def is_small_talk(self, words: list[str]) -> bool:
        """Of a text in which no word is plainly meant."""
        low = {word.lower() for word in words}
        if low <= vocabulary(("en",)).pleasant:
            return not low.isdisjoint(_NODS)
        is_pleasant = any(map(self._greets, words)) or not low.isdisjoint(self._lists.pleasant)
        return is_pleasant or "?" in self._text or "you" in low


def _is_a_name(word: str, at: int) -> bool:
    """A capital that grammar does not call for: "IT", or "Who" after the first word."""
    if word == "I" or with_capitals(word) is None:
        return False
    return at > 0 or (len(word) > 1 and word.isupper())
