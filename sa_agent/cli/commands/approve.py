"""Run a pending tool call, and continue its turn.

The call runs once, however often it is approved. The status is 1 if its tool did not succeed,
or if it would now write something other than its preview showed.
"""

from __future__ import annotations

import argparse

from .. import options, terminal, turns
from ..database import on_rows
from ..errors import Status
from ..rows import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_decision(parser)
    about = 'arguments in place of the model\'s, as in {"cents": 500}'
    parser.add_argument("--args", type=options.json_value, metavar="JSON", help=about)


@on_rows("Cannot approve")
def run(rows: Rows, arguments: argparse.Namespace) -> Status:
    by = turns.decider(arguments)
    with rows.one(arguments.key) as row, turns.running(row):
        reply = row.agent.approve(
            arguments.id, by=by, args=arguments.args, **options.turn(arguments)
        )
        outcome = row.agent.outcome(arguments.id)
        has_run = outcome or any(call.id == arguments.id for call in row.agent.deferred())
    turns.report(row, reply, "Approved for" if has_run else "Not run for", as_json=arguments.json)
    if not has_run:
        terminal.warn("It would now write something else, so it waits for a new approval.")
        return Status.FAILED
    if outcome and outcome.metadata["approval"].get("outcome", "success") != "success":
        terminal.warn(f"The approval is spent, but its tool did not succeed: {outcome.text[:300]}")
        return Status.FAILED
    return Status.DONE
