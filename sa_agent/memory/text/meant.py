"""Which of a query's words are meant, as against common words and small talk."""

from __future__ import annotations

import re

from .terms import fold, with_capitals, words_of
from .vocabulary import Vocabulary, vocabulary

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


class Reader:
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
        only_greets = is_prompt and greets and ends_with_it and is_short  # "Thank you, Ana"
        return [] if only_greets else kept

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
