"""Running the chosen parts, and printing and publishing what they report."""

import importlib
import sys
import time
from collections.abc import Sequence

from benchmarks import BrokenRun, page
from benchmarks.lab import open_lab
from benchmarks.parts import PARTS
from benchmarks.report import Report
from scripts.commands import say


def run_parts(names: Sequence[str], *, quick: bool) -> int:
    """A slow figure is a result. Only a run that measured nothing true is a failure."""
    reports: dict[str, Report] = {}
    for name in names:
        say(f"Measuring {name}")
        began = time.monotonic()
        part = importlib.import_module(f"benchmarks.parts.{name}")
        # A cluster each, so that no part pays for another's vacuum or checkpoint.
        with open_lab(quick=quick) as lab:
            try:
                reports[name] = part.measure(lab)
            except BrokenRun as error:
                print(f"The {name} benchmark is void: {error}", file=sys.stderr)
                return 1
            machine = lab.describe()
        print(f"\n{reports[name].markdown()}\n")
        say(f"{name} took {time.monotonic() - began:.0f} s")
    print(machine)
    if quick:
        return 0
    # The page names one machine, which must hold for all its figures.
    if reports.keys() >= set(PARTS) or page.names(machine):
        page.publish(reports, machine)
    else:
        say(
            "The page is of another machine or other versions. Only a run of all parts replaces it."
        )
    return 0
