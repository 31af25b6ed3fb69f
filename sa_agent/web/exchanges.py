"""A turn as a browser sees it, in no protocol's words. Reloads and streams are both made of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

from ..approval import Approval
from ..queue.protocols import Piece
from ..state.entry import Entry
from ..state.message import Attachment

#: The text of a prompt that is only files.
ONLY_FILES = "[See the attached files]"
#: How every id of ours begins, and so no id of a client's may.
PREFIX = "sa-"

Progress: TypeAlias = Literal[
    "waiting", "running", "retrying", "paused", "done", "stopped", "failed"
]
#: "approval" waits for a person, "client" for the browser, and "deferred" for anything else.
CallState: TypeAlias = Literal[
    "running", "approval", "client", "deferred", "done", "failed", "denied"
]

_MESSAGE_ID = re.compile(rf"{PREFIX}([0-9a-f]{{32}}|[0-9]{{1,9}})(-reply)?")
_CALL_ID = re.compile(rf"{PREFIX}([0-9]{{1,9}})-call-[0-9]+")


@dataclass
class Call:
    #: Ours, since a provider may use its own more than once.
    id: str
    name: str
    args: dict[str, Any]
    state: CallState = "running"
    #: The result, or why there is none.
    output: Any = None
    approval_id: str | None = None
    #: None until it is decided.
    approved: bool | None = None
    #: While it waits: its approval, whether this request may decide that, and what resolves it.
    approval: Approval | None = None
    may_approve: bool = False
    deferred_id: str | None = None
    #: Whether its turn was closed while it waited, so that its outcome has a turn of its own.
    is_late: bool = False

    @property
    def has_ended(self) -> bool:
        return self.state in ("done", "failed", "denied")


@dataclass
class Step:
    """One response of the model's."""

    seq: int
    pieces: list[Piece]
    calls: list[Call] = field(default_factory=list)
    #: False of the text in flight.
    is_stored: bool = True


@dataclass
class Prompt:
    id: str
    text: str
    files: list[Attachment]
    #: For the browser.
    about: dict[str, Any]
    actor: Any
    #: None until it is in the history.
    seq: int | None
    #: The AG-UI run that brought it.
    run: str | None
    is_redacted: bool


@dataclass
class Exchange:
    #: The key of its first message, or else that one's ``seq``. A key is known before the turn.
    name: str
    #: None if its turn brings a late outcome, or if the app has hidden it.
    prompt: Prompt | None
    status: Progress
    #: None until it is in the history.
    turn: int | None = None
    steps: list[Step] = field(default_factory=list)
    #: Of its last response, for the browser.
    about: dict[str, Any] = field(default_factory=dict)
    truncated: bool = False
    #: Whether it is in a turn that is neither answered nor closed.
    is_open: bool = False

    @property
    def reply_id(self) -> str:
        return f"{PREFIX}{self.name}-reply"

    @property
    def is_live(self) -> bool:
        """Whether more will come without anyone's help."""
        return self.status in ("waiting", "running", "retrying")

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]


def name_of(first: Entry) -> str:
    return first.key or str(first.seq)


def name_in(message_id: str) -> str | None:
    """Of the exchange, if this is an id of ours."""
    return found[1] if (found := _MESSAGE_ID.fullmatch(message_id)) else None


def call_id(seq: int, position: int) -> str:
    return f"{PREFIX}{seq}-call-{position}"


def seq_in(call_id: str) -> int | None:
    return int(found[1]) if (found := _CALL_ID.fullmatch(call_id)) else None


def about(entry: Entry, shown: frozenset[str], at: datetime | None = None) -> dict[str, Any]:
    """``at`` is the time of a prompt that is still queued."""
    ours = {"createdAt": (at or entry.created_at).isoformat(), "seq": entry.seq, "name": entry.name}
    theirs = {key: value for key, value in entry.metadata.items() if key in shown}
    return theirs | {key: value for key, value in ours.items() if value}
