"""A turn's transactions on the app's session: joined to the caller's, or committed by us."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

from sqlalchemy import Connection, Engine, Select, exc, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import ObjectDeletedError

from ..config import Commit
from ..core.lease import outage_patience
from ..core.protocols import TryAgain, Unreachable
from ..errors import AgentError, Busy, ConfigError, StateError, is_interruption
from ..sql import compat
from ..sql.dialects import required_support
from ..sql.dialects.base import RowMissing, WouldBlockHolder
from . import callers_work, primary
from .binding import Binding
from .lost_commit import Trace, has_landed
from .refresh import LoadedAttributes
from .request_settings import HIDDEN, RequestSettings
from .transaction_end import on_transaction_end

#: In ``session.info`` while a tool's step runs: the identity key of the tool's row.
IN_TOOL = "sa_agent.in_tool"


class Transactions:
    """Those of one operation on one row. With no row, ``subject`` is what errors speak of."""

    def __init__(
        self, session: Session, binding: Binding, commit: Commit, row: Any = None, subject: str = ""
    ) -> None:
        self.session = session
        self.bind = primary.primary_of(session, binding.mapper)
        self.dialect = required_support(self.bind.dialect)
        #: The row's key as bind parameters, and its schema. Known from the first transaction on.
        self.key: dict[str, Any] = {}
        self.tenant: str | None = None
        #: Whether the latest transaction is the caller's, and whether it has changed anything.
        self.joined = False
        self.wrote = False
        #: Whether it is taken to be ours, though the database has not been asked for its writes.
        self.is_presumed = False
        #: Left by a transaction that must not be repeated unless it is known to be undone.
        self.trace: Trace | None = None
        self._binding = binding
        self._commit = commit
        self._row = row
        self._subject = subject
        self._translation: Any = None
        self._settings: RequestSettings | None = None
        self._has_begun = False
        #: What a rollback expired while the database was away.
        self._unrestored: LoadedAttributes | None = None
        # The rest are of the latest transaction.
        self._connection: Connection | None = None
        self._writing = self._joins_tools = self._refreshed = False
        self._unpin: Callable[[], object]

    @property
    def label(self) -> str:
        return self._subject or self._binding.label(inspect(self._row))

    @property
    def must_lock_to_read(self) -> bool:
        """Whether plain reads could come from a snapshot older than the claim."""
        return self._writing and self.joined and self.dialect.reads_lag_locks

    def fresh(self, query: Select[Any]) -> Select[Any]:
        return query.with_for_update(read=True) if self.must_lock_to_read else query

    def as_locked(self, query: Select[Any]) -> Select[Any]:
        """Of our own row, as the claim saw it. A hook's query may have begun an older snapshot."""
        is_behind = self._writing and self.dialect.reads_lag_locks
        return query.with_for_update(read=True) if is_behind else query

    def has_run_writes(self) -> bool:
        return callers_work.has_run_writes(self.session)

    def connection(self) -> Connection:
        try:
            connection = self.session.connection(bind_arguments={"mapper": self._binding.mapper})
        except self.dialect.errors as error:
            is_misuse = isinstance(error, exc.InvalidRequestError | exc.ArgumentError)
            if self.joined or is_misuse or getattr(error, "statement", None):  # a hook's statement
                raise
            raise Unreachable(error) from error
        # Set on a connection, this would end with our first commit.
        self._translation = self._translation or callers_work.translation_of(connection)
        if self._translation:
            connection.execution_options(schema_translate_map=self._translation)
        self._connection = connection
        return connection

    def run(self, *, write: bool = True, joins_tools: bool = False, presumes: bool = False) -> Self:
        """For ``with``: all of the block or none. Raises `TryAgain` if it may pass another time.

        With ``joins_tools``, it is part of a tool's step whatever ``commit`` says. With
        ``presumes``, the block begins by settling `is_presumed`, which spares a statement.
        This is no ``@contextmanager``, which cannot pass on an app's frozen exception.
        """
        self.wrote, self.trace, self._connection, self._refreshed = False, None, None, False
        self._writing, self._joins_tools = write, joins_tools
        self.is_presumed = presumes and self.dialect.locks_as_first_write
        return self

    def __enter__(self) -> None:
        self._unpin = primary.pin(self.session)
        try:
            self._begin()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self._fail(error)
            elif not self.joined:
                self._end()
            elif self.wrote:
                lost = None if self._is_in_outer_transaction() else f"What {self.label} just did"
                on_transaction_end(self.session, lost=lost)
        finally:
            self._unpin()

    def _begin(self) -> None:
        session = self.session
        self.joined = True  # until known otherwise, an error is not ours to undo
        self.joined = self._joins() if self._writing else session.in_transaction()
        if self._writing and not (self.joined or self.is_presumed):
            # If our commit drops a setting, fail now: nothing is written, and no model is paid.
            if self._note_settings():
                callers_work.commit_without_expiring(session)
            self._has_begun = True
        if not (session.in_transaction() or session.autobegin):
            session.begin()
        if self._settings:
            self._settings.check(self.connection(), self.label)
        if self._unrestored:
            self.connection()
            self._unrestored.restore()
            self._unrestored = None
        if self._row is not None and not self.key:
            self.locate()

    def settle(self, *, is_unwritten: bool) -> None:
        """End the presumption. Unless the database has borne it out, ask as usual."""
        self.is_presumed = False
        if is_unwritten:
            self._has_begun = True
        else:
            self._begin()

    def _note_settings(self) -> bool:
        names = None if self._has_begun else callers_work.settings_made(self.session)
        if names is None or self._settings:
            return False
        self._settings = RequestSettings(self.dialect, self.connection(), names)
        return True

    def _end(self) -> None:
        session = self.session
        try:
            callers_work.commit_without_expiring(session)
        except BaseException as error:
            if landed := self._has_landed(error):
                compat.finish_commit(session)
                return
            if landed is None:
                self._undo(error)
                error.add_note(
                    f"It is not known whether this step of {self.label} was saved. Read "
                    "messages() before you repeat the call, unless it had a key=."
                )
            else:
                self._fail(error)
            raise

    def _has_landed(self, error: BaseException) -> bool | None:
        """None if that is unknown. A session commits its connections one by one, in no order."""
        session, ours = self.session, self._connection
        if not (self.trace and ours and self._is_dropped(error)):
            return False
        others = [each for each in callers_work.connections(session, written=True) if each != ours]
        if any(each.invalidated for each in others):
            return None
        landed: bool | None = False
        if ours.invalidated or not ours.in_transaction():
            seconds = outage_patience(self._binding.spec.config)
            landed = has_landed(self.trace, session, self.bind.engine, self._translation, seconds)
        return landed if landed or all(each.in_transaction() for each in others) else None

    def _fail(self, error: BaseException) -> None:
        """Undo what is ours to undo, and raise a better error if there is one."""
        can_retry = isinstance(error, Exception) and self.can_retry(error)
        if not self.joined:
            self._undo(error)
        if isinstance(error, RowMissing) and self._row is not None and inspect(self._row).pending:
            raise ConfigError(
                f"This event comes before {self.label} is inserted. Use after_insert."
            ) from None
        if isinstance(error, RowMissing | ObjectDeletedError):
            hint = f", or a policy hides it. {HIDDEN}" if self.dialect.has_row_security else "."
            raise StateError(f"{self.label} is no longer in the database{hint}") from None
        if isinstance(error, DBAPIError) and self._binding.schema.is_missing_in(error):
            raise ConfigError(self._binding.migration_advice) from error
        if isinstance(error, Exception) and can_retry:
            raise TryAgain(error, rival=self.is_contention(error)) from error

    def locate(self) -> None:
        state = inspect(self._row)
        if state.pending and not compat.is_flushing(self.session):
            self.session.flush()
        self.key, self.tenant = self._binding.key_of(state), self._binding.tenant(self.connection())

    def _joins(self) -> bool:
        session, in_tool = self.session, self.session.info.get(IN_TOOL)
        presumes, self.is_presumed = self.is_presumed, False
        if compat.is_flushing(session) or (in_tool and self._joins_tools):
            return True
        if presumes and not (in_tool or self._commit is False):
            self.is_presumed = callers_work.seems_only_to_have_read(session, self.bind)
        if self.is_presumed:
            return False
        if self._commit == "strict":
            self._check_strict()
        if self._commit is False or in_tool:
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
            self._note_settings()
            callers_work.commit_without_expiring(session)
        return False

    def _check_strict(self) -> None:
        session, in_tool = self.session, self.session.info.get(IN_TOOL)
        refusal = partial(not_strict, self.label)
        if in_tool or callers_work.opened_by_caller(session):
            where = "a @tool" if in_tool else "session.begin()"
            raise refusal(f"it was called inside {where}", "Call it outside")
        if self._has_begun:
            return
        if self._is_in_outer_transaction():
            raise refusal(
                "the session's connection is in a transaction of yours",
                'Give a test\'s session join_transaction_mode="create_savepoint"',
            )
        if any(map(callers_work.has_own_translation, callers_work.connections(session))):
            raise refusal("that drops its connection's schema_translate_map", "Set it on an engine")
        if callers_work.holds_callers_work(session, settings=False):
            raise refusal("the session has changes of yours", "Commit first")

    def _is_in_outer_transaction(self) -> bool:
        """Whether it is bound to a connection that it neither commits nor undoes as it closes."""
        if not (isinstance(self.bind, Connection) and self.bind.in_transaction()):
            return False
        if not self.session.in_transaction():
            compat.autobegin(self.session)
        transaction = self.session.get_transaction()
        assert transaction is not None
        return not compat.commits(transaction, self.connection())

    def _undo(self, error: BaseException) -> None:
        session, transaction = self.session, self.session.get_transaction()
        is_harmless = isinstance(error, AgentError) and not self.wrote
        errors = self.dialect.errors
        with suppress(*errors):  # the first error says more
            # A rollback would expire the caller's objects, and end an outer test transaction.
            if isinstance(error, Unreachable) or self._is_dropped(error):
                has_changes = self._refreshed or session.dirty or session.new
                if transaction and isinstance(self.bind, Engine) and not has_changes:
                    return transaction.close()
            elif is_harmless and session.is_active and not session.dirty:
                with suppress(SQLAlchemyError):
                    return callers_work.commit_without_expiring(session)
            loaded = LoadedAttributes(session, session.identity_map.values(), self._row)
            self._unrestored = loaded.including(self._unrestored)
            with suppress(*errors):
                session.rollback()
            try:
                loaded.restore()
                callers_work.commit_without_expiring(session)
                self._unrestored = None
            except errors:
                session.rollback()
        return None

    def forget_snapshot(self) -> None:
        """End the read-only transaction that the caller's earlier queries began."""
        if not self.joined and self.dialect.reads_lag_locks and self.session.autobegin:
            callers_work.commit_without_expiring(self.session)

    def flush_callers(self) -> None:
        """So that the database shows the row as the caller's commit will leave it."""
        if self.joined and not compat.is_flushing(self.session):
            self.session.flush()

    def is_contention(self, error: Exception) -> bool:
        return isinstance(error, DBAPIError) and self.dialect.is_contention(error.orig)

    def busy_if_callers(self) -> ExitStack:
        """Contention that is not a `TryAgain` is in the caller's transaction."""

        def explain(kind: object, error: BaseException | None, traceback: object) -> None:
            is_futile = isinstance(error, WouldBlockHolder)
            if is_futile or (isinstance(error, Exception) and self.is_contention(error)):
                raise Busy(
                    f"{self.label} is busy with another turn, which your open transaction would "
                    "hold up or never see end. Commit or roll back, then try again."
                ) from (None if is_futile else error)

        stack = ExitStack()
        stack.push(explain)
        return stack

    def _is_dropped(self, error: BaseException) -> bool:
        used = [self._connection, *callers_work.connections(self.session)]
        invalidated = any(each is not None and each.invalidated for each in used)
        said = isinstance(error, DBAPIError) and error.connection_invalidated
        return isinstance(error, Exception) and (invalidated or said)

    def can_retry(self, error: Exception) -> bool:
        if self.joined or isinstance(error, TryAgain) or is_interruption(error):
            return False
        # A retry would drop a write that the presumption has overlooked, and say nothing.
        return self._is_dropped(error) or (self.is_contention(error) and not self.is_presumed)

    def refresh(self, *, everything: bool = True) -> LoadedAttributes:
        session, self._refreshed = self.session, True
        session.flush()
        loaded = LoadedAttributes(
            session, session.identity_map.values() if everything else (), self._row
        )
        self._unrestored = loaded
        loaded.expire()
        loaded.restore(lock=self.must_lock_to_read)
        self._unrestored = None
        return loaded

    def leave_session(self) -> None:
        if isinstance(self.bind, Engine):
            # The app's hooks may read its own entries.
            info = {
                k: v for k, v in self.session.info.items() if not str(k).startswith("sa_agent.")
            }
            self.session = type(self.session)(bind=self.bind, info=info)


def not_strict(label: str, cause: str, fix: str) -> ConfigError:
    return ConfigError(
        f'{label} has commit="strict", so it must commit by itself, but {cause}. {fix}, or pass '
        "commit=False and commit afterwards."
    )
