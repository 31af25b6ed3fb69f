"""Taking a conversation, saving steps under the lease, and letting go whatever happens."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import random
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..errors import AgentError, Busy, Cancelled, ConfigError
from ..state.document import Document
from ..state.query import Query
from ..state.turn_state import TurnState
from .bridge import Bridge, Work, stop, uninterrupted
from .outbox import RecordSink, records_of
from .protocols import Backend, Repository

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


def own_turn(row: object) -> Lease | None:
    """The row's turn, if the running code is one of its tools."""
    return next(
        (turn for turn in _enclosing.get() if turn.row is row and turn.repository.holding), None
    )


class _Taken(AgentError):
    """A rival has the conversation for now."""


class _Reentered(Busy, ConfigError):
    """The holder is the caller's own turn, so waiting could never help."""


class Lease:
    """One operation's hold on one conversation."""

    state: TurnState

    def __init__(
        self, backend: Backend, repository: Repository, bridge: Bridge, *, wait: float
    ) -> None:
        self.row = backend.row
        self.storage: RecordSink | None = backend.spec.config.storage
        self.repository = repository
        self.bridge = bridge
        self._wait = wait
        self._beat = min(backend.spec.config.lease / 3, HEARTBEAT)
        self._identity: Hashable = None
        #: The transcript as the step now running has it.
        self._draft: TurnState | None = None
        # An `Agent` has no session lock to keep its tools' threads from saving at once.
        self._stepping = threading.RLock()

    @property
    def latest(self) -> TurnState:
        return self._draft or self.state

    async def read(self, reader: Callable[[Document], T]) -> T:
        """Read without the lease."""
        repository = self.repository
        return await self.with_retries(
            lambda: repository.transaction(lambda: reader(repository.load()), write=False)
        )

    async def edit(self, change: Callable[[TurnState], T], *, read: bool = True) -> T:
        """Make one change, in one transaction, when no turn is running."""
        return await self.claim(lambda state: (change(state), False), read=read)

    async def claim(self, begin: Callable[[TurnState], tuple[T, bool]], *, read: bool = True) -> T:
        """Wait for the conversation. ``begin`` returns a result and whether to keep the lease."""
        repository = self.repository

        def work() -> T:
            self._refuse_reentry()
            document = repository.claim(read=read)
            if document is None:
                raise _Taken
            query = document.turn and Query(turn=document.turn.seq, after=document.turn.seq - 1)
            self.state = TurnState(document, repository.select(document, query) if query else [])
            before = document.copy()
            result, hold = begin(self.state)
            if hold or self.state.document != before:
                self.record(self.state.document)
                repository.save(self.state.document, hold=hold)
            return result

        try:
            return await self.with_retries(lambda: repository.transaction(work), self._wait)
        except Exception as error:
            if not (isinstance(error, _Taken) or repository.is_contention(error)):
                raise
            raise Busy(
                f"{repository.label} is busy with another turn (waited {self._wait:g} s). "
                "Try again, or pass a longer wait=."
            ) from (None if isinstance(error, _Taken) else error)

    @contextmanager
    def running_tool(self) -> Iterator[None]:
        token = _enclosing.set((*_enclosing.get(), self))
        try:
            yield
        finally:
            _enclosing.reset(token)

    def _refuse_reentry(self) -> None:
        self._identity = self.repository.identity
        for outer in _enclosing.get():
            if outer is not self and outer.repository.holding and outer._identity == self._identity:
                raise _Reentered(
                    f"A tool of {self.repository.label} cannot start a turn on it or change its "
                    "history: the turn that called the tool is still running."
                )

    async def save(self, change: Callable[[TurnState], T], *, hold: bool = True) -> T:
        """Save one step. The transcript changes only if the step lasts."""
        return await self.with_retries(lambda: self._step(change, hold))

    async def amend(self, change: Callable[[TurnState], T], bridge: Bridge) -> T:
        """A tool's change to its own row: part of its step if it is a method, else one more."""

        def step() -> T:
            with self._stepping:
                return change(self._draft) if self._draft else self._step(change, True)

        if self._draft:  # a passing fault must undo the whole step, not be retried inside it
            return await bridge.call(step)
        return await self.with_retries(step, bridge=bridge)

    def _step(self, change: Callable[[TurnState], T], hold: bool) -> T:
        with self._stepping:
            draft = self._draft = self.state.copy()

            def work() -> T:
                result = change(draft)
                self.record(draft.document)
                self.repository.save(draft.document, hold=hold)
                return result

            try:
                result = self.repository.transaction(work)
            finally:
                self._draft = None
            self.state = draft
            return result

    def record(self, document: Document) -> None:
        """Have the further stores hear what changed, if this transaction commits."""
        changes = document.written, document.log_items, document.last_turn
        document.written, document.log_items = [], []
        if (storage := self.storage) and (source := self.repository.source()):
            records = records_of(source, *changes)
            self.repository.after_commit(lambda: storage._write(records))

    def check_cancelled(self) -> None:
        if self.repository.cancel_requested:
            raise Cancelled(f"The turn of {self.repository.label} was cancelled.")

    async def keep_alive(self, work: Work[T]) -> T:
        """Run ``work``, renewing the lease meanwhile."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=self._beat))[0]:
                await self._renew()
            return task.result()
        except BaseException:
            if self.bridge.wind_down():
                self.repository.leave_session()
            await stop(task)
            raise

    def _renew_if_held(self) -> None:
        with self._stepping:
            if self.repository.holding:
                self.repository.transaction(self.repository.renew)

    async def _renew(self) -> None:
        repository = self.repository
        try:
            await self.bridge.call(self._renew_if_held)
        except Exception as error:
            if not repository.can_retry(error):
                raise
        if repository.holding:
            self.check_cancelled()

    async def release(self, change: Callable[[TurnState], object] | None = None) -> None:
        """After an error: save ``change`` if possible, and free the conversation regardless."""
        try:
            if self.repository.holding:
                await uninterrupted(self._release(change))
        except asyncio.CancelledError:
            if (
                self.repository.holding
            ):  # the end of asyncio.run cancels even shielded tasks, but once
                await uninterrupted(self._release(change))
            raise

    async def _release(self, change: Callable[[TurnState], object] | None) -> None:
        repository = self.repository
        if change is not None:
            try:
                await self.save(change, hold=False)
            except Exception:
                log.warning("The last step of %s was not saved.", repository.label, exc_info=True)
        try:
            await self.bridge.call(
                lambda: repository.holding and repository.transaction(repository.release)
            )
        except Exception:
            log.warning("%s stays busy until its lease ends.", repository.label, exc_info=True)
            repository.holding = False

    async def with_retries(
        self, function: Callable[[], T], patience: float | None = None, bridge: Bridge | None = None
    ) -> T:
        """Run a transaction, again and again while it meets a rival or a passing fault."""
        deadline = time.monotonic() + (max(self._wait, PATIENCE) if patience is None else patience)
        pause, tries = 0.005, 0
        while True:
            try:
                return await (bridge or self.bridge).call(function)
            except Exception as error:
                tries += 1
                left = deadline - time.monotonic()
                passing = self.repository.can_retry(error)
                # A stale snapshot or connection fails once however free the row is.
                if not (passing and tries == 1) and (
                    left <= 0 or not (passing or isinstance(error, _Taken))
                ):
                    raise
            await asyncio.sleep(min(random.uniform(pause / 2, pause), max(left, 0)))
            pause = min(pause * 2, 0.2)
