"""Rewriting the figures and the plot of docs/benchmarks.md."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.report import Curves, Report
from scripts import ROOT, SetupError

PAGE = ROOT / "docs" / "benchmarks.md"
PLOT = PAGE.with_name("turn-cost.svg")

_COLOURS = {
    "sa_agent table": "#0072b2",
    "sa_agent column": "#56b4e9",
    "Agents SDK": "#009e73",
    "LangGraph default": "#d55e00",
    "LangGraph DeltaChannel": "#cc79a7",
    "LangGraph pruned": "#e69f00",
}


def names(machine: str) -> bool:
    return machine in PAGE.read_text(encoding="utf-8")


def publish(reports: Mapping[str, Report], machine: str) -> None:
    text = with_figures(PAGE.read_text(encoding="utf-8"), "machine", machine)
    for part, report in reports.items():
        text = with_figures(text, part, report.markdown())
        if report.curves:
            plot(report.curves, PLOT)
    PAGE.write_text(text, encoding="utf-8")


def with_figures(page: str, part: str, figures: str) -> str:
    before, opening, rest = page.partition(f"<!-- {part} -->")
    _, closing, after = rest.partition(f"<!-- /{part} -->")
    if not closing:
        raise SetupError(f"{PAGE.name} needs the markers <!-- {part} --> and <!-- /{part} -->.")
    return f"{before}{opening}\n\n{figures}\n\n{closing}{after}"


def plot(curves: Curves, path: Path) -> None:
    # Imported here because only the benchmarks' own virtualenv has it.
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    used = set()
    for name, curve in curves.items():
        colour = _COLOURS.get(name.split(",")[0], "#777777")
        style = "o--" if colour in used else "o-"
        used.add(colour)
        milliseconds = [seconds * 1000 for seconds in curve.values()]
        axes.loglog(list(curve), milliseconds, style, color=colour, label=name, markersize=3)
    axes.set(xlabel="Stored turns", ylabel="Median turn, ms")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_locator(ticker.NullLocator())
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    # Text as text and no date, so that the file is small and changes only with the figures.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "turns"}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
