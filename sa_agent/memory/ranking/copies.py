"""Texts that say the same take one place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

from ..text.question import Question
from ..text.terms import spellings, words_of
from .reading import READ, Text

# The share of their words that two texts have in common.
_STATEMENTS, _QUESTIONS = 0.85, 0.5


def without_copies(
    texts: Sequence[Text], question: Question, days: Mapping[date, float]
) -> list[Text]:
    """The best first. The newest copy stands for all, since something else may lie between."""
    kept: list[Text] = []
    asked = frozenset(question.terms)
    for text in sorted(texts, key=lambda t: (days.get(t.created_at.date(), 0), t.when))[::-1]:
        if newer := next((other for other in kept if _is_a_copy(text, other, asked)), None):
            newer.score = max(newer.score, text.score)
        else:
            kept.append(text)
    return sorted(kept, key=lambda text: (text.score, text.when), reverse=True)


def _is_a_copy(one: Text, other: Text, asked: frozenset[str]) -> bool:
    if one.name != other.name or one.kind != other.kind:
        return False
    if max(len(one.text), len(other.text)) > READ:
        return one.text == other.text
    if one.asks != other.asks or not 0.4 < (one.length + 2) / (other.length + 2) < 2.5:
        return False
    common, differing = len(one.stems & other.stems), one.stems ^ other.stems
    if not differing:  # "from Rome to Oslo" is not "from Oslo to Rome"
        return one.gist == other.gist and _particulars(one, True) == _particulars(other, True)
    if not asked.isdisjoint(differing):
        return False
    if one.asks:
        return common - 1 >= _QUESTIONS * (common - 1 + len(differing))
    is_alike = common >= _STATEMENTS * (common + len(differing))
    return is_alike and _particulars(one) == _particulars(other)


def _particulars(text: Text, only_signs: bool = False) -> list[str]:
    """What makes two letters from one template two facts: numbers, names, a "not"."""
    if only_signs:
        return [sign for sign in text.text if sign in "-+<>$€£¥%"] if not text.asks else []
    return [
        spellings(word, ())[0]
        for at, word in enumerate(words_of(text.text))
        if (at and not word.islower()) or not word.isalpha() or word in text.lists.negations
    ]
