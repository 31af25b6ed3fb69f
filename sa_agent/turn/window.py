"""Which stored messages the model is sent. Nothing here changes what is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..config import Window
from ..core.protocols import Repository
from ..state import withholding
from ..state.document import Document
from ..state.entry import Entry, note
from ..state.message import Summary
from ..state.query import LAST_SEQ, Query

# A guess on the low side, since a second read costs more than a few messages too many.
_TOKENS_A_MESSAGE = 100


def earlier(
    repository: Repository, document: Document, before: int, window: Window | None, model: str
) -> list[Entry]:
    """The turns before ``before`` that the summary does not cover and the window does."""
    query = Query(after=document.summary.last_seq if document.summary else 0, before=before)
    if window is None:
        return repository.select(document, query)
    found, query = list[Entry](), replace(query, limit=page_for(window))
    while page := repository.select(document, query):
        found = page + found
        if len(page) != query.limit or _fitting(found, window, model) < len(found):
            break
        query = replace(query, before=page[0].seq, limit=2 * len(found))
    return within(found, window, model)


def page_for(window: Window) -> int:
    """How many messages to read first. One more than fits tells whether the window is full."""
    guess = None if window.tokens is None else window.tokens // _TOKENS_A_MESSAGE
    return min(count for count in (window.messages, guess, LAST_SEQ - 1) if count is not None) + 1


def within(entries: Sequence[Entry], window: Window, model: str) -> list[Entry]:
    """The latest whole turns that fit."""
    left_out = len(entries) - _fitting(entries, window, model)
    if not left_out:
        return list(entries)
    after = -(-entries[left_out - 1].seq // window.step) * window.step
    return [entry for entry in entries if entry.turn > after]


def _fitting(entries: Sequence[Entry], window: Window, model: str) -> int:
    count = len(entries) if window.messages is None else min(len(entries), window.messages)
    if window.tokens is not None:
        tokens = 0
        for fitted in range(count):
            tokens += tokens_for(model, entries[-1 - fitted])
            if tokens > window.tokens:
                return fitted
    return count


def tokens_for(model: str, entry: Entry) -> int:
    """What the model is not sent, or has found too large already, pushes nothing else out."""
    if not entry.marks:
        return entry.tokens
    too_large = withholding.suspicion_of(entry) == "size"
    sent = withholding.remainder(
        entry, "all" if too_large else withholding.extent_for(model, entry)
    )
    return sent.tokens if sent else 0


def as_sent(summary: Summary | None, entries: Sequence[Entry]) -> list[Entry]:
    if summary:
        return [note(f"[Summary of the conversation so far]\n{summary.text}"), *entries]
    sent = list(entries)
    # Some providers want a user to speak first, and take system text out of the messages.
    first = next((at for at, e in enumerate(sent) if e.role != "system" or e.body), None)
    if first is not None and sent[first].role == "assistant":
        sent.insert(first, note("[The conversation begins]"))
    return sent
