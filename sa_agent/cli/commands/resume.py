"""Continue the turns that a crash or an error left unfinished, and free stale leases."""

from __future__ import annotations

import argparse
from typing import Any

from ...errors import ConfigError, InputError, OverBudget
from .. import options, terminal, turns
from ..database import on_rows
from ..errors import TurnFailed
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all that need it")
    options.add_owner(parser)
    options.add_turn(parser)
    options.add_json(parser)


@on_rows("Cannot resume")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    def resume(row: Row) -> dict[str, Any] | None:
        try:
            with turns.running(row):
                reply = row.agent.resume(**options.turn(arguments))
        except (ConfigError, InputError, OverBudget) as error:  # each may be this row's alone
            raise TurnFailed(error) from error
        if reply is not None and not arguments.json:
            turns.report(row, reply, "Resumed")
        return None if reply is None else turns.record(row, reply)

    abandoned = rows.queries.unfinished | rows.stale
    replies = list(
        filter(None, rows.each_chosen(resume, arguments.key, arguments.owner, abandoned))
    )
    if arguments.json:
        terminal.say_json(replies)
    elif not replies and not rows.skipped:
        terminal.say("No turn is unfinished.")
