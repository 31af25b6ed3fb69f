"""Messages to read. What was said is indented, so that it cannot pass for a heading of ours."""

from __future__ import annotations

from collections.abc import Iterable

from ..approval import Approval, Deferred
from ..change import Change, describe
from ..formats.controls import spell_out
from ..state.entry import EVERY_MODEL
from ..state.message import Message, ToolCall
from ..state.notices import UNDONE
from . import terminal
from .tables import cell

_MARGIN = "    "


def show(messages: Iterable[Message]) -> None:
    for message in messages:
        remarks = [_decision(message), *_marks(message)]
        about = filter(None, [message.role, message.name, message.model, *remarks])
        terminal.heading(f"#{message.seq} {cell(message.created_at)} {', '.join(about)}")
        if message.text:
            say(message.text)
        for attachment in message.attachments:
            terminal.say(f"  attached {cell(attachment.name or attachment.media_type)}")
        for call in message.tool_calls:
            terminal.say(calling(call))
        say_changes("wrote", message.changes)
        terminal.say()


def say(text: str) -> None:
    text = spell_out(text.rstrip("\r\n"))
    if width := terminal.width():
        text = terminal.wrapped(text, width - len(_MARGIN))
    terminal.say(_MARGIN + _indented(text))


def _indented(text: str) -> str:
    return text.replace("\n", f"\n{_MARGIN}")


def calling(call: ToolCall) -> str:
    return f"  calls {cell(call.name)} {cell(call.args)}"


def say_waiting(*calls: Approval | Deferred) -> None:
    for call in calls:
        what = f"{'approval' if isinstance(call, Approval) else 'result'} {cell(call.id)}"
        asker = "" if call.actor is None else f", asked by {cell(call.actor)}"
        terminal.say(f"Waiting for {what}: {cell(call.name)} {cell(call.args)}{asker}")
        if isinstance(call, Approval):
            say_changes("would write", call.changes)
            if call.tried:
                terminal.say(f"  {UNDONE}")


def say_changes(verb: str, changes: Iterable[Change]) -> None:
    for line in describe(changes):
        terminal.say(f"  {verb} {cell(line)}")


def _decision(message: Message) -> str | None:
    approval = message.metadata.get("approval")
    if not isinstance(approval, dict) or "status" not in approval:
        return None
    by = f" by {approval['by']}" if approval.get("by") else ""
    edited = f" with {cell(approval.get('args'))}" if "asked_args" in approval else ""
    return f"{approval['status']}{by}{edited}"


def _marks(message: Message) -> list[str]:
    withheld = [
        f"{extent} withheld from {'every model' if model == EVERY_MODEL else model}"
        for model, extent in message.withheld.items()
    ]
    asker = [] if message.actor is None else [f"asked by {cell(message.actor)}"]
    flags = [flag for flag in ("truncated", "superseded", "redacted") if getattr(message, flag)]
    return [*asker, *withheld, *flags]


class Streamed:
    """A reply, written as its pieces arrive."""

    def __init__(self) -> None:
        self.is_open = False

    def __call__(self, text: str) -> None:
        terminal.write(("" if self.is_open else _MARGIN) + _indented(text))
        self.is_open = True

    def close(self) -> None:
        if self.is_open:
            terminal.say()
        self.is_open = False
