"""Pydantic AI's messages, as ``all_messages_json()`` writes them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import (
    CompactionPart,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ThinkingPart,
    UserPromptPart,
)

from ..state.encoding import dumps
from ..state.message import Role
from .source_message import SourceMessage, time

# The other kinds of part set up the agent that wrote them: its instructions, settings and tools.
_ROLES: dict[str, Role] = {
    "user-prompt": "user",
    "speech": "user",
    "tool-return": "tool",
    "system-prompt": "system",
    "retry-feedback": "system",
}


def recognises(message: dict[str, Any]) -> bool:
    return "parts" in message and message.get("kind") in ("request", "response")


def read(dump: dict[str, Any]) -> list[SourceMessage]:
    try:
        [message] = ModelMessagesTypeAdapter.validate_json(dumps([dump]))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}") from None
    at, metadata = time(dump.get("timestamp")), dump.get("metadata") or {}
    if isinstance(message, ModelResponse):
        # Pydantic AI would ask the provider to carry on with a response that is not complete.
        response = replace(message, metadata=None, state="complete")
        return [
            SourceMessage(
                "assistant", _portable(message), at=at, response=response, metadata=metadata
            )
        ]
    found = []
    for part, raw in zip(message.parts, dump["parts"], strict=True):
        if role := _ROLES.get(part.part_kind):
            found.append(
                SourceMessage(role, [part], at=time(raw.get("timestamp")) or at, metadata=metadata)
            )
        elif isinstance(part, CompactionPart) and part.content:
            text, marked = UserPromptPart(part.content), {**metadata, "summary": True}
            found.append(
                SourceMessage("system", [text], at=at, metadata=marked, replaces_earlier=True)
            )
        else:
            found.append(SourceMessage("system", unconverted=[raw]))
    return found


def _portable(response: ModelResponse) -> list[Any]:
    """Reasoning with an id and no signature points into the provider's own store, which expires
    and belongs to one account. OpenAI takes the ids of a response all together or not at all."""
    parts: list[Any] = list(response.parts)
    if not any(isinstance(p, ThinkingPart) and _is_pointer(p) for p in parts):
        return parts
    return [replace(part, id=None) if getattr(part, "id", None) else part for part in parts]


def _is_pointer(part: ThinkingPart) -> bool:
    return (part.id or "").startswith("rs_") and not part.signature
