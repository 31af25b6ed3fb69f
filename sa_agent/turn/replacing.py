"""``regenerate()`` and ``edit()``: turns that replace messages once they have answered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.protocols import Repository, entry_at
from ..errors import InputError
from ..memory.search import forget_summary
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.open_turn import OpenTurn, Replacement
from ..state.query import Query
from ..state.turn_state import TurnState, effects_of, has_run
from . import start
from .start import Outcome

_REGENERATE = "regenerate"


def regenerate(seq: int | None, repository: Repository, state: TurnState, schema: Any) -> Outcome:
    document, label = state.document, repository.label
    if not _is_open(state, _REGENERATE):
        state.abandon_replacement()
    last = repository.select(document, Query(limit=1, with_files=False))
    turn = document.turn.seq if document.turn else last[0].turn if last else 0
    if seq is not None:
        named = entry_at(repository, document, seq)
        if named.superseded or named.turn != turn:
            raise InputError(f"Message {seq} of {label} is not in the last turn. Nothing changed.")
    if document.turn:  # it has no answer to replace
        return start.go_on(state, schema)
    entries = repository.select(document, Query(turn=turn, after=max(turn - 1, 0)))
    if not entries or not (entries[0].role == "user" or entries[0].key):
        raise InputError(f"{label} has no prompt to answer again.")
    spans = tuple((entry.seq, entry.seq) for entry in _answer_in(entries))
    replacing = Replacement(_REGENERATE, spans, turn, document.seq + 1, document.last_turn, None)
    state.entries = replacing.of_new_turn(entries)
    finished = [call.name for call, _ in effects_of(entries)]
    finished += [e.name for e in entries if e.role == "system" and e.name and has_run(e)]
    # The key of a late outcome's turn is on its answer.
    keys = (e.key for e in entries if e.role == "user" or (e.role == "assistant" and e.key))
    key = next(keys, None)
    document.turn = OpenTurn(turn, key=key, replacing=replacing, finished=tuple(finished))
    return True


def edit(
    seq: int,
    reword: Callable[[Entry], Entry],
    key: str | None,
    repository: Repository,
    state: TurnState,
    schema: Any,
) -> Outcome:
    document, label = state.document, repository.label
    old = entry_at(repository, document, seq)
    if old.role != "user":
        raise InputError(f"Message {seq} of {label} is no prompt: its role is {old.role}.")
    entry = reword(old)
    request = digest(seq, start.digest_of(entry), entry.actor, key)
    if _is_open(state, request):
        return True
    used = repository.select(document, Query(key=key, with_files=False)) if key else []
    if old.superseded:
        if used and used[0].seq > seq:  # this very call, again
            return start.with_prompt(entry, key, repository, state, schema)
        raise InputError(f"Message {seq} of {label} has been replaced already.")
    if used and used[0].seq < seq:
        raise start.key_in_use(label)
    state.abandon_replacement()
    first, spans = document.seq + 1, ((seq, document.seq),)
    replacing = Replacement(request, spans, seq, first, document.last_turn, document.turn)
    document.turn = OpenTurn(first, key=key, replacing=replacing)
    state.displaced, state.entries = state.entries, []
    state.add(start.keyed(entry, key) if key else entry)
    return True


def adopt(repository: Repository, state: TurnState) -> None:
    """The open turn has its answer or has paused, so it takes the place of what it replaces."""
    document, turn = state.document, state.turn
    if (replacing := turn.replacing) is None:
        return
    for first, last in replacing.spans:
        for entry in repository.select(document, Query(after=first - 1, before=last + 1)):
            document.rewrite(replace(entry, superseded=True))
            document.has_superseded = True
    if state.summary is None:
        forget_summary(document)

    def stays(asked: int, seq: int) -> bool:
        return asked == turn.seq or (seq or asked) < replacing.from_turn

    document.approvals = [held for held in document.approvals if stays(held.turn, held.seq)]
    document.deferred = [held for held in document.deferred if stays(held.turn, held.seq)]
    document.turn, state.displaced = replace(turn, replacing=None), []
    document.last_turn = turn.seq
    for entry in state.entries:
        if entry.seq >= replacing.first:
            document.rewrite(entry)
    name = _REGENERATE if replacing.request == _REGENERATE else "edit"
    document.log("command", name, first_seq=replacing.first)


def _is_open(state: TurnState, request: str) -> bool:
    turn = state.document.turn
    return bool(turn and turn.replacing and turn.replacing.request == request)


def _answer_in(entries: list[Entry]) -> list[Entry]:
    """What came after a turn's last results. Notices of what tools have done are no part of it."""
    answer: list[Entry] = []
    for entry in entries:
        if entry.function_calls:
            answer = []
        elif entry.role == "assistant" or (answer and not (entry.role == "system" and entry.name)):
            answer.append(entry)
    return answer
