"""What every reader makes of a source's message, before it is numbered and paired up."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.usage import RequestUsage

from ..state.encoding import as_utc, checked_json, expect, read_time
from ..state.message import Role

# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 10**11


@dataclass(slots=True)
class SourceMessage:
    role: Role
    #: Pydantic AI's parts. With none, this only carries ``unconverted`` to a message beside it.
    parts: list[Any] = field(default_factory=list)
    name: str | None = None
    at: datetime | None = None
    #: What else is known of a response: its model, usage and provider.
    response: ModelResponse | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    #: Content that has no counterpart here, as the source had it.
    unconverted: list[Any] = field(default_factory=list)
    #: Whether the source spreads one response over several items, of which this is one.
    fragment: bool = False
    #: Whether this is a summary that the model is sent in place of all before it.
    replaces_earlier: bool = False
    #: Which of the source's messages this came from, for errors.
    position: int = 0

    def keep(self, fields: dict[str, Any], *, but: set[str]) -> None:
        """Keep as metadata the fields that the reader made no use of."""
        self.metadata |= {k: v for k, v in fields.items() if k not in but and v not in _EMPTY}


_EMPTY: tuple[Any, ...] = (None, "", [], {})


def optional_text(value: Any, name: str) -> str | None:
    return expect(value, str | None, name) or None


def call(id: Any, name: Any, args: Any) -> ToolCallPart:
    """A call without an id is given one when it is paired with its result."""
    if not isinstance(expect(args, str | dict | None, "a call's arguments"), str):
        checked_json(args, "a call's arguments")
    if not expect(name, str, "a tool's name"):
        raise ValueError("a call names no tool")
    return ToolCallPart(name, args, optional_text(id, "a call's id") or "")


def result(id: Any, name: Any, content: Any) -> ToolReturnPart:
    name = optional_text(name, "a tool's name") or ""
    return ToolReturnPart(name, content, optional_text(id, "a call's id") or "")


def response(model: Any, **counts: Any) -> ModelResponse:
    """``counts`` are Pydantic AI's names for tokens. Those that are None or 0 are left out."""
    given = {name: expect(count, int, name) for name, count in counts.items() if count}
    name = optional_text(model, "the model")
    return ModelResponse([], usage=RequestUsage(**given), model_name=name)


def time(value: Any) -> datetime | None:
    """ISO 8601 text, or seconds or milliseconds since 1970. Without a zone it is UTC."""
    if value is None or value == "":
        return None
    if isinstance(value, datetime):
        return as_utc(value)
    if isinstance(value, int | float):
        if not 0 <= value < _MILLISECONDS_FROM * 1000:
            raise ValueError(f"{value} is not a time")
        return datetime.fromtimestamp(value / (1000 if value >= _MILLISECONDS_FROM else 1), UTC)
    return read_time(expect(value, str, "a time"))
