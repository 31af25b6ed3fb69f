"""Telling the app about a turn as it goes: stream events, ``stream=`` and the log tracer."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Sequence
from typing import Any

from ..core.bridge import Bridge
from ..events import Event, TextEvent, ToolCallEvent, ToolResultEvent
from ..state.entry import Entry


class Reporter:
    def __init__(self, bridge: Bridge, *, stream: Any, events: bool) -> None:
        self._bridge = bridge
        self._stream = stream
        self._events = events
        self._logger: logging.Logger | logging.LoggerAdapter[Any] | None = None
        self._label = ""
        self._told = 0
        self._output_calls: set[str] = set()

    @property
    def wants_text(self) -> bool:
        return self._events or bool(self._stream)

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

    async def text(self, event: TextEvent) -> None:
        if self._stream:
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
                calls = entry.function_calls
                self._output_calls = {c.id for c in entry.tool_calls if c not in calls}
                for call in calls:
                    self.trace("call to %r", call.name)
                    await self.emit(ToolCallEvent(call, seq=entry.seq))
            elif (
                entry.role != "user" and entry.name and entry.tool_call_id not in self._output_calls
            ):
                self.trace("result from %r", entry.name)
                await self.emit(ToolResultEvent(entry.message(), seq=entry.seq))
