"""Mending what one provider says so that it, or any other, will take it back."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext

from ..state import model_messages

_ODD = re.compile("[^A-Za-z0-9_-]")


@dataclass
class Repairs(AbstractCapability[Any]):
    """Applies the two functions below to every request and response of a run."""

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        messages = repair_history(request_context.messages, request_context.model.system)
        return replace(request_context, messages=messages)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        return clean_response(response)


def clean_response(response: ModelResponse) -> ModelResponse:
    """A response fit to store: no lone surrogates, and no call id used twice in it."""
    seen: set[str] = set()
    parts = [
        replace(part, tool_call_id=_unused(part.tool_call_id, seen))
        if isinstance(part, ToolCallPart)
        else part
        for part in response.parts
    ]
    return model_messages.scrub(replace(response, parts=parts))


def repair_history(messages: list[ModelMessage], provider: str) -> list[ModelMessage]:
    """Some providers refuse a blank result, a call id used before, or another's style of id."""
    seen: set[str] = set()
    ids: dict[str, str] = {}
    mended = []
    for message in messages:
        if isinstance(message, ModelResponse):
            foreign = message.provider_name != provider
            ids = {
                id: _unused(_ODD.sub("_", id) if foreign else id, seen)
                for id in (call.tool_call_id for call in message.tool_calls)
            }
        parts: Any = [_mended(part, ids) for part in message.parts]
        changed = any(new is not old for new, old in zip(parts, message.parts, strict=True))
        mended.append(replace(message, parts=parts) if changed else message)
    return mended


def _mended(part: Any, ids: dict[str, str]) -> Any:
    if not isinstance(part, ToolCallPart | ToolReturnPart):
        return part
    if (
        isinstance(part, ToolReturnPart)
        and isinstance(part.content, str)
        and not part.content.strip()
    ):
        part = replace(part, content="[no output]")
    id = ids.get(part.tool_call_id, part.tool_call_id)
    return part if id == part.tool_call_id else replace(part, tool_call_id=id)


def _unused(call_id: str, seen: set[str]) -> str:
    while call_id in seen:
        call_id = f"{call_id}_{len(seen)}"
    seen.add(call_id)
    return call_id
