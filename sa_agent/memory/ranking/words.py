"""BM25 at three widths: a message with its neighbours, the stretch around it, its sitting."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from ..text.passage import ASKS, as_speaker
from ..text.question import Question, Word
from .corpus import K1, Corpus, Passage, Sitting, Spot, rarity

# An answer often has none of the question's words, while the message that prompted it has them.
SHARES = ((1, 0.45), (-1, 0.28), (2, 0.18), (-2, 0.14))
_STRETCH = (-3, -2, -1, 1, 2, 3)
# What some words are worth against others. A speaker's name, a date's numbers and the pieces of
# an identifier stand in for things that have their own signals.
_IDENTIFIER, _STAND_IN = 2.0, 0.2


class Words:
    """``holding`` counts the passages with each word, where ``passages`` has only some of them.

    ``has_days`` is whether anything was said at a date that the query names.
    """

    def __init__(
        self,
        question: Question,
        corpus: Corpus,
        passages: Mapping[Spot, Passage],
        holding: Mapping[Word, int] | None,
        has_days: bool,
    ) -> None:
        self._corpus, self._passages = corpus, passages
        #: How often each passage has each word.
        self.counts = {word: self._count(word) for word in question.words}
        #: Which of the words each passage has.
        self.held: dict[Spot, set[Word]] = defaultdict(set)
        for word, counts in self.counts.items():
            for spot in counts:
                self.held[spot].add(word)
        self._findable = sum(map(bool, self.counts.values()))
        #: The same for copies. All questions with every word are one, however they are put.
        self.copy = {
            spot: ASKS if self._echoes(passage) else passage.copy
            for spot, passage in passages.items()
        }
        self.newest, self.share = self._among_copies()
        #: How many passages have each word.
        self.holding = {
            word: (holding[word] if holding else len(counts)) - self._repeats(counts)
            for word, counts in self.counts.items()
        }
        speakers = {word: said for word in self.counts if (said := self._said_by(word))}
        #: Of the first speaker whom the query names, what they have said.
        self.said = next(iter(speakers.values()), set())
        #: The pieces of those identifiers that are there whole.
        self.pieces = {p for word, its in question.wholes.items() if self.counts[word] for p in its}
        #: The words that say little of a text's subject.
        self.slight = {*speakers, *self.pieces, *question.vague, *question.date_words}
        self.near: dict[Spot, float] = defaultdict(float)
        self.stretch: dict[Spot, float] = defaultdict(float)
        self.sitting: dict[Sitting | Spot, float] = defaultdict(float)
        stand_ins = {*speakers, *self.pieces, *(question.date_words if has_days else ())}
        for word in self.counts:
            worth = _STAND_IN if word in stand_ins else question.worth(word)
            self._add(word, _IDENTIFIER if word in question.wholes else worth)

    def _among_copies(self) -> tuple[dict[str, Spot], dict[Spot, float]]:
        """The newest of each group, and each copy's share of what one gives to its neighbours.

        The newest gives all of that, and the others share as much again.
        """
        sizes = Counter(self.copy.values())
        copies = (each for each in self._passages.values() if sizes[self.copy[each.spot]] > 1)
        in_order = [passage.spot for passage in sorted(copies, key=lambda p: (p.day, abs(p.spot)))]
        newest = {self.copy[spot]: spot for spot in in_order}
        share = {spot: 1 / sizes[self.copy[spot]] for spot in in_order}
        return newest, share | dict.fromkeys(newest.values(), 1)

    def _repeats(self, counts: Mapping[Spot, int]) -> float:
        """Asking for something again and again does not make it a common word."""
        asked = (s for s in self.share if s in counts and self.copy[s].startswith(ASKS))
        return sum(1 - self.share[spot] for spot in asked)

    def _said_by(self, word: Word) -> set[Spot]:
        """The passages whose speaker has this word in their name."""
        name = as_speaker(word[0])
        return {spot for spot in self.counts[word] if name in self._passages[spot].terms}

    def _count(self, word: Word) -> dict[Spot, int]:
        counts: dict[Spot, int] = {}
        for term in word:
            for passage in [each for each in self._passages.values() if term in each.terms]:
                counts[passage.spot] = max(passage.terms.count(term), counts.get(passage.spot, 0))
        return counts

    def has_all(self, spot: Spot) -> bool:
        """Of the words that any passage has."""
        return spot in self.held and len(self.held[spot]) >= self._findable

    def answers_a_repeat(self, spot: Spot) -> bool:
        return spot - 1 in self.share and self.copy[spot - 1].startswith(ASKS)

    def _echoes(self, passage: Passage) -> bool:
        return passage.copy.startswith(ASKS) and self._findable > 1 and self.has_all(passage.spot)

    def _add(self, word: Word, worth: float) -> None:
        # Counts are shared before they saturate, so that a run of messages with one common
        # word cannot add up to more than a rare one.
        corpus = self._corpus
        near: dict[Spot, float] = defaultdict(float)
        stretch: dict[Spot, float] = defaultdict(float)
        sittings: dict[Sitting | Spot, float] = defaultdict(float)
        for spot, count in self.counts[word].items():
            own = count / corpus.length_penalty(self._passages[spot].length)
            near[spot] += own
            stretch[spot] += own
            share = self.share.get(spot, 1)
            sittings[corpus.sitting_of(spot) or spot] += share * count
            if spot > 0:
                lent = share * own
                for step, part in SHARES:
                    near[spot + step] += part * lent
                for step in _STRETCH:
                    stretch[spot + step] += lent
        weight = worth * (K1 + 1) * rarity(self.holding[word], corpus.size)
        for sums, scores in ((near, self.near), (stretch, self.stretch)):
            for spot, total in sums.items():
                scores[spot] += weight * total / (total + 1)
        weight = worth * (K1 + 1) * rarity(len(sittings), corpus.sitting_count)
        for sitting, total in sittings.items():
            self.sitting[sitting] += weight * total / (total + corpus.sitting_penalty(sitting))
