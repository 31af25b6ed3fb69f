"""How much of a query a passage accounts for, from 0 to 1 whatever the query.

A score only says which hit is best, and something always is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..text.question import Word
from .corpus import Spot, rarity
from .matches import Matches
from .reading import Text

# What a word counts in a question that the text answers, and in any other neighbour.
_ANSWERED, _BESIDE = 0.6, 0.3
#: A neighbour with no more words than this, such as "Noted", tells nothing.
_FILLER = 3
_IDENTIFIER, _PIECE = 2, 0.25
# A short history is weighed as the start of a longer one: it cannot show yet what is common.
_UNSEEN = 50


class Relevance:
    def __init__(self, matches: Matches) -> None:
        self._matches = matches
        question, words, size = matches.question, matches.words, matches.corpus.size + _UNSEEN
        self._weights: dict[int, dict[Word, float]] = defaultdict(dict)
        self._dates: dict[int, list[Word]] = defaultdict(list)
        self._date_weight = rarity(max(matches.dated, 1), size)
        pieces = {piece for its in question.wholes.values() for piece in its}
        for word, sentence in question.words.items():
            if word in question.date_words:
                self._dates[sentence].append(word)
            elif word not in words.pieces:
                worth = _PIECE if word in pieces else question.worth(word)
                worth = _IDENTIFIER if word in question.wholes else worth
                rareness = rarity(max(words.holding[word], 1), size)
                self._weights[sentence][word] = worth * rareness

    def of(self, text: Text) -> float:
        """The best of its meaning's, and of its share of one sentence's words by their rarity."""
        matches, spot = self._matches, text.spot
        if spot in matches.identified:
            return 1
        has = {
            word: share
            for place, share in self._places(text)
            for word in matches.words.held.get(place, ())
        }
        shares = [matches.meaning.relevance(spot) if matches.meaning else 0, 0]
        for sentence in {*self._weights, *self._dates}:
            weights = self._weights[sentence]
            held = sum(share * weights.get(word, 0) for word, share in has.items())
            total = sum(weights.values())
            if dated := self._dates.get(sentence):  # a passage can be of a day, or speak of it
                spoken = sum(has.get(word, 0) for word in dated) / len(dated)
                held += self._date_weight * max(matches.days.get(text.day, 0), spoken)
                total += self._date_weight
            shares.append(held / total)
        return min(max(shares), 1)

    def _places(self, text: Text) -> Iterator[tuple[Spot, float]]:
        """Those whose words count for it, the least first."""
        spot, sitting_of = text.spot, self._matches.corpus.sitting_of
        if text.length > _FILLER and (sitting := sitting_of(spot)):
            yield from ((s, _BESIDE) for s in (spot - 1, spot + 1) if sitting_of(s) is sitting)
        if text.follows_a_question:
            yield spot - 1, _ANSWERED
        yield spot, 1
