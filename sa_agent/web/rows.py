"""A row in a session of its own, sync or async, for use from the server's event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import exc
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from ..api.conversation import Conversation
from ..api.handles import backend_of
from ..core.bridge import LoopBridge, uninterrupted
from ..core.lease import Lease
from ..errors import ConfigError, InputError
from ..orm import primary
from ..orm.backend import thread_lock_of
from ..orm.binding import binding_of
from ..orm.callers_work import commit_without_expiring
from ..orm.keys import Key
from ..sql.compat import greenlet_spawn
from ..sql.dialects import support_for
from ..sql.dialects.base import RowMissing

T = TypeVar("T")

Sessions = Callable[[], Session | AsyncSession]


class Place(NamedTuple):
    """Tells a row from every other, also from another tenant's with the same key."""

    key: Key
    tenant: Hashable
    database: Hashable


class Rows:
    def __init__(self, model: type, sessions: Sessions, threads: int) -> None:
        self.model = model
        self._sessions = sessions
        # A thread is taken for one call, so neither a stream nor a model's wait keeps one.
        self._threads = ThreadPoolExecutor(threads, "sa_agent.web")

    def key(self, text: str) -> Key:
        """Raises `RowMissing` if no row can have it."""
        columns = binding_of(self.model).mapper.primary_key
        if not text.isprintable():
            raise RowMissing
        try:
            return Key.parse(text, columns)
        except InputError:
            raise RowMissing from None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[OpenSession]:
        made = self._sessions()
        if isinstance(made, AsyncSession):
            opened = OpenSession(made.sync_session, None)
        elif isinstance(made, Session):
            opened = OpenSession(made, self._threads)
        else:
            raise ConfigError(f"sessions must make a Session or an AsyncSession, not {made!r}.")
        try:
            yield opened
        finally:
            await opened.call(opened.session.close)

    @asynccontextmanager
    async def open(self, key: Key) -> AsyncIterator[OpenRow]:
        def read(session: Session) -> tuple[Any, Place]:
            return session.get(self.model, key.parts), self.place(key, session)

        async with self.session() as opened:
            try:
                row, place = await opened.read(read)
            except (exc.StatementError, OverflowError) as error:
                raise (RowMissing() if _is_of_the_value(error) else error) from None
            if row is None:
                raise RowMissing
            yield OpenRow(row, place, opened)

    def place(self, key: Key, session: Session) -> Place:
        binding = binding_of(self.model)
        connection = session.connection(bind_arguments={"mapper": binding.mapper})
        tenant = binding.tenant(connection), support_for(connection.dialect).whereabouts(connection)
        return Place(key, tenant, connection.engine.pool)


def _is_of_the_value(error: Exception) -> bool:
    """Such as a number too large for the key's column."""
    if not isinstance(error, exc.DBAPIError):
        return True
    code = str(getattr(error.orig, "sqlstate", ""))  # asyncpg's errors have no class of their own
    return isinstance(error, exc.DataError) or code.startswith("22")


class OpenSession:
    """Between two calls it has no transaction, and so no connection."""

    def __init__(self, session: Session, threads: ThreadPoolExecutor | None) -> None:
        self.session = session
        self.is_async = threads is None
        self._threads = threads

    async def call(self, function: Callable[[], T]) -> T:
        if self._threads is None:
            return await uninterrupted(greenlet_spawn(function))

        def locked() -> T:
            with thread_lock_of(self.session):
                return function()

        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        return await uninterrupted(loop.run_in_executor(self._threads, context.run, locked))

    async def read(self, reader: Callable[[Session], T]) -> T:
        """From the primary, since a chat's row may be a moment old."""

        def once() -> T:
            with ExitStack() as stack:
                stack.callback(primary.pin(self.session))
                stack.push(lambda failure, *_: self.session.rollback() if failure else None)
                found = reader(self.session)
            self.commit()
            return found

        try:
            return await self.call(once)
        except exc.DBAPIError as error:
            if not error.connection_invalidated:  # else it was in the pool during a restart
                raise
        return await self.call(once)

    def commit(self) -> None:
        """What is loaded stays so, for the app's ``async def`` functions to read."""
        commit_without_expiring(self.session)


class OpenRow:
    def __init__(self, row: Any, place: Place, opened: OpenSession) -> None:
        self.place = place
        self.row = row
        self._opened = opened
        self._backend = backend_of(row)
        self._lock = asyncio.Lock()

    def _bridge(self) -> LoopBridge:
        if self._opened.is_async:
            return self._backend.loop_bridge("chat_app")
        return LoopBridge(self._opened.call, self._lock)

    def lease(self) -> Lease:
        """For one operation, which commits itself."""
        return Lease(self._backend, self._bridge(), True, None)

    def conversation(self) -> Conversation:
        return Conversation(self._backend, self._bridge())

    async def consult(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the app's. A plain one may use the row's session."""
        opened = self._opened

        def call() -> Any:
            # In one call: to wait for a thread with a connection in hand could deadlock the two.
            try:
                answer = function(*args)
            except BaseException:
                opened.session.rollback()
                raise
            opened.commit()
            return answer

        if inspect.isawaitable(answer := await opened.call(call)):
            answer = await answer
            if opened.session.in_transaction():
                await opened.call(opened.commit)
        return answer
