"""The cost of one turn against the length of the conversation: time, memory and the database's."""

import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from benchmarks import footprint
from benchmarks.contenders import (
    DELTA,
    FLOOR,
    GRAPH_SYNC,
    OURS,
    PRUNED_ASYNC,
    PRUNED_SYNC,
    SDK,
    SDK_KEPT,
    Conversation,
    Entrant,
    Kind,
)
from benchmarks.database import Database
from benchmarks.footprint import Footprint
from benchmarks.lab import Lab
from benchmarks.referee import refereed
from benchmarks.report import Report, Table, figure
from benchmarks.worker import Worker
from scripts.commands import say

PEERS = (SDK, SDK_KEPT, GRAPH_SYNC, DELTA, PRUNED_SYNC, PRUNED_ASYNC)
ENTRANTS = (*OURS, *PEERS, FLOOR)
#: The turns that one contender takes in a row, and the time after which it takes no more.
BLOCK, BLOCK_SECONDS = 5, 0.3
COSTS_HEADING = "## What does a turn cost in the database, and in memory?"


class Case(NamedTuple):
    #: In stored turns.
    length: int
    kind: Kind = Kind.TEXT

    def __str__(self) -> str:
        return ", ".join(filter(None, [f"{self.length:,}", self.kind.value]))


@dataclass(frozen=True)
class Sizes:
    lengths: Sequence[int]
    rounds: int
    real_turns: int

    @property
    def cases(self) -> list[Case]:
        others = (Case(self.lengths[0], kind) for kind in (Kind.TOOL_CALL, Kind.STREAM))
        return [*map(Case, self.lengths), *others]


FULL = Sizes((10, 100, 1000, 10_000), rounds=16, real_turns=200)
QUICK = Sizes((10, 1000), rounds=3, real_turns=30)


@dataclass
class Series:
    """The timed turns of one contender at one length."""

    referee: Worker
    length: int
    kind: Kind = Kind.TEXT
    times: list[float] = field(default_factory=list)
    _conversation: Conversation | None = None
    _grown: int = 0

    @property
    def seconds(self) -> float:
        return median(self.times)

    def conversation(self) -> Conversation:
        """A new one whenever the timed turns have made the last a tenth longer."""
        if self._conversation is None or self._grown >= self.length / 10:
            self._conversation = self.referee.call("seed", self.length, self.kind)
            self._grown = 0
        return self._conversation

    def take_block(self, rounds_done: int) -> None:
        # Turns that take seconds sit out some rounds, or they would be the whole run.
        if sum(self.times) <= BLOCK_SECONDS * rounds_done:
            times = self.referee.call("time_turns", self.conversation(), BLOCK, BLOCK_SECONDS)
            self.times += times
            self._grown += len(times)

    def peak_memory(self) -> int:
        # The least of several, since a cache that happens to grow is not the turn's doing.
        tries = 3 if self.seconds < BLOCK_SECONDS else 1
        conversation = self.conversation()
        return min(int(self.referee.call("peak_memory", conversation)) for _ in range(tries))


@dataclass(frozen=True)
class Result:
    seconds: dict[Case, float]
    #: At the shortest length and at the longest.
    memory: tuple[int, int]
    footprint: Footprint


def measure(lab: Lab) -> Report:
    sizes = QUICK if lab.quick else FULL
    footprint.install_counter(lab)
    databases = {entrant: lab.new_database() for entrant in ENTRANTS}
    with refereed(databases, lab.model_url()) as referees:
        say("Counting statements, WAL and disk")
        with footprint.counting(lab):
            footprints = {
                entrant: footprint.measure(lab, databases[entrant], referee, sizes.real_turns)
                for entrant, referee in referees.items()
            }
        series = {
            entrant: [Series(referees[entrant], *case) for case in sizes.cases]
            for entrant in ENTRANTS
        }
        # What is not timed can use every core.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            say("Seeding")
            list(pool.map(seed, series.values(), databases.values()))
            say(f"Timing {sizes.rounds} rounds")
            interleave(list(zip(*series.values(), strict=True)), sizes.rounds)
            say("Tracing memory, and checking what was stored")
            results = dict(
                zip(ENTRANTS, pool.map(_result, series.values(), footprints.values()), strict=True)
            )
    blocks: list[Table | str] = [_times(results, sizes), COSTS_HEADING, _costs(results, sizes)]
    curves = {
        entrant.name: {length: result.seconds[Case(length)] for length in sizes.lengths}
        for entrant, result in results.items()
    }
    return Report(blocks, curves)


def seed(own: Sequence[Series], database: Database) -> None:
    for series in own:
        series.conversation()
    database.run("ANALYZE")


def interleave(cases: Sequence[Sequence[Series]], rounds: int) -> None:
    """The rivals in one case go back to back, so that a slow spell of the machine hits them all."""
    order = random.Random(0)
    for done in range(rounds):
        for rivals in order.sample(cases, len(cases)):
            for series in order.sample(rivals, len(rivals)):
                series.take_block(done)


def _result(own: Sequence[Series], used: Footprint) -> Result:
    plain = [each for each in own if each.kind is Kind.TEXT]
    memory = plain[0].peak_memory(), plain[-1].peak_memory()
    return Result({Case(each.length, each.kind): each.seconds for each in own}, memory, used)


def _times(results: dict[Entrant, Result], sizes: Sizes) -> Table:
    def cells(result: Result) -> list[str]:
        pairs = zip(result.seconds.values(), results[SDK].seconds.values(), strict=True)
        return [f"{figure(own * 1000)} ({own / theirs:.2f})" for own, theirs in pairs]

    return Table(
        "Median turn in ms, by stored turns, and in brackets as a ratio to the Agents SDK's:",
        ["", *map(str, sizes.cases)],
        [[entrant.name, *cells(result)] for entrant, result in results.items()],
    )


def _costs(results: dict[Entrant, Result], sizes: Sizes) -> Table:
    def cells(result: Result) -> list[str]:
        used = result.footprint
        return [
            f"{used.statements:.3g} ({used.commands:.3g})",
            figure(used.wal_bytes / 1000),
            figure(used.disk_to_text),
            *(figure(peak / 1e6) for peak in result.memory),
        ]

    memory = [f"MB at {length:,}" for length in (sizes.lengths[0], sizes.lengths[-1])]
    return Table(
        f"For each turn, over {sizes.real_turns} real ones:",
        ["", "statements (with BEGIN and its end)", "WAL, kB", "disk / text", *memory],
        [[entrant.name, *cells(result)] for entrant, result in results.items()],
    )
