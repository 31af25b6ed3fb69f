"""An entry with other content: a prompt that is edited, and any message that is redacted."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .entry import Entry

REDACTED = "[redacted]"

# What pairs a call with its result, and says what kind it is.
_PAIRING = ("part_kind", "tool_name", "tool_call_id", "outcome")
_KEPT_MARKS = (
    "actor",
    "final",
    "asked",
    "outcome",
    "ran",
    "replaces",
    "copy_of",
    "awaits",
    "ui_id",
)
_KEPT_IN_BODY = ("provider_name", "usage", "request_parts")
_QUOTING = ("args", "asked_args", "shown_args", "reason")


def reworded(prompt: Entry, text: str) -> Entry:
    """A new prompt with the attachments of this one."""
    refs = [part.get("ref") for part in prompt.body.get("parts", ())]
    items = [item for ref in refs if isinstance(ref, list) for item in ref]
    if not (attached := [item for item in items if "text" not in item]):
        return Entry("user", text)
    part = {"part_kind": "user-prompt", "ref": [{"text": [0, len(text)]}, *attached]}
    marks = {name: mark for name, mark in prompt.marks.items() if name in ("names", "types")}
    return Entry("user", text, body={"parts": [part]}, files=prompt.files, marks=marks)


def redacted(entry: Entry) -> Entry:
    """Without its text, files, reasoning and arguments, and as valid in a request as before."""
    parts = entry.body.get("parts", ())
    body: dict[str, Any] = {name: entry.body[name] for name in _KEPT_IN_BODY if name in entry.body}
    if calls := [part for part in parts if part["part_kind"] == "tool-call"]:
        body["parts"] = [{"part_kind": "text"}, *map(_bare_call, calls)]
    elif results := [part for part in parts if part["part_kind"] == "tool-return"]:
        body["parts"] = [_bare(part) for part in results]
        if entry.outcome == "retried":  # which would need the details of what was wrong
            body["parts"] = [{**part, "outcome": "failed"} for part in body["parts"]]
    elif entry.role == "system" and parts:
        body["parts"] = [{"part_kind": "user-prompt"}]
    marks = {name: entry.marks[name] for name in _KEPT_MARKS if name in entry.marks}
    blank = replace(entry, text=REDACTED, body=body, files=[], marks={**marks, "redacted": 1})
    return without_arguments(blank)


def without_arguments(entry: Entry) -> Entry:
    """Less what the records of an approval or a deferred call quote."""
    records = {
        name: unquoted(record)
        for name in ("approval", "deferred")
        if isinstance(record := entry.metadata.get(name), dict)
    }
    return replace(entry, metadata={**entry.metadata, **records})


def unquoted(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in _QUOTING}


def _bare(part: dict[str, Any]) -> dict[str, Any]:
    return {name: part[name] for name in _PAIRING if name in part}


def _bare_call(part: dict[str, Any]) -> dict[str, Any]:
    kind = {"tool_kind": "output"} if part.get("tool_kind") == "output" else {}
    return {**_bare(part), **kind, "args": {}}
