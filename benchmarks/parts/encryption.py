"""The cost of an encrypted turn, against the same turn in the clear."""

from dataclasses import replace

from benchmarks.contenders import COLUMN_SYNC, TABLE_SYNC
from benchmarks.lab import Lab
from benchmarks.parts.turns import Series, interleave, seed
from benchmarks.referee import refereed
from benchmarks.report import Report, Table, figure

PAIRS = {
    plain: replace(plain, name=f"{plain.name}, encrypted", options=(*plain.options, True))
    for plain in (TABLE_SYNC, COLUMN_SYNC)
}
#: Stored turns, and whether each turn calls a tool.
CASES = ((10, False), (100, False), (1000, False), (10, True))


def measure(lab: Lab) -> Report:
    databases = {entrant: lab.new_database() for pair in PAIRS.items() for entrant in pair}
    with refereed(databases, lab.model_url()) as referees:
        series = {e: [Series(referee, *case) for case in CASES] for e, referee in referees.items()}
        for entrant, own in series.items():
            seed(own, databases[entrant])
        rivals = [
            pair
            for plain, encrypted in PAIRS.items()
            for pair in zip(series[plain], series[encrypted], strict=True)
        ]
        interleave(rivals, 4 if lab.quick else 60)

    def cell(plain: Series, encrypted: Series) -> str:
        return f"{figure(encrypted.seconds * 1000)} ({encrypted.seconds / plain.seconds:.2f})"

    rows = [
        [plain.name, *map(cell, series[plain], series[other])] for plain, other in PAIRS.items()
    ]
    head = ["", *(f"{n:,}, with a tool call" if tools else f"{n:,}" for n, tools in CASES)]
    caption = "Median encrypted turn in ms, by stored turns, and as a ratio to a plain one:"
    return Report([Table(caption, head, rows)])
