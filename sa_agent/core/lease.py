"""Taking a conversation, saving steps under the lease, and releasing it whatever happens."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from ..config import AgentConfig, Commit
from ..errors import Busy, Cancelled, ConfigError, LeaseLost, mentioned, mentioning
from ..state.document import Document
from ..state.message import Usage
from ..state.turn_state import TurnState
from .actors import Acting, actor_of
from .backoff import backoff
from .bridge import Bridge, Work, stop, uninterrupted
from .line import Waiter, wake_first
from .protocols import Backend, Change, TryAgain, Unreachable
from .time_limit import TimeLimit

T = TypeVar("T")

log = logging.getLogger("sa_agent")

#: The longest a ``cancel()`` goes unseen, in seconds.
HEARTBEAT = 2.0
#: The least time for which a save that the database turned away is tried again, in seconds.
PATIENCE = 10.0

# The turns whose tools the running code is inside of.
_enclosing: contextvars.ContextVar[tuple[Lease, ...]] = contextvars.ContextVar(
    "sa_agent_enclosing", default=()
)


def outage_patience(config: AgentConfig[Any]) -> float:
    """The seconds for which a turn waits for a database that is away."""
    return max(config.lease, PATIENCE)


def enclosing_turns() -> list[Lease]:
    return [turn for turn in _enclosing.get() if turn.repository.holding]


def own_turn(row: object) -> Lease | None:
    """The row's turn, if the running code is one of its tools."""
    return next((turn for turn in enclosing_turns() if turn.row is row), None)


def calling_turn(row: object) -> Lease:
    """`own_turn`, for a tool of ours."""
    if (turn := own_turn(row)) is None:
        raise LeaseLost("The turn that called this tool has ended.")
    return turn


