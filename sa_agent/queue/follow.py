"""``follow()``: watching a conversation from any process, by short reads."""

from __future__ import annotations

import asyncio
import copy
import math
import time
from datetime import timedelta
from functools import partial
from typing import Any

from ..config import AgentConfig
from ..core.lease import Lease
from ..errors import Busy, ConfigError, mentioning
from ..state.document import Document
from ..state.encoding import now, reading
from .protocols import Status, queue_of
from .replay import Followed, Replay

#: The seconds between two looks.
LOOK_EVERY = 0.1
#: How long a turn goes on sharing its text after a follower has asked for it.
_ASKED_FOR = timedelta(seconds=6)


class Lookout:
    """The looks of one who follows a conversation, and the waits between them."""

    def __init__(self, lease: Lease, wait: float) -> None:
        self._lease = lease
        self._wait = wait
        self._queue = queue_of(lease.repository)

    async def look(self) -> Status:
        return await self._lease.with_retries(self._look, claiming=True)

    def _look(self) -> Status:
        if self._queue:
            return self._queue.look(with_text=True)
        revision, is_running = self._lease.repository.peek()
        return Status(now=now(), revision=revision, is_running=is_running)

    def is_over(self, status: Status) -> bool:
        """A retry that comes soon is waited for, and a timer is not."""
        patience = self._wait if status.retry_at else 0
        return not status.is_running and (status.idle_for is None or status.idle_for > patience)

    async def pause(self, status: Status) -> None:
        """Until the next look, having asked the running turn for its text."""
        is_asked = status.followed_until and status.followed_until > status.now + _ASKED_FOR / 2
        if self._queue and status.is_running and status.has_turn and not is_asked:
            await self._lease.bridge.call(
                partial(self._queue.ask_for_text, status.now + _ASKED_FOR)
            )
        await asyncio.sleep(LOOK_EVERY)


def first_unsure(status: Status, config: AgentConfig[Any]) -> float:
    """A tool's result is stored first, and only then may a guard take a secret out of it."""
    if not (status.is_running and config.capabilities):
        return math.inf
    return status.in_flight.seq if status.in_flight else 0


class Follower(Lookout):
    def __init__(self, lease: Lease, after: int, wait: float) -> None:
        super().__init__(lease, wait)
        self._replay = Replay(after, lease.spec.config.schema)

    async def run(self) -> None:
        lease, seen, idle_since = self._lease, None, time.monotonic()
        while True:
            status = await self.look()
            is_joined, sure_before = (
                lease.repository.joined,
                first_unsure(status, lease.spec.config),
            )
            if has_moved := seen != (status.revision, sure_before):
                seen = status.revision, sure_before
                await self._catch_up(sure_before)
            if status.is_running and status.in_flight:
                await self._emit(*self._replay.in_flight(status.in_flight))
            elif status.retry_at:
                await self._emit(*self._replay.end())
            if is_active := has_moved or status.is_running:
                idle_since = time.monotonic()
            is_over = self.is_over(status)
            if is_over and has_moved:  # the history was read after the look, and may be ahead
                continue
            if is_over or (not is_active and time.monotonic() - idle_since > self._wait):
                await self._emit(*self._replay.end())
                if is_over:
                    return
                raise self._no_worker()
            if is_joined:
                raise ConfigError(
                    f"follow() cannot wait for {lease.label} inside your transaction, which would "
                    "keep its connection and may never see the reply. Commit first."
                )
            await self.pause(status)

    async def _catch_up(self, sure_before: float) -> None:
        lease = self._lease

        def read(document: Document) -> tuple[Replay, list[Followed]]:
            replay = copy.copy(self._replay)  # this read may fail, and be tried again
            with reading(lease.label):
                select = partial(lease.repository.select, document)
                return replay, list(replay.stored(document, select, sure_before))

        while True:
            load = partial(lease.repository.load, read)
            self._replay, events = await lease.with_retries(load, claiming=True)
            await self._emit(*events)
            if not self._replay.has_more:
                return

    async def _emit(self, *events: Followed) -> None:
        for event in events:
            await self._lease.bridge.emit(event)

    def _no_worker(self) -> Busy:
        busy = Busy(
            f"{self._lease.label} has work due, and no worker has taken it (waited "
            f"{self._wait:g} s). See that `sa-agent work` or Celery runs, or pass a longer wait=."
        )
        return mentioning("wait=", busy)
