"""What ``stream()`` yields. Match on the class, or on ``type``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .approval import Approval
from .state.message import Message, ToolCall
from .state.reply import Reply

__all__ = [
    "ApprovalEvent",
    "DoneEvent",
    "Event",
    "ReasoningEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolResultEvent",
]


@dataclass(frozen=True, slots=True)
class TextEvent:
    """The next piece of the reply."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class ReasoningEvent:
    """The next piece of the model's reasoning."""

    text: str
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True, slots=True)
class ToolCallEvent:
    """The model asked for a tool."""

    call: ToolCall
    type: Literal["tool_call"] = "tool_call"


@dataclass(frozen=True, slots=True)
class ToolResultEvent:
    """A tool's result was saved."""

    message: Message
    type: Literal["tool_result"] = "tool_result"


@dataclass(frozen=True, slots=True)
class ApprovalEvent:
    """The turn paused for this approval."""

    approval: Approval
    type: Literal["approval_needed"] = "approval_needed"


@dataclass(frozen=True, slots=True)
class DoneEvent:
    """The last event: the turn is saved and the row is free."""

    reply: Reply[Any]
    type: Literal["done"] = "done"


Event: TypeAlias = (
    TextEvent | ReasoningEvent | ToolCallEvent | ToolResultEvent | ApprovalEvent | DoneEvent
)
