"""The cost of an encrypted turn, against the same turn in the clear."""

from dataclasses import replace

from benchmarks.contenders import COLUMN_SYNC, TABLE_SYNC, Kind
from benchmarks.lab import Lab
from benchmarks.parts.turns import Case, Series, interleave, seed
from benchmarks.referee import refereed
from benchmarks.report import Report, Table, figure

PAIRS = {
    plain: replace(plain, name=f"{plain.name}, encrypted", options=(*plain.options, True))
    for plain in (TABLE_SYNC, COLUMN_SYNC)
}
CASES = (Case(10), Case(100), Case(1000), Case(10, Kind.TOOL_CALL))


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
    caption = "Median encrypted turn in ms, by stored turns, and as a ratio to a plain one:"
    return Report([Table(caption, ["", *map(str, CASES)], rows)])
