"""The first pass: what the index alone says of each place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from operator import itemgetter

from ..text.passage import as_speaker, asks
from ..text.question import Question, Word
from . import weights
from .corpus import Corpus, Passage, Similarities, Sitting, Spot, distribution, rarity, saturated

# An answer often has none of the question's words, while the message that prompted it has them.
_SHARES = {1: 0.45, -1: 0.28, 2: 0.18, -2: 0.14}
_STRETCH = (-3, -2, -1, 1, 2, 3)
# "Last Friday" is said for a week, and a day in UTC begins and ends at odd hours elsewhere.
_DAYS_LATER, _NEAR_THE_DAY, _THE_YEAR = range(-1, 8), 0.6, 0.3
# How many of the nearest bring their neighbours to the shortlist, and how many lend to them.
_NEAREST, _LENDING = 40, 150
#: What a speaker's name is worth as a word. In others' texts it is mostly "Thanks, Ana".
_NAME = 0.2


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
    """``holding`` counts the passages with each word, where ``passages`` has only some of them."""

    def __init__(
        self,
        question: Question,
        corpus: Corpus,
        passages: Sequence[Passage],
        holding: Mapping[Word, int] | None,
        days: Mapping[date, float],
        meaning: Similarities | None,
    ) -> None:
        self.question, self.corpus, self.days, self.meaning = question, corpus, days, meaning
        self.passages = {passage.spot: passage for passage in passages}
        self.counts = {word: _counts(word, passages) for word in question.words}
        self._held = [counts for counts in self.counts.values() if counts]
        self._copy = self._copies()
        sizes = Counter(self._copy.values())
        #: Copies share what one of them would give to the messages around it.
        self._share = {spot: 1 / sizes[copy] for spot, copy in self._copy.items()}
        self.holding: dict[Word, float] = {}
        self.words: dict[Spot, float] = defaultdict(float)
        self._stretch: dict[Spot, float] = defaultdict(float)
        self._sitting: dict[Sitting | Spot, float] = defaultdict(float)
        self._sittings: dict[Spot, Sitting | None] = {}
        self.speakers = self._speakers()
        for word, counts in self.counts.items():
            # Asking for something again and again does not make it a common word.
            repeats = sum(1 - self._share[spot] for spot in counts if asks(self._copy[spot]))
            self.holding[word] = (holding[word] if holding else len(counts)) - repeats
            worth = _NAME if word in self.speakers else 1
            self._add(worth, rarity(self.holding[word], corpus.size), counts)
        self._best = max(self.words.values(), default=1)

    @cached_property
    def wholes(self) -> list[dict[Spot, int]]:
        """Who has each identifier of the query."""
        return [self.counts[word] for word in self.question.wholes]

    def _speakers(self) -> dict[Word, set[Spot]]:
        """The words of the query that name a speaker, in order, and what each has said."""
        named = {}
        for word, counts in self.counts.items():
            name = as_speaker(word[0])
            if said := {spot for spot in counts if name in self.passages[spot].terms}:
                named[word] = said
        return named

    def _copies(self) -> dict[Spot, str]:
        """All questions that have every word of the query are one, however they are put."""
        copies = {spot: passage.copy for spot, passage in self.passages.items()}
        if len(self._held) > 1:
            copies |= {s: "q" for s in self._held[0] if asks(copies[s]) and self.has_every_word(s)}
        return copies

    def _add(self, worth: float, rareness: float, counts: Mapping[Spot, int]) -> None:
        # Counts are shared before they saturate, so that a run of messages with one common
        # word cannot add up to more than a rare one.
        near: dict[Spot, float] = defaultdict(float)
        wide: dict[Spot, float] = defaultdict(float)
        sittings: dict[Sitting | Spot, float] = defaultdict(float)
        for spot, count in counts.items():
            (row, seq), share, sitting = spot, self._share[spot], self.sitting_of(spot)
            own = count / self.corpus.length_penalty(self.passages[spot].length)
            near[spot] += own
            wide[spot] += own
            sittings[sitting or spot] += share * count / self.corpus.sitting_penalty(sitting)
            for step in () if row is None else _STRETCH:
                wide[row, seq + step] += share * own
                if step in _SHARES:
                    near[row, seq + step] += _SHARES[step] * share * own
        for sums, scores in ((near, self.words), (wide, self._stretch)):
            for spot, total in sums.items():
                scores[spot] += worth * rareness * saturated(total)
        weight = worth * rarity(len(sittings), self.corpus.sitting_count)
        for key, total in sittings.items():
            self._sitting[key] += weight * saturated(total)

    def sitting_of(self, spot: Spot) -> Sitting | None:
        if spot not in self._sittings:
            self._sittings[spot] = self.corpus.sitting_of(spot)
        return self._sittings[spot]

    def shortlist(self, nearest: int) -> Iterator[Spot]:
        """The best first. Of copies, only the best and the newest."""
        spots = {*self.words, *self.passages, *self._by_meaning[:nearest]}
        spots.update(near for spot in self._by_meaning[:_NEAREST] for near in _around(spot))
        said = next(iter(self.speakers.values()), set())
        scored = [
            (self.score(spot) + weights.SPEAKER * (spot in said), spot[1], spot)
            for spot in spots
            if spot[0] is None or self.sitting_of(spot)
        ]
        in_order = sorted(self.passages.values(), key=lambda held: (held.day, held.spot[1]))
        newest = {self._copy[passage.spot]: passage.spot for passage in in_order}
        for *_, spot in sorted(scored, key=itemgetter(0, 1), reverse=True):
            if spot not in self._copy:
                yield spot
            elif (latest := newest.pop(self._copy[spot], None)) is not None:
                yield from dict.fromkeys((spot, latest))

    def score(self, spot: Spot) -> float:
        sitting = self.sitting_of(spot)
        score = weights.WORDS * self.words.get(spot, 0)
        score += weights.STRETCH * self._stretch.get(spot, 0)
        score += weights.SITTING * self._sitting.get(sitting or spot, 0)
        score /= self._best
        if self.days and (held := self.passages.get(spot) or sitting):
            score += weights.DATE * self.days.get(held.day, 0)
        if sitting:
            score += weights.OPENS_SITTING / (1 + spot[1] - sitting.first)
        if self.meaning:
            own = self.cosine(spot)
            score += weights.MEANING * own
            score += weights.MEANING_NEARBY * max(own, self._nearby.get(spot, own))
            score += weights.MEANING_IN_SITTING * max(own, self._best_in_sitting.get(sitting, own))
        return score

    def has_every_word(self, spot: Spot) -> bool:
        """Of those that any passage has."""
        return bool(self._held) and all(spot in counts for counts in self._held)

    @cached_property
    def _cosines(self) -> tuple[float, float]:
        assert self.meaning
        return distribution(self.meaning.sample, len(self.meaning.sample))

    def cosine(self, spot: Spot) -> float:
        """In standard deviations above the mean. One that is not known counts as the mean."""
        if not self.meaning or spot not in self.meaning.found:
            return 0
        mean, spread = self._cosines
        return (self.meaning.found[spot] - mean) / spread

    @cached_property
    def _by_meaning(self) -> list[Spot]:
        found = self.meaning.found if self.meaning else {}
        return sorted(found, key=found.__getitem__, reverse=True)

    @cached_property
    def _lent(self) -> list[tuple[Spot, float]]:
        """What the nearest give to the messages around them, the least first."""
        lent = [(s, self.cosine(s) * self._share.get(s, 1)) for s in self._by_meaning[:_LENDING]]
        return sorted(lent, key=itemgetter(1))

    @cached_property
    def _nearby(self) -> dict[Spot, float]:
        return {near: cosine for spot, cosine in self._lent for near in _around(spot)}

    @cached_property
    def _best_in_sitting(self) -> dict[Sitting | None, float]:
        return {sitting: cosine for s, cosine in self._lent if (sitting := self.sitting_of(s))}

    def plain(self, spot: Spot) -> float:
        """On the scale of ``min_score``: BM25, or with an embedder the sum of two z-scores."""
        words = self.words.get(spot, 0)
        if spot in self.passages and (fit := self.days.get(self.passages[spot].day)):
            words += 2 * fit * self.date_rarity
        if not self.meaning:
            return words
        mean, spread = self._spread_of_words
        return (words - mean) / spread + self.cosine(spot)

    @cached_property
    def _spread_of_words(self) -> tuple[float, float]:
        return distribution(list(self.words.values()), max(self.corpus.size, len(self.words)))

    @cached_property
    def dated(self) -> float:
        """How many passages are of the days that the query names."""
        return sum(s.size * self.days.get(s.day, 0) for s in self.corpus.sittings)

    @cached_property
    def date_rarity(self) -> float:
        return rarity(self.dated, self.corpus.size)


def _counts(word: Word, passages: Sequence[Passage]) -> dict[Spot, int]:
    counts: dict[Spot, int] = {}
    for term in word:
        for passage in passages:
            if term in passage.terms:
                counts[passage.spot] = max(passage.terms.count(term), counts.get(passage.spot, 0))
    return counts


def _around(spot: Spot) -> list[Spot]:
    row, seq = spot
    return [] if row is None else [(row, seq + step) for step in _SHARES]
