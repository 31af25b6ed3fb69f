"""Talk to a row. Each line is a prompt; Ctrl-D or /exit ends.

Replies stream, and you are asked about each call that needs approval.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from ...approval import Approval
from ...errors import Busy, Cancelled, InputError, OverBudget
from ...state.approval import first_id
from ...state.reply import Reply
from .. import options, terminal, transcript, turns
from ..database import on_rows
from ..errors import Status, TurnFailed, described
from ..rows import Row, Rows
from ..tables import cell

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "l": None, "later": None, "": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    options.add_turn(parser)
    options.add_decider(parser)
    about = 'who is asking, as in {"id": 7, "role": "staff"}'
    parser.add_argument("--actor", type=options.json_value, metavar="JSON", help=about)


@on_rows("Cannot chat")
def run(rows: Rows, arguments: argparse.Namespace) -> Status:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() line editing)
    chat = _Chat(rows, arguments)
    chat.settle()
    while (line := terminal.ask("> ")) is not None and line.strip() not in ("/exit", "/quit"):
        if line.strip():
            chat.talk(line)
            chat.settle()
    return chat.status


class _Chat:
    """Holds no session while it waits for the keyboard."""

    def __init__(self, rows: Rows, arguments: argparse.Namespace) -> None:
        self.status = Status.DONE
        self._row = partial(rows.one, arguments.key)
        self._by = turns.decider(arguments)
        self._actor = arguments.actor
        self._asked: set[str] = set()
        self._text = transcript.Streamed()
        self._options = options.turn(arguments)
        self._options["stream"] = self._text

    def talk(self, prompt: str) -> None:
        self._take(partial(self._stream, prompt))

    def settle(self) -> None:
        """Ask once about each pending call, and about those that the answers lead to."""
        while approval := self._unasked():
            self._asked.add(approval.id)
            if approval.id != first_id(approval.id):
                terminal.warn(turns.ASKS_AGAIN)
            transcript.say_waiting(approval)
            if (approved := _answer()) is not None:
                self._take(partial(self._decide, approval, approved))

    def _unasked(self) -> Approval | None:
        with self._row() as row:
            return next((each for each in row.agent.pending() if each.id not in self._asked), None)

    def _stream(self, prompt: str, row: Row) -> Reply[Any]:
        with closing(row.agent.stream(prompt, actor=self._actor, **self._options)) as events:
            for event in events:
                if event.type == "tool_call":
                    self._text.close()
                    terminal.say(transcript.calling(event.call))
                elif event.type == "tool_result":
                    terminal.say(f"  result {cell(event.message.text)}")
                    transcript.say_changes("wrote", event.message.changes)
        assert event.type == "done"
        return event.reply

    def _decide(self, approval: Approval, approved: bool, row: Row) -> Reply[Any]:
        decide = row.agent.approve if approved else row.agent.deny
        return decide(approval.id, by=self._by, **self._options)

    def _take(self, turn: Callable[[Row], Reply[Any]]) -> None:
        try:
            with self._row() as row, turns.running(row), closing(self._text):
                reply = turn(row)
                if reply.text and not (self._text.is_open or reply.pending or reply.deferred):
                    self._text(reply.text)  # typed output does not stream
            transcript.say_waiting(*reply.deferred)
        except (Busy, Cancelled, InputError, OverBudget, TurnFailed) as error:
            terminal.warn(described(error))
            self.status = Status.FAILED


def _answer() -> bool | None:
    while True:
        answer = (terminal.ask("Approve? [yes/no/Later] ") or "").strip().lower()
        if answer in _ANSWERS:
            return _ANSWERS[answer]
