"""How a call meets the stored state: as a new turn, a continued one, or one already answered.

Each start runs in the transaction that claims the conversation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from ..core.protocols import Repository, turn_state
from ..errors import Cancelled, InputError, mentioning
from ..state.approval import Decision, StoredApproval
from ..state.document import Document, OpenTurn
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.query import Query
from ..state.reply import Reply, reply_from
from ..state.turn_state import TurnState

#: The reply, if it is known already; True to run the open turn; or False if there is none to run.
Outcome: TypeAlias = Reply[Any] | bool
#: Of a repository, the claimed state and the call's ``schema``.
Start: TypeAlias = Callable[[Repository, TurnState, Any], Outcome]


def with_prompt(
    entry: Entry, key: str | None, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    turn, prompt = state.document.turn, digest(entry.text, entry.body, entry.files)
    if key is not None:
        found = repository.select(state.document, Query(key=key, with_files=False))
        if any(seen.marks.get("prompt", prompt) != prompt for seen in found):
            raise InputError(
                f"{repository.label} has already used this key= for a different prompt. "
                "Give each request a key of its own."
            )
        if turn and turn.key == key:
            return _continue(state, schema)
        if found and (outcome := _again(key, prompt, found[-1].turn, repository, state, schema)):
            return outcome
        entry = replace(entry, key=key, marks={**entry.marks, "prompt": prompt})
    elif turn and turn.prompt == prompt:
        return _continue(state, schema)
    state.begin(prompt=prompt, key=key)
    state.add(entry)
    return True


def with_decision(
    id: str, decision: Decision, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    document = state.document
    request = next((held for held in document.approvals if held.approval.id == id), None)
    if request is not None:
        if request.decision is None:
            state.update(request := replace(request, decision=decision))
            name = "approve" if decision.status == "approved" else "deny"
            document.log("command", name, request.approval.name, approval=request.record())
        _check_agrees(decision, request.record(), repository.label)
        return _bring_outcome(state, request)
    found = repository.select(document, Query(key=id)) if id.isalnum() else []
    if not found or "approval" not in found[-1].metadata:
        unknown = InputError(f"{repository.label} has no approval {id!r}. See pending().")
        raise mentioning("pending()", unknown)
    _check_agrees(decision, found[-1].metadata["approval"], repository.label)
    turn = found[-1].turn
    if document.turn and document.turn.seq == turn:
        return _continue(state, schema)
    return reply_from(_turn_entries(repository, state, turn), state.pending(turn), schema)


def resume(repository: Repository, state: TurnState, schema: Any) -> Outcome:
    turn = state.document.turn
    if turn and not turn.paused:
        return True
    if decided := next((held for held in state.document.approvals if held.decision), None):
        return _bring_outcome(state, decided)
    return _continue(state, schema) if turn else False


def _again(
    key: str, prompt: str, turn: int, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    """What became of the closed turn with this key. False if it has made way for a new one."""
    document, entries = state.document, _turn_entries(repository, state, turn)
    requests = [held for held in document.approvals if held.key == key]
    if decided := next((held for held in requests if held.decision), None):
        return _bring_outcome(state, decided)
    if requests or any("final" in entry.marks for entry in entries):
        return reply_from(entries, [held.approval for held in requests], schema)
    has_acted = any(entry.tool_calls for entry in entries)
    # Its consumer left in the middle of the answer, as opposed to a cancel().
    can_go_on = "left" in entries[-1].marks if has_acted else all(map(_is_cut, entries[1:]))
    if can_go_on and _is_last(document, turn):
        document.turn = OpenTurn(turn, prompt=prompt, key=key)
        state.entries = [e for e in turn_state(repository, document).entries if not _is_cut(e)]
        _drop(document, filter(_is_cut, entries))
        return True
    if has_acted:
        raise Cancelled(
            f"The turn of {repository.label} with this key= was closed after it called tools "
            "and before it answered. Read messages(), then ask again with a new key."
        )
    _drop(document, [entry for entry in entries if entry.key == key or _is_cut(entry)])
    return False


def _is_cut(entry: Entry) -> bool:
    return entry.role == "assistant" and entry.metadata.get("interrupted") is True


def _is_last(document: Document, turn: int) -> bool:
    is_summarized = document.summary is not None and document.summary.last_seq >= turn
    return document.last_turn == turn and document.turn is None and not is_summarized


def _drop(document: Document, entries: Iterable[Entry]) -> None:
    for entry in entries:
        document.drop(entry.seq, entry.seq)


def _check_agrees(decision: Decision, record: dict[str, Any], label: str) -> None:
    if record["status"] != decision.status:
        by = f" by {record['by']}" if record["by"] else ""
        raise InputError(
            f"The call {record['name']} of {label} was already {record['status']}{by} "
            f"at {record['decided_at']}."
        )


def _continue(state: TurnState, schema: Any) -> Outcome:
    if state.turn.paused:
        return reply_from(state.entries, state.pending(state.turn.seq), schema)
    return True


def _bring_outcome(state: TurnState, request: StoredApproval) -> bool:
    """Run a decided call where it was asked, or in a turn of its own if that one is closed."""
    turn = state.document.turn
    if turn and any(request.covers(call) for call in state.unanswered()):
        state.document.turn = replace(turn, paused=False)
    elif not (turn and turn.approval == request.approval.id):
        state.begin(key=request.key, approval=request.approval.id)
    return True


def _turn_entries(repository: Repository, state: TurnState, turn: int) -> list[Entry]:
    return repository.select(state.document, Query(turn=turn, after=turn - 1, with_files=False))
