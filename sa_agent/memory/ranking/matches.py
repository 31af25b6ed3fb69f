"""The first pass: what the index alone says of each place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property

from ..text.question import Question, Word
from . import weights
from .corpus import Corpus, Passage, Similarities, Spot, distribution, rarity
from .meaning import Meaning
from .words import Words

# "Last Friday" is said for a week, and a day in UTC begins and ends at odd hours elsewhere.
_DAYS_LATER, _NEAR_THE_DAY, _THE_YEAR = range(-1, 8), 0.6, 0.3
#: An identifier is rare if no more passages have it than this, or than one in a hundred.
_FEW = 8
_DOUBT = 0.25


def closeness(question: Question, day: date) -> float:
    """From 0 to 1: how well a day fits the dates that the query names."""
    fits = [0.0]
    for period in question.periods:
        if period.has(day):
            fits.append(1 if period.month else _THE_YEAR)
        elif period.day and date.min.year < day.year < date.max.year:
            is_near = any(period.has(day - timedelta(days)) for days in _DAYS_LATER)
            fits.append(_NEAR_THE_DAY * is_near)
    return max(fits)


class Matches:
    """``days`` has the `closeness` of each day that has any."""

    def __init__(
        self,
        question: Question,
        corpus: Corpus,
        passages: Sequence[Passage],
        holding: Mapping[Word, int] | None,
        days: Mapping[date, float],
        cosines: Similarities | None,
    ) -> None:
        self.question, self.corpus, self.days = question, corpus, days
        self.passages = {passage.spot: passage for passage in passages}
        self.words = Words(question, corpus, self.passages, holding, bool(days))
        self.meaning = Meaning(cosines, corpus, self.words.share) if cosines else None
        is_vague = all(word in question.vague for word, has in self.words.counts.items() if has)
        #: Where nothing but the likes of "got" was found, an embedder or a date knows better.
        self.trust = _DOUBT if is_vague and (cosines or days) else 1
        #: Which of the query's rare identifiers a passage has whole.
        self.identified: dict[Spot, set[Word]] = defaultdict(set)
        for word in question.wholes:
            for spot in self.words.counts[word]:
                self.identify(spot, word)
        #: How many passages are of the days that the query names.
        self.dated = sum(sitting.size * days.get(sitting.day, 0) for sitting in corpus.sittings)
        self._date_score = 2 * rarity(self.dated, corpus.size) if days else 0
        self._best = max([*self.words.near.values(), self._date_score / 2]) or 1

    def score(self, spot: Spot) -> float:
        words, meaning, sitting = self.words, self.meaning, self.corpus.sitting_of(spot)
        score = weights.WORDS * words.near.get(spot, 0)
        score += weights.STRETCH * words.stretch.get(spot, 0)
        score += weights.SITTING * words.sitting.get(sitting or spot, 0)
        score *= self.trust / self._best
        if self.days and (held := self.passages.get(spot) or sitting):
            score += weights.DATE * self.days.get(held.day, 0)
        if sitting:
            score += weights.OPENS_SITTING / (1 + spot - sitting.first)
        if meaning:
            own = meaning.of(spot)
            score += weights.MEANING * own
            score += weights.MEANING_NEARBY * max(own, meaning.around.get(spot, own))
            score += weights.MEANING_IN_SITTING * max(own, meaning.sitting.get(sitting, own))
        return score + weights.IDENTIFIER * len(self.identified.get(spot, ()))

    def has_everything(self, spot: Spot) -> bool:
        """Every word that any passage has, and the date, of which it may also just speak."""
        if not self.words.has_all(spot):
            return False
        speaks_of_it = self.question.date_words <= self.words.held[spot]
        return not self.days or speaks_of_it or self.passages[spot].day in self.days

    def identify(self, spot: Spot, identifier: Word) -> None:
        """Unless it is the kind that stands in every message's footer."""
        if self.words.holding[identifier] <= max(_FEW, self.corpus.size / 100):
            self.identified[spot].add(identifier)

    def plain(self, spot: Spot) -> float:
        """On the scale of ``min_score``: BM25, or with an embedder the sum of two z-scores."""
        score = self.words.near.get(spot, 0)
        if spot in self.passages and (fit := self.days.get(self.passages[spot].day)):
            score += fit * self._date_score
        if not self.meaning:
            return score
        mean, spread = self._spread_of_words
        return (score - mean) / spread + self.meaning.of(spot)

    @cached_property
    def _spread_of_words(self) -> tuple[float, float]:
        near = self.words.near
        return distribution(near.values(), max(self.corpus.size, len(near)))
