"""What mapping an agent class costs the transactions of an app that use no agent."""

import itertools
import random
from collections import defaultdict
from statistics import median

from benchmarks.app import ACTIONS, MODELS
from benchmarks.lab import Lab
from benchmarks.report import Report, Table, figure
from benchmarks.worker import workers

DATABASES = ("PostgreSQL", "SQLite in memory")
#: The control is also without sa_agent, so its distance from the first is the noise.
GROUPS = ("without", "with", "control")
BLOCK = 12


def measure(lab: Lab) -> Report:
    # Several processes a group, since identical ones differ by their memory layout alone.
    copies, rounds = (1, 10) if lab.quick else (4, 30)
    groups = GROUPS * copies
    arguments = [
        (dict(zip(DATABASES, (lab.new_database().url, "sqlite://"), strict=True)), group == "with")
        for group in groups
    ]
    cases = list(itertools.product(DATABASES, MODELS, ACTIONS))
    # For each case and group, the median transaction of each round.
    medians: dict[tuple[tuple[str, ...], str], list[float]] = defaultdict(list)
    order = random.Random(0)
    with workers("benchmarks.app:App", arguments) as started:
        for app in started:
            app.call("share_core")
        apps = list(zip(groups, started, strict=True))
        for _, case in itertools.product(range(rounds), cases):
            times: dict[str, list[float]] = defaultdict(list)
            for group, app in order.sample(apps, len(apps)):
                times[group] += app.call("time", *case, BLOCK)
            for group in GROUPS:
                medians[case, group].append(median(times[group]))

    def cells(case: tuple[str, ...]) -> list[str]:
        without = medians[case, "without"]
        slower, noise = (
            median(own / base for own, base in zip(medians[case, group], without, strict=True)) - 1
            for group in ("with", "control")
        )
        return [*case, figure(median(without) * 1e6), f"{slower:+.1%}", f"{noise:+.1%}"]

    table = Table(
        "The median transaction:",
        ["database", "model", "transaction", "without, µs", "with sa_agent", "control"],
        [cells(case) for case in cases],
    )
    return Report([table])
