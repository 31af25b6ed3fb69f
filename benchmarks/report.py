"""A part's results, as Markdown that reads as well in a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

#: For each contender, the seconds that a turn takes at each number of stored turns.
Curves = Mapping[str, Mapping[int, float]]


@dataclass(frozen=True)
class Table:
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.head, *self.rows, strict=True)]
        lines = [
            f"| {' | '.join(map(str.ljust, row, widths))} |"
            for row in (self.head, ["-" * width for width in widths], *self.rows)
        ]
        return "\n".join([self.caption, "", *lines])


@dataclass(frozen=True)
class Report:
    blocks: Sequence[Table | str]
    curves: Curves = field(default_factory=dict)

    def markdown(self) -> str:
        return "\n\n".join(b if isinstance(b, str) else b.markdown() for b in self.blocks)


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    places = sum(abs(value) < limit for limit in (99.95, 9.995, 0.9995))
    return f"{value:,.{places}f}"
