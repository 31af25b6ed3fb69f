"""How a call meets the stored state: as a new turn, a continued one, or one already answered.

Each start runs in the transaction that claims the conversation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from ..core.protocols import Repository, turn_state
from ..errors import Cancelled, InputError
from ..state.approval import StoredApproval
from ..state.document import Document
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.open_turn import OpenTurn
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
    turn, prompt = state.document.turn, digest_of(entry)
    if turn and turn.replacing and (old := turn.replacing.displaced) and old.key == key:
        state.abandon_replacement()  # this may be the call that began the displaced turn, again
        turn = state.document.turn
    if key is not None:
        found = repository.select(state.document, Query.keyed(key))
        live = [seen for seen in found if not seen.superseded]
        open_now = state.entries if turn and turn.key == key else []
        if any(seen.role == "user" and not is_same(seen, entry) for seen in [*live, *open_now]):
            raise key_in_use(repository.label)
        if turn and turn.key == key:
            return go_on(state, schema)
        if live and (outcome := _again(key, prompt, live[-1].turn, repository, state, schema)):
            return outcome
        if found and not live:
            raise key_superseded(repository.label)
        entry = keyed(entry, key)
    elif turn and turn.prompt == prompt and state.actor == entry.actor and not _has_lapsed(state):
        return go_on(state, schema)
    state.begin(prompt=prompt, key=key)
    state.add(entry)
    return True


def resume(repository: Repository, state: TurnState, schema: Any) -> Outcome:
    turn = state.document.turn
    if turn and not turn.paused:
        return True
    if decided := next((held for held in state.document.approvals if held.decision), None):
        return bring_outcome(state, decided)
    return go_on(state, schema) if turn and not _has_lapsed(state) else False


def digest_of(prompt: Entry) -> str:
    return digest(prompt.text, prompt.body, prompt.files, *filter(None, [prompt.name]))


def keyed(prompt: Entry, key: str) -> Entry:
    return replace(prompt.marked(prompt=digest_of(prompt)), key=key)


def key_in_use(label: str) -> InputError:
    return InputError(
        f"{label} has already used this key= for a different prompt or actor, or another name. "
        "Give each request a key of its own."
    )


def key_superseded(label: str) -> Cancelled:
    return Cancelled(
        f"The turn of {label} with this key= is superseded, and asking again could repeat its "
        "tools. Read messages(), then ask again with a new key."
    )


def is_same(stored: Entry, prompt: Entry) -> bool:
    given = digest_of(prompt)
    return bool(stored.marks.get("prompt", given) == given and stored.actor == prompt.actor)


def _has_lapsed(state: TurnState) -> bool:
    """Whether the open turn is paused for nothing but approvals that have expired."""
    turn, approvals = state.turn, state.document.approvals
    is_expired = any(r.turn == turn.seq and r.is_expired(state.claimed_at) for r in approvals)
    return turn.paused and is_expired and not any(state.waiting(turn.seq))


def _again(
    key: str, prompt: str, turn: int, repository: Repository, state: TurnState, schema: Any
) -> Outcome:
    """What became of the closed turn with this key. False if it has made way for a new one."""
    document, entries = state.document, turn_entries(repository, state, turn)
    if decided := next((r for r in document.approvals if r.key == key and r.decision), None):
        return bring_outcome(state, decided)
    if reply := _reply_in(entries, key, state, schema):
        return reply
    has_acted = any(entry.tool_calls for entry in entries)
    # Its consumer left in the middle of the answer, as opposed to a cancel().
    can_go_on = "left" in entries[-1].marks if has_acted else all(map(_is_cut, entries[1:]))
    if can_go_on and pick_up(OpenTurn(turn, prompt=prompt, key=key), repository, state):
        return True
    if has_acted:
        raise Cancelled(
            f"The turn of {repository.label} with this key= was closed after it called tools "
            "and before it answered. Read messages(), then ask again with a new key."
        )
    _drop(document, [entry for entry in entries if entry.key == key or _is_cut(entry)])
    return False


def stored_reply(key: str, repository: Repository, document: Document) -> Reply[Any] | None:
    """Of the turn with this key, if that has answered or paused."""
    state, found = TurnState(document, []), repository.select(document, Query.keyed(key))
    turns = [entry.turn for entry in found if not entry.superseded]
    entries = turn_entries(repository, state, turns[-1]) if turns else []
    return _reply_in(entries, key, state, None)


def _reply_in(entries: list[Entry], key: str, state: TurnState, schema: Any) -> Reply[Any] | None:
    requests = (held for held in state.document.approvals if held.key == key)
    pending = [held.approval for held in requests if held.is_pending(state.claimed_at)]
    deferred = [held.deferred for held in state.document.deferred if held.key == key]
    if pending or deferred or any("final" in entry.marks for entry in entries):
        return reply_from(entries, schema, pending, deferred)
    return None


def pick_up(turn: OpenTurn, repository: Repository, state: TurnState) -> bool:
    """Open a turn again, less its partial answer. False if it is no longer the last."""
    document = state.document
    if not _is_last(document, turn.seq):
        return False
    document.turn = turn
    entries = turn_state(repository, document).entries
    state.entries = [entry for entry in entries if not _is_cut(entry)]
    _drop(document, filter(_is_cut, entries))
    return True


def _is_cut(entry: Entry) -> bool:
    return entry.role == "assistant" and entry.metadata.get("interrupted") is True


def _is_last(document: Document, turn: int) -> bool:
    is_summarized = document.summary is not None and document.summary.last_seq >= turn
    return document.last_turn == turn and document.turn is None and not is_summarized


def _drop(document: Document, entries: Iterable[Entry]) -> None:
    for entry in entries:
        document.drop(entry.seq, entry.seq)


def go_on(state: TurnState, schema: Any) -> Outcome:
    if state.turn.paused and not _has_lapsed(state):
        return reply_from(state.entries, schema, *state.waiting(state.turn.seq))
    state.document.turn = replace(state.turn, paused=False)
    return True


def bring_outcome(state: TurnState, request: StoredApproval) -> bool:
    """Run a decided call where it was asked, or in a turn of its own if that one is closed."""
    turn = state.document.turn
    if turn and request in map(state.request_for, state.unanswered()):
        state.document.turn = replace(turn, paused=False)
    elif not (turn and turn.approval == request.id):
        state.begin(key=request.key, approval=request.id)
    return True


def turn_entries(
    repository: Repository, state: TurnState, turn: int, *, superseded: bool = False
) -> list[Entry]:
    query = Query(turn=turn, after=turn - 1, with_files=False, superseded=superseded)
    return repository.select(state.document, query)
