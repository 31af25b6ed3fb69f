"""Ending a run whose calls wait for approvals or results."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic_ai import DeferredToolRequests

from ..core.protocols import Repository
from ..state.message import ToolCall
from ..state.reply import Reply, reply_from
from ..state.turn_state import TurnState
from . import replacing
from .approved_calls import check_not_approved
from .toolset import Tools


def pause(
    repository: Repository, tools: Tools, requests: DeferredToolRequests, state: TurnState
) -> Reply[Any] | None:
    """None if ``cancel()`` came first, since a result must not be taken after it has said yes."""
    calls = state.open_calls().values()
    late = filter(None, map(state.request_for, calls if state.turn.approval else ()))
    asked_again = [request.approval for request in late if not request.decision]
    for call in calls:
        if not (asked_again or state.deferred_for(call)):
            _file(repository, tools, requests, state, call)
    deferred = list(filter(None, map(state.deferred_for, state.open_calls().values())))
    if deferred and repository.cancel_requested:
        state.cancel()
        return None
    if state.turn.approval:  # the model knows that the call waits, and there is nothing to add
        state.document.turn = None
        return reply_from([], None, asked_again, [held.deferred for held in deferred])
    replacing.adopt(repository, state)
    state.document.turn = replace(state.turn, paused=True)
    state.document.changes.ended = state.turn.key
    return reply_from(state.entries, None, *state.waiting(state.turn.seq))


def _file(
    repository: Repository,
    tools: Tools,
    requests: DeferredToolRequests,
    state: TurnState,
    call: ToolCall,
) -> None:
    request, label = state.request_for(call), repository.label
    is_external = any(part.tool_call_id == call.id for part in requests.calls)
    may_start = request.is_approved if request else call.name not in tools.confirm
    if is_external and may_start:
        key = state.idempotency_key(call, repository.address.name)
        state.defer(call, state.result_id(call, key))
    elif is_external or any(part.tool_call_id == call.id for part in requests.approvals):
        if request is None or request.is_approved:
            state.unstart(call.id)
        why = "it raised ApprovalRequired again."
        check_not_approved(state, call, label, why, "Raise that only if context.approval is None")
        options = tools.options_of(call.name)
        state.ask_approval(call, options.expires, tools.unique_by(call.name))
    else:
        why = "there is no such tool, or it does not take these arguments."
        check_not_approved(state, call, label, why)
