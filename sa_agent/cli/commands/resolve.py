"""Give a deferred tool call its result, or an error, and continue its turn."""

from __future__ import annotations

import argparse

from .. import options, turns
from ..database import on_rows
from ..rows import Rows

_NONE = object()  # argparse would take a result of null for none


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    parser.add_argument("id", metavar="ID", help="the call's id, from `sa-agent deferred`")
    outcome = parser.add_mutually_exclusive_group(required=True)
    about = 'as in {"score": 710}'
    outcome.add_argument(
        "--result", type=options.json_value, default=_NONE, metavar="JSON", help=about
    )
    outcome.add_argument("--error", metavar="TEXT", help="what the model is told went wrong")
    options.add_turn(parser)
    options.add_json(parser)


@on_rows("Cannot resolve")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    result = None if arguments.result is _NONE else arguments.result
    with rows.one(arguments.key) as row, turns.running(row):
        reply = row.agent.resolve(
            arguments.id, result, error=arguments.error, **options.turn(arguments)
        )
    turns.report(row, reply, "Resolved for", as_json=arguments.json)
