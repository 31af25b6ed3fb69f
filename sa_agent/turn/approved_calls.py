"""A decided call meets the tools of today, which a deploy may have changed since it was asked."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from pydantic import ValidationError
from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.messages import RetryInfo, ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolDefinition

from ..errors import AgentError, ConfigError, InputError
from ..state import model_messages, notices
from ..state.approval import StoredApproval
from ..state.entry import answer
from ..state.message import ToolCall
from ..state.notices import denial
from ..state.turn_state import TurnState
from .toolset import Tools

TRIED = "An earlier try of it was interrupted while it ran, and the outcome of that is unknown."


class NotRun(AgentError):
    """An approved call never reached its tool. The turn must `reopen` its approval."""

    id: str
    #: Whether an earlier try may have had an effect.
    was_tried = True


class CannotRun(NotRun, ConfigError):
    """The tool is not as it was."""


class WrongArguments(NotRun, InputError):
    """Those that were given to ``approve()``."""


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
    is_untaken = part.retry and part.retry.cause != "model_retry"  # which may follow a run
    request = state.request_for(call)
    is_invalid = part.retry and part.retry.cause in ("model_retry", "validation_error")
    if request and request in _edited(state) and is_invalid and call.id not in state.turn.started:
        raise _wrong(request, [("args", why.text)], label)
    if is_untaken:
        check_not_approved(state, call, label, why.text)
    if (held := state.deferred_for(call)) and (is_untaken or part.outcome == "skipped"):
        state.add(notices.started(call, held.id))
    elif request and request.is_denied:
        state.settle(call, denial(request, call))
    elif request and not request.decision:
        state.add(notices.waiting(request, call))
    else:
        state.settle(call, why)


def check_not_approved(
    state: TurnState,
    call: ToolCall,
    label: str,
    why: str,
    fix: str = "Bring back the tool as it was",
) -> None:
    request = state.request_for(call)
    if request and request.is_approved:
        tried = f" {TRIED}" if call.id in state.turn.started else ""
        error = CannotRun(
            f"{label} cannot run the approved call of {call.name}, so its approval "
            f"{request.approval.id} is still pending. {fix}, or deny() the call.{tried} "
            f"The cause: {why[:500]}"
        )
        error.id, error.was_tried = request.id, bool(tried)
        raise error


def check_edits(state: TurnState, undecided: Collection[str], tools: Tools, label: str) -> None:
    """In the transaction that decides, for the tools that are known by then."""
    for request in _edited(state):
        if request.id in undecided and (tool := tools.toolset.tools.get(request.approval.name)):
            try:
                tool.function_schema.validator.validate_python(request.args)
            except ValidationError as error:
                problems = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()]
                raise _wrong(request, problems, label) from None


def check_edits_by_schema(state: TurnState, tools: Sequence[ToolDefinition], label: str) -> None:
    """For those of a toolset. An MCP server's own refusal would look like a run."""
    for request in _edited(state):
        assert request.decision is not None
        changed = request.decision.args or {}
        changed = {k: v for k, v in changed.items() if (k, v) not in request.approval.args.items()}
        schemas = [t.parameters_json_schema for t in tools if t.name == request.approval.name]
        if schemas and (problems := list(_against(schemas[0], changed))):
            raise _wrong(request, problems, label)


def _against(schema: dict[str, Any], args: dict[str, Any]) -> Iterator[tuple[str, str]]:
    known = schema.get("properties", {})
    if not schema.get("additionalProperties"):
        yield from ((name, "There is no such argument") for name in args if name not in known)
    if find_spec("jsonschema"):  # it comes with MCP; other toolsets validate for themselves
        from jsonschema import Draft202012Validator

        errors = Draft202012Validator(schema).iter_errors(args)
        yield from ((str(error.path[0]), error.message) for error in errors if error.path)


def _edited(state: TurnState) -> list[StoredApproval]:
    requests = map(state.request_for, state.open_calls().values())
    return [
        request for request in requests if request and request.is_approved and request.is_edited
    ]


def _wrong(request: StoredApproval, problems: list[tuple[str, str]], label: str) -> WrongArguments:
    listed = "; ".join(f"{name}: {problem}" for name, problem in problems)[:500]
    error = WrongArguments(
        f"The tool {request.approval.name} of {label} does not take these args ({listed}). "
        "Its approval is still pending."
    )
    error.id = request.id
    return error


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


def reopen(error: NotRun, state: TurnState) -> None:
    document = state.document
    [request] = [held for held in document.approvals if held.id == error.id]
    if not error.was_tried:
        state.unstart(request.call.id)
    state.update(request := replace(request, decision=None))
    about = {"approval": request.record(), "seq": request.seq}
    document.log("command", "reopen", request.approval.name, **about)
    if not state.abandon_replacement():
        document.turn = None if state.turn.approval else replace(state.turn, paused=True)
