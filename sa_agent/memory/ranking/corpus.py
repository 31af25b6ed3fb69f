"""The passages that a search covers: how many, how long, and in which sittings."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

_K1, _B = 1.2, 0.5

#: A message by its row's key and its ``seq``, or any other passage by None and its id.
Spot = tuple[tuple[Any, ...] | None, int]


class Sitting(NamedTuple):
    """One row's messages of one day, in UTC. With no ``row``, some of that day's notes."""

    row: tuple[Any, ...] | None
    day: date
    first: int
    last: int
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
        of_messages = [sitting for sitting in sittings if sitting.row is not None]
        #: A note is a sitting to itself.
        self.sitting_count = len(of_messages) + self.size - sum(s.size for s in of_messages)
        self._mean_sitting = max(sum(s.length for s in of_messages) / (len(of_messages) or 1), 1)
        self._by_row: dict[Any, list[Sitting]] = defaultdict(list)
        for sitting in sorted(of_messages, key=lambda sitting: sitting.first):
            self._by_row[sitting.row].append(sitting)
        self._firsts = {row: [s.first for s in held] for row, held in self._by_row.items()}

    def sitting_of(self, spot: Spot) -> Sitting | None:
        row, seq = spot
        if row is None:
            return None
        # Messages that were added with their own dates may lie inside another day's.
        for at in reversed(range(bisect_right(self._firsts.get(row, ()), seq))):
            if (sitting := self._by_row[row][at]).last >= seq:
                return sitting
        return None

    def length_penalty(self, length: Any) -> Any:
        """Of a number, or of a SQL expression."""
        return _K1 * (1 - _B) + length * (_K1 * _B / self.mean_length)

    def sitting_penalty(self, sitting: Sitting | None) -> float:
        return _K1 * (0.25 + 0.75 * sitting.length / self._mean_sitting) if sitting else _K1


def rarity(holding: float, among: int) -> float:
    return math.log(1 + (max(among - holding, 0) + 0.5) / (holding + 0.5))


def saturated(count: float) -> float:
    """Of a count that is divided by its length penalty."""
    return (_K1 + 1) * count / (count + 1)


def distribution(values: Sequence[float], size: int) -> tuple[float, float]:
    """The mean and standard deviation of ``size`` values, of which the rest are 0."""
    mean = sum(values) / max(size, 1)
    variance = sum(value * value for value in values) / max(size, 1) - mean * mean
    return mean, math.sqrt(variance) if variance > 1e-12 else 1.0
