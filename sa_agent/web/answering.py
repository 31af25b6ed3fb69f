"""The web process as a worker: tasks that take a row's turns, and outlive the request."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from sqlalchemy.orm import Session

from ..core.backoff import backoff
from ..core.bridge import stop
from ..errors import Busy
from ..orm.keys import Key
from ..orm.queries import longest_due, queue_table
from ..queue import follow, retries
from ..queue.follow import Lookout
from ..sql.dialects.base import RowMissing
from .rows import Place, Rows

log = logging.getLogger("sa_agent")

#: In seconds: between two sweeps, for running turns to end in, and the longest wait for a retry.
SWEEP_EVERY, GRACE, _SOON = 1.0, 5.0, 60.0


class Answering:
    def __init__(self, rows: Rows, *, work: bool | None, concurrency: int) -> None:
        self._rows = rows
        self._work = work
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._tasks: dict[Place, asyncio.Task[None]] = {}
        #: The tasks that were woken again, and so must look once more before they end.
        self._woken: set[Place] = set()
        self._in_turn: set[Place] = set()
        self._is_stopping = False

    @property
    def _is_ours(self) -> bool:
        model = self._rows.model
        return queue_table(model).waker_of(model) is None if self._work is None else self._work

    def wake(self, place: Place) -> None:
        """See to a row, in a copy of the caller's context, which may say whose tenant it is."""
        if self._is_stopping or not self._is_ours:
            return
        self._woken.add(place)
        if place not in self._tasks or self._tasks[place].done():
            task = self._tasks[place] = asyncio.create_task(self._see_to(place))
            task.add_done_callback(partial(self._forget, place))

    def _forget(self, place: Place, task: asyncio.Task[None]) -> None:
        if self._tasks.get(place) is task:
            del self._tasks[place]
            self._woken.discard(place)

    async def _see_to(self, place: Place) -> None:
        failures = 0
        while not self._is_stopping and failures < retries.MOST_ATTEMPTS:
            self._woken.discard(place)
            try:
                pause, failures = await self._take_turn(place), 0
            except RowMissing:
                return
            except Exception as error:
                name, why = self._rows.model.__name__, retries.described(error)
                log.warning("%s %s could not be answered: %s", name, place.key, why)
                pause, failures = backoff(failures, first=0.5, longest=10), failures + 1
            if pause is None and place not in self._woken:
                return
            await self._rest(pause or 0, place)

    async def _take_turn(self, place: Place) -> float | None:
        """Gives the seconds until the next, if that is soon."""
        async with self._slots, self._rows.open(place.key) as row:
            if self._is_stopping:
                return None
            self._in_turn.add(place)
            try:
                has_worked = bool(await row.conversation().work(limit=1, wait=0, commit=True))
            except Busy:
                has_worked = False
            finally:
                self._in_turn.discard(place)
            status = await Lookout(row.lease(), _SOON).look()
        if status.idle_for is None or status.idle_for > _SOON:
            return None
        return max(status.idle_for, 0 if has_worked else 2 * follow.LOOK_EVERY)

    async def _rest(self, seconds: float, place: Place) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while place not in self._woken:
                    await asyncio.sleep(follow.LOOK_EVERY)

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator[None]:
        """Meanwhile, also find the rows that no request has woken."""
        self._is_stopping, self._slots = False, asyncio.Semaphore(self._concurrency)
        sweeps = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            self._is_stopping = True
            await stop(sweeps)
            if running := [self._tasks[place] for place in self._in_turn]:
                await asyncio.wait(running, timeout=GRACE)
            await asyncio.gather(*map(stop, self._tasks.values()))
            self._is_stopping = False

    async def _sweep(self) -> None:
        due, is_away = longest_due(self._rows.model, 10 * self._concurrency), False

        def find(session: Session) -> set[Place]:
            keys = [Key(tuple(parts)) for parts in session.execute(due)]
            first = self._rows.place(keys[0], session) if keys else None
            return {first._replace(key=key) for key in keys if first}

        while True:
            try:
                if self._is_ours and not self._slots.locked():
                    async with self._rows.session() as opened:
                        found = await opened.read(find)
                    for place in found - self._tasks.keys():
                        self.wake(place)
                is_away = False
            except Exception as error:
                if not is_away:
                    log.warning("No due rows can be found: %s", retries.described(error))
                is_away = True
            await asyncio.sleep(SWEEP_EVERY)
