"""What the further stores are told."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from .encoding import expect, now, read_time, without_empty
from .message import Role, ToolCall, Usage, dump_usage, load_usage

Kind = Literal["message", "conversation", "tool_call", "command", "context"]
KINDS: tuple[Kind, ...] = get_args(Kind)
#: A key of a record's metadata.
SUPERSEDED = "sa_agent.superseded"


@dataclass(frozen=True, slots=True)
class LogItem:
    """A command or an addition to the context, until the next save reports it."""

    kind: Kind
    name: str
    text: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: datetime = field(default_factory=now)
    #: The key of a note, whose latest record takes the place of those before.
    subject: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """One thing that happened in a conversation. For a message, the fields are its own."""

    #: Unique in its conversation. A record takes the place of any earlier one with its id.
    id: str
    #: The model's class name or the ``Agent``'s name, and the row's key as text.
    agent: str
    conversation: str
    owner: str | None = None
    kind: Kind
    created_at: datetime
    seq: int = 0
    turn: int = 0
    role: Role = "system"
    name: str | None = None
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    usage: Usage | None = None

    def to_dict(self) -> dict[str, Any]:
        """As JSON data."""
        usage = self.usage and dump_usage(self.usage)
        fields = {**asdict(self), "created_at": self.created_at.isoformat(), "usage": usage}
        return {**without_empty(fields), "conversation": self.conversation}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Record:
        for name in ("id", "agent", "conversation"):
            expect(data[name], str, name)
        for name, kind in (("text", str), ("seq", int), ("turn", int), ("metadata", dict)):
            expect(data.get(name, kind()), kind, name)
        if data["kind"] not in KINDS:
            raise ValueError(f"{data['kind']!r} is not a kind of record")
        parsed: dict[str, Any] = {
            "created_at": read_time(str(data["created_at"])),
            "tool_calls": [ToolCall(**call) for call in data.get("tool_calls", ())],
            "usage": load_usage(data["usage"]) if data.get("usage") else None,
        }
        return cls(**{**data, **parsed})


@dataclass(frozen=True)
class Erasure:
    """What ``erase()`` did."""

    conversations: int
    #: By the name of a further store, what is still there and why.
    remaining: dict[str, str]
