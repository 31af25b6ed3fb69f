"""The callers of this process that wait for one conversation.

Only the first keeps asking the database. A turn that ends here wakes it, and it wakes the next. The
lease alone decides who runs, so a wake-up that is missed costs only time.
"""

from __future__ import annotations

import asyncio
import os
import random
import threading
from contextlib import suppress

from .protocols import Address, Repository

#: The longest for which one that is not first trusts those before it, in seconds.
_TRUST = 3.0
#: The longest for which one that is woken holds back, which is other processes' chance.
_GAP = 0.02

_lines: dict[Address, list[Waiter]] = {}
# Reentrant, since the garbage collector may end a waiter anywhere.
_lock = threading.RLock()


def _forget() -> None:
    global _lock
    _lines.clear()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def wake_first(repository: Repository) -> None:
    """The repository's conversation may be free now."""
    if _lines:
        with _lock:
            first = _lines.get(repository.address, [])[:1]
        for waiter in first:
            waiter.wake()


class Waiter:
    """One claim's place, from its first `pause` until it leaves."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._address: Address | None = None
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    async def pause(self, seconds: float, at_most: float) -> None:
        """For ``seconds`` if it is first, and else for longer; or until it is woken."""
        with _lock:
            if self._address is None:
                self._address = self._repository.address
                _lines.setdefault(self._address, []).append(self)
            is_first = _lines[self._address][0] is self
        if not is_first:
            seconds = random.uniform(_TRUST / 2, _TRUST)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, at_most)):
                await self._woken.wait()
        if self._woken.is_set():
            self._woken.clear()
            await asyncio.sleep(random.uniform(0, _GAP))

    def wake(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._woken.set)

    def leave(self) -> None:
        if self._address is None:
            return
        with _lock:
            if self in (line := _lines.get(self._address, [])):
                line.remove(self)
            if not line:
                _lines.pop(self._address, None)
        if not self._repository.holding:  # else the end of its turn does
            wake_first(self._repository)
