"""Which stored messages the model is sent. Nothing here changes what is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..config import Window
from ..core.protocols import Repository
from ..state.document import Document
from ..state.entry import Entry, answer, note
from ..state.message import Summary, ToolCall
from ..state.query import Query

_PAGE = 200
_WITHHELD_CHARACTERS = 1000


def earlier(
    repository: Repository, document: Document, before: int, window: Window | None
) -> list[Entry]:
    """The turns before ``before`` that the summary does not cover and the window does."""
    query = Query(after=document.summary.last_seq if document.summary else 0, before=before)
    if window is None:
        return repository.select(document, query)
    if window.tokens is None and window.messages is not None:
        # One more than fits tells whether the window is full.
        return within(
            repository.select(document, replace(query, limit=window.messages + 1)), window
        )
    found: list[Entry] = []
    while page := repository.select(document, replace(query, limit=_PAGE)):
        found = page + found
        if len(page) < _PAGE or _fitting(found, window) < len(found):
            break
        query = replace(query, before=page[0].seq)
    return within(found, window)


def within(entries: Sequence[Entry], window: Window) -> list[Entry]:
    """The latest whole turns that fit."""
    left_out = len(entries) - _fitting(entries, window)
    if not left_out:
        return list(entries)
    after = -(-entries[left_out - 1].seq // window.step) * window.step
    return [entry for entry in entries if entry.turn > after]


def _fitting(entries: Sequence[Entry], window: Window) -> int:
    count = len(entries) if window.messages is None else min(len(entries), window.messages)
    if window.tokens is not None:
        tokens = 0
        for fitted in range(count):
            tokens += entries[-1 - fitted].tokens
            if tokens > window.tokens:
                return fitted
    return count


def as_sent(summary: Summary | None, entries: Sequence[Entry]) -> list[Entry]:
    sent = [found for entry in entries if (found := _as_sent(entry))]
    if summary:
        return [note(f"[Summary of the conversation so far]\n{summary.text}"), *sent]
    # Some providers want a user to speak first, and take system text out of the messages.
    first = next((at for at, e in enumerate(sent) if e.role != "system" or e.body), None)
    if first is not None and sent[first].role == "assistant":
        sent.insert(first, note("[The conversation begins]"))
    return sent


def _as_sent(entry: Entry) -> Entry | None:
    withheld = entry.marks.get("withheld")
    if not withheld:
        return entry
    if withheld == "all" and entry.role == "user":
        return None
    text = entry.text
    if withheld == "all" and len(text) > _WITHHELD_CHARACTERS:
        text = text[:_WITHHELD_CHARACTERS] + " [cut short]"
    if entry.has_attachments:
        text += " [attachments left out]"
    if call_id := entry.tool_call_id:
        outcome = "success" if entry.succeeded else "failed"
        return answer(ToolCall(call_id, entry.name or "", {}), text, outcome)
    return note(text)
