"""What users read of a conversation."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, get_args

from ..change import Change
from .encoding import expect, without_empty

Role = Literal["user", "assistant", "tool", "system"]
ROLES: tuple[Role, ...] = get_args(Role)

#: How much of a message is withheld, widest first. Its end includes its files.
Extent = Literal["all", "end", "files"]
EXTENTS: tuple[Extent, ...] = get_args(Extent)

COST_PLACES = 10
TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
COUNTS = ("requests", *TOKEN_COUNTS)


@dataclass(frozen=True, slots=True)
class Usage:
    """Model requests, their tokens, and their cost in US dollars (0 where no price is known)."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: Decimal = Decimal(0)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        counts = {name: getattr(self, name) + getattr(other, name) for name in COUNTS}
        return Usage(**counts, cost=self.cost + other.cost)


def dump_usage(usage: Usage) -> dict[str, Any]:
    counts = {name: getattr(usage, name) for name in COUNTS}
    return without_empty({**counts, "cost": usage.cost and f"{usage.cost.normalize():f}"})


def load_usage(stored: dict[str, Any]) -> Usage:
    counts = {name: expect(stored.get(name, 0), int, name) for name in COUNTS}
    return Usage(**counts, cost=Decimal(expect(stored.get("cost", "0"), str, "cost")))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asked for. ``args`` is empty if the model sent broken JSON."""

    id: str
    name: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file or a link in a message. A file has its ``data`` with ``messages(files=True)``."""

    name: str | None
    media_type: str | None
    url: str | None = None
    data: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """One prompt, model response, tool result or system note."""

    seq: int
    role: Role
    text: str
    name: str | None
    tool_calls: list[ToolCall]
    tool_call_id: str | None
    metadata: dict[str, Any]
    model: str | None
    usage: Usage | None
    created_at: datetime
    #: What is not sent, by the id of the model that is not sent it, or ``"*"`` for every model.
    withheld: dict[str, Extent] = field(default_factory=dict)
    #: Whether this response stopped at the limit on output tokens.
    truncated: bool = False
    #: Who asked: on a prompt, and on the late outcome of a call that it led to.
    actor: Any = None
    attachments: list[Attachment] = field(default_factory=list)
    #: As much of it as the provider shows.
    reasoning: str = ""
    #: Whether ``regenerate()`` or ``edit()`` has replaced it.
    superseded: bool = False
    redacted: bool = False
    #: With ``audit=True``, what the call that this is the result of wrote.
    changes: list[Change] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Summary:
    """What the model is sent in place of the messages from ``first_seq`` to ``last_seq``."""

    text: str
    first_seq: int
    last_seq: int
    created_at: datetime
    #: As on a `Message`.
    withheld: dict[str, Extent] = field(default_factory=dict, hash=False)


def load_withheld(stored: Any) -> dict[str, Extent]:
    if unknown := [e for e in expect(stored, dict, "refused").values() if e not in EXTENTS]:
        raise ValueError(f"{unknown[0]!r} is not a part that can be withheld")
    return dict(stored)