class Lease:
    """One operation's hold on one conversation. ``commit`` and ``wait`` default to the class's."""

    #: As of the last step that lasted, with any response that the next one will save.
    state: TurnState

    def __init__(
        self, backend: Backend, bridge: Bridge, commit: Commit | None, wait: float | None
    ) -> None:
        config = backend.spec.config
        self.spec = backend.spec
        self.row = backend.row
        self.repository = backend.repository(config.commit if commit is None else commit)
        self.bridge = bridge
        self._wait = config.wait if wait is None else wait
        self._outage = outage_patience(config)
        #: The state as the step now running has it.
        self._draft: TurnState | None = None
        # An `Agent` has no session lock to keep its tools' threads from saving at once.
        self._stepping = threading.RLock()

    @property
    def label(self) -> str:
        return self.repository.label

    @property
    def latest(self) -> TurnState:
        return self._draft or self.state

    async def read(self, reader: Callable[[Document], T]) -> T:
        """Read without the lease."""
        return await self.with_retries(partial(self.repository.load, reader))

    async def edit(self, change: Change[T], *, read: bool = True, wait: float | None = None) -> T:
        """Make one change, in one transaction, when no turn is running."""
        self._wait = self._wait if wait is None else wait
        return await self.claim(lambda state: (change(state), False), read=read, refresh=False)

    async def claim(
        self, change: Change[tuple[T, bool]], *, read: bool = True, refresh: bool = True
    ) -> T:
        """Wait for the conversation. ``change`` gives a result, and whether to keep the lease."""
        outer = [turn.repository for turn in _enclosing.get() if turn is not self]

        def claim() -> T:
            enclosing = [repository.address for repository in outer if repository.holding]
            self.state, result = self.repository.claim(
                change, read=read, refresh=refresh, enclosing=enclosing
            )
            return result

        waiter = Waiter(self.repository)
        try:
            return await self.with_retries(claim, claiming=True, waiter=waiter)
        finally:
            waiter.leave()

    async def consult(self, function: Callable[[], T]) -> T:
        """Call a function of the app's on fresh data."""
        return await self.with_retries(partial(self.repository.consult, function))

    def settled(self, value: Any, name: str) -> Any:
        """What a function of the app's gave inside a call, awaited if it must be."""
        if not inspect.iscoroutine(value):
            return value
        if self.bridge.wait_for is None:
            value.close()
            raise ConfigError(f"{name} of {self.spec.name} is async, which needs an AsyncSession.")
        return self.bridge.wait_for(value)

    async def save(self, change: Change[T], *, hold: bool = True, locked: bool = False) -> T:
        """Save one step, and charge for its responses. The state changes only if the step lasts.

        With ``locked``, no ``cancel()`` can come between the change and its save.
        """

        def save(draft: TurnState) -> T:
            paid = draft.document.changes.paid if self.spec.config.on_usage else []
            first = partial(self._charge, paid) if paid or locked else None
            return self.repository.save(draft, change, hold=hold, first=first)

        result = await self.with_retries(partial(self._step, save))
        if not hold:
            wake_first(self.repository)
        return result

    def _charge(self, paid: list[Usage], stand_in: Any) -> None:
        row = self.row if stand_in is None else stand_in
        with Acting(row, actor_of(self.row)):
            for usage in paid:
                assert self.spec.config.on_usage is not None
                self.settled(self.spec.config.on_usage(row, usage), "on_usage")

    async def run_tool(self, change: Change[T], limit: TimeLimit | None) -> T | Exception:
        """The same for a step that runs a ``@tool`` method, whose error is returned."""

        def step() -> T | Exception:
            if limit and limit.exceeded:
                return limit.error
            try:
                return self._step(partial(self.repository.run_tool, change=change, limit=limit))
            finally:
                if limit:
                    limit.stop()

        return await self.with_retries(step)

    async def request_cancel(self) -> bool:
        """A running ``@tool`` has the row, so this takes the first gap between two steps."""
        self._wait = max(self._wait, HEARTBEAT)
        end = time.monotonic() + self._wait
        try:
            return await self.with_retries(
                lambda: self.repository.request_cancel(end - time.monotonic()),
                claiming=True,
                pause=0.002,
            )
        except Busy as busy:
            if mentioned(busy):
                busy.args = (f"Nothing was cancelled, since a tool still has the row. {busy}",)
            raise

    async def amend(self, change: Change[T], bridge: Bridge) -> T:
        """A tool's change to its own row: part of its step if it is a method, else one more."""

        def step() -> T:
            with self._stepping:
                if self._draft:
                    return change(self._draft)
                return self._step(partial(self.repository.save, change=change, hold=True))

        return await self.with_retries(step, bridge=bridge)

    def _step(self, save: Callable[[TurnState], T]) -> T:
        with self._stepping:
            draft = self._draft = self.state.copy()
            try:
                result = save(draft)
            finally:
                self._draft = None
            self.state = draft
            return result

    @contextmanager
    def running_tool(self) -> Iterator[None]:
        token = _enclosing.set((*_enclosing.get(), self))
        try:
            yield
        finally:
            _enclosing.reset(token)

    def check_cancelled(self) -> None:
        if self.repository.cancel_requested:
            raise Cancelled(f"The turn of {self.label} was cancelled.")

    async def keep_alive(self, work: Work[T]) -> T:
        """Run ``work``, renewing the lease meanwhile."""
        task, beat = asyncio.create_task(work), min(self.spec.config.lease / 3, HEARTBEAT)
        try:
            while not (await asyncio.wait([task], timeout=beat))[0]:
                await self.bridge.call(self._renew)
                if self.repository.holding:
                    self.check_cancelled()
            return task.result()
        except BaseException:
            if self.bridge.wind_down():
                self.repository.leave_session()
            await stop(task)
            raise

    def _renew(self) -> None:
        with self._stepping, suppress(TryAgain):  # the next beat is that try
            if self.repository.holding:
                self.repository.renew()

    async def release(self, change: Change[object] | None = None) -> None:
        """After an error: save ``change`` if possible, and free the conversation regardless."""
        try:
            if self.repository.holding:
                await uninterrupted(self._release(change))
        except asyncio.CancelledError:
            # The end of asyncio.run cancels even shielded tasks, but only once.
            if self.repository.holding:
                await uninterrupted(self._release(change))
            raise

    async def _release(self, change: Change[object] | None) -> None:
        repository, self._outage = self.repository, PATIENCE  # the caller waits for an error
        if change is not None:
            try:
                await self.save(change, hold=False)
            except Exception:
                log.warning("The last step of %s was not saved.", self.label, exc_info=True)
                self._outage = 0
        try:
            await self.with_retries(lambda: repository.release() if repository.holding else None)
        except Exception:
            log.warning("%s stays busy until its lease ends.", self.label, exc_info=True)
            repository.holding = False
        wake_first(repository)

    def _patience(self, again: TryAgain, claiming: bool) -> float:
        """The seconds for which this kind of failure is tried again."""
        if again.rival:
            return self._wait if claiming else max(self._wait, PATIENCE)
        if claiming:
            return min(self._wait, self.spec.config.lease)
        if self.repository.holding:
            return self._outage
        return 0 if isinstance(again, Unreachable) else PATIENCE

    async def with_retries(
        self,
        call: Callable[[], T],
        *,
        claiming: bool = False,
        bridge: Bridge | None = None,
        pause: float = 0.3,
        waiter: Waiter | None = None,
    ) -> T:
        """Call the repository, again and again while it meets a rival or a passing fault."""
        began = since_answer = time.monotonic()
        for tries in itertools.count():
            try:
                return await (bridge or self.bridge).call(call)
            except TryAgain as raised:
                again = raised
            now = time.monotonic()
            left = (began if again.rival else since_answer) + self._patience(again, claiming) - now
            since_answer = now if again.rival else since_answer
            # A stale snapshot or connection fails once however free the row is.
            if left <= 0 and (tries or again.error is None or isinstance(again, Unreachable)):
                break
            longest = pause if again.rival else 0.3
            seconds, left = backoff(tries, first=0.008, longest=longest), max(left, 0)
            # A joined caller may have the row's lock already, which those before it wait for.
            if waiter is None or again.error is not None or self.repository.joined:
                await asyncio.sleep(min(seconds, left))
            else:
                await waiter.pause(seconds, left)
        if again.error is not None and not (claiming and again.rival):
            raise again.error
        busy = Busy(
            f"{self.label} is busy with another turn (waited {self._wait:g} s). "
            "Try again, or pass a longer wait=."
        )
        raise mentioning("wait=", busy) from again.error
