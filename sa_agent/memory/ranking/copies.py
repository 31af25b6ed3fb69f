"""Texts that say the same take one place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from ..text.passage import SIGN
from ..text.terms import LIGHT_WORDS, words_of
from .matches import Matches
from .reading import READ, Text

# The share of their words that two texts have in common.
_STATEMENTS, _QUESTIONS = 0.85, 0.6
_SHORT = 6
_REPLIES = 2


def without_copies(texts: Sequence[Text], matches: Matches) -> list[Text]:
    """The best first. The newest copy stands for all, since something else may lie between."""
    alike: dict[object, list[Text]] = defaultdict(list)
    for text in sorted(texts, key=lambda t: (matches.days.get(t.day, 0), t.when), reverse=True):
        found_by = (has.get(text.spot, ()) for has in (matches.words.held, matches.identified))
        kept = alike[text.kind, text.name, *map(frozenset, found_by)]
        if newer := next((other for other in kept if _is_a_copy(text, other)), None):
            newer.score = max(newer.score, text.score)
        else:
            kept.append(text)
    ordered = sorted(chain(*alike.values()), key=lambda text: (text.score, text.when), reverse=True)
    # A question that was asked ten times has ten replies, in ten wordings.
    replies = (t for t in ordered if t.kind != "user" and matches.words.answers_a_repeat(t.spot))
    surplus = list(replies)[_REPLIES:]
    return [text for text in ordered if text not in surplus] + surplus


def _is_a_copy(one: Text, other: Text) -> bool:
    """``other`` is the newer."""
    if not _may_be_alike(one, other):
        return False
    if max(len(one.text), len(other.text)) > READ:
        return one.text == other.text
    if one.asks != other.asks:
        return False
    common, differing = len(one.stems & other.stems), one.stems ^ other.stems
    if not differing:  # "from Rome to Oslo" is not "from Oslo to Rome"
        return one.gist == other.gist
    # One word in place of another is another fact, however long the rest.
    only_adds = one.stems < other.stems or (one.asks and other.stems < one.stems)
    is_alike = common >= (_QUESTIONS if one.asks else _STATEMENTS) * (common + len(differing))
    return only_adds and is_alike and _particulars(one) == _particulars(other)


def _may_be_alike(one: Text, other: Text) -> bool:
    """Far quicker to tell."""
    fewest = min(len(one.runs), len(other.runs))
    return fewest <= _SHORT or 3 * len(one.runs & other.runs) > fewest


def _particulars(text: Text) -> list[str]:
    """What makes two letters from one template two facts: numbers, names, a "not"."""
    return SIGN.findall(text.text) + [
        word.lower()
        for at, word in enumerate(words_of(text.text))
        if (at and word[1:].islower() and word[0].isupper() and word.lower() not in LIGHT_WORDS)
        or not word.isalpha()
        or (word in text.lists.negations and not text.asks)
    ]
