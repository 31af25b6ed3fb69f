"""Many conversations at once on a small pool, which no turn may hold while the model thinks."""

import random
from statistics import median

from benchmarks.contenders import (
    COLUMN_ASYNC,
    FLOOR,
    GRAPH_ASYNC,
    PRUNED_ASYNC,
    SDK,
    SDK_KEPT,
    TABLE_ASYNC,
    Entrant,
)
from benchmarks.lab import Lab
from benchmarks.referee import refereed
from benchmarks.report import Report, Table, figure
from benchmarks.workload import POOL_SIZE, WINDOW

ENTRANTS = (TABLE_ASYNC, COLUMN_ASYNC, SDK, SDK_KEPT, GRAPH_ASYNC, PRUNED_ASYNC, FLOOR)
MODEL_SECONDS = 1


def measure(lab: Lab) -> Report:
    count, rounds = (40, 1) if lab.quick else (200, 3)
    databases = {entrant: lab.new_database() for entrant in ENTRANTS}
    times: dict[Entrant, list[float]] = {entrant: [] for entrant in ENTRANTS}
    with refereed(databases, lab.model_url(MODEL_SECONDS)) as referees:
        seeding = {
            entrant: [referee.begin("seed", WINDOW // 2) for _ in range(count)]
            for entrant, referee in referees.items()
        }
        conversations = {e: [seeded.result() for seeded in seeding[e]] for e in ENTRANTS}
        # Untimed, to open every connection of the pools.
        for warming in [
            referees[e].begin("time_together", conversations[e][: 4 * POOL_SIZE]) for e in ENTRANTS
        ]:
            warming.result()
        order = random.Random(0)
        for _ in range(rounds):
            for entrant in order.sample(ENTRANTS, len(ENTRANTS)):
                times[entrant].append(
                    referees[entrant].call("time_together", conversations[entrant])
                )

    def cells(entrant: Entrant) -> list[str]:
        own = times[entrant]
        return [
            entrant.name,
            f"{figure(median(own))} ({figure(min(own))} to {figure(max(own))})",
            f"{median(own) / median(times[SDK]):.2f}",
        ]

    table = Table(
        f"{count} conversations, a {MODEL_SECONDS} s model, a pool of {POOL_SIZE}:",
        ["", f"seconds, median of {rounds} (range)", "/ Agents SDK's"],
        [cells(entrant) for entrant in ENTRANTS],
    )
    return Report([table])
