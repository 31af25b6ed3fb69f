"""Around every tool call: whether it waits, is refused, has its result already, or runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolApproved, ToolDefinition

from ..core.actors import Acting
from ..core.lease import Lease
from ..state import notices
from ..state.approval import same_call
from ..state.entry import Entry, answer
from ..state.message import ToolCall
from . import approved_calls
from .additions import deferred_tools
from .permissions import Gate, Offer
from .reporter import Reporter
from .running_tool import RunningTool, save_and_report
from .setup import Setup

_UNLIMITED = 10_000


@dataclass
class ToolCalls(AbstractCapability[Any]):
    """What these hooks return never reaches the model: the loop sends it the saved results."""

    lease: Lease
    reporter: Reporter
    setup: Setup
    offer: Offer

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.lease.spec.config.concurrency or _UNLIMITED)
        self._gate = Gate(self.lease, self.setup)

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        later = deferred_tools(ctx.capabilities.values())  # listed only once they are loaded
        self.lease.spec.check_confirm({*later, *(tool.name for tool in tool_defs)})
        others = [tool for tool in tool_defs if tool.name not in self.setup.tools.options]
        approved_calls.check_edits_by_schema(self.lease.state, others, self.lease.label)
        return [tool for tool in tool_defs if tool.name not in self.offer.hidden]

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Send on every call that has nothing to wait for."""
        state, results = self.lease.state, DeferredToolResults()
        for part in requests.approvals:
            self._gate.hold(part.tool_call_id)
            if not self._waits(part):
                results.approvals[part.tool_call_id] = self._approved(part)
        for part in requests.calls:  # those of an external toolset pass no other hook
            call = state.open_calls().get(part.tool_call_id)
            if call and self._is_finished(call) and not state.deferred_for(call):
                await self._answer(answer(call, notices.FINISHED, "skipped"))
        answered = {call.id for call in state.calls()} - self.lease.state.open_calls().keys()
        results.calls = {p.tool_call_id: "" for p in requests.calls if p.tool_call_id in answered}
        return results if results.approvals or results.calls else None

    def _waits(self, part: ToolCallPart) -> bool:
        state, call = self.lease.state, self.lease.state.open_calls().get(part.tool_call_id)
        if call is None or self._is_twin(call) or self._is_finished(call):
            return False
        request = state.request_for(call)
        return not state.deferred_for(call) and (request is None or request.decision is None)

    def _is_twin(self, call: ToolCall) -> bool:
        state = self.lease.state
        was_decided = any("approval" in entry.metadata for entry in state.since_response())
        return self._gate.is_twin(call) or (
            was_decided and state.repeats_earlier(call) and not state.request_for(call)
        )

    def _is_finished(self, call: ToolCall) -> bool:
        state = self.lease.state
        return call.name in state.turn.finished and not state.request_for(call)

    def _approved(self, part: ToolCallPart) -> ToolApproved:
        call = self.lease.state.open_calls().get(part.tool_call_id)
        request = call and self.lease.state.request_for(call)
        if call and request and not same_call(call, ToolCall("", call.name, request.args)):
            return ToolApproved(override_args=request.args)
        return ToolApproved()

    async def _answer(self, entry: Entry) -> str:
        return await save_and_report(self.lease, self.reporter, lambda draft: draft.add(entry).text)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        lease, tools = self.lease, self.setup.tools
        state, ours = lease.state, lease.state.open_calls().get(call.tool_call_id)
        if ours is None:
            if call.tool_call_id in {made.id for made in state.calls()}:
                return None  # answered before a crash or a pause
            self._check_nestable(call.tool_name)
            return await handler(args)  # made by another tool, whose step it is part of
        if state.deferred_for(ours):
            raise CallDeferred
        if self._is_finished(ours):
            return await self._answer(answer(ours, notices.FINISHED, "skipped"))
        request = state.request_for(ours)
        running = RunningTool(lease, self.reporter, self._gate, tools, ours, call, args, ctx)
        with Acting(lease.row, state.actor_for(ours)):
            always_waits = request is None and call.tool_name in tools.confirm
            only_previews = always_waits and tools.options_of(call.tool_name).preview
            gated = request or (always_waits and not only_previews) or self._gate.is_twin(ours)
            if gated and (not ctx.tool_call_approved or self._waits(call)):
                if request is None:
                    await running.screen()
                raise ApprovalRequired
            if ctx.tool_call_approved and self._is_twin(ours):
                return await self._answer(answer(ours, notices.REPEATED, "skipped"))
            if request and request.is_denied:  # the model made the call again
                denial = notices.denial(request, ours)
                return await running.save(lambda draft: draft.settle(ours, denial).text)
            if request:
                approved_calls.check_argument_names(call, args, tool_def)
            async with self._slots:
                lease.check_cancelled()
                # Also for a preview, since this is the save that charges for the response.
                await running.save(lambda draft: None if only_previews else draft.start(ours))
                lease.check_cancelled()  # that save may be the first to hear of it
                try:
                    return await running.run(lambda: handler(args))
                except ApprovalRequired:
                    self._gate.hold(ours.id)
                    raise

    def _check_nestable(self, name: str) -> None:
        tools = self.setup.tools
        if name in tools.confirm:
            raise ToolFailed("This tool needs approval, so it must be called directly.")
        if self._gate.asks_the_app(name) or tools.options_of(name).deferred:
            raise ToolFailed("This tool must be called directly.")
        if name in self.lease.state.turn.finished:
            raise ToolFailed(notices.FINISHED)
