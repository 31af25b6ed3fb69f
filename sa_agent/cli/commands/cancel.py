"""Stop a row's running turn, or close one that is abandoned or waits for a result."""

from __future__ import annotations

import argparse

from .. import options, terminal
from ..database import on_rows
from ..rows import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    options.add_wait(parser)
    options.add_json(parser)


@on_rows("Cannot cancel")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    with rows.one(arguments.key) as row:
        cancelled = row.agent.cancel(wait=arguments.wait, commit=True)
    if arguments.json:
        terminal.say_json({"key": row.key.plain, "cancelled": cancelled})
    else:
        terminal.say(f"Cancelled the turn of {row.label}." if cancelled else "No turn is open.")
