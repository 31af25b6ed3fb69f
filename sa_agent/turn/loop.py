"""Driving Pydantic AI from the stored history, and recording each of its steps there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, UsageLimits
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolReturnPart,
)

from ..core.lease import Lease
from ..errors import ConfigError
from ..events import ReasoningEvent, TextEvent
from ..state import model_messages
from ..state.encoding import clean_text
from ..state.message import Usage
from ..state.turn_state import TurnState
from . import compat
from .repairs import Repairs, clean_response
from .reporter import Reporter
from .setup import Setup
from .tool_calls import ToolCalls


class AgentLoop:
    """The model's side of one turn."""

    def __init__(self, lease: Lease, setup: Setup, reporter: Reporter) -> None:
        self._lease = lease
        self._setup = setup
        self._reporter = reporter
        self._stream: Any = None
        # The cost of blank responses, which are not kept, goes on the next one that is.
        self._unrecorded = Usage()
        #: Whether the run stopped while it was waiting for the model.
        self.in_request = False

    @property
    def _late_approval(self) -> str | None:
        """The id of one that was decided after its own turn had closed, if this turn brings it."""
        return self._lease.state.turn.approval

    async def to_end(self, history: list[ModelMessage]) -> Any:
        """Continue the open turn after ``history``. Returns its output, or the calls that wait."""
        if self._late_approval:
            calls = [
                ToolCallPart(c.name, c.args, c.id) for c in self._lease.state.open_calls().values()
            ]
            # Pydantic AI runs a tool only for a response, so it gets one that is never stored.
            prompt = ModelRequest.user_text_prompt("Go on.")
            await self._drive([prompt, ModelResponse(calls)], only_tools=True)
            if self._late_approval:
                raise ConfigError(f"A tool of {self._lease.label} deferred an approved call.")
        state = self._lease.state
        entries = state.entries
        if state.unanswered():  # `ToolCalls` knows which of the calls have their results
            entries = entries[: len(entries) - len(state.since_response())]
        return await self._drive([*history, *model_messages.to_messages(entries)])

    async def _drive(self, messages: list[ModelMessage], *, only_tools: bool = False) -> Any:
        lease, setup, config = self._lease, self._setup, self._lease.spec.config
        ours: list[Any] = [Repairs()]
        if setup.has_tools:
            ours.append(ToolCalls(lease, self._reporter, setup.confirm))
        async with setup.agent.iter(
            message_history=messages,
            model=setup.model,
            instructions=setup.instructions,
            model_settings=setup.settings,
            toolsets=setup.toolsets,
            capabilities=[*setup.instrumentation, *ours, *config.capabilities],
            deps=lease.row,
            usage_limits=UsageLimits(request_limit=config.max_steps),
        ) as run:
            results_due = False
            async for node in run:
                if Agent.is_model_request_node(node):
                    if results_due:
                        await self._record_request(node.request)
                        if only_tools:
                            return None
                    self._lease.check_cancelled()
                    self.in_request = True
                    if self._reporter.wants_text:
                        await self._relay(node, run.ctx)
                elif Agent.is_call_tools_node(node):
                    results_due = not self.in_request or self._record_response(node.model_response)
                    self.in_request, self._stream = False, None
                    await self._reporter.catch_up(self._lease.state.entries)
            assert run.result is not None
            last = run.all_messages()[-1]
        if isinstance(last, ModelRequest) and not isinstance(
            run.result.output, DeferredToolRequests
        ):
            self._record_parts(last.parts, self._lease.state)
        return run.result.output

    async def _relay(self, node: Any, context: Any) -> None:
        async with node.stream(context) as self._stream:
            async for event in self._stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        await self._reporter.text(TextEvent(clean_text(text)))
                    case (
                        PartStartEvent(part=ThinkingPart(content=thought))
                        | PartDeltaEvent(delta=ThinkingPartDelta(content_delta=thought))
                    ) if thought:
                        await self._reporter.emit(ReasoningEvent(clean_text(thought)))

    def _record_response(self, response: ModelResponse, **fields: Any) -> bool:
        """Add a response for the next save to write, which comes before any tool runs."""
        state = self._lease.state
        usage = model_messages.usage_of(response)
        state.document.usage += usage
        self._unrecorded += usage
        if all(_says_nothing(part) for part in response.parts):
            return False
        state.add(replace(model_messages.from_response(response), usage=self._unrecorded, **fields))
        self._unrecorded = Usage()
        return True

    def record_partial(self) -> bool:
        """Keep the text of a response that was cut off; half a call or thought is no use."""
        if self._stream is None:
            return False
        response = self._stream.response
        parts = [TextPart(part.content) for part in response.parts if isinstance(part, TextPart)]
        cut = replace(response, parts=parts, state="complete", provider_response_id=None)
        return self._record_response(clean_response(cut), metadata={"interrupted": True})

    async def _record_request(self, request: ModelRequest) -> None:
        late = self._late_approval
        if late or any(self._is_new(part) for part in request.parts):
            await self._lease.save(lambda draft: self._record_parts(request.parts, draft))
            await self._reporter.catch_up(self._lease.state.entries)
        state = self._lease.state
        if state.calls():
            # Send the results as stored, so that this request and later ones agree to the byte.
            tail = state.entries[-len(state.since_response()) - 1 :]
            compat.send_instead(request, model_messages.to_messages(tail)[-1])

    def _is_new(self, part: ModelRequestPart) -> bool:
        return (
            not isinstance(part, ToolReturnPart)
            or part.tool_call_id in self._lease.state.open_calls()
        )

    def _record_parts(self, parts: Sequence[ModelRequestPart], state: TurnState) -> None:
        """Add what Pydantic AI said itself, such as what was wrong with a call's arguments."""
        calls = self._lease.state.open_calls()
        for part in parts:
            if not isinstance(part, ToolReturnPart):
                state.add(model_messages.from_parts("system", [part]))
            elif call := calls.get(part.tool_call_id):
                state.settle(call, model_messages.from_parts("tool", [part]))


def _says_nothing(part: object) -> bool:
    return isinstance(part, ThinkingPart) or (
        isinstance(part, TextPart) and not part.content.strip()
    )
