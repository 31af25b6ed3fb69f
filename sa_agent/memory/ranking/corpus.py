"""The passages that a search covers: how many, how long, and in which sittings."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

K1, _B = 1.2, 0.5

#: A passage's place, as one number. Messages that follow each other in a row have numbers that
#: do, and any other passage has its id, negated.
Spot = int


@dataclass(eq=False, slots=True)
class Sitting:
    """One row's messages of one day, in UTC. With no ``first``, some of that day's notes."""

    day: date
    first: Spot
    last: Spot
    size: int
    length: int


class Passage(NamedTuple):
    """As the index has it."""

    spot: Spot
    day: date
    length: int
    terms: str
    #: The same for its copies.
    copy: str


@dataclass(frozen=True)
class Similarities:
    """Cosines with the query: of the passages that matter, and of a fair sample of all."""

    found: Mapping[Spot, float]
    sample: list[float]


class Corpus:
    def __init__(self, sittings: Sequence[Sitting]) -> None:
        self.sittings = sittings
        self.size = sum(sitting.size for sitting in sittings)
        self.mean_length = max(sum(sitting.length for sitting in sittings) / (self.size or 1), 1)
        self._in_order = talks = sorted((s for s in sittings if s.first), key=lambda s: s.first)
        self._firsts = [sitting.first for sitting in talks]
        #: A note is a sitting to itself.
        self.sitting_count = len(talks) + self.size - sum(sitting.size for sitting in talks)
        self._mean_sitting = max(sum(sitting.length for sitting in talks) / (len(talks) or 1), 1)
        self._reach = list(accumulate((sitting.last for sitting in talks), max))

    @cached_property
    def days(self) -> list[date]:
        """Those that have passages, in order."""
        return sorted({sitting.day for sitting in self.sittings})

    def sitting_of(self, spot: Spot) -> Sitting | None:
        at = bisect_right(self._firsts, spot) - 1
        if at < 0 or self._reach[at] < spot:
            return None
        while self._in_order[at].last < spot:  # messages added with older dates lie inside a day
            at -= 1
        return self._in_order[at]

    def length_penalty(self, length: Any) -> Any:
        """Of a number, or of a SQL expression."""
        return K1 * (1 - _B) + length * (K1 * _B / self.mean_length)

    def sitting_penalty(self, sitting: Sitting | Spot) -> float:
        share = sitting.length / self._mean_sitting if isinstance(sitting, Sitting) else 1
        return K1 * (0.25 + 0.75 * share)


def rarity(holding: float, among: int) -> float:
    return math.log(1 + (max(among - holding, 0) + 0.5) / (holding + 0.5))


def distribution(values: Collection[float], size: int) -> tuple[float, float]:
    """The mean and standard deviation of ``size`` values, of which the rest are 0."""
    mean = sum(values) / max(size, 1)
    variance = math.hypot(*values) ** 2 / max(size, 1) - mean * mean
    return mean, math.sqrt(variance) if variance > 1e-12 else 1.0
