"""A decided call meets the tools of today, which a deploy may have changed since it was asked."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.messages import RetryInfo, ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolDefinition

from ..errors import ConfigError
from ..state import model_messages
from ..state.approval import StoredApproval
from ..state.entry import answer
from ..state.message import ToolCall
from ..state.turn_state import WAITING, TurnState, denial

TRIED = "An earlier try of it was interrupted while it ran, and the outcome of that is unknown."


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
        said = denial(request, call)
        if call.id in state.turn.started:
            said = answer(call, f"{said.text} {TRIED}", "denied")
        state.settle(call, said)


def settle_refused(state: TurnState, call: ToolCall, part: ToolReturnPart, label: str) -> None:
    """Pydantic AI has answered the call itself. If no tool took it, that spends no approval."""
    why = model_messages.from_parts("tool", [part])
    if part.retry and part.retry.cause != "model_retry":  # which may come after the tool has run
        check_not_approved(state, call, label, why.text)
    request = state.request_for(call)
    if request and request.is_denied:
        state.settle(call, denial(request, call))
    elif request and not request.decision:
        state.add(answer(call, WAITING, "skipped"))
    else:
        state.settle(call, why)


def check_not_approved(state: TurnState, call: ToolCall, label: str, why: str) -> None:
    request = state.request_for(call)
    if request and request.decision and not request.is_denied:
        tried = f" {TRIED}" if call.id in state.turn.started else ""
        error = CannotRun(
            f"{label} cannot run the approved call of {call.name}, so its approval "
            f"{request.approval.id} is still pending. Bring back the tool as it was, or deny() "
            f"the call.{tried} The cause: {why[:500]}"
        )
        error.id = request.approval.id
        raise error


def check_argument_names(
    call: ToolCallPart, validated: Collection[str], tool: ToolDefinition
) -> None:
    """An MCP tool's arguments are checked only by its server, whose refusal looks like a run."""
    schema, given = tool.parameters_json_schema, call.args_as_dict().keys()
    wrong = set(schema.get("required", ())).difference(given, validated)
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        wrong |= (given & set(validated)).difference(schema.get("properties", ()))
    if wrong:
        why = f"These arguments are missing or unknown: {', '.join(sorted(wrong))}."
        retry: RetryInfo[Any] = RetryInfo(cause="validation_error")
        raise ToolRetryError(
            ToolReturnPart(call.tool_name, why, call.tool_call_id, outcome="retried", retry=retry)
        )


def reopen(id: str, state: TurnState) -> None:
    document = state.document
    [request] = [held for held in document.approvals if held.approval.id == id]
    state.update(request := replace(request, decision=None))
    document.log("command", "reopen", request.approval.name, approval=request.record())
    document.turn = None if state.turn.approval else replace(state.turn, paused=True)
