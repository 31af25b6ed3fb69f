"""Around every tool call: approval, the saved result, and no second run of a finished one."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.messages import (
    ToolAvailabilityDeltaPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.tools import ToolDefinition, ToolDenied

from ..core.lease import Lease, log
from ..core.protocols import Change
from ..core.time_limit import TimedOut, TimeLimit
from ..errors import ConfigError, ToolError
from ..state import model_messages
from ..state.encoding import MAX_TEXT
from ..state.entry import Entry, answer
from ..state.message import ToolCall
from ..state.scrubbing import scrub
from ..state.turn_state import REPEATED, TurnState, denial
from ..state.withholding import WITHHELD_SUCCESS
from ..tools import ToolContext
from . import approved_calls, toolset
from .additions import deferred_tools
from .prompt import MAX_ATTACHED
from .reporter import Reporter

T = TypeVar("T")

_UNLIMITED = 10_000
FAILED = "The tool failed with an internal error. Its database changes were undone."
TIMED_OUT = (
    "The tool ran out of time. Its database changes were undone, but anything else that it does "
    "may have happened, so do not simply call it again."
)
FAILED_PLAIN = "The tool failed with an internal error."


@dataclass
class ToolCalls(AbstractCapability[Any]):
    """What these hooks return never reaches the model: the loop sends it the saved results."""

    lease: Lease
    reporter: Reporter
    #: The names of the tools that wait for approval.
    confirm: frozenset[str]

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.lease.spec.config.concurrency or _UNLIMITED)

    async def save(self, change: Change[T]) -> T:
        result = await self.lease.save(change)
        await self.reporter.catch_up(self.lease.state.entries)
        return result

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        later = deferred_tools(ctx.capabilities.values())  # listed only once they are loaded
        self.lease.spec.check_confirm({*later, *(tool.name for tool in tool_defs)})
        return tool_defs

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Send on to `wrap_tool_execute` every call that has nothing to wait for."""
        ready = [part.tool_call_id for part in requests.approvals if not self._waits(part)]
        return DeferredToolResults(approvals=dict.fromkeys(ready, True)) if ready else None

    def _waits(self, part: ToolCallPart) -> bool:
        state, call = self.lease.state, self.lease.state.open_calls().get(part.tool_call_id)
        if call is None or state.repeats_earlier(call):
            return False
        request = state.request_for(call)
        return request is None or request.decision is None

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        state, ours = self.lease.state, self.lease.state.open_calls().get(call.tool_call_id)
        if ours is None:
            if call.tool_call_id in {made.id for made in state.calls()}:
                return None  # answered before a crash or a pause
            if call.tool_name in self.confirm:
                raise ToolFailed("This tool needs approval, so it must be called directly.")
            return await handler(args)  # made by another tool, whose step it is part of
        request = state.request_for(ours)
        gated = request or call.tool_name in self.confirm
        if gated and (not ctx.tool_call_approved or self._waits(call)):
            raise ApprovalRequired
        if ctx.tool_call_approved and state.repeats_earlier(ours):
            return await self.save(lambda draft: draft.add(answer(ours, REPEATED, "skipped")).text)
        if request and request.is_denied:  # the model made the call again
            return await self.save(lambda draft: draft.settle(ours, denial(request, ours)).text)
        if request:
            approved_calls.check_argument_names(call, args, tool_def)
        async with self._slots:
            self.lease.check_cancelled()
            await self.save(lambda draft: draft.start(ours))
            self.lease.check_cancelled()  # that save may be the first to hear of it
            return await RunningTool(self, ours, call).run(lambda: handler(args))


