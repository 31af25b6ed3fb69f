"""Finding a row's conversation, and the bridge that suits its session."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

from sqlalchemy import inspect
from sqlalchemy.orm import InstanceState, Session
from sqlalchemy.orm.attributes import set_attribute

from ..approval import Approval
from ..config import Commit
from ..core.bridge import BlockingBridge, LoopBridge, ThreadBridge, Work
from ..core.in_memory import DocumentCell, InMemoryRepository
from ..core.lease import enclosing_turns, own_turn
from ..core.protocols import Repository
from ..errors import ConfigError, StateError
from ..events import Event
from ..sql.compat import await_only, greenlet_spawn, in_greenlet
from . import announced, first_data
from .binding import Binding, binding_of
from .repository import RowRepository
from .transactions import IN_TOOL, not_strict

T = TypeVar("T")

_LOCK = "sa_agent.lock"

_cells: WeakKeyDictionary[InstanceState[Any], _Attribute] = WeakKeyDictionary()


def thread_lock_of(session: Session) -> AbstractContextManager[Any]:
    """Held by the thread that is using a sync session."""
    lock: AbstractContextManager[Any] = session.info.setdefault(_LOCK, threading.RLock())
    return lock


class RowBackend:
    def __init__(self, row: Any) -> None:
        self._binding = binding_of(type(row))
        self._state: InstanceState[Any] = inspect(row)
        self.spec = self._binding.spec
        self.row = row

    def repository(self, commit: Commit) -> Repository:
        session = self._session()
        if session is not None:
            return RowRepository(self._binding, self.row, session, commit)
        cell = _cells.setdefault(self._state, _Attribute(self._binding, self.row))
        kind = _StrictNewRow if commit == "strict" else InMemoryRepository
        return kind(cell, self._binding.label(self._state))

    def blocking_bridge(self, method: str) -> BlockingBridge:
        session = self._session()
        if session is None:
            return ThreadBridge(nullcontext())
        if not self._is_async(session):
            return ThreadBridge(thread_lock_of(session))
        if in_greenlet():  # a sync tool method, or AsyncSession.run_sync
            return _GreenletBridge(session.info.setdefault(_LOCK, asyncio.Lock()))
        twin = f"a{method}" if method in ("talk", "ask") else f"{self._accessor}.aio.{method}"
        use = "async for event in" if method.startswith(("stream", "follow")) else "await"
        raise ConfigError(
            f"{self._binding.label(self._state)} is in an AsyncSession. "
            f"Use `{use} row.{twin}(...)`."
        )

    def loop_bridge(self, method: str) -> LoopBridge:
        session = self._session()
        if session is None:
            return _GreenletBridge(asyncio.Lock())
        if self._is_async(session):
            return _GreenletBridge(session.info.setdefault(_LOCK, asyncio.Lock()))
        twin = method[1:] if method in ("atalk", "aask") else f"{self._accessor}.{method}"
        raise ConfigError(
            f"{self._binding.label(self._state)} is in a sync Session. Use `row.{twin}(...)`, "
            "or load it in an AsyncSession."
        )

    def announce(self, approvals: Sequence[Approval]) -> None:
        if session := self._state.session:
            announced.note_raised(session, approvals)

    def is_in_tool(self) -> bool:
        state = self._state
        keys = [getattr(inspect(turn.row, False), "key", None) for turn in enclosing_turns()]
        keys += [state.session.info.get(IN_TOOL)] if state.session else []
        return own_turn(self.row) is not None or (state.key is not None and state.key in keys)

    @property
    def _accessor(self) -> str:
        return self.spec.config.accessor

    def _is_async(self, session: Session) -> bool:
        return session.get_bind(mapper=self._binding.mapper).dialect.is_async

    def _session(self) -> Session | None:
        """None for a new row, which keeps its turns in memory until it is added."""
        state, session = self._state, self._state.session
        if state.was_deleted or (session is not None and self.row in session.deleted):
            raise StateError(f"{self._binding.label(state)} was deleted.")
        if state.detached:
            raise StateError(
                f"{self._binding.label(state)} is detached: its session was closed, or it was "
                "expunged. Load it in an open session, or session.add() it to one."
            )
        return session


class _Attribute(DocumentCell):
    """A new row's data attribute, which its INSERT will write like any other."""

    def __init__(self, binding: Binding, row: Any) -> None:
        super().__init__()
        self._row = ref(row)
        self._schema = binding.schema
        self._is_encrypted = binding.spec.is_encrypted

    def get(self) -> Any:
        return first_data.unwrapped(getattr(self._row(), self._schema.attributes[0]))

    def put(self, stored: dict[str, Any], text: str) -> None:
        value: object = stored if self._schema.holds_json else text
        if self._is_encrypted:
            value = first_data.NotEncryptedUntilFlushed(value)
        set_attribute(self._row(), self._schema.attributes[0], value)


class _StrictNewRow(InMemoryRepository):
    """It can be given a history, but no model is paid for a turn that may never be stored."""

    def _put(self, stored: dict[str, Any], *, hold: bool) -> None:
        if hold:
            raise not_strict(self.label, "it is in no session", "Add and commit it first")
        super()._put(stored, hold=hold)


class _GreenletBridge(LoopBridge):
    """For an ``AsyncSession``. It can also block, the way SQLAlchemy's sync calls do there."""

    def __init__(self, lock: asyncio.Lock) -> None:
        super().__init__(greenlet_spawn, lock, await_only)

    def run(self, work: Work[T]) -> T:
        return await_only(work)

    def iterate(self, work: Work[Any]) -> Generator[Event, None, None]:
        events = self.stream(work)
        try:
            while event := await_only(anext(events, None)):
                yield event
        finally:
            await_only(events.aclose())
