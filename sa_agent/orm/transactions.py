"""A turn's transactions on the app's session: joined to the caller's, or committed by us."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Engine, Select, event, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import ObjectDeletedError

from ..config import Commit
from ..core.protocols import TryAgain
from ..errors import AgentError, ConfigError, StateError
from ..sql.dialects import required_support
from ..sql.dialects.base import RowMissing
from . import callers_work
from .binding import Binding
from .refresh import LoadedAttributes
from .transaction_end import on_transaction_end

T = TypeVar("T")

_IN_TOOL = "sa_agent.in_tool"


class Transactions:
    """Those of one operation on one row. With no row, ``subject`` is what errors speak of."""

    def __init__(
        self, session: Session, binding: Binding, commit: Commit, row: Any = None, subject: str = ""
    ) -> None:
        self.session = session
        self.bind = session.get_bind(mapper=binding.mapper)
        self.dialect = required_support(self.bind.dialect)
        #: The row's key as bind parameters, and its schema. Known from the first transaction on.
        self.key: dict[str, Any] = {}
        self.tenant: str | None = None
        #: Whether the latest transaction is the caller's, and whether it has changed anything.
        self.joined = False
        self.wrote = False
        self._binding = binding
        self._commit = commit
        self._row = row
        self._subject = subject
        self._translation: Any = None
        self._writing = False

    @property
    def label(self) -> str:
        return self._subject or self._binding.label(inspect(self._row))

    @property
    def must_lock_to_read(self) -> bool:
        """Whether plain reads could come from a snapshot older than the claim."""
        return self._writing and self.joined and self.dialect.reads_lag_locks

    def fresh(self, query: Select[Any]) -> Select[Any]:
        return query.with_for_update(read=True) if self.must_lock_to_read else query

    def has_run_writes(self) -> bool:
        return callers_work.has_run_writes(self.session)

    def connection(self) -> Connection:
        connection = self.session.connection(bind_arguments={"mapper": self._binding.mapper})
        # Set on a connection, this would end with our first commit.
        self._translation = self._translation or callers_work.translation_of(connection)
        if self._translation:
            connection.execution_options(schema_translate_map=self._translation)
        return connection

    def run(self, *, write: bool = True) -> Self:
        """For ``with``: all of the block or none. Raises `TryAgain` if it may pass another time.

        This is no ``@contextmanager``, which cannot pass on an app's frozen exception.
        """
        self.wrote, self._writing = False, write
        return self

    def __enter__(self) -> None:
        session = self.session
        self.joined = True  # until known otherwise, an error is not ours to undo
        try:
            self.joined = self._joins() if self._writing else session.in_transaction()
            if not (session.in_transaction() or session.autobegin):
                session.begin()
            if self._row is not None and not self.key:
                self.locate()
        except BaseException as error:
            self._fail(error)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._fail(error)
        elif not self.joined:
            try:
                callers_work.commit_without_expiring(self.session)
            except BaseException as failure:
                self._fail(failure)
                raise
        elif self.wrote:
            on_transaction_end(self.session, lost=f"What {self.label} just did")

    def _fail(self, error: BaseException) -> None:
        """Undo what is ours to undo, and raise a better error if there is one."""
        if not self.joined:
            self._undo(harmless=isinstance(error, AgentError) and not self.wrote)
        if isinstance(error, RowMissing | ObjectDeletedError):
            raise StateError(f"{self.label} is no longer in the database.") from None
        if isinstance(error, DBAPIError) and self._binding.schema.is_missing_in(error):
            raise ConfigError(self._binding.migration_advice) from error
        if isinstance(error, Exception) and self._can_retry(error):
            raise TryAgain(error, rival=self.is_contention(error)) from error

    def locate(self) -> None:
        state = inspect(self._row)
        if state.pending:
            self.session.flush()
        self.key, self.tenant = self._binding.key_of(state), self._binding.tenant(self.connection())

    def _joins(self) -> bool:
        session = self.session
        if self._commit is False or session.info.get(_IN_TOOL):
            return True
        if self._commit == "auto":
            return callers_work.is_callers(session)
        if callers_work.opened_by_caller(session):
            raise ConfigError(
                f"{self.label} was given commit=True inside session.begin(), which commits when "
                "its block ends. Leave out commit=True, or call it outside the block."
            )
        if callers_work.holds_callers_work(session):
            # On its own, so that a retry of our work cannot roll the caller's back.
            self.connection()
            callers_work.commit_without_expiring(session)
        return False

    def _undo(self, *, harmless: bool) -> None:
        session = self.session
        with suppress(SQLAlchemyError):  # the first error says more
            if harmless and session.is_active and not session.dirty:
                # A rollback would expire the caller's objects, and end an outer test transaction.
                with suppress(SQLAlchemyError):
                    return callers_work.commit_without_expiring(session)
            loaded = LoadedAttributes(session, session.identity_map.values(), self._row)
            session.rollback()
            try:
                loaded.restore()
                callers_work.commit_without_expiring(session)
            except SQLAlchemyError:
                session.rollback()
        return None

    def forget_snapshot(self) -> None:
        """End the read-only transaction that the caller's earlier queries began."""
        if not self.joined and self.dialect.reads_lag_locks and self.session.autobegin:
            callers_work.commit_without_expiring(self.session)

    def is_contention(self, error: Exception) -> bool:
        return isinstance(error, DBAPIError) and self.dialect.is_contention(error.orig)

    def _can_retry(self, error: Exception) -> bool:
        dropped = isinstance(error, DBAPIError) and error.connection_invalidated
        return not self.joined and (dropped or self.is_contention(error))

    def refresh(self, *, everything: bool) -> LoadedAttributes:
        session = self.session
        session.flush()
        loaded = LoadedAttributes(
            session, session.identity_map.values() if everything else (), self._row
        )
        loaded.expire()
        loaded.restore(lock=self.must_lock_to_read)
        return loaded

    def run_tool(self, tool: Callable[[], T]) -> T | Exception:
        """In a savepoint, on fresh data. If it raises, its writes are undone."""
        session, label = self.session, self.label
        loaded = self.refresh(everything=True)
        savepoint = session.begin_nested()
        root = session.get_transaction()
        try:
            with self._guarded(label):
                result = tool()
                session.flush()
                if session.get_transaction() is not root:
                    raise _not_the_tools(label, "rollback")
                if self._row not in session:
                    raise ConfigError(
                        f"A tool of {label} removed its own row, where its result must be saved. "
                        "Have it mark the row, and delete that after the turn."
                    )
            savepoint.commit()
        except BaseException as error:
            if session.get_transaction() is not root:
                raise _not_the_tools(label, "rollback") from error
            if isinstance(error, Exception) and self._can_retry(error):
                raise
            while session.get_nested_transaction() not in (savepoint.parent, None):
                session.get_nested_transaction().rollback()  # type: ignore[union-attr]
            if not isinstance(error, Exception):
                raise
            loaded.restore()
            return error
        loaded.restore()  # what the flush expired, such as a server's default
        return result

    @contextmanager
    def _guarded(self, label: str) -> Iterator[None]:
        session = self.session
        ours = session.get_nested_transaction()

        def refuse_commit(session: Session) -> None:
            if session.get_nested_transaction() in (ours, None):
                raise _not_the_tools(label, "commit")

        nested, session.info[_IN_TOOL] = session.info.get(_IN_TOOL), True
        event.listen(session, "before_commit", refuse_commit)
        try:
            yield
        finally:
            event.remove(session, "before_commit", refuse_commit)
            session.info[_IN_TOOL] = nested

    def leave_session(self) -> None:
        if isinstance(self.bind, Engine):
            # The app's hooks may read its own entries.
            info = {
                k: v for k, v in self.session.info.items() if not str(k).startswith("sa_agent.")
            }
            self.session = type(self.session)(bind=self.bind, info=info)


def _not_the_tools(label: str, method: str) -> ConfigError:
    return ConfigError(
        f"A tool of {label} called session.{method}(). Remove that: the tool's writes are "
        "committed with its result, and rolled back if it raises."
    )
