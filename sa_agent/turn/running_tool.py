"""One tool call, from its start to its saved result."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from pydantic_ai import RunContext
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
from pydantic_ai.tools import ToolDenied

from ..change import Change as RowChange
from ..core.lease import Lease, log
from ..core.protocols import Change
from ..core.time_limit import TimedOut, TimeLimit
from ..errors import ConfigError, ToolError, is_interruption
from ..rows.protocols import access_of
from ..rows.writes import changes_of
from ..state import model_messages, notices, quotes
from ..state.audit import Preview
from ..state.encoding import MAX_TEXT
from ..state.entry import Entry, answer
from ..state.message import ToolCall
from ..state.scrubbing import scrub
from ..state.turn_state import TurnState
from ..state.withholding import WITHHELD_SUCCESS
from ..tools import ToolContext
from . import toolset
from .permissions import Forbidden, Gate
from .previews import LookAgain, Previewer, require_access
from .prompt import MAX_ATTACHED
from .reporter import Reporter

T = TypeVar("T")
#: Of a method's step: the result that it saved, and what to raise if the call is to wait.
_Outcome: TypeAlias = tuple[Entry | None, Exception | None]
#: Of one run of a method: what it returned, with its entry, or else the ``CallDeferred``.
_Result: TypeAlias = tuple[Any, Entry | None]

FAILED = "The tool failed with an internal error. Its database changes were undone."
TIMED_OUT = (
    "The tool ran out of time. Its database changes were undone, but anything else that it does "
    "may have happened, so do not simply call it again."
)
FAILED_PLAIN = "The tool failed with an internal error."


async def save_and_report(lease: Lease, reporter: Reporter, change: Change[T]) -> T:
    result = await lease.save(change)
    await reporter.catch_up(lease.state.entries)
    return result


@dataclass
class RunningTool:
    lease: Lease
    reporter: Reporter
    gate: Gate
    tools: toolset.Tools
    call: ToolCall
    part: ToolCallPart
    #: As Pydantic AI has validated them.
    args: dict[str, Any]
    run_context: RunContext[Any]
    #: What a method returned, and the entry that was committed with its writes.
    returned: Any = None
    saved: Entry | None = None
    _first_text: str = ""
    #: An error of ours, as opposed to the tool's, which must end the turn.
    fatal: Exception | None = None
    context: ToolContext = field(init=False)

    def __post_init__(self) -> None:
        state, call, address = self.lease.state, self.call, self.lease.repository.address.name
        approval = None
        if (request := state.request_for(call)) and request.decision:
            approval = replace(request.approval, args=request.args, by=request.decision.by)
        key = state.idempotency_key(call, address)
        actor, approval = copy.deepcopy((state.actor_for(call), approval))
        self.context = ToolContext(self.lease.row, key, actor, approval, state.result_id(call, key))
        self._is_method = call.name in self.tools.methods
        self._options = self.tools.options_of(call.name)
        self._defers = self._options.deferred

    async def save(self, change: Change[T]) -> T:
        return await save_and_report(self.lease, self.reporter, change)

    async def screen(self) -> None:
        """Before a person is asked: refuse a call that may not run whatever they say."""
        try:
            await self.gate.consult(self.call, self.args, is_approved=True)
        except Exception as error:
            raise await self._record_failure(error) from error

    async def run(self, handler: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await self._run(handler)
        except ToolError:  # answered, or resume() would only raise it again
            await self._save_result(answer(self.call, self._failed, "failed"))
            raise

    @property
    def _failed(self) -> str:
        return FAILED if self._is_method else FAILED_PLAIN

    async def _save_result(self, entry: Entry) -> None:
        if self.saved is None:
            await self.save(lambda draft: draft.settle(self.call, entry))

    async def _run(self, handler: Callable[[], Awaitable[Any]]) -> Any:
        token = toolset.current.set(self)
        try:
            with self.lease.running_tool():
                if not self._is_method:  # a method is checked in the transaction that runs it
                    await self.gate.consult(self.call, self.args, is_approved=self._is_approved)
                result = await handler()
                if self._defers and not self._is_method:
                    raise CallDeferred
        except SkipToolExecution as skip:
            result = skip.result
        except CallDeferred:
            if await self._defer():
                return None
            raise
        except Exception as error:
            if self.fatal is not None:
                raise self.fatal from self.fatal.__cause__
            if is_interruption(error):
                raise
            if self.saved is not None:  # a capability's error: the method's writes stand
                await self._replace_result(answer(self.call, WITHHELD_SUCCESS, "success"))
                raise
            if isinstance(error, ApprovalRequired | ModelRetry | ToolFailed):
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
            await self.reporter.catch_up(self.lease.state.entries)
        return replace(result, content=None) if isinstance(result, ToolReturn) else result

    @property
    def _is_approved(self) -> bool:
        return self.context.approval is not None

    async def _defer(self) -> bool:
        """True if the call has its result already."""
        if self.saved is None and not self.lease.state.deferred_for(self.call):
            self.saved = await self.save(lambda draft: draft.defer(self.call, self.context.id))
        await self.reporter.catch_up(self.lease.state.entries)
        return self.saved is not None

    async def _replace_result(self, new: Entry) -> None:
        saved = self.saved
        assert saved is not None
        if saved.role == "tool":
            changed = replace(saved, text=new.text, body=new.body, files=new.files)
            changed = changed.marked(**new.marks)
        else:  # the notice of a late approval, which ends with the result
            changed = replace(saved, text=saved.text.removesuffix(self._first_text) + new.text)
        await self.save(lambda draft: draft.rewrite(changed))

    async def _record_failure(self, error: Exception) -> Exception:
        told = error
        if isinstance(error, ToolRetryError):
            entry = model_messages.from_parts("tool", [error.tool_retry])
        elif isinstance(error, ToolFailedError):
            entry = model_messages.from_parts("tool", [error.tool_failed])
        elif isinstance(error, Forbidden):
            entry = answer(self.call, notices.FORBIDDEN, "denied")
            told = ToolFailed(entry.text)
        else:
            label = self.lease.label
            log.error("The tool %s of %s failed.", self.call.name, label, exc_info=error)
            entry = answer(self.call, self._failed, "failed")
            if isinstance(error, TimedOut) and self._is_method:
                entry = answer(self.call, TIMED_OUT, "failed").marked(ran=1)
            told = ToolFailed(entry.text)
        await self._save_result(entry)
        return told

    async def in_session(
        self, method: Callable[[], Any], *, is_async: bool, timeout: float | None
    ) -> Any:
        """Run a ``@tool`` method, and commit its writes and its result together."""
        lease = self.lease
        wait_for = lease.bridge.wait_for
        limit = None if timeout is None else TimeLimit(timeout)

        def run(is_preview: bool = False) -> _Result:
            real, self.context = self.context, replace(self.context, preview=is_preview)
            enqueued = list(self.run_context.pending_messages or ())
            try:
                value = method()
                if inspect.isawaitable(value) and wait_for:
                    # Cancelling a query drops its connection, and the caller's transaction with it.
                    seconds = limit.left if limit and not lease.repository.joined else None
                    value = wait_for(_within(seconds, value))
                if self._defers:
                    raise CallDeferred
                result: _Result = value, self._entry(value)  # a generator does its work here
            except CallDeferred as raised:  # its writes commit all the same
                result = raised, None
            finally:
                self.context = real
                if is_preview and self.run_context.pending_messages:
                    self.run_context.pending_messages[:] = enqueued
            if limit:
                limit.check()
            return result

        try:
            if is_async and wait_for is None:
                raise ConfigError(
                    f"The tool {self.call.name} of {lease.label} is an async def, so it needs "
                    "aask() or atalk(), on an AsyncSession. Or make it a plain def."
                )
            if self._options.preview:
                require_access(lease, self.call.name)
            outcome = await lease.run_tool(partial(self._step, run, False), limit)
            if isinstance(outcome, LookAgain):
                outcome = await lease.run_tool(partial(self._step, run, True), limit)
        except Exception as error:
            self.fatal = error
            raise
        if isinstance(outcome, Exception):
            raise outcome
        self.saved, pause = outcome
        if pause:
            raise pause
        return self.returned

    def _step(
        self, run: Callable[..., _Result], is_second_look: bool, draft: TurnState
    ) -> _Outcome:
        call, options = self.call, self._options
        previewer = Previewer(self.lease, draft, call, options, self.context, run)
        if options.preview:
            if self.gate.needs_approval(call, self.args, is_approved=self._is_approved):
                return self._show(*previewer.rehearse(), draft)
        elif self._is_method:
            self.gate.check(call, self.args, is_approved=self._is_approved)
        is_audited, request = self.lease.spec.config.audit, draft.request_for(call)
        if request and (request.preview or options.preview):
            if (done := previewer.keep_promise(request, is_second_look=is_second_look)) is None:
                return None, ApprovalRequired()
        elif is_audited and (access := access_of(self.lease.repository)):
            done = access.record(run)
        else:
            return self._settle(run(), [], draft)
        return self._settle(done.value, changes_of(done.writes) if is_audited else [], draft)

    def _show(self, result: _Result, preview: Preview, draft: TurnState) -> _Outcome:
        """A refusal is no matter for a person."""
        value, entry = result
        if entry and not entry.succeeded:
            self.returned = value
            return draft.settle(self.call, entry), None
        draft.previews = {**draft.previews, self.call.id: preview}
        return None, ApprovalRequired()

    def _settle(self, result: _Result, wrote: list[RowChange], draft: TurnState) -> _Outcome:
        value, entry = result
        if entry is None:
            return draft.defer(self.call, self.context.id, wrote), value
        self.returned = value
        entry = entry.having_written(wrote)
        entry = entry if entry.succeeded else entry.marked(ran=1)
        self._first_text = entry.text
        return draft.settle(self.call, entry), None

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
                f"The tool {self.call.name} of {self.lease.label} returned a "
                f"{type(rich.return_value).__name__} that cannot be stored: {error}. "
                "Return text, JSON data, a dataclass or a Pydantic model."
            )
            raise self.fatal from error
        return quotes.marked(entry, rich.return_value)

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
