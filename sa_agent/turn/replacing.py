"""``regenerate()`` and ``edit()``: turns that replace messages once they have answered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.protocols import Repository, entry_at
from ..errors import InputError
from ..memory.search import forget_summary
from ..state import notices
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
    entries = repository.select(document, Query(turn=turn, after=max(turn - 1, 0)))
    if seq is not None:
        named = entry_at(repository, document, seq)
        asked = entries[0].marks.get("asked") if entries else None
        if named.superseded or not (named.turn == turn or seq == asked):
            raise InputError(f"Message {seq} of {label} is not in the last turn. Nothing changed.")
    if document.turn:  # it has no answer to replace
        return start.go_on(state, schema)
    if not entries or not (entries[0].role == "user" or entries[0].key):
        raise InputError(f"{label} has no prompt to answer again.")
    spans = tuple((entry.seq, entry.seq) for entry in _answer_in(entries, label))
    replacing = Replacement(_REGENERATE, spans, turn, document.seq + 1, document.last_turn, None)
    finished = tuple(sorted(_finished(repository, state, entries)))
    state.entries = replacing.of_new_turn(entries)
    # The key of a late outcome's turn is on its answer.
    key = next((e.key for e in entries if e.key and e.role in ("user", "assistant")), None)
    document.turn = OpenTurn(turn, key=key, replacing=replacing, finished=finished)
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
    used = repository.select(document, Query.keyed(key)) if key else []
    live = [seen for seen in used if not seen.superseded]
    if old.superseded:
        if live and live[0].seq > seq:  # this very call, again
            return start.with_prompt(entry, key, repository, state, schema)
        raise InputError(f"Message {seq} of {label} has been replaced already.")
    if live and live[0].seq < seq:
        raise start.key_in_use(label)
    if any(seen.marks.get("replaces") == seq and start.is_same(seen, entry) for seen in used):
        raise start.key_superseded(label)  # it was given up after its tools had run
    state.abandon_replacement()
    later = Query(after=seq, roles=frozenset({"system", "tool"}), with_files=False)
    outcomes = [e for e in repository.select(document, later) if _outlives_edit(e, seq)]
    first, spans = document.seq + 1, ((seq, document.seq),)
    replacing = Replacement(request, spans, seq, first, document.last_turn, document.turn)
    document.turn = OpenTurn(first, key=key, replacing=replacing)
    state.displaced, state.entries = state.entries, []
    state.add((start.keyed(entry, key) if key else entry).marked(replaces=seq))
    for outcome in outcomes:
        state.add(notices.told_again(outcome))
    return True


def _outlives_edit(entry: Entry, seq: int) -> bool:
    """Whether it tells of a call that an earlier turn made, or that no turn shows any more."""
    return bool(entry.marks.get("asked", seq) < seq or "copy_of" in entry.marks)


def adopt(repository: Repository, state: TurnState) -> None:
    """The open turn has its answer or has paused, so it takes the place of what it replaces."""
    document, turn = state.document, state.turn
    if (replacing := turn.replacing) is None:
        return
    for first, last in replacing.spans:
        for entry in repository.select(document, Query(after=first - 1, before=last + 1)):
            for held in document.deferred:  # which is withdrawn, so no result will tell of it
                entry = entry.having_written(held.changes if held.seq == entry.seq else ())
            document.rewrite(replace(entry, superseded=True))
            document.has_superseded = True
    if state.summary is None:
        forget_summary(document)
    document.withdraw(replacing.from_turn, turn.seq)
    for entry in state.staged:
        document.rewrite(entry)
    document.turn, state.displaced = replace(turn, replacing=None), []
    document.last_turn = turn.seq
    name = _REGENERATE if replacing.request == _REGENERATE else "edit"
    document.log("command", name, first_seq=replacing.first)


def _is_open(state: TurnState, request: str) -> bool:
    turn = state.document.turn
    return bool(turn and turn.replacing and turn.replacing.request == request)


def _finished(repository: Repository, state: TurnState, entries: list[Entry]) -> set[str]:
    """The tools that have run for a turn's prompt: in it, and if it is a late one, before it."""
    names = {call.name for call, _ in effects_of(entries)}
    told = [entry for entry in entries if entry.role == "system"]
    if asked := entries[0].marks.get("asked") if entries else None:
        names |= _finished(repository, state, start.turn_entries(repository, state, asked))
        between = Query(after=asked, roles=frozenset({"system"}), with_files=False)
        told += [
            e for e in repository.select(state.document, between) if e.marks.get("asked") == asked
        ]
    return names | {entry.name for entry in told if entry.name and has_run(entry)}


def _answer_in(entries: list[Entry], label: str) -> list[Entry]:
    """What came after a turn's last results. Notices and the app's notes are no part of it."""
    answer: list[Entry] = []
    for entry in entries:
        is_note = entry.role == "system" and (entry.name or not entry.body)
        if entry.function_calls:
            answer = []
        elif entry.role == "assistant" and entry.usage is None and (answer or entry.name):
            raise InputError(
                f"Message {entry.seq} of {label} was added, and is not the model's to replace."
            )
        elif entry.role == "assistant" or (answer and not is_note):
            answer.append(entry)
    return answer
