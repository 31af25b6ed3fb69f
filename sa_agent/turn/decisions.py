"""The starts that end a call's wait: a person's decision, and a result that comes late."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..core.protocols import Repository
from ..errors import InputError, mentioning
from ..state.approval import Decision, StoredApproval, first_id
from ..state.deferred import Resolution, StoredDeferred
from ..state.document import Document
from ..state.encoding import digest, dumps
from ..state.entry import Entry
from ..state.open_turn import OpenTurn
from ..state.query import Query
from ..state.reply import reply_from
from ..state.turn_state import TurnState
from .start import Outcome, bring_outcome, go_on, pick_up, turn_entries


def with_decision(
    id: str, decision: Decision, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    document, label = state.document, repository.label
    given, id = id, first_id(id)
    if request := next((held for held in document.approvals if held.id == id), None):
        if request.approval.id != given and request.is_pending(state.claimed_at):
            return _outdated(given, decision, request, label, state, schema)
        if request.is_expired(state.claimed_at):
            request = request.expired()
        elif request.decision is None:
            state.update(request := replace(request, decision=decision))
            name = "approve" if decision.status == "approved" else "deny"
            about = {"approval": request.record(), "seq": request.seq}
            document.log("command", name, request.approval.name, **about)
        _check_agrees(decision, request.record(), label)
        return bring_outcome(state, request)
    if (held := _deferred(document, id)) and held.approval:
        _check_agrees(decision, held.approval, label)
        if document.turn and held in map(state.deferred_for, state.open_calls().values()):
            return go_on(state, schema)
        return reply_from([], schema, deferred=[held.deferred])
    if held:
        raise InputError(f"The call {id} of {label} waits for a result, which resolve() gives.")
    outcome = outcome_of(repository, document, id)
    if outcome is None or "approval" not in outcome.metadata:
        unknown = InputError(f"{label} has no approval {given!r}. See pending().")
        raise mentioning("pending()", unknown)
    _check_agrees(decision, outcome.metadata["approval"], label)
    return _again(outcome, repository, state, schema)


def with_result(
    id: str, resolution: Resolution, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    document, label, id = state.document, repository.label, first_id(id)
    calls = state.open_calls().values() if document.turn else ()
    if held := _deferred(document, id):
        if call := next((call for call in calls if state.deferred_for(call) == held), None):
            document.turn = replace(state.turn, paused=False)
            state.settle(call, resolution.entry(call))
        else:
            state.begin(key=held.key)
            state.deliver(held, resolution.entry(held.call), None)
        return True
    if (outcome := outcome_of(repository, document, id)) and "deferred" in outcome.metadata:
        _check_same(resolution, outcome, label)
        return _again(outcome, repository, state, schema)
    # Its body may have told the outside world of this id, and then been undone by a crash.
    address = repository.address.name
    begun = [call for call in calls if call.id in state.turn.started and not state.turn.paused]
    by_id = {state.result_id(call, state.idempotency_key(call, address)): call for call in begun}
    if call := by_id.get(id):
        if state.turn.early.get(id, resolution).digest != resolution.digest:
            raise InputError(f"The call {call.name} of {label} already has another result.")
        document.turn = replace(state.turn, early={**state.turn.early, id: resolution})
        return True
    is_approval = any(request.id == id for request in document.approvals)
    advice = "It waits for approval: see pending()." if is_approval else "See deferred()."
    unknown = InputError(f"{label} has no deferred call {id!r}. {advice}")
    raise mentioning("pending()" if is_approval else "deferred()", unknown)


def _outdated(
    id: str, decision: Decision, request: StoredApproval, label: str, state: TurnState, schema: Any
) -> Outcome:
    """A decision on the approval that ``request`` has taken the place of must not decide that."""
    if decision.status != "approved":
        stale = InputError(
            f"The approval {id} of {label} would have written something other than it showed, so "
            f"the approval {request.approval.id} has taken its place. See pending()."
        )
        raise mentioning("pending()", stale)
    if state.document.turn and request in map(state.request_for, state.open_calls().values()):
        return go_on(state, schema)
    return reply_from([], schema, [request.approval])


def outcome_of(repository: Repository, document: Document, id: str) -> Entry | None:
    """The message that ended the wait of the call with this id."""
    is_id = id.isascii() and id.isalnum()
    found = repository.select(document, Query.keyed(first_id(id))) if is_id else []
    return next((entry for entry in reversed(found) if entry.role in ("tool", "system")), None)


def _deferred(document: Document, id: str) -> StoredDeferred | None:
    return next((held for held in document.deferred if held.id == id), None)


def _again(outcome: Entry, repository: Repository, state: TurnState, schema: Any) -> Outcome:
    """The same decision or result has come before."""
    turn = state.document.turn
    if turn and turn.seq == outcome.turn:
        return go_on(state, schema)
    entries = turn_entries(repository, state, outcome.turn, superseded=outcome.superseded)
    if "left" in entries[-1].marks:  # by its stream's consumer
        key = entries[0].key if entries[0].role == "user" else None
        if pick_up(OpenTurn(outcome.turn, key=key), repository, state):
            return True
    return reply_from(entries, schema, *state.waiting(outcome.turn))


def _check_agrees(decision: Decision, record: dict[str, Any], label: str) -> None:
    call, at = f"The call {record['name']} of {label}", record["decided_at"]
    if record["status"] == "expired":
        raise InputError(f"{call} cannot be {decision.status}: its approval expired at {at}.")
    by = f" by {record['by']}" if record["by"] else ""
    if record["status"] != decision.status:
        raise InputError(f"{call} was already {record['status']}{by} at {at}.")
    if decision.status == "approved" and "args" in record:  # which redact() removes
        shown = record.get("shown_args", record.get("asked_args", record["args"]))
        wanted = {**shown, **(decision.args or {})}
        if digest(wanted) != digest(record["args"]):
            args = dumps(record["args"])[:500]
            raise InputError(f"{call} was already approved{by} at {at}, with the arguments {args}.")


def _check_same(resolution: Resolution, outcome: Entry, label: str) -> None:
    record = outcome.metadata["deferred"]
    call, at = f"The call {record['name']} of {label}", record["ended_at"]
    if record["status"] == "cancelled":
        raise InputError(f"{call} was cancelled at {at}, so it takes no result.")
    if outcome.marks.get("result", resolution.digest) != resolution.digest:
        raise InputError(f"{call} was already given another result at {at}.")
