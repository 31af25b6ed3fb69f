"""Delete the oldest turns, by age or down to a number of messages."""

from __future__ import annotations

import argparse

from .. import options, terminal
from ..database import on_rows
from ..errors import UsageError
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    about = "a time in UTC, or a period such as 90d"
    parser.add_argument("--older-than", type=options.moment, metavar="WHEN", help=about)
    about = "at most this many messages in each row"
    parser.add_argument("--keep", type=options.count, metavar="N", help=about)
    options.add_owner(parser)
    options.add_safeguards(parser)
    options.add_json(parser)


@on_rows("Cannot prune")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    if arguments.older_than is None and arguments.keep is None:
        raise UsageError("Say what to prune, with --older-than or --keep.")

    def prune(*, dry_run: bool) -> list[int]:
        def one(row: Row) -> int:
            bounds = {"older_than": arguments.older_than, "keep": arguments.keep}
            return row.agent.prune(**bounds, dry_run=dry_run, commit=True, wait=arguments.wait)

        rows.skipped = 0
        return list(filter(None, rows.each_chosen(one, arguments.key, arguments.owner)))

    counts = prune(dry_run=arguments.dry_run or not arguments.yes)
    if counts and not (arguments.dry_run or arguments.yes):
        terminal.confirm(f"Delete {_amount(counts)} in {rows.database}?")
        counts = prune(dry_run=False)
    if arguments.json:
        result = {"messages": sum(counts), "rows": len(counts), "skipped": rows.skipped}
        terminal.say_json({**result, "dry_run": arguments.dry_run})
    else:
        verb = "Would delete" if arguments.dry_run else "Deleted"
        terminal.say(f"{verb} {_amount(counts)}.{rows.skipped_note}")


def _amount(counts: list[int]) -> str:
    return f"{terminal.some(sum(counts), 'message')} from {terminal.some(len(counts), 'row')}"
