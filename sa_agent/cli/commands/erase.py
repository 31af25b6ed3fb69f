"""Delete all that is held for a row or an owner: messages, facts, notes and copies.

The rows themselves stay, with their own columns. An owner's facts go only with --owner.
"""

from __future__ import annotations

import argparse

from ...errors import ConfigError
from ...orm.bulk import erase_shared
from .. import options, terminal
from ..database import on_rows
from ..errors import Status, UsageError
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="or give --owner")
    parser.add_argument("--owner", help="all the rows of this owner, and its facts")
    options.add_safeguards(parser)
    options.add_json(parser)


@on_rows("Cannot erase")
def run(rows: Rows, arguments: argparse.Namespace) -> Status:
    if (arguments.key is None) == (arguments.owner is None):
        raise UsageError("Say what to erase, with either KEY or --owner.")
    rows.with_hidden = True
    if arguments.key is None:
        count = rows.count(*rows.of_owner(arguments.owner))
        what = f"all that is held for {rows.owner} {arguments.owner}"
        if rows.is_under_policy:
            if not count:
                raise ConfigError(
                    f"This role sees no conversation of {rows.owner} {arguments.owner}, and "
                    "row-level security may hide some. Give its setting in the URL, or use a role "
                    "with BYPASSRLS. Nothing was erased."
                )
            what += " and that this role can see"
    else:
        with rows.one(arguments.key) as row:
            count, what = 1, f"all that is held for {row.label}"
    remaining: dict[str, str] = {}
    if not arguments.dry_run:
        if not arguments.yes:
            conversations = terminal.some(count, "conversation")
            terminal.confirm(f"Erase {what} ({conversations}) in {rows.database}?")
        count, remaining = _erase(rows, arguments)
    if not count and not rows.skipped:
        terminal.warn(f"No {rows.name} with that owner has a conversation. Is it spelled right?")
    for store, why in remaining.items():
        terminal.warn(f"Still in {store}: {why}")
    if arguments.json:
        result = {"conversations": count, "skipped": rows.skipped, "remaining": remaining}
        terminal.say_json({**result, "dry_run": arguments.dry_run})
    elif rows.skipped or remaining:
        terminal.say(f"Erased {terminal.some(count, 'conversation')}, but not {what}.")
    else:
        verb = "Would erase" if arguments.dry_run else "Erased"
        terminal.say(f"{verb} {what} ({terminal.some(count, 'conversation')}).")
    return Status.FAILED if remaining else Status.DONE


def _erase(rows: Rows, arguments: argparse.Namespace) -> tuple[int, dict[str, str]]:
    def one(row: Row) -> dict[str, str]:
        return row.agent.erase(commit=True, wait=arguments.wait).remaining

    left = list(rows.each_chosen(one, arguments.key, arguments.owner))
    remaining = {store: why for each in left for store, why in each.items()}
    if arguments.owner is not None:
        owner = rows.owner_named(arguments.owner)
        with rows.session() as session:
            remaining |= erase_shared(rows.binding, session, owner, commit=True)
    return len(left), remaining
