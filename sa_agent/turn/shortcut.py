"""Plain text in and plain text out, without Pydantic AI's agent graph.

The graph is a third of such a turn's cost and has nothing to do in it. Whatever is not plain
goes through the graph, and so does a response that turns out not to be.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    TextPart,
    ThinkingPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from .setup import Setup

# Those that only the provider's client reads.
_PLAIN_SETTINGS = {
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop_sequences",
    "timeout",
}


def applies(setup: Setup, messages: list[ModelMessage]) -> bool:
    settings = {**(setup.model.settings or {}), **(setup.settings or {})}
    return (
        setup.only_text
        and not setup.instrumentation
        and getattr(Agent, "_instrument_default", True) is False
        and settings.keys() <= _PLAIN_SETTINGS
        and len(messages) % 2 == 1
        and all(_is_plain_request(message) for message in messages[::2])
        and all(_is_plain_response(message) for message in messages[1::2])
    )


def _is_plain_request(message: ModelMessage) -> bool:
    return all(type(p) is UserPromptPart and isinstance(p.content, str) for p in message.parts)


def _is_plain_response(message: ModelMessage) -> bool:
    return (
        isinstance(message, ModelResponse)
        and message.state == "complete"
        and all(type(part) in (TextPart, ThinkingPart) for part in message.parts)
    )


async def request(setup: Setup, messages: list[ModelMessage]) -> ModelResponse:
    instructions = (setup.instructions or "").strip() or None
    messages[-1].instructions = instructions  # type: ignore[union-attr]
    parts = [InstructionPart(instructions)] if instructions else None
    parameters = ModelRequestParameters(instruction_parts=parts)
    prepared = setup.model.prepare_messages(messages, parameters)
    response = await model_request(
        setup.model, prepared, model_settings=setup.settings, model_request_parameters=parameters
    )
    if response.usage.cost is None:
        with suppress(LookupError, ValueError):  # no price is known
            response.usage.cost = response.cost().total_price
    return response


def answer_in(response: ModelResponse) -> str | None:
    """The text, if the response is nothing but a finished answer."""
    texts = [part.content for part in response.parts if isinstance(part, TextPart)]
    finished = _is_plain_response(response) and response.finish_reason in (None, "stop")
    return texts[0] if finished and len(texts) == 1 and texts[0].strip() else None


@dataclass
class Replay(AbstractCapability[Any]):
    """Gives the graph a response that is already paid for, in place of its first request."""

    waiting: list[ModelResponse]

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Any
    ) -> ModelResponse:
        return self.waiting.pop() if self.waiting else await handler(request_context)
