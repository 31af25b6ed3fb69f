"""The loop of ``sa-agent work``: find the rows that are due, and give a few at a time a turn."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..core.bridge import Work, stop

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


@dataclass
class Worker(Generic[K]):
    #: The keys that are due, longest first. One may be there more than once.
    find: Callable[[], Awaitable[Sequence[K]]]
    #: Gives a row one turn. False if there was none to take.
    take: Callable[[K], Awaitable[bool]]
    concurrency: int
    #: The seconds between two searches that find nothing, and for running turns to end in.
    interval: float
    grace: float

    _running: dict[K, asyncio.Task[None]] = field(default_factory=dict)
    #: Until when a row is left alone that had nothing for us, which would else come up at once.
    _resting: dict[K, float] = field(default_factory=dict)
    _news: asyncio.Event = field(default_factory=asyncio.Event)
    _is_stopping: bool = False
    _halt: threading.Event = field(default_factory=threading.Event)

    async def run(self, *, once: bool = False) -> None:
        """Until `stop`, or with ``once`` until nothing is due."""
        try:
            while not self._is_stopping:
                self._news.clear()
                has_room = len(self._running) < self.concurrency
                due = await self.find() if has_room else []
                has_started = self._start(due)
                if once and not (self._running or self._news.is_set()):
                    break
                # One row's prompts may have filled the page, until its claim hides them.
                may_hide = has_started and len(due) > len(set(due))
                await self._wait(min(self.interval, 0.1) if may_hide else self.interval)
        finally:
            await self._wind_down()

    def stop(self) -> None:
        """Take no more turns. Called again, it ends the grace of those that run."""
        if self._is_stopping:
            self._halt.set()
        self._is_stopping = True
        self._news.set()

    async def unless_halted(self, work: Work[T]) -> T | None:
        """Run a turn, on any event loop. After the grace it is left for the next worker."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=0.1))[0]:
                if self._halt.is_set():
                    return None
            return task.result()
        finally:
            await stop(task)

    def _start(self, due: Sequence[K]) -> bool:
        self._resting = {key: at for key, at in self._resting.items() if at > time.monotonic()}
        free = [k for k in dict.fromkeys(due) if k not in self._running and k not in self._resting]
        chosen = [] if self._is_stopping else free[: self.concurrency - len(self._running)]
        self._running |= {key: asyncio.create_task(self._take(key)) for key in chosen}
        return bool(chosen)

    async def _take(self, key: K) -> None:
        try:
            if not await self.take(key):
                self._resting[key] = time.monotonic() + self.interval
        finally:
            del self._running[key]
            self._news.set()

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)

    async def _wind_down(self) -> None:
        self._is_stopping = True
        if self._running:
            await asyncio.wait(self._running.values(), timeout=self.grace)
        self._halt.set()
        await asyncio.gather(*self._running.values())
