"""Answer queued prompts as they come due, and finish the turns that a crash left.

It runs until SIGTERM or Ctrl-C. Several may run at once, on one database.
"""

from __future__ import annotations

import argparse

from .. import options
from ..database import on_rows
from ..errors import UsageError
from ..rows import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    about = "how many rows to work on at once (default: 4)"
    parser.add_argument("--concurrency", type=options.count, default=4, metavar="N", help=about)
    about = "between two looks for due rows (default: 1)"
    parser.add_argument(
        "--interval", type=options.seconds, default=1, metavar="SECONDS", help=about
    )
    about = "how long running turns may go on after SIGTERM (default: 20)"
    parser.add_argument("--grace", type=options.seconds, default=20, metavar="SECONDS", help=about)
    parser.add_argument("--once", action="store_true", help="stop when nothing is due")
    options.add_language_model(parser)


@on_rows("Cannot work")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    from ..working import MOST_AT_ONCE, Shift

    if not 0 < arguments.concurrency <= MOST_AT_ONCE:
        raise UsageError(f"--concurrency must be from 1 to {MOST_AT_ONCE}.")
    if arguments.interval < 0.01:
        raise UsageError("--interval must be 0.01 or more.")
    Shift(rows, arguments).run()
