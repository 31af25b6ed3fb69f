"""Entries to and from Pydantic AI's messages. Importing this module imports Pydantic AI.

An entry's body is the message as ``ModelMessagesTypeAdapter`` dumps it, without defaults and
without what the entry holds anyway. A part's content moves to the entry's text or files, and
``ref`` says where it went: ``{"text": [start, end]}``, ``{"json": [start, end]}``,
``{"file": index}``, ``{"value": ...}``, or a list of those. With no ``ref`` and no ``content``
it is the whole text, and with no ``parts`` the message is the one plain part of its role.
A response's ``request_parts`` are Pydantic AI's own records in the request that it answers.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
)
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from .encoding import dumps, pack, unpack
from .entry import Entry
from .message import COST_PLACES, TOKEN_COUNTS, Role, Usage
from .scrubbing import scrub

_PLAIN_PART = {
    "user": "user-prompt",
    "assistant": "text",
    "system": "system-prompt",
    "tool": "user-prompt",  # from add(): a result without its call cannot be sent as one
}
_SPOKEN = {"text", "user-prompt", "system-prompt", "tool-return", "retry-feedback"}
# About one run, not the conversation. Failed attempts may also quote credentials.
_UNSAVED = {"run_id", "conversation_id", "instructions", "request_timestamp", "failed_attempts"}
_HELD_BY_ENTRY = {"parts", "kind", "timestamp", "model_name", "usage", "duration"}
_DEFAULTS = {"state": "complete", "outcome": "success"}


def from_usage(usage: RequestUsage, cost: Decimal | None = None) -> Usage:
    counts = {name: getattr(usage, name) for name in TOKEN_COUNTS}
    cost = round(Decimal(cost or usage.cost or 0), COST_PLACES).normalize()
    return Usage(requests=1, cost=cost, **counts)


def from_response(response: ModelResponse, request_parts: Sequence[ModelRequestPart] = ()) -> Entry:
    entry = _entry("assistant", response)
    if request_parts:
        request = ModelRequest(scrub(list(request_parts)))
        [dump] = ModelMessagesTypeAdapter.dump_python([request], mode="json")
        entry.body["request_parts"] = pack(dump["parts"])
    return dataclasses.replace(entry, model=response.model_name, usage=from_usage(response.usage))


def from_parts(role: Role, parts: Sequence[ModelRequestPart]) -> Entry:
    """One entry of a request. Its text is the first part's; any others travel with it."""
    entry = _entry(role, ModelRequest(scrub(list(parts))))
    name = parts[0].tool_name if isinstance(parts[0], ToolReturnPart) else None
    return dataclasses.replace(entry, name=name)


def _entry(role: Role, message: ModelMessage) -> Entry:
    [dump] = ModelMessagesTypeAdapter.dump_python([message], mode="json")
    content = _Content()
    parts = [
        content.lift(part, _files_in(live), spoken=role == "assistant" or at == 0)
        for at, (part, live) in enumerate(zip(dump["parts"], message.parts, strict=True))
    ]
    for part in parts:
        if part.get("ref") == {"text": [0, len(content.text)]}:
            del part["ref"]
    if url := dump.get("provider_url"):
        dump["provider_url"] = without_secrets(url)
    if dump.get("model_id") == f"{dump.get('provider_name')}:{dump.get('model_name')}":
        del dump["model_id"]
    body = _slim({k: v for k, v in dump.items() if k not in _UNSAVED and k not in _HELD_BY_ENTRY})
    details = {
        name: value
        for name, value in dump.get("usage", {}).items()
        if value and name not in (*TOKEN_COUNTS, "cost")
    }
    if details:
        body["usage"] = pack(details)
    if parts != [{"part_kind": _PLAIN_PART[role]}]:
        body["parts"] = parts
    marks = {"types": [file["media_type"] for file in content.files]} if content.files else {}
    return Entry(role, content.text, body=body, files=content.files, marks=marks)


def without_secrets(url: str) -> str:
    """A base URL may carry a key."""
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.split('@')[-1]}{address.path}"


def _slim(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: pack(value)
        for name, value in fields.items()
        if value is not None and name != "timestamp" and _DEFAULTS.get(name) != value
    }


