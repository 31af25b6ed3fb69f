"""What stands nearest the model, inside the app's capabilities, and sees what really happened."""

from __future__ import annotations

import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from pydantic_ai import RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CompactionRequest,
    CompactionResult,
    WrapperCapability,
)
from pydantic_ai.exceptions import (
    ContentFilterError,
    FallbackExceptionGroup,
    ModelAPIError,
    ModelConnectionError,
    UsageLimitExceeded,
    UserError,
)
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_ai.usage import RequestUsage

from ..errors import AgentError
from . import compat
from .additions import Enqueued
from .endings import with_finish_reason
from .repairs import clean_response, repair_history

T = TypeVar("T")


@dataclass
class Request:
    """How far the latest model request of a run got."""

    #: Whether the app's capabilities let it through to the model.
    sent: bool = False
    answered: bool = False
    #: Whether what the model gave for the latest try is among the sender's responses.
    is_noted: bool = False
    error: Exception | None = None
    #: Whether something that comes before the request failed: a toolset, or the budget.
    was_unready: bool = False
    #: What has been counted of its responses.
    counted: list[RequestUsage] = field(default_factory=list)
    ended_properly: Callable[[], bool] = lambda: True

    @contextmanager
    def sending(self) -> Iterator[None]:
        self.sent, self.error, self.is_noted = True, None, False
        try:
            yield
        except Exception as error:
            self.error = error
            raise

    def failure(self, raised: BaseException) -> Exception | None:
        """The model's error behind what the run raised, if there is one."""
        if self.sent and isinstance(
            raised, ModelAPIError | ContentFilterError | FallbackExceptionGroup
        ):
            return raised
        return self.error  # a capability may have raised its own in its place

    def was_stopped_by(self, raised: BaseException) -> bool:
        """Whether a capability raised before the model had its say, as a guard does."""
        if self.answered or self.error or self.was_unready or not isinstance(raised, Exception):
            return False
        if isinstance(raised, UserError):  # Pydantic AI's own is about the configuration
            *_, (frame, _) = traceback.walk_tb(raised.__traceback__)
            return not frame.f_globals["__name__"].startswith("pydantic_ai.")
        return not isinstance(raised, AgentError | ModelAPIError | UsageLimitExceeded)


@dataclass
class Sender(AbstractCapability[Any]):
    """One capability for all that is watched from there, since each slows every step of a run."""

    #: Raises if the model may not be asked.
    allow: Callable[[Model], Awaitable[None]]
    request: Request = field(default_factory=Request)
    #: Every response that was paid for, kept or not, until it is counted.
    responses: list[ModelResponse] = field(default_factory=list)
    enqueued: Enqueued = field(default_factory=Enqueued)

    async def before_sending(self, model: Model) -> None:
        try:
            await self.allow(model)
        except Exception:
            self.request.was_unready, self.request.error = True, None
            raise

    def note(self, response: ModelResponse) -> None:
        """Once for each try that reached the model."""
        if self.request.sent and not self.request.is_noted:
            self.request.is_noted = True
            self.responses.append(response)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _Watched(model, self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WatchedTools(toolset, self)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, handler: Any
    ) -> Any:
        self.enqueued.note(ctx.pending_messages or ())
        return await handler(request_context)

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        self.enqueued.note(ctx.pending_messages or ())
        return request_context

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        self.enqueued.note(ctx.pending_messages or ())
        return result

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        self.request.answered = True
        response = with_finish_reason(clean_response(response))
        if not self.request.error:  # else a capability has made it up
            self.note(response)
        if response.state == "incomplete" or (
            response.state == "complete" and not self.request.ended_properly()
        ):
            name = response.model_name or request_context.model.model_name
            cut = f"The stream from {name} ended before its response did. Try again."
            raise ModelConnectionError(name, cut, in_stream=True)
        return response


@dataclass
class _WatchedTools(WrapperToolset[Any]):
    sender: Sender

    async def __aenter__(self) -> Self:
        return await self._watch(super().__aenter__())

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return await self._watch(super().get_tools(ctx))

    async def get_instructions(self, ctx: RunContext[Any]) -> Any:
        return await self._watch(super().get_instructions(ctx))

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        return await self._watch(super().for_run(ctx))

    async def for_run_step(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        return await self._watch(super().for_run_step(ctx))

    async def _watch(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except Exception:
            self.sender.request.was_unready = True
            raise


class _Watched(WrapperModel):
    def __init__(self, wrapped: Model, sender: Sender) -> None:
        super().__init__(wrapped)
        self._sender = sender

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        with self._sender.request.sending():
            return self.wrapped.prepare_messages(messages, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        options = model_settings, model_request_parameters
        await self._sender.before_sending(self.wrapped)
        with self._sender.request.sending():
            mended = repair_history(messages, self.wrapped, *options)
            response = await self.wrapped.request(mended, *options)
        self._sender.request.answered = True
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        options, request = (model_settings, model_request_parameters), self._sender.request
        await self._sender.before_sending(self.wrapped)
        async with AsyncExitStack() as stack:
            with request.sending():  # not around the yield, where the reader's errors come in
                mended = repair_history(messages, self.wrapped, *options)
                opening = self.wrapped.request_stream(mended, *options, run_context)
                stream = await stack.enter_async_context(opening)
            request.answered, request.ended_properly = True, compat.watch_end(stream)
            yield stream


def watching_compaction(capability: Any, sender: Sender) -> Any:
    """A capability that compacts the history pays a model for that, past `_Watched`."""
    parts: list[AbstractCapability[Any]] = []
    if isinstance(capability, AbstractCapability):
        capability.apply(parts.append)
    passive = AbstractCapability.compact_history, WrapperCapability.compact_history
    compacts = any(type(part).compact_history not in passive for part in parts)
    return _WatchedCompaction(capability, sender=sender) if compacts else capability


@dataclass
class _WatchedCompaction(WrapperCapability[Any]):
    sender: Sender = field(kw_only=True)

    async def compact_history(
        self, ctx: RunContext[Any], request: CompactionRequest
    ) -> CompactionResult | None:
        model = request.conversation_request.model
        await self.sender.before_sending(model)
        result = await super().compact_history(ctx, request)
        if result and result.usage.has_values():
            paid = ModelResponse([], usage=result.usage, model_name=model.model_name)
            paid.provider_name, paid.provider_url = model.system, model.base_url
            self.sender.responses.append(paid)
        return result
