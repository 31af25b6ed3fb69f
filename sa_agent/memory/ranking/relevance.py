"""How much of a query a passage accounts for, from 0 to 1 whatever the query.

A score only says which hit is best, and something always is.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import date
from statistics import median

from .corpus import Spot, rarity
from .matches import Matches

# The message after one with a word is often its answer.
_PRESENCE = {0: 1.0, -1: 0.6, 1: 0.3}
# A short history is weighed as if it were the start of a longer one, since it cannot show yet
# which words are common or how alike two unrelated texts are.
_UNSEEN = 50
_FEWEST_COSINES = 5


class Relevance:
    def __init__(self, matches: Matches) -> None:
        self._matches = matches
        question, size = matches.question, matches.corpus.size + _UNSEEN
        self._weights = {word: rarity(max(n, 1), size) for word, n in matches.holding.items()}
        self._date = rarity(max(matches.dated, 1), size)
        self._sentences = defaultdict(list)
        for word, sentence in question.words.items():
            self._sentences[sentence].append(word)
        cosines = matches.meaning.sample if matches.meaning else []
        self._usual = median(cosines) if len(cosines) >= _FEWEST_COSINES else 0

    def of(self, spot: Spot, day: date) -> float:
        return min(max(self.by_words(spot, day), self._by_meaning(spot)), 1)

    def by_words(self, spot: Spot, day: date) -> float:
        """The share that it has of one sentence's words, each weighed by its rarity."""
        matches, (row, seq), best = self._matches, spot, 0.0
        near = [((row, seq + step), share) for step, share in _PRESENCE.items() if row or not step]
        for words in self._sentences.values():
            held = total = 0.0
            dated = []
            for word in words:
                counts = matches.counts[word]
                share = max((share for place, share in near if place in counts), default=0)
                if word in matches.question.date_words:
                    dated.append(share)
                else:
                    held, total = held + share * self._weights[word], total + self._weights[word]
            if dated:  # one thing, which a passage can be of or speak of
                held += self._date * max(matches.days.get(day, 0), sum(dated) / len(dated))
                total += self._date
            best = max(best, held / total)
        return best

    def _by_meaning(self, spot: Spot) -> float:
        """How far it is on the way from the usual cosine to 1. Models differ in what is usual."""
        meaning = self._matches.meaning
        if not meaning or spot not in meaning.found:
            return 0
        return (meaning.found[spot] - self._usual) / max(1 - self._usual, 1e-3)
