"""What the commands that run a turn have in common."""

from __future__ import annotations

import argparse
import getpass
from contextlib import AbstractContextManager
from typing import Any

from ..state.reply import Reply
from . import terminal, transcript
from .errors import TurnFailed, explained
from .rows import Row

ASKS_AGAIN = (
    "It would write something other than was shown, so it waits for a new approval. If that keeps "
    "happening, its tool must name in generated= what differs on every run."
)


def running(row: Row) -> AbstractContextManager[None]:
    what = f"The turn of {row.label} failed, and if it had begun, `sa-agent resume` continues it"
    return explained(what, TurnFailed)


def decider(arguments: argparse.Namespace) -> str | None:
    try:
        return arguments.by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def record(row: Row, reply: Reply[Any]) -> dict[str, Any]:
    fields = ("text", "tool_calls", "pending", "deferred", "usage", "seq")
    return {"key": row.key.plain, **{name: getattr(reply, name) for name in fields}}


def report(row: Row, reply: Reply[Any], outcome: str, *, as_json: bool = False) -> None:
    if as_json:
        terminal.say_json(record(row, reply))
        return
    terminal.heading(f"{outcome} {row.label}")
    if reply.text:
        transcript.say(reply.text)
    transcript.say_waiting(*reply.pending, *reply.deferred)
