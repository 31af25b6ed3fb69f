"""The arguments that several commands share."""

from __future__ import annotations

import argparse
import json
from datetime import datetime
from typing import Any

from ..errors import InputError
from ..state import query
from ..state.message import ROLES


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODULE:CLASS", help="as in app.models:Ticket")
    parser.add_argument("--url", help="the database (default: DATABASE_URL, then alembic.ini)")
    parser.add_argument("-c", "--config", help="Alembic's settings (default: alembic.ini)")
    about = "a Flask app or its factory, to run in its context (default: FLASK_APP)"
    parser.add_argument("--app", help=about)
    parser.set_defaults(flask_db=None)  # the command of Flask-Migrate, once that is found


def add_key(parser: argparse.ArgumentParser, *, otherwise: str | None = None) -> None:
    about = "the row's primary key, as in 42 or acme,42"
    if otherwise is None:
        parser.add_argument("key", metavar="KEY", help=about)
    else:
        parser.add_argument("key", metavar="KEY", nargs="?", help=f"{about} ({otherwise})")


def add_owner(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--owner", help="only the rows of this owner")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write JSON, for scripts")


def add_limit(parser: argparse.ArgumentParser) -> None:
    about = "at most this many (default: 100, and all with --json)"
    parser.add_argument("--limit", type=count, metavar="N", help=about)


def add_filters(parser: argparse.ArgumentParser) -> None:
    when = "a time in UTC, or a period ago such as 90m, 12h, 7d or 2w"
    parser.add_argument("--since", type=moment, metavar="WHEN", help=when)
    parser.add_argument("--until", type=moment, metavar="WHEN", help="the same")
    parser.add_argument("--role", choices=ROLES, action="append", help="only such messages")


def filters(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"since": arguments.since, "until": arguments.until, "roles": arguments.role}


def add_safeguards(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and stop")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    add_wait(parser)


def add_language_model(parser: argparse.ArgumentParser) -> None:
    about = "as in openai:gpt-5 (default: the class's)"
    parser.add_argument("--model", dest="language_model", metavar="NAME", help=about)


def add_turn(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    add_wait(parser)


def add_wait(parser: argparse.ArgumentParser) -> None:
    about = "how long to wait for a busy row (default: the class's)"
    parser.add_argument("--wait", type=seconds, metavar="SECONDS", help=about)


def turn(arguments: argparse.Namespace) -> dict[str, Any]:
    """The class's own ``stream`` could be standard output, where it would write unchecked."""
    chosen = {"model": arguments.language_model, "wait": arguments.wait}
    return {**chosen, "commit": True, "stream": False}


def add_decider(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")


def add_decision(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_key(parser)
    parser.add_argument("id", metavar="ID", help="the approval's id, from `sa-agent pending`")
    add_decider(parser)
    add_turn(parser)
    add_json(parser)


def count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) < 1e9):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text[:100]!r} is not JSON: {error}") from None


def moment(text: str) -> datetime | None:
    try:
        return query.moment(text, "")
    except InputError:
        problem = f"{text!r} is neither a time such as 2026-03-01 nor a period such as 7d"
        raise argparse.ArgumentTypeError(problem) from None
