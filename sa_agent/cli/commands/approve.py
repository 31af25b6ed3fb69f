"""Run a pending tool call, and continue its turn.

The call runs once, however often it is approved. The status is 1 if its tool did not succeed,
or if it would now write something other than its preview showed.
"""

from __future__ import annotations

import argparse

from ...state.approval import first_id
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
    waits = any(first_id(each.id) == first_id(arguments.id) for each in reply.pending)
    turns.report(row, reply, "Not written for" if waits else "Approved for", as_json=arguments.json)
    if waits:
        terminal.warn(turns.ASKS_AGAIN)
        return Status.FAILED
    if outcome and outcome.metadata["approval"].get("outcome", "success") != "success":
        terminal.warn(f"The approval is spent, but its tool did not succeed: {outcome.text[:300]}")
        return Status.FAILED
    return Status.DONE
