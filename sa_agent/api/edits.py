"""Changes to a history that call no model. Each runs in the transaction that claims it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ..core.outbox import remembered
from ..core.protocols import Repository, entry_at
from ..errors import InputError
from ..memory.search import SUMMARY
from ..state import quotes
from ..state.document import Changes, Document
from ..state.entry import Entry
from ..state.fact import Note
from ..state.query import LAST_SEQ, Query
from ..state.turn_state import TurnState


def add(state: TurnState, entries: Sequence[Entry]) -> None:
    state.close()
    document = state.document
    for entry in entries:
        document.append(entry, None if entry.role == "user" else _open_to_add(document))
    document.log("context", "add", f"{len(entries)} messages", last_seq=document.seq)


def _open_to_add(document: Document) -> int | None:
    """The last turn, unless it is gone or a summary has closed it."""
    covered = document.summary.last_seq if document.summary else 0
    return document.last_turn if document.last_turn > covered else None


def annotate(seq: int, metadata: dict[str, Any], repository: Repository, state: TurnState) -> None:
    held = (entry for entry in state.entries if entry.seq == seq)
    entry = next(held, None) or entry_at(repository, state.document, seq)
    state.rewrite(entry.annotated(metadata))
    state.document.changes.annotated[seq] = metadata


def cut_from(document: Document, seq: int) -> None:
    """Remove the turn that began at ``seq`` and all after it, with whatever refers to them."""
    document.drop(seq, LAST_SEQ)
    document.turn, document.last_turn = None, 0
    document.withdraw(seq)
    document.has_superseded &= seq > 0
    if document.summary and document.summary.last_seq >= seq:
        document.summary = None


def clear(state: TurnState) -> None:
    cut_from(state.document, 0)
    state.document.log("command", "clear")


def rewind(repository: Repository, state: TurnState, seq: int) -> None:
    document = state.document
    if following := repository.select(document, Query(after=seq, limit=1, oldest=True)):
        state.abandon_replacement()
        cut_from(document, following[0].turn)
        document.log("command", "rewind", f"to before message {following[0].turn}")


def prune(
    repository: Repository, state: TurnState, before: datetime | None, keep: int | None
) -> int:
    document = state.document
    cut = _first_kept(repository, document, before, keep)
    removed = repository.count(document, Query(before=cut, superseded=True))
    if removed:
        document.drop(0, cut - 1)
        document.log("command", "prune", f"{removed} messages")
        if document.last_turn < cut:
            document.last_turn = 0
    return removed


def prunable(
    repository: Repository, document: Document, before: datetime | None, keep: int | None
) -> int:
    cut = _first_kept(repository, document, before, keep)
    return repository.count(document, Query(before=cut, superseded=True))


def _first_kept(
    repository: Repository, document: Document, before: datetime | None, keep: int | None
) -> int:
    end = document.seq + 1
    cut = 0
    if before is not None:
        first = repository.select(document, Query(since=before, limit=1, oldest=True))
        cut = first[0].turn if first else end
    if keep is not None and (over := repository.select(document, Query(limit=1, offset=keep))):
        last = repository.select(document, Query(turn=over[0].turn, after=over[0].seq - 1, limit=1))
        cut = max(cut, last[0].seq + 1)
    return min(cut, document.turn.begins_at if document.turn else end)


def whole(repository: Repository, document: Document) -> Document:
    """The document with all its messages in it, wherever they are kept."""
    copy = document.copy()
    entries = repository.select(document, Query(superseded=True))
    copy.messages, copy.in_table = list(map(quotes.as_stored, entries)), False
    copy.tail = None
    return copy


def replace_with(state: TurnState, source: Document) -> None:
    """Take over a copy of ``source``, less anything that could then happen in two places."""
    document = source.copy()
    document.approvals, document.deferred = [], []
    if summary := document.summary:
        document.changes.notes = [
            Note(summary.text, SUMMARY, {}, summary.created_at, summary.last_seq)
        ]
    TurnState.of(document, lambda query: query.apply(document.messages)).close()
    document.seq = max(document.seq, state.document.seq)
    document.in_table = state.document.in_table
    document.changes.dropped = [(0, LAST_SEQ)]
    document.changes.written = list(document.messages)
    document.log("command", "restore")
    document.changes.log += map(remembered, document.facts.values())
    state.document = document


def fork_into(repository: Repository, state: TurnState, source: Document) -> None:
    if repository.select(state.document, Query(limit=1, with_files=False)):
        raise InputError(
            f"{repository.label} already has a conversation. clear() it to fork onto it."
        )
    replace_with(state, source)


def erase(state: TurnState) -> None:
    state.document = Document(changes=Changes(dropped=[(0, LAST_SEQ)], erased=True))


def close_unfinished(state: TurnState) -> bool:
    turn = state.document.turn
    if turn is None or (turn.paused and not any(map(state.deferred_for, state.unanswered()))):
        return False
    state.cancel()
    return True
