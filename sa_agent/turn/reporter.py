"""Telling the app about a turn as it goes: stream events, ``stream=`` and the log tracer."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from ..core.bridge import Bridge
from ..events import (
    ApprovalEvent,
    DeferredEvent,
    DoneEvent,
    Event,
    ReasoningEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
)
from ..state.entry import Entry
from ..state.reply import Reply
from .attendant import Attendant


class Steps:
    """The calls and results among a conversation's entries, less those that only carry output."""

    def __init__(self) -> None:
        self._output_calls: set[str] = set()

    def events(self, entry: Entry) -> Iterator[ToolCallEvent | ToolResultEvent]:
        if entry.role == "assistant":
            calls = entry.function_calls
            self._output_calls = {call.id for call in entry.tool_calls if call not in calls}
            yield from (ToolCallEvent(call, seq=entry.seq) for call in calls)
        elif entry.role != "user" and entry.name and entry.tool_call_id not in self._output_calls:
            yield ToolResultEvent(entry.message(), seq=entry.seq)


def closing_events(reply: Reply[Any]) -> Iterator[Event]:
    yield from (ApprovalEvent(approval, seq=reply.seq) for approval in reply.pending)
    yield from (DeferredEvent(deferred, seq=reply.seq) for deferred in reply.deferred)
    yield DoneEvent(reply, seq=reply.seq)


class Reporter:
    def __init__(self, bridge: Bridge, attendant: Attendant, *, stream: Any, events: bool) -> None:
        self._bridge = bridge
        self._attendant = attendant
        self._stream = stream
        self._events = events
        self._logger: logging.Logger | logging.LoggerAdapter[Any] | None = None
        self._label = ""
        self._told = 0
        self._steps = Steps()

    @property
    def has_reader(self) -> bool:
        return self._events or bool(self._stream)

    @property
    def is_overheard(self) -> bool:
        return self._attendant.wants_text

    def begin(
        self, label: str, logger: logging.Logger | logging.LoggerAdapter[Any] | None, seq: int
    ) -> None:
        self._label, self._logger, self._told = label, logger, seq

    def trace(self, message: str, *args: object) -> None:
        """Names and numbers only: what people say stays out of logs."""
        if self._logger:
            self._logger.info("%s: " + message, self._label, *args)

    async def emit(self, event: Event) -> None:
        if self._events:
            await self._bridge.emit(event)

    def response_begins(self, seq: int) -> None:
        self._attendant.response_begins(seq)

    async def text(self, event: TextEvent | ReasoningEvent) -> None:
        self._attendant.hear(event)
        if self._stream and isinstance(event, TextEvent):
            written = await self._bridge.call(lambda: self._write(event.text))
            if inspect.isawaitable(written):
                await written
        await self.emit(event)

    def _write(self, text: str) -> Any:
        if not hasattr(self._stream, "write"):
            return self._stream(text)
        written = self._stream.write(text)
        if hasattr(self._stream, "flush") and not inspect.isawaitable(written):
            self._stream.flush()
        return written

    async def catch_up(self, entries: Sequence[Entry]) -> None:
        """Report the entries that are new since the last time."""
        fresh = [entry for entry in entries if entry.seq > self._told]
        self._told = fresh[-1].seq if fresh else self._told
        for entry in fresh:
            if entry.role == "assistant" and (usage := entry.usage):
                tokens = usage.input_tokens, usage.output_tokens
                self.trace("response from %s, %d tokens in, %d out", entry.model, *tokens)
            for event in self._steps.events(entry):
                if isinstance(event, ToolCallEvent):
                    self.trace("call to %r", event.call.name)
                else:
                    self.trace("result from %r", entry.name)
                await self.emit(event)
