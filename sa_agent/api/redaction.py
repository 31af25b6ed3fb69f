"""``redact()``: one message's content goes, and so does every copy that we have made of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..core.protocols import Repository, entry_at
from ..memory.search import forget_summary
from ..state.approval import StoredApproval, same_call
from ..state.document import Document
from ..state.entry import Entry
from ..state.message import ToolCall
from ..state.notices import written
from ..state.query import Query
from ..state.rewording import REDACTED, redacted, without_arguments
from ..state.turn_state import TurnState


def redact(seq: int, repository: Repository, state: TurnState) -> None:
    document = state.document
    entry = entry_at(repository, document, seq)
    state.abandon_replacement()
    withdrawn, turn = _withdraw(document, entry), document.turn
    if turn and (
        turn.seq == entry.turn
        or any(r.turn == turn.seq or r.id == turn.approval for r in withdrawn)
    ):
        state.close()  # it cannot go on from what is no longer there
    copies = list(_without_copies(repository, document, entry))
    stored = repository.select(document, Query.at(seq))
    for changed in [*copies, *map(redacted, stored)]:
        document.rewrite(changed)
    is_summarized = document.summary is not None and document.summary.last_seq >= seq
    if is_summarized:
        forget_summary(document)
    document.changes.redacted = (
        seq,
        bool(is_summarized or withdrawn or copies or "approval" in entry.metadata),
    )
    document.log("command", "redact", seq=seq)


def _withdraw(document: Document, entry: Entry) -> list[StoredApproval]:
    """An approval cannot do without its arguments. A deferred call, which has run, can."""

    def is_asked_here(held: StoredApproval) -> bool:
        if held.seq:
            return held.seq == entry.seq
        return any(map(held.covers, entry.function_calls))

    withdrawn = list(filter(is_asked_here, document.approvals))
    document.approvals = [held for held in document.approvals if held not in withdrawn]
    document.deferred = [
        held.without_arguments() if held.seq == entry.seq else held for held in document.deferred
    ]
    return withdrawn


def _without_copies(repository: Repository, document: Document, entry: Entry) -> Iterator[Entry]:
    """The later entries in which we have quoted a result, or a response's arguments or output."""
    if entry.role != "assistant":
        notices = Query(after=entry.seq, roles=frozenset({"system"}), superseded=True)
        for notice in repository.select(document, notices):
            if notice.marks.get("copy_of") == entry.marks.get("copy_of", entry.seq):
                yield redacted(notice)
        return
    calls, later = entry.function_calls, Query(after=entry.seq, superseded=True)
    queries = [replace(later, turn=entry.turn)]
    queries += [replace(later, contains=f" {name}(") for name in {call.name for call in calls}]
    found = {e.seq: e for query in queries for e in repository.select(document, query)}
    follows_it = True
    for seq in sorted(found):
        new = old = found[seq]
        follows_it &= old.role != "assistant" and old.turn == entry.turn
        if follows_it:
            new = new.unmarked("output")
        if follows_it and old.outcome == "retried":  # which quotes what was wrong
            new = redacted(new)
        recorded = _recorded_calls(old)
        if recorded and (follows_it or any(same_call(recorded[0], call) for call in calls)):
            calls, new = [*calls, *recorded], without_arguments(new)
        if old.role in ("system", "tool") and not (old.succeeded or old.has_spans):
            for call in calls:
                new = replace(new, text=new.text.replace(written(call), f"{call.name}({REDACTED})"))
        if new != old:
            yield new


def _recorded_calls(outcome: Entry) -> list[ToolCall]:
    """The call that this is the outcome of: as it was asked, and as it ran."""
    record = outcome.record
    if outcome.role == "user" or not (outcome.key and record):
        return []
    versions = (record[name] for name in ("asked_args", "shown_args", "args") if name in record)
    return [ToolCall("", record["name"], args) for args in versions]