class _Content:
    """Gathers one message's text and files out of its parts."""

    def __init__(self) -> None:
        self.text = ""
        self.files: list[Any] = []
        self._gap = ""

    def lift(self, part: dict[str, Any], files: set[int], *, spoken: bool) -> dict[str, Any]:
        kind, content = part["part_kind"], part.get("content")
        spoken = spoken and kind in _SPOKEN
        if not spoken and not files:
            self._gap = "\n\n"
            return _slim(part)
        ref: Any
        if isinstance(content, list) and (kind == "user-prompt" or files):
            ref = [self._ref(item, kind, spoken, at in files) for at, item in enumerate(content)]
        else:
            ref = self._ref(content, kind, spoken, bool(files))
        lifted = _slim({name: value for name, value in part.items() if name != "content"})
        return {**lifted, "ref": ref}

    def _ref(self, item: Any, kind: str, spoken: bool, is_file: bool) -> dict[str, Any]:
        if is_file:
            self.files.append({name: pack(value) for name, value in item.items()})
            return {"file": len(self.files) - 1}
        if not spoken or (kind == "user-prompt" and not isinstance(item, str)):
            return {"value": pack(item)}
        piece = item if isinstance(item, str) else dumps(item)
        self.text += (self._gap if self.text else "") + piece
        self._gap = "" if kind == "text" else "\n\n"  # providers split one passage into parts
        span = [len(self.text) - len(piece), len(self.text)]
        return {"text" if isinstance(item, str) else "json": span}


def _files_in(part: object) -> set[int]:
    """Which items of its content are files. Once dumped, a tool's data could pass for one."""
    content = getattr(part, "content", None)
    items = content if isinstance(content, list | tuple) else [content]
    return {at for at, item in enumerate(items) if isinstance(item, BinaryContent)}


def to_messages(entries: Sequence[Entry]) -> list[ModelMessage]:
    """Entries as alternating requests and responses, each result in the order of the calls."""
    messages: list[dict[str, Any]] = []
    order: dict[str, int] = {}
    for entry in entries:
        dump = _dump(entry)
        if entry.role == "assistant":
            order = {call.id: at for at, call in enumerate(entry.tool_calls)}
            if (recorded := dump.pop("request_parts", None)) and messages:
                messages[-1]["parts"] += recorded if messages[-1]["kind"] == "request" else []
            messages.append(dump)
        elif messages and messages[-1]["kind"] == "request":
            messages[-1]["parts"] += dump["parts"]
        else:
            messages.append(dump)
        if entry.role == "tool":
            messages[-1]["parts"].sort(key=lambda p: order.get(p.get("tool_call_id"), len(order)))
    return ModelMessagesTypeAdapter.validate_json(to_json(messages))


def _dump(entry: Entry) -> dict[str, Any]:
    at = entry.created_at.isoformat()
    parts = entry.body.get("parts", [{"part_kind": _PLAIN_PART[entry.role]}])
    dump = {name: unpack(value) for name, value in entry.body.items() if name != "parts"}
    dump |= {"parts": [_part(part, entry, at) for part in parts], "timestamp": at}
    if entry.role != "assistant":
        return {**dump, "kind": "request"}
    if usage := entry.usage:
        counts = {name: getattr(usage, name) for name in TOKEN_COUNTS}
        dump["usage"] = {**dump.get("usage", {}), **counts, "cost": str(usage.cost)}
    if provider := dump.get("provider_name"):
        dump.setdefault("model_id", f"{provider}:{entry.model}")
    return {**dump, "kind": "response", "model_name": entry.model}


def _part(stored: dict[str, Any], entry: Entry, at: str) -> dict[str, Any]:
    part = {name: unpack(value) for name, value in stored.items() if name != "ref"}
    if "ref" in stored:
        part["content"] = _resolve(stored["ref"], entry)
    elif part["part_kind"] in _SPOKEN:
        part.setdefault("content", entry.text)
    return {**part, "timestamp": at}


def _resolve(ref: Any, entry: Entry) -> Any:
    if isinstance(ref, list):
        return [_resolve(item, entry) for item in ref]
    if "file" in ref:
        return {name: unpack(value) for name, value in entry.files[ref["file"]].items()}
    if "json" in ref:
        return json.loads(entry.text[slice(*ref["json"])])
    return entry.text[slice(*ref["text"])] if "text" in ref else unpack(ref["value"])
