"""Remove the content of one message from the history, the index, the summary and the stores."""

from __future__ import annotations

import argparse

from ...core.protocols import no_such_message
from .. import options, terminal
from ..database import on_rows
from ..errors import Status
from ..rows import Rows
from ..tables import cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    about = "the message's number, from `sa-agent show`"
    parser.add_argument("seq", metavar="SEQ", type=options.count, help=about)
    options.add_safeguards(parser)
    options.add_json(parser)


@on_rows("Cannot redact")
def run(rows: Rows, arguments: argparse.Namespace) -> Status:
    with rows.one(arguments.key) as row:
        messages = row.agent.messages(superseded=True)
    if (message := next((m for m in messages if m.seq == arguments.seq), None)) is None:
        raise no_such_message(row.label, arguments.seq)
    what, remaining = f"message {message.seq} of {row.label}", {}
    if not arguments.dry_run:
        if not arguments.yes:
            terminal.confirm(f"Redact {what} ({message.role}: {cell(message.text[:60])})?")
        with rows.one(arguments.key) as row:
            remaining = row.agent.redact(message.seq, commit=True, wait=arguments.wait).remaining
    for store, why in remaining.items():
        terminal.warn(f"Still in {store}: {why}")
    if arguments.json:
        terminal.say_json(
            {"seq": message.seq, "remaining": remaining, "dry_run": arguments.dry_run}
        )
    else:
        terminal.say(f"{'Would redact' if arguments.dry_run else 'Redacted'} {what}.")
    return Status.FAILED if remaining else Status.DONE
