"""What a turn returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from ..approval import Approval, Deferred
from ..config import Output
from .encoding import dumps, unpack
from .entry import Entry
from .message import ToolCall, Usage


@dataclass(frozen=True)
class Reply(Generic[Output]):
    """A turn's result. ``usage`` and ``tool_calls`` cover the whole turn."""

    #: The answer as text; typed output is its JSON.
    text: str
    #: The answer as the schema's type, or as text. None if the turn has paused.
    output: Output
    usage: Usage
    tool_calls: list[ToolCall]
    pending: list[Approval]
    #: Whether the answer stopped at the limit on output tokens.
    truncated: bool = False
    deferred: list[Deferred] = field(default_factory=list)
    #: The numbers of the turn's last response, and of the prompt that led to it.
    seq: int | None = field(default=None, compare=False)
    prompt_seq: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.text


def reply_from(
    entries: Sequence[Entry],
    schema: Any = None,
    pending: Sequence[Approval] = (),
    deferred: Sequence[Deferred] = (),
) -> Reply[Any]:
    """The reply that a turn's stored entries amount to."""
    responses = [entry for entry in entries if entry.role == "assistant"]
    text = responses[-1].text if responses else ""
    output: Any = None if pending or deferred else text
    for entry in entries:
        if "output" in entry.marks and responses and entry.seq >= responses[-1].seq:
            output = unpack(entry.marks["output"])
            text = output if isinstance(output, str) else dumps(output)
            output = _typed(output, schema)
    return Reply(
        text=text,
        output=output,
        usage=sum((entry.usage for entry in responses if entry.usage), Usage()),
        tool_calls=[call for entry in responses for call in entry.function_calls],
        pending=list(pending),
        truncated=bool(responses) and responses[-1].truncated,
        deferred=list(deferred),
        seq=responses[-1].seq if responses else None,
        prompt_seq=entries[0].marks.get("asked", entries[0].seq) if entries else None,
    )


def _typed(value: Any, schema: Any) -> Any:
    """Stored output as the first of the schema's types that takes it, or else as JSON data."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    for candidate in _types(schema):
        try:
            return TypeAdapter(candidate).validate_json(dumps(value), by_name=True)
        except (ValidationError, PydanticUserError):
            continue
    return value


def _types(schema: Any) -> list[Any]:
    if isinstance(schema, list | tuple):
        return [found for item in schema for found in _types(item)]
    if not isinstance(schema, type):
        for wrapped in ("outputs", "output"):  # NativeOutput, PromptedOutput, ToolOutput
            if hasattr(schema, wrapped):
                return _types(getattr(schema, wrapped))
        if schema is None or hasattr(schema, "__code__"):  # an output function must not run again
            return []
    return [schema]
