"""How one async implementation serves both sync and async callers.

An operation is a coroutine that does all its session work through ``Bridge.call``. For a sync
caller it runs on a background loop while the caller's own thread serves those calls, so a
session never leaves its thread. For an async caller it runs on the caller's loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from ..errors import Cancelled, ConfigError, is_interruption
from ..events import Event, ResetEvent

T = TypeVar("T")
Work = Coroutine[Any, Any, T]
WaitFor = Callable[[Awaitable[Any]], Any]


class Bridge(Protocol):
    #: Waits for a coroutine from inside a call. None where that cannot be done.
    wait_for: WaitFor | None

    async def call(self, function: Callable[[], T]) -> T:
        """Run session work. Once begun it finishes, even if the awaiting task is cancelled."""

    async def emit(self, event: Event | ResetEvent) -> None:
        """Hand an event to the consumer of a stream, and wait until it asks for the next."""

    def wind_down(self) -> bool:
        """Stop waiting for the consumer. True if it may be using the session meanwhile."""


class BlockingBridge(Bridge, Protocol):
    def run(self, work: Work[T]) -> T: ...

    def iterate(self, work: Work[Any]) -> Generator[Event, None, Any]: ...


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await ``work`` to its end, and only then let a cancellation through."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        import anyio

        with anyio.CancelScope(shield=True):  # Starlette cancels again at every await
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        _discard(task)
        raise


async def stop(task: asyncio.Future[Any]) -> None:
    """Cancel a task and see it out."""
    task.cancel()
    task.add_done_callback(_discard)
    if not task.done():
        await uninterrupted(asyncio.wait([task]))


def _discard(task: asyncio.Future[Any]) -> None:
    if not task.cancelled():
        task.exception()


def _resolve(future: asyncio.Future[Any], value: Any = None) -> None:
    if not future.done():
        future.set_result(value)


class _Background:
    """The one event loop behind all sync calls."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self._run, args=(self._loop,), name="sa_agent", daemon=True
                )
                self.thread.start()
            return self._loop

    @staticmethod
    def _run(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            # asyncio lets these out of the loop as well as giving them to the task's owner.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()


_background = _Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.forget)


@dataclass
class _Job:
    done: asyncio.Future[Any]
    function: Callable[[], Any] | None = None
    event: Any = None


class ThreadBridge:
    """For a sync caller. ``lock`` keeps out the threads in which plain tools run."""

    wait_for: WaitFor | None = None

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        self._lock = lock
        self._mail: queue.SimpleQueue[_Job | asyncio.Task[Any]] = queue.SimpleQueue()

    async def call(self, function: Callable[[], T]) -> T:
        context = contextvars.copy_context()
        job = _Job(asyncio.get_running_loop().create_future(), partial(context.run, function))
        self._mail.put(job)
        value: T
        value, error = await uninterrupted(job.done)
        if error is not None:
            raise error
        return value

    async def emit(self, event: Event | ResetEvent) -> None:
        job = _Job(asyncio.get_running_loop().create_future(), event=event)
        self._mail.put(job)
        await job.done

    def wind_down(self) -> bool:
        return False

    def run(self, work: Work[T]) -> T:
        serving = self.iterate(work)
        try:
            while True:
                next(serving)
        except StopIteration as end:
            value: T = end.value
            return value

    def iterate(self, work: Work[T]) -> Generator[Event, None, T]:
        if threading.current_thread() is _background.thread:
            work.close()
            raise ConfigError(
                "An async tool cannot make a sync sa_agent call, which would block its own "
                "event loop. Await the async twin, or make the tool a plain def."
            )
        loop = _background.loop()
        started: list[asyncio.Task[T]] = []

        def start() -> None:
            started.append(loop.create_task(work))
            started[0].add_done_callback(self._mail.put)

        loop.call_soon_threadsafe(start)
        item = None
        try:
            while isinstance(item := self._mail.get(), _Job):
                if item.event is not None:
                    yield item.event
                self._serve(item)
        except BaseException:  # Ctrl-C, or a consumer that left: let the work save what it has
            if not isinstance(item, asyncio.Task):
                loop.call_soon_threadsafe(lambda: started[0].cancel())
                if item is not None and item.function is not None:
                    loop.call_soon_threadsafe(item.done.cancel)
                self._see_out()
            raise
        value: T = item.result()
        return value

    def _serve(self, job: _Job) -> None:
        outcome: tuple[Any, Exception | None] = (None, None)
        if job.function is not None:
            try:
                with self._lock:
                    outcome = (job.function(), None)
            except Exception as error:
                if is_interruption(error):
                    raise
                outcome = (None, error)
        job.done.get_loop().call_soon_threadsafe(_resolve, job.done, outcome)

    def _see_out(self) -> None:
        # The garbage collector may close a stream where the background loop cannot answer.
        if sys.is_finalizing() or threading.current_thread() is _background.thread:
            return
        while isinstance(item := self._mail.get(), _Job):
            if item.function is not None:
                self._serve(item)
        _discard(item)


# Inside a call the session's lock is taken, so operations that a tool starts share a new one.
_inner_locks: contextvars.ContextVar[dict[asyncio.Lock, asyncio.Lock]] = contextvars.ContextVar(
    "sa_agent_inner_locks"
)


class LoopBridge:
    """For an async caller. ``run_sync`` runs session work; ``lock`` is the session's."""

    def __init__(
        self,
        run_sync: Callable[[Callable[[], Any]], Awaitable[Any]],
        lock: asyncio.Lock,
        wait_for: WaitFor | None = None,
    ) -> None:
        self.wait_for = wait_for
        self._run_sync = run_sync
        self._session_lock = lock
        self._lock = _inner_locks.get({}).get(lock, lock)
        self._mail: asyncio.Queue[_Job | None] = asyncio.Queue()
        # Clear while a stream's consumer has control, since it may use the session itself.
        self._attended = asyncio.Event()
        self._attended.set()
        self._abandoned = False

    async def call(self, function: Callable[[], T]) -> T:
        while True:
            await self._attended.wait()
            async with self._lock:
                if self._attended.is_set():
                    return await uninterrupted(self._enter(function))

    async def _enter(self, function: Callable[[], T]) -> T:
        _inner_locks.set({**_inner_locks.get({}), self._session_lock: asyncio.Lock()})
        value: T = await self._run_sync(function)
        return value

    async def emit(self, event: Event | ResetEvent) -> None:
        job = _Job(asyncio.get_running_loop().create_future(), event=event)
        self._mail.put_nowait(job)
        await job.done

    def wind_down(self) -> bool:
        self._abandoned |= not self._attended.is_set()
        self._attended.set()
        return self._abandoned

    async def stream(self, work: Work[Any]) -> AsyncGenerator[Event, None]:
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: self._mail.put_nowait(None))
        try:
            while (job := await self._mail.get()) and job.event:
                async with self._lock:
                    self._attended.clear()
                with _cancelled_with_this_task(task):
                    yield job.event
                if task.cancelling():
                    raise Cancelled("The task that read this stream was cancelled.")
                self._attended.set()
                _resolve(job.done)
            task.result()
        finally:
            await stop(task)


@contextmanager
def _cancelled_with_this_task(work: asyncio.Task[Any]) -> Iterator[None]:
    """A cancelled consumer leaves its generator open, until the garbage collector finds it."""
    consumer = asyncio.current_task()
    assert consumer is not None

    def follow(ended: asyncio.Task[Any]) -> None:
        if ended.cancelled():
            work.cancel()

    consumer.add_done_callback(follow)
    try:
        yield
    finally:
        consumer.remove_done_callback(follow)
