"""A source's messages made into a history that any provider takes and that can run no tool."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai.messages import (
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ..state import model_messages
from ..state.document import Document
from ..state.encoding import MAX_TEXT, checked_json, reading
from ..state.entry import Entry, answer
from ..state.message import TOKEN_COUNTS, Summary, ToolCall
from .source_message import SourceMessage

NO_RESULT = "No result of this call was recorded, so it may not have run."

_NO_OUTPUT = "[no output]"  # Anthropic refuses a blank result
_MOST_TOKENS = 2**31 - 1


def assemble(messages: Iterable[SourceMessage], label: str, untimed: datetime) -> Document:
    """A message without a time takes that of the one before; ``untimed`` if none has any."""
    whole = _with_strays_attached(_with_fragments_joined(messages))
    assembly = _Assembly(next((said.at for said in whole if said.at), untimed))
    for said in whole:
        with reading(place(label, said.position)):
            assembly.add(said)
    assembly.close_calls()
    return assembly.document


def place(label: str, position: int) -> str:
    return f"{label.rstrip(',')}, message {position},"


def _with_fragments_joined(messages: Iterable[SourceMessage]) -> Iterator[SourceMessage]:
    last, called, spoken = None, False, False
    for said in messages:
        calls, speaks = _has(said, ToolCallPart), _has(said, TextPart)
        # Text ends a response, unless calls come with it.
        if last and last.fragment and said.fragment and (calls or called or not spoken):
            last.absorb(said)
            called, spoken = called or calls, spoken or speaks
        elif last and last.fragment and said.is_stray:  # a hosted tool, run in mid-response
            last.unconverted += said.unconverted
        else:
            yield from [last] if last else []
            last, called, spoken = said, calls, speaks
    yield from [last] if last else []


def _has(said: SourceMessage, kind: type) -> bool:
    return any(isinstance(part, kind) for part in said.parts)


def _with_strays_attached(messages: Iterable[SourceMessage]) -> list[SourceMessage]:
    whole: list[SourceMessage] = []
    strays: list[object] = []
    for said in messages:
        strays += said.unconverted
        if said.is_stray:
            strays += [{"type": "metadata", "metadata": said.metadata}] if said.metadata else []
        else:
            said.unconverted, strays = strays, []
            whole.append(said)
    if whole:
        whole[-1].unconverted += strays
    return whole


class _Assembly:
    def __init__(self, at: datetime) -> None:
        self.document = Document()
        self._at = at
        #: The calls that lack a result, by the id that we gave them, and those ids by the source's.
        self._open: dict[str, ToolCall] = {}
        self._ids: dict[str, list[str]] = {}
        #: What came between a call and its result, where no provider takes it.
        self._held: list[Entry] = []
        self._summary: Entry | None = None

    def add(self, said: SourceMessage) -> None:
        if said.role == "assistant":
            self.close_calls()
        self._at = said.at or self._at
        if said.role == "assistant":
            self._append(self._finished(self._response(said), said))
        elif said.role == "tool":
            for part in self._results_in(said):
                self._result(part, said)
        else:
            self._held.append(
                self._finished(model_messages.from_parts(said.role, said.parts), said)
            )
            self._summary = self._held[-1] if said.replaces_earlier else self._summary
        if not self._open:
            self.close_calls()

    def close_calls(self) -> None:
        for call in self._open.values():
            closed = answer(call, NO_RESULT, "interrupted")
            at = self.document.messages[-1].created_at
            self._append(replace(closed, created_at=at, metadata={"unanswered": True}))
        for entry in self._held:
            self._append(entry)
        self._open, self._ids, self._held = {}, {}, []

    def _response(self, said: SourceMessage) -> Entry:
        parts = [self._opened(p) if isinstance(p, ToolCallPart) else p for p in said.parts]
        entry = model_messages.from_response(
            replace(said.response or ModelResponse([]), parts=parts)
        )
        assert entry.usage is not None
        counts = [getattr(entry.usage, name) for name in TOKEN_COUNTS]
        if not all(0 <= count <= _MOST_TOKENS for count in counts):
            raise ValueError("its count of tokens is out of range")
        if not any(counts):
            return replace(entry, usage=None)
        self.document.usage += entry.usage
        return entry

    def _opened(self, part: ToolCallPart) -> ToolCallPart:
        id = re.sub("[^A-Za-z0-9_-]", "_", part.tool_call_id)  # Anthropic takes no others
        while not id or id in self._open:
            id = f"{id or 'call'}_{self.document.seq}_{len(self._open)}"
        self._open[id] = ToolCall(id, part.tool_name, {})
        self._ids.setdefault(part.tool_call_id, []).append(id)
        return replace(part, tool_call_id=id)

    def _results_in(self, said: SourceMessage) -> list[Any]:
        if len(said.one_for_each_call) == len(self._open) > 1:
            return [replace(said.parts[0], content=one) for one in said.one_for_each_call]
        return said.parts

    def _result(self, part: ToolReturnPart, said: SourceMessage) -> None:
        if isinstance(part.content, str) and not part.content.strip():
            part = replace(part, content=_NO_OUTPUT)
        if call := self._answered_by(part):
            part = replace(part, tool_name=call.name, tool_call_id=call.id)
            said.name = call.name
            self._append(self._finished(model_messages.from_parts("tool", [part]), said))
            return
        # Its call was trimmed away, and no provider takes a result without one.
        text = part.model_response_str() or _NO_OUTPUT
        prompt = UserPromptPart([text, *part.files] if part.files else text)
        said.name = part.tool_name or None
        self._held.append(self._finished(model_messages.from_parts("tool", [prompt]), said))

    def _answered_by(self, part: ToolReturnPart) -> ToolCall | None:
        ids = self._ids.get(part.tool_call_id, []) if part.tool_call_id else self._open
        for id in ids:
            call = self._open.get(id)
            if call and (part.tool_call_id or part.tool_name in ("", call.name)):
                return self._open.pop(id)
        return None

    def _finished(self, entry: Entry, said: SourceMessage) -> Entry:
        if len(entry.text) > MAX_TEXT:
            raise ValueError(f"it has {len(entry.text):,} characters; the limit is {MAX_TEXT:,}")
        metadata = {**said.metadata, "unconverted": said.unconverted} if said.unconverted else None
        metadata = checked_json(metadata or said.metadata, "its metadata")
        blank = entry.role == "user" and not entry.text.strip() and not entry.body
        marks = {"withheld": "all"} if blank else {}  # providers refuse it
        return replace(entry, created_at=self._at, name=said.name, metadata=metadata, marks=marks)

    def _append(self, entry: Entry) -> None:
        document = self.document
        document.append(entry, None if entry.role == "user" else document.last_turn)
        if entry is self._summary:
            document.summary = Summary(entry.text, 1, document.seq, entry.created_at)
            document.last_turn = 0  # a summary ends where a turn does
