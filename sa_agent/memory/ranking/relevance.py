"""How much of a query a passage accounts for, from 0 to 1 whatever the query.

A score only says which hit is best, and something always is.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import date

from ..text.question import Word
from .corpus import Spot, rarity
from .matches import Matches

# The message after one with a word is often its answer. The weakest first.
_PRESENCE = ((1, 0.3), (-1, 0.6), (0, 1.0))
# A short history is weighed as the start of a longer one: it cannot show yet what is common.
_UNSEEN = 50


class Relevance:
    def __init__(self, matches: Matches) -> None:
        self._matches = matches
        question, words, size = matches.question, matches.words, matches.corpus.size + _UNSEEN
        self._weights: dict[int, dict[Word, float]] = defaultdict(dict)
        self._dates: dict[int, list[Word]] = defaultdict(list)
        self._date_weight = rarity(max(matches.dated, 1), size)
        for word, sentence in question.words.items():
            if word in question.date_words:
                self._dates[sentence].append(word)
            elif word not in words.pieces:
                rareness = rarity(max(words.holding[word], 1), size)
                self._weights[sentence][word] = question.worth(word) * rareness

    def of(self, spot: Spot, day: date) -> float:
        """The best of its meaning's, and of its share of one sentence's words by their rarity."""
        matches = self._matches
        if spot in matches.identified:
            return 1
        has = {
            word: share
            for step, share in (_PRESENCE if spot > 0 else _PRESENCE[-1:])
            for word in matches.words.held.get(spot + step, ())
        }
        shares = [matches.meaning.relevance(spot) if matches.meaning else 0, 0]
        for sentence in {*self._weights, *self._dates}:
            weights = self._weights[sentence]
            held = sum(share * weights.get(word, 0) for word, share in has.items())
            total = sum(weights.values())
            if dated := self._dates.get(sentence):  # a passage can be of a day, or speak of it
                spoken = sum(has.get(word, 0) for word in dated) / len(dated)
                held += self._date_weight * max(matches.days.get(day, 0), spoken)
                total += self._date_weight
            shares.append(held / total)
        return min(max(shares), 1)
