"""Driving Pydantic AI from the stored history, one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from pydantic_ai import Agent, AgentRun, DeferredToolRequests, RunUsage, UsageLimits
from pydantic_ai.exceptions import FallbackExceptionGroup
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
    UserPromptPart,
)
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from ..core.lease import Lease
from ..events import ReasoningEvent, TextEvent
from ..state.encoding import clean_text
from ..state.entry import Entry
from ..state.model_messages import to_messages
from . import approved_calls, compat
from .additions import Enqueued, loading, new_records, to_entries
from .endings import check_calls_whole, check_not_refused
from .history import History, Part
from .permissions import Offer
from .recorder import Recorder
from .reporter import Reporter
from .sender import Request, Sender, watching_compaction
from .setup import Setup
from .sight import Sight
from .spending import Budget, attempts_paid_for, paid_for
from .tool_calls import ToolCalls

#: What `AgentLoop._drive` gives when its run must make way for another.
_GO_ON: Any = object()


class AgentLoop:
    """The model's side of one turn."""

    def __init__(self, lease: Lease, setup: Setup, reporter: Reporter, history: History) -> None:
        self._lease = lease
        self._setup = setup
        self._reporter = reporter
        self._history = history
        self._recorder = Recorder(lease, reporter, history.accepted, setup.plain_text)
        self._budget = Budget(lease)
        self._offer = Offer(lease, setup)
        self._sight = Sight(lease, history) if lease.spec.config.sees else None
        self._streams = reporter.has_reader or (reporter.is_overheard and _can_stream(setup.model))
        self._stream: Any = None
        self._steps = 0
        # The request that the run is making, if it is making one.
        self._request: Request | None = None

    @property
    def _late_approval(self) -> str | None:
        """The id of one that was decided after its own turn had closed, if this turn brings it."""
        return self._lease.state.turn.approval

    async def to_end(self) -> Any:
        """Continue the open turn. Returns its output, or the calls that wait."""
        if approved_calls.denied(self._lease.state):
            await self._lease.save(approved_calls.settle_denied)
        await self._reporter.catch_up(self._lease.state.entries)
        if self._late_approval:
            [call] = self._lease.state.open_calls().values()
            request = self._lease.state.request_for(call)
            if not (request and request.decision):  # it waits for its result, or for a person again
                return DeferredToolRequests()
            loads = loading(call.name, self._lease.spec.config.capabilities)
            # Pydantic AI runs a tool only for a response, so it gets one that is never stored.
            prompt = ModelRequest([UserPromptPart("Go on."), *loads])
            response = ModelResponse([ToolCallPart(call.name, call.args, call.id)])
            output = await self._drive([*self._history.before(), prompt, response], late=True)
            if output is not _GO_ON:
                return output
        while True:
            await self._look()
            if (output := await self._drive(self._history.messages())) is not _GO_ON:
                return output

    async def _look(self) -> None:
        if self._sight:
            await self._sight.look()

    def _time_passes(self) -> None:
        if self._sight:
            self._sight.is_fresh = False

    def model_failure(self, raised: BaseException) -> Exception | None:
        """The model's error behind what `to_end` raised, if there is one."""
        return self._request.failure(raised) if self._request else None

    def was_blocked(self, raised: BaseException) -> bool:
        """Whether `to_end` raised because a capability would not let a request through."""
        capabilities, request = self._lease.spec.config.capabilities, self._request
        return bool(capabilities and request and request.was_stopped_by(raised))

    def record_partial(self, marks: dict[str, Any]) -> bool:
        return self._stream is not None and self._recorder.partial(self._stream.response, marks)

    async def probe(self, without: set[Part], turn: Sequence[Entry] | None) -> Exception | None:
        """The model's error for such a request, if any. Its response is counted and dropped."""
        self._lease.check_cancelled()
        sender, self._request = self._sender(), None
        try:
            async with self._run(self._history.messages(without, turn), without, sender) as run:
                asked = False
                async for node in compat.nodes(run):
                    if asked:
                        if Agent.is_call_tools_node(node):
                            check_not_refused(node.model_response)
                        break
                    if Agent.is_model_request_node(node):
                        asked = True
                        if self._streams:  # some models refuse only one of the ways
                            await _drain(node, run.ctx)
        except Exception as error:
            if failure := sender.request.failure(error):
                return failure
            raise
        finally:
            self._count(sender)
        return None

    def _sender(self) -> Sender:
        async def allow(model: Model) -> None:
            self._count(sender)  # a capability may have rejected a response, to try again
            await self._budget.allow(model)

        return (sender := Sender(allow))

    def _count(self, sender: Sender) -> None:
        self._recorder.pay(paid_for(sender.responses, sender.request.counted))
        sender.responses.clear()

    def _run(
        self, messages: list[ModelMessage], without: set[Part], sender: Sender
    ) -> AbstractAsyncContextManager[AgentRun[Any, Any]]:
        lease, setup, config = self._lease, self._setup, self._lease.spec.config
        tools = [ToolCalls(lease, self._reporter, setup, self._offer)] if setup.has_tools else []
        sight = [self._sight] if self._sight else []
        apps = config.capabilities
        if config.budget or config.on_usage:
            apps = [watching_compaction(capability, sender) for capability in apps]
        prompts = (e for e in lease.state.entries if e.role == "user" and setup.has_tools)
        prompt: Any = next((to_messages([entry])[0].parts[0] for entry in prompts), None)
        return setup.agent.iter(
            prompt and prompt.content,  # for `ctx.prompt`, which guards read
            message_history=messages,
            model=setup.model,
            instructions=self._history.instructions(self._offer.instructions, without),
            model_settings=setup.settings,
            toolsets=setup.toolsets,
            capabilities=[*setup.instrumentation, *tools, *sight, *apps, sender],
            deps=lease.row,
            usage=RunUsage(requests=self._steps),
            usage_limits=UsageLimits(request_limit=config.max_steps),
        )

    async def _drive(self, messages: list[ModelMessage], *, late: bool = False) -> Any:
        lease, recorder, sender = self._lease, self._recorder, self._sender()
        queue = sender.enqueued
        self._request = None if isinstance(messages[-1], ModelResponse) else sender.request
        idle: list[Any] = []
        self._offer.hidden = set()  # a call that was made already is checked as it runs
        try:
            async with self._run(messages, set(), sender) as run:
                results_due, stored = False, list[ModelRequestPart]()
                async for node in compat.nodes(run):
                    if Agent.is_model_request_node(node):
                        if results_due:
                            idle = [p for p in run.pending_messages if p.priority != "asap"]
                            await recorder.request(node.request, queue.take([] if late else idle))
                            if late:
                                return _GO_ON
                        self._request = None
                        if await self._offer.renew():
                            recorder.enqueued(queue.take_only(idle))
                            return _GO_ON
                        await self._look()
                        self._time_passes()
                        results_due, stored = False, list(node.request.parts)
                        await self._ask(node, run, sender)
                    elif Agent.is_call_tools_node(node):
                        self._time_passes()
                        results_due = self._request is None or self._take(
                            node.model_response, run, sender, stored
                        )
                        await self._reporter.catch_up(lease.state.entries)
                last = run.all_messages()[-1]
        except Exception as error:
            self._count(sender)
            if isinstance(error, FallbackExceptionGroup):
                recorder.pay(attempts_paid_for(error.attempts, sender.request.counted))
            if self._request:  # the next run has a queue of its own
                recorder.enqueued(queue.take_only(idle))
            raise
        finally:
            self._count(sender)
        assert run.result is not None
        paused = isinstance(run.result.output, DeferredToolRequests)
        recorder.end(run.result.output, None if paused else last, queue.take(()))
        await self._reporter.catch_up(lease.state.entries)
        return run.result.output

    async def _ask(self, node: Any, run: AgentRun[Any, Any], sender: Sender) -> None:
        self._count(sender)
        self._lease.check_cancelled()
        self._request = sender.request = Request()
        if self._streams:
            try:
                await self._relay(node, run, sender.enqueued)
            except BaseException as error:
                cut, failed = self._stream and self._stream.response, self._request.failure(error)
                if cut and (cut.usage.has_values() or not failed):
                    sender.note(cut)
                if failed:
                    self._stream = None
                raise
            self._stream = None

    def _take(
        self,
        response: ModelResponse,
        run: AgentRun[Any, Any],
        sender: Sender,
        stored: list[ModelRequestPart],
    ) -> bool:
        paid = list(sender.responses)
        self._count(sender)
        check_not_refused(response)
        for each in paid:
            self._budget.check_priced(each)
        check_calls_whole(response)
        self._request, self._steps = None, run.usage.requests
        records = new_records(run.all_messages(), stored)
        return self._recorder.response(
            response, sender.enqueued.take(run.pending_messages), records
        )

    async def _relay(self, node: Any, run: AgentRun[Any, Any], queue: Enqueued) -> None:
        async with node.stream(run.ctx) as self._stream:
            stored_first = to_entries(queue.peek(run.pending_messages))
            seq = self._lease.state.document.seq + len(stored_first) + 1
            self._reporter.response_begins(seq)
            async for event in self._stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        await self._reporter.text(TextEvent(clean_text(text), seq=seq))
                    case (
                        PartStartEvent(part=ThinkingPart(content=thought))
                        | PartDeltaEvent(delta=ThinkingPartDelta(content_delta=thought))
                    ) if thought:
                        await self._reporter.text(ReasoningEvent(clean_text(thought), seq=seq))


def _can_stream(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return _can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        return all(map(_can_stream, model.models))
    is_own = type(model).request_stream is not Model.request_stream
    return is_own and getattr(model, "stream_function", True) is not None


async def _drain(node: Any, context: Any) -> None:
    async with node.stream(context) as stream:
        await stream.drain()
