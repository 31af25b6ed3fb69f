"""What ``stream()`` and ``follow()`` yield. Match on the class, or on ``type``."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from .approval import Approval, Deferred
from .state.message import Message, ToolCall
from .state.reply import Reply

__all__ = [
    "ApprovalEvent",
    "DeferredEvent",
    "DoneEvent",
    "Event",
    "ReasoningEvent",
    "ResetEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolResultEvent",
]


@dataclass(frozen=True, slots=True)
class _OfMessage:
    #: The number that the event's message has, or will have once it is stored.
    seq: int | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class TextEvent(_OfMessage):
    """The next piece of the reply."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class ReasoningEvent(_OfMessage):
    """The next piece of the model's reasoning."""

    text: str
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True, slots=True)
class ToolCallEvent(_OfMessage):
    """The model asked for a tool."""

    call: ToolCall
    type: Literal["tool_call"] = "tool_call"


@dataclass(frozen=True, slots=True)
class ToolResultEvent(_OfMessage):
    """A tool's result was saved."""

    message: Message
    type: Literal["tool_result"] = "tool_result"


@dataclass(frozen=True, slots=True)
class ApprovalEvent(_OfMessage):
    """The turn paused for this approval."""

    approval: Approval
    type: Literal["approval_needed"] = "approval_needed"


@dataclass(frozen=True, slots=True)
class DeferredEvent(_OfMessage):
    """The turn paused for the result of this call."""

    deferred: Deferred
    type: Literal["result_needed"] = "result_needed"


@dataclass(frozen=True, slots=True)
class DoneEvent(_OfMessage):
    """The last event: the turn is saved and the row is free."""

    reply: Reply[Any]
    type: Literal["done"] = "done"


@dataclass(frozen=True, slots=True)
class ResetEvent(_OfMessage):
    """Only from ``follow()``: discard what has come for ``seq`` and later. It was not kept."""

    type: Literal["reset"] = "reset"


Event: TypeAlias = (
    TextEvent
    | ReasoningEvent
    | ToolCallEvent
    | ToolResultEvent
    | ApprovalEvent
    | DoneEvent
    | DeferredEvent
)
