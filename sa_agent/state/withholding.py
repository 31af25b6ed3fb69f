"""Marking stored messages that must not be sent, and what is sent in their place.

A mark names one model, for what a provider refused, or all, for what the app blocked. A suspect
is a message that ended a request which failed: it is still sent, until a request shows its guilt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from .entry import EVERY_MODEL, Entry, answer, note
from .message import EXTENTS, Extent, ToolCall

Suspicion = Literal["size", "content", "outage"]

#: What is left of a message whose end is withheld.
KEPT_CHARACTERS = 1000
#: A model that is not told of a success may well call again.
WITHHELD_SUCCESS = "[It succeeded, and its result is withheld]"


def refused(entry: Entry, model: str, extent: Extent) -> Entry:
    by_model = entry.marks.get("refused", {})
    by_model = {**by_model, model: widest([extent, by_model.get(model)])}
    return entry.marked(refused=by_model)


def blocked(entry: Entry) -> Entry:
    return entry.marked(withheld="all", blocked=1)


def unblocked(entry: Entry) -> Entry:
    return entry.unmarked("withheld", "blocked") if "blocked" in entry.marks else entry


def suspected(entry: Entry, suspicion: Suspicion) -> Entry:
    return entry.marked(suspect=suspicion)


def acquitted(entry: Entry) -> Entry:
    return entry.unmarked("suspect") if suspicion_of(entry) else entry


def suspicion_of(entry: Entry) -> Suspicion | None:
    return entry.marks.get("suspect")


def widest(extents: Iterable[Extent | None]) -> Extent | None:
    return min(filter(None, extents), key=EXTENTS.index, default=None)


def extent_for(model: str, entry: Entry) -> Extent | None:
    """How much of the entry this model is not sent."""
    if not entry.marks:
        return None
    return widest(entry.withheld.get(name) for name in (model, EVERY_MODEL))


def unquotable(entry: Entry) -> Extent | None:
    """How much of it recall and summaries leave out. What they quote may reach any model."""
    return "all" if suspicion_of(entry) == "content" else widest(entry.withheld.values())


def remains(entries: Sequence[Entry], extent_of: Callable[[Entry], Extent | None]) -> list[Entry]:
    """The entries less what is withheld of each, still a valid history."""
    kept, calls_sent, prompt_dropped = [], True, False
    for entry in entries:
        left = remainder(entry, extent_of(entry))
        if entry.role == "assistant":
            calls_sent = left is not None
        elif left and not calls_sent and left.tool_call_id:
            left = note(f"[You called {left.name}; the call is withheld. Its result] {left.text}")
        if left and left.role == "assistant" and prompt_dropped:
            kept.append(note("[A message is withheld]"))  # providers want the two to take turns
        if left:
            kept.append(left)
        prompt_dropped = not left and (prompt_dropped or entry.role == "user")
    return kept


def remainder(entry: Entry, extent: Extent | None) -> Entry | None:
    if extent is None:
        return entry
    if extent == "all" and entry.role in ("user", "assistant"):
        return None
    if entry.role == "assistant":
        parts = [part for part in entry.body.get("parts", ()) if part["part_kind"] != "file"]
        return replace(entry, body={**entry.body, "parts": parts}) if parts else None
    text = entry.text
    if extent == "all" and entry.role == "system" and entry.key and entry.record:
        status = entry.metadata.get("deferred", entry.record)["status"]  # the later of the two
        text = f"[The call {entry.name} was {status}. Do not make it again. The rest is withheld]"
    elif extent == "all":
        text = WITHHELD_SUCCESS if entry.succeeded else "[Withheld]"
    elif extent == "end" and len(text) > KEPT_CHARACTERS:
        text = text[:KEPT_CHARACTERS] + " [cut short]"
    if extent != "all" and entry.has_attachments:
        text += " [attachments left out]"
    if call_id := entry.tool_call_id:
        outcome = "success" if entry.succeeded else "failed"
        return answer(ToolCall(call_id, entry.name or "", {}), text, outcome)
    return note(text)
