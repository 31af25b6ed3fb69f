"""What a turn does for the queue: it shares its text in flight, and says who will go on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from ..core.bridge import Work, stop
from ..core.lease import Lease
from ..errors import Cancelled, is_interruption
from ..events import ReasoningEvent, TextEvent
from ..state.turn_state import TurnState
from ..turn.attendant import Attendant
from . import retries
from .protocols import InFlight, Piece, Queue
from .replay import merged

T = TypeVar("T")

#: The seconds between two looks for a follower, and so between two writes for one.
SHARE_EVERY = 0.2
#: Past so many characters, followers get the rest of a response when it is stored.
MOST_SHARED = 250_000


def has_other_decision(state: TurnState) -> bool:
    """Whether a call has been decided, and the open turn is not one that brings a decision."""
    turn = state.document.turn
    own = [*map(state.request_for, state.open_calls().values())] if turn else []
    decided = [held for held in state.document.approvals if held.decision]
    return bool(decided) and not any(held in own for held in decided)


class QueueAttendant(Attendant):
    """For a turn that the app has asked for itself. A worker's has a subclass."""

    wants_text = True

    def __init__(self, lease: Lease, queue: Queue) -> None:
        self._lease = lease
        self._queue = queue
        self._seq = self._size = 0
        self._pieces: list[Piece] = []
        self._has_news = asyncio.Event()

    def starts(self) -> None:
        self._queue.start(0)

    def response_begins(self, seq: int) -> None:
        self._seq, self._size, self._pieces = seq, 0, []

    def hear(self, event: TextEvent | ReasoningEvent) -> None:
        self._size += len(event.text)
        if self._size <= MOST_SHARED:
            self._pieces.append((event.type, event.text))
            self._has_news.set()

    async def beside(self, work: Callable[[], Work[T]]) -> T:
        sharing = asyncio.create_task(self._keep_sharing())
        try:
            return await work()
        finally:
            await stop(sharing)

    async def _keep_sharing(self) -> None:
        lease = self._lease
        while await self._has_news.wait():
            await asyncio.sleep(SHARE_EVERY)
            self._has_news.clear()
            if lease.state.document.seq >= self._seq:  # it has ended, and the next save has it
                continue
            self._pieces = merged(self._pieces)
            in_flight = InFlight(self._seq, list(self._pieces))
            if not await lease.bridge.call(lambda: self._queue.share(in_flight)):  # noqa: B023
                self._has_news.set()

    def stopped(self, state: TurnState, error: BaseException, *, repeatable: bool) -> None:
        """The caller gets the error, so a worker goes on only if the caller's retry is harmless."""
        turn = state.document.turn
        if not state.document.unfinished or is_interruption(error):
            return
        if not repeatable or isinstance(error, Cancelled) or (turn and turn.refused):
            self._queue.park(turn.id if turn else None, is_due=has_other_decision(state))
        elif pause := retries.asked_pause(error):
            self._queue.schedule(self._queue.status().now + timedelta(seconds=pause), 0)
