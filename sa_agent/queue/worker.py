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
    #: The keys that are due but for those given, longest first. One may be there many times.
    find: Callable[[list[K]], Awaitable[Sequence[K]]]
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
                if await self._start_some():  # one row's prompts may have hidden the others
                    continue
                if once and not (self._running or self._news.is_set()):
                    break
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), self.interval)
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

    async def _start_some(self) -> bool:
        if len(self._running) >= self.concurrency:
            return False
        self._resting = {key: at for key, at in self._resting.items() if at > time.monotonic()}
        due = [*dict.fromkeys(await self.find([*self._running, *self._resting]))]
        chosen = [] if self._is_stopping else due[: self.concurrency - len(self._running)]
        self._running |= {key: asyncio.create_task(self._take(key)) for key in chosen}
        return bool(chosen)

    async def _take(self, key: K) -> None:
        try:
            if not await self.take(key):
                self._resting[key] = time.monotonic() + self.interval
        finally:
            del self._running[key]
            self._news.set()

    async def _wind_down(self) -> None:
        self._is_stopping = True
        if self._running:
            await asyncio.wait(self._running.values(), timeout=self.grace)
        self._halt.set()
        await asyncio.gather(*self._running.values())