@dataclass
class RunningTool:
    """One call, from its start to its saved result."""

    tool_calls: ToolCalls
    call: ToolCall
    part: ToolCallPart
    is_method: bool = False
    #: What a method returned, and the entry that was committed with its writes.
    returned: Any = None
    saved: Entry | None = None
    _first_text: str = ""
    #: An error of ours, as opposed to the tool's, which must end the turn.
    fatal: Exception | None = None
    context: ToolContext = field(init=False)

    def __post_init__(self) -> None:
        lease = self.tool_calls.lease
        key = lease.state.idempotency_key(self.call, lease.repository.address.name)
        self.context = ToolContext(lease.row, key)

    async def run(self, handler: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await self._run(handler)
        except ToolError:  # answered, or resume() would only raise it again
            await self._save_result(answer(self.call, self._failed, "failed"))
            raise

    @property
    def _failed(self) -> str:
        return FAILED if self.is_method else FAILED_PLAIN

    async def _save_result(self, entry: Entry) -> None:
        if self.saved is None:
            await self.tool_calls.save(lambda draft: draft.settle(self.call, entry))

    async def _run(self, handler: Callable[[], Awaitable[Any]]) -> Any:
        token = toolset.current.set(self)
        try:
            with self.tool_calls.lease.running_tool():
                result = await handler()
        except SkipToolExecution as skip:
            result = skip.result
        except Exception as error:
            if self.fatal is not None:
                raise self.fatal from self.fatal.__cause__
            if self.saved is not None:  # a capability's error: the method's writes stand
                await self._replace_result(answer(self.call, WITHHELD_SUCCESS, "success"))
                raise
            if isinstance(error, ApprovalRequired | CallDeferred | ModelRetry | ToolFailed):
                raise
            raise await self._record_failure(error) from error
        finally:
            toolset.current.reset(token)
        if self.fatal is not None:
            raise self.fatal
        if self.saved is None:
            await self._save_result(self._entry(result))
        elif result is not self.returned:  # a capability changed it
            await self._replace_result(self._entry(result))
        else:
            await self.tool_calls.reporter.catch_up(self.tool_calls.lease.state.entries)
        return replace(result, content=None) if isinstance(result, ToolReturn) else result

    async def _replace_result(self, new: Entry) -> None:
        saved = self.saved
        assert saved is not None
        if saved.role == "tool":
            changed = replace(saved, text=new.text, body=new.body, files=new.files)
        else:  # the notice of a late approval, which ends with the result
            changed = replace(saved, text=saved.text.removesuffix(self._first_text) + new.text)
        await self.tool_calls.save(lambda draft: draft.rewrite(changed))

    async def _record_failure(self, error: Exception) -> Exception:
        told = error
        if isinstance(error, ToolRetryError):
            entry = model_messages.from_parts("tool", [error.tool_retry])
        elif isinstance(error, ToolFailedError):
            entry = model_messages.from_parts("tool", [error.tool_failed])
        else:
            label = self.tool_calls.lease.label
            log.error("The tool %s of %s failed.", self.call.name, label, exc_info=error)
            said = TIMED_OUT if isinstance(error, TimedOut) and self.is_method else self._failed
            entry = answer(self.call, said, "failed")
            told = ToolFailed(entry.text)
        await self._save_result(entry)
        return told

    async def in_session(
        self, method: Callable[[], Any], *, is_async: bool, timeout: float | None
    ) -> Any:
        """Run a ``@tool`` method, and commit its writes and its result together."""
        self.is_method = True
        lease = self.tool_calls.lease
        wait_for = lease.bridge.wait_for
        limit = None if timeout is None else TimeLimit(timeout)

        def change(draft: TurnState) -> Entry:
            value = method()
            if inspect.isawaitable(value) and wait_for:
                # Cancelling a query drops its connection, and the caller's transaction with it.
                seconds = limit.left if limit and not lease.repository.joined else None
                value = wait_for(_within(seconds, value))
            if limit:
                limit.check()
            self.returned = value
            entry = self._entry(value)
            self._first_text = entry.text
            return draft.settle(self.call, entry)

        try:
            if is_async and wait_for is None:
                raise ConfigError(
                    f"The tool {self.call.name} of {lease.label} is an async def, so it needs "
                    "aask() or atalk(), on an AsyncSession. Or make it a plain def."
                )
            outcome = await lease.run_tool(change, limit)
        except Exception as error:
            self.fatal = error
            raise
        if isinstance(outcome, Exception):
            raise outcome
        self.saved = outcome
        return self.returned

    def _entry(self, result: Any) -> Entry:
        rich = result if isinstance(result, ToolReturn) else ToolReturn(result)
        try:
            entry = model_messages.from_parts("tool", self._parts(rich))
            if len(entry.text) > MAX_TEXT:
                raise ValueError(f"it has more than {MAX_TEXT:,} characters")
            if sum(len(file.get("data", "")) for file in entry.files) * 3 // 4 > MAX_ATTACHED:
                raise ValueError(f"its files hold more than {MAX_ATTACHED:,} bytes")
        except (ValueError, TypeError, RecursionError) as error:
            self.fatal = ToolError(
                f"The tool {self.call.name} of {self.tool_calls.lease.label} returned a "
                f"{type(rich.return_value).__name__} that cannot be stored: {error}. "
                "Return text, JSON data, a dataclass or a Pydantic model."
            )
            raise self.fatal from error
        return entry

    def _parts(self, result: ToolReturn[Any]) -> list[Any]:
        call = self.part
        value: Any = result.return_value
        denied = isinstance(value, ToolDenied)
        returned = ToolReturnPart(
            call.tool_name,
            value.message if denied else scrub(value, MAX_TEXT),
            self.call.id,
            metadata=result.metadata,
            tool_kind=call.tool_kind,
            ui_visibility=call.ui_visibility,
            outcome="denied" if denied else "success",
        )
        parts: list[Any] = [ToolReturnPart.narrow_type(returned)]
        if result.tools:
            added = list(result.tools)
            parts.append(ToolAvailabilityDeltaPart(tools_added=added, tool_call_id=self.call.id))
        if result.content:
            parts.append(UserPromptPart(result.content))
        return parts


async def _within(seconds: float | None, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds) as clock:
            return await work
    except TimeoutError:
        if clock.expired():
            raise TimedOut("It was cancelled at its timeout.") from None
        raise
