"""Cosines at the same three widths, in standard deviations above the mean of all searched."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter

from .corpus import Corpus, Similarities, Sitting, Spot, distribution
from .words import SHARES

#: Only so many of the nearest give anything to the messages around them.
_LENDING = 100
# Fewer cannot show how alike two unrelated texts are.
_FEWEST = 5


class Meaning:
    def __init__(self, cosines: Similarities, corpus: Corpus, share: Mapping[Spot, float]) -> None:
        self._found, sample = cosines.found, sorted(cosines.sample)
        self._mean, self._spread = distribution(sample, len(sample))
        self._usual = sample[len(sample) // 2] if len(sample) >= _FEWEST else 0
        self.nearest = sorted(self._found, key=self._found.__getitem__, reverse=True)
        lent = [(spot, self.of(spot) * share.get(spot, 1)) for spot in self.nearest[:_LENDING]]
        lent = sorted((each for each in lent if each[0] > 0), key=itemgetter(1))
        #: The best of the messages around a place, and of a sitting.
        self.around = {spot + step: z for spot, z in lent for step, _ in SHARES}
        self.sitting: dict[Sitting | None, float] = {corpus.sitting_of(s): z for s, z in lent}
        self.sitting.pop(None, None)

    def of(self, spot: Spot) -> float:
        """One that is not known counts as the mean."""
        return (self._found.get(spot, self._mean) - self._mean) / self._spread

    def relevance(self, spot: Spot) -> float:
        """How far it is on the way from the usual cosine to 1. Models differ in what is usual."""
        return (self._found.get(spot, self._usual) - self._usual) / max(1 - self._usual, 1e-3)
