"""Remove a prompt that waits in a row's queue, or the record of one that failed."""

from __future__ import annotations

import argparse

from ...errors import InputError
from .. import options, terminal
from ..database import on_rows
from ..rows import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    parser.add_argument("id", metavar="ID", help="the prompt's id, from `sa-agent queued`")
    options.add_wait(parser)
    options.add_json(parser)


@on_rows("Cannot unqueue")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    with rows.one(arguments.key) as row:
        if not row.agent.unqueue(arguments.id, commit=True, wait=arguments.wait):
            raise InputError(
                f"{row.label} has no waiting or failed prompt {arguments.id[:100]!r}. For one that "
                "has started, use `sa-agent cancel`."
            )
    if arguments.json:
        terminal.say_json({"key": row.key.plain, "id": arguments.id})
    else:
        terminal.say(f"Removed the prompt from the queue of {row.label}.")
