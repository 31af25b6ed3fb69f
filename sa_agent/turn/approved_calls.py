"""A decided call meets the tools of today, which a deploy may have changed since it was asked."""

from __future__ import annotations

from dataclasses import replace

from ..errors import ConfigError
from ..state.approval import StoredApproval
from ..state.entry import Entry, answer
from ..state.message import ToolCall
from ..state.turn_state import WAITING, TurnState, denial


class CannotRun(ConfigError):
    """An approved call never reached its tool. The turn must `reopen` its approval."""

    id: str


def denied(state: TurnState) -> list[tuple[ToolCall, StoredApproval]]:
    """The open calls that a person denied. Of twins, the first."""
    calls = [call for call in state.open_calls().values() if not state.repeats_earlier(call)]
    requests = ((call, state.request_for(call)) for call in calls)
    return [(call, request) for call, request in requests if request and request.is_denied]


def settle_denied(state: TurnState) -> None:
    """That takes no tool, so it works whatever has become of the tool."""
    for call, request in denied(state):
        state.settle(call, denial(request, call))


def settle_refused(state: TurnState, call: ToolCall, why: Entry, label: str) -> None:
    """Pydantic AI has answered the call itself, which must not spend an approval."""
    check_not_approved(state, call, label, why.text)
    request = state.request_for(call)
    if request is None:
        state.add(why)
    elif request.is_denied:
        state.settle(call, denial(request, call))
    else:
        state.add(answer(call, WAITING, "skipped"))


def check_not_approved(state: TurnState, call: ToolCall, label: str, why: str) -> None:
    request = state.request_for(call)
    if request and request.decision and not request.is_denied:
        error = CannotRun(
            f"{label} cannot run the approved call of {call.name}, so its approval "
            f"{request.approval.id} is still pending. Bring back the tool as it was, or deny() "
            f"the call. The cause: {why[:500]}"
        )
        error.id = request.approval.id
        raise error


def reopen(id: str, state: TurnState) -> None:
    document = state.document
    [request] = [held for held in document.approvals if held.approval.id == id]
    state.update(request := replace(request, decision=None))
    document.log("command", "reopen", request.approval.name, approval=request.record())
    document.turn = None if state.turn.approval else replace(state.turn, paused=True)
