"""Have the queued prompts that failed tried again, as after a wrong API key."""

from __future__ import annotations

import argparse

from .. import options, terminal
from ..database import on_rows
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    options.add_owner(parser)
    options.add_wait(parser)
    options.add_json(parser)


@on_rows("Cannot requeue")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    def requeue(row: Row) -> int:
        failed = row.agent.queued("failed")
        return sum(row.agent.requeue(each.id, commit=True, wait=arguments.wait) for each in failed)

    count = sum(rows.each_chosen(requeue, arguments.key, arguments.owner, rows.queries.failed))
    if arguments.json:
        terminal.say_json({"prompts": count, "skipped": rows.skipped})
    else:
        terminal.say(f"{terminal.some(count, 'prompt')} will be tried again.{rows.skipped_note}")
