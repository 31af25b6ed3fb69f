"""Test an app's agents with no network.

with use_model(Ticket, ScriptedModel(call("close"), "Closed it.")) as model:
    assert ticket.ask("Please close this") == "Closed it."
assert model.requests[0].prompt == "Please close this"
"""

from __future__ import annotations

import asyncio
import inspect
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.function import AgentInfo, DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_core import to_jsonable_python

from .turn.setup import overrides

__all__ = ["Request", "ScriptedModel", "call", "use_model"]

M = TypeVar("M", bound=Model)

_REMARK = re.compile("<system>.*</system>", re.DOTALL)

# A stream function can yield only parts, and the stream needs the finish reason and cost too.
_streaming: ContextVar[ModelResponse] = ContextVar("streaming")


@dataclass(frozen=True)
class Request:
    """What the model was sent."""

    messages: list[ModelMessage]
    instructions: str | None
    tools: list[str]
    settings: dict[str, Any]

    @property
    def texts(self) -> list[str]:
        """The text of every prompt, reply and tool result, oldest first."""
        parts = (part for message in self.messages for part in message.parts)
        return [text for part in parts if (text := _text(part)) is not None]

    @property
    def prompt(self) -> str:
        """The latest prompt."""
        parts = [p for m in self.messages for p in m.parts if isinstance(p, UserPromptPart)]
        texts = [_text(part) or "" for part in parts]
        # Not Pydantic AI's own remarks, as of tools that have come or gone.
        return next((text for text in reversed(texts) if not _REMARK.fullmatch(text)), texts[-1])

    @property
    def results(self) -> list[Any]:
        """The tool results that this request brings."""
        return [p.content for p in self.messages[-1].parts if isinstance(p, ToolReturnPart)]


def _text(part: Any) -> str | None:
    if isinstance(part, ToolReturnPart):
        return part.model_response_str()
    if isinstance(part, ThinkingPart):
        return None
    content = getattr(part, "content", None)
    if isinstance(part, UserPromptPart) and not isinstance(content, str):
        return "\n".join(item for item in part.content if isinstance(item, str))
    return content if isinstance(content, str) else None


def call(tool: str, /, **args: Any) -> ToolCallPart:
    """A scripted reply that calls a tool."""
    return ToolCallPart(tool, args)


class ScriptedModel(FunctionModel):
    """Gives its replies in order, then ``default`` for ever, and keeps its ``requests``.

    A reply is text; a `call`; a list of those, for one response with several parts; a dict or
    model instance, for typed output; an exception, which is raised; or a function, sync or
    async, from the `Request` to any of these. Each response has this ``cost``, in US dollars.
    """

    def __init__(
        self, *replies: Any, default: Any = None, cost: Decimal | float | str | None = None
    ) -> None:
        super().__init__(self._respond, stream_function=self._stream, model_name="scripted")
        self.replies = deque(replies)
        self.default = default
        self.cost = cost
        self.requests: list[Request] = []

    @property
    def _states_cost(self) -> bool:
        """For ``budget``: whether a response may turn out to have one."""
        replies = (*self.replies, self.default)
        return self.cost is not None or any(
            callable(reply) or isinstance(reply, ModelResponse) for reply in replies
        )

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        response = await super().request(*args, **kwargs)
        response.usage.cost = self._cost_of(response)
        return response

    def _cost_of(self, response: ModelResponse) -> Decimal | None:
        if response.usage.cost is None and self.cost is not None:
            return Decimal(str(self.cost))
        return response.usage.cost

    async def _respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        tools = [tool.name for tool in info.function_tools]
        request = Request(list(messages), info.instructions, tools, dict(info.model_settings or {}))
        self.requests.append(request)
        if not self.replies and self.default is None:
            raise AssertionError(f"The script has no reply left for {request.prompt!r}.")
        reply = self.replies.popleft() if self.replies else self.default
        if callable(reply):
            reply = await asyncio.to_thread(reply, request)  # it may block, as a model does
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, ModelResponse):
            return reply
        items = reply if isinstance(reply, list) else [reply]
        return ModelResponse([_part(item, info) for item in items])

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as stream:
            stream.finish_reason = _streaming.get().finish_reason
            stream.usage.cost = self._cost_of(_streaming.get())
            yield stream

    async def _stream(self, messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        _streaming.set(response := await self._respond(messages, info))
        for at, part in enumerate(response.parts or [TextPart("")]):
            if isinstance(part, ToolCallPart):
                args = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
                yield {at: DeltaToolCall(part.tool_name, args, tool_call_id=part.tool_call_id)}
            elif isinstance(part, ThinkingPart):
                yield {at: DeltaThinkingPart(content=part.content, signature=part.signature)}
            elif isinstance(part, TextPart):
                for word in re.findall(r"\s*\S+|\s+", part.content) or [""]:
                    yield word


def _part(item: Any, info: AgentInfo) -> Any:
    if isinstance(item, str):
        return TextPart(item)
    if hasattr(item, "part_kind"):
        return item
    output = to_jsonable_python(item)
    if not info.output_tools:
        return TextPart(json.dumps(output))
    tool = info.output_tools[0]
    wrapper = tool.outer_typed_dict_key
    return ToolCallPart(tool.name, {wrapper: output} if wrapper else output)


@contextmanager
def use_model(cls: type, model: M) -> Iterator[M]:
    """Make ``model`` answer for ``cls`` and its subclasses, in every thread, whatever they name."""
    previous = overrides.get(cls)
    overrides[cls] = model
    try:
        yield model
    finally:
        if previous is None:
            del overrides[cls]
        else:
            overrides[cls] = previous
