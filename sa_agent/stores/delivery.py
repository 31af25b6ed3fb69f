"""Takes records to one store in the background, in order, so that no turn ever waits for it."""

from __future__ import annotations

import atexit
import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from weakref import WeakSet

log = logging.getLogger("sa_agent")

_MOST_WAITING = 10_000
_SECONDS_AT_EXIT = 10
_IDLE_SECONDS = 30
_PASSWORD = re.compile(r"(?<=://)[^/@\s]*@")

_queues: WeakSet[DeliveryQueue] = WeakSet()
#: What stores need done as the process exits, once their last records are delivered.
closers: list[Callable[[], object]] = []

Job = Callable[[], str | None]
_Errand = tuple[Job, str | None, Future[str | None]]


class DeliveryQueue:
    def __init__(self, name: str) -> None:
        self._name = name
        self._failing = False
        self.reset()
        _queues.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._jobs: SimpleQueue[_Errand] = SimpleQueue()
        self._running = False
        self.last: Future[str | None] | None = None

    def send(self, job: Job, *, erasing: str | None = None) -> Future[str | None]:
        """The future's result is None, or else what went wrong. An erasure is never dropped."""
        done: Future[str | None] = Future()
        with self._lock:
            if not erasing and self._jobs.qsize() >= _MOST_WAITING:
                done.set_result(self._failed("too many writes are waiting for it"))
                return done
            self._jobs.put((job, erasing, done))
            self.last = done
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="sa_agent store", daemon=True).start()
        return done

    def _run(self) -> None:
        while True:
            try:
                job, erasing, done = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    self._running = not self._jobs.empty()
                    if not self._running:
                        return
                continue
            try:
                outcome, self._failing = job(), False
            except Exception as error:
                outcome = self._failed(cause_of(error), erasing)
            done.set_result(outcome)

    def _failed(self, cause: str, erasing: str | None = None) -> str:
        if erasing:
            log.warning("The store %r did not erase %s. %s", self._name, erasing, cause)
        elif not self._failing:  # once for each outage
            log.warning("The store %r is missing records; sync() mends that. %s", self._name, cause)
            self._failing = True
        return cause


def cause_of(error: Exception) -> str:
    """One line, without a URL's password."""
    return _PASSWORD.sub("***@", f"{type(error).__name__}: {error}".partition("\n")[0])[:300]


def drain(queues: list[DeliveryQueue], seconds: float | None) -> bool:
    """Wait for what has been sent so far. False if the time ran out."""
    return not wait([c.last for c in queues if c.last is not None], seconds).not_done


@atexit.register
def _drain_all() -> None:
    if drain(list(_queues), _SECONDS_AT_EXIT):
        for close in closers:
            close()


def _reset_all() -> None:
    """The parent delivers what was waiting; the child has neither its threads nor its locks."""
    closers.clear()
    for queue in _queues:
        queue.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
