"""How each database locks a row for a claim, and how it says "try again"."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, text
from sqlalchemy.exc import DBAPIError

from ..errors import AgentError, ConfigError
from ..orm.statements import Statements
from .tables import Key
from .types import MYSQL


class RowMissing(AgentError):
    """The row is not in the database."""


class WouldBlockHolder(Exception):
    """Waiting in this transaction could never end with the holder's turn saved and seen."""


@dataclass
class LockAttempt:
    """One try at locking a row whose lease is free."""

    connection: Connection
    statements: Statements
    #: The claim's SELECT, and the same with a lock on the row if its lease is free.
    plain: Select[Any]
    locking: Select[Any]
    key: Key
    joined: bool
    has_written: Callable[[], bool]
    #: Whether the holder is a turn on this same session, which our transaction cannot block.
    sibling_holds: Callable[[], bool]

    def is_free(self) -> bool:
        found = self.connection.execute(self.statements.peek, self.key).first()
        if found is None:
            raise RowMissing
        return bool(found.free)


class DialectSupport:
    """One for each operation."""

    #: Whether a locking read sees newer rows than the plain reads of its transaction.
    reads_lag_locks = False

    def lock(self, claim: LockAttempt) -> Row[Any] | None:
        raise NotImplementedError

    def has_written(self, connection: Connection) -> bool:
        """Whether the database knows of a write that did not pass through SQLAlchemy."""
        return False

    def is_contention(self, error: Any) -> bool:
        raise NotImplementedError

    def autocommits(self, connection: Connection) -> bool:
        raw = connection.connection.dbapi_connection
        try:
            return raw is not None and connection.dialect.detect_autocommit_setting(raw)
        except NotImplementedError:
            return connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT"

    def statement_limit(self, connection: Connection) -> int | None:
        return None


class PostgreSQL(DialectSupport):
    _WRITTEN = text("SELECT pg_current_xact_id_if_assigned() IS NOT NULL")
    _MINE = text("SELECT CAST(CAST(pg_current_xact_id_if_assigned() AS TEXT) AS BIGINT)")
    _STATUS = text("SELECT pg_xact_status(CAST(CAST(:xid AS TEXT) AS XID8))")

    def lock(self, claim: LockAttempt) -> Row[Any] | None:
        row = claim.connection.execute(claim.locking, claim.key).first()
        held = row is None and not claim.is_free()
        if held and claim.joined and not claim.sibling_holds() and self._cannot_wait(claim):
            raise WouldBlockHolder
        return row

    def _cannot_wait(self, claim: LockAttempt) -> bool:
        connection = claim.connection
        if connection.scalar(text("SHOW transaction_isolation")) != "read committed":
            return True  # this snapshot will show the lease for ever
        mine = connection.scalar(self._MINE)
        if mine is None:
            return False
        table = claim.plain.get_final_froms()[0]
        versions = claim.statements.peek.with_only_columns(
            text("CAST(xmin AS TEXT)"), text("CAST(xmax AS TEXT)")
        ).select_from(table)
        writer, locker = map(int, connection.execute(versions, claim.key).one())
        # A version we can see whose writer has not ended is our own, or a savepoint's of ours.
        writer = mine + (writer - mine + 2**31) % 2**32 - 2**31
        status = connection.scalar(self._STATUS, {"xid": str(writer)})
        return bool(locker == mine % 2**32 or status == "in progress")

    def has_written(self, connection: Connection) -> bool:
        return bool(connection.scalar(self._WRITTEN))

    def is_contention(self, error: Any) -> bool:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        return state in ("40001", "40P01", "55P03")


class MySQL(DialectSupport):
    reads_lag_locks = True
    _STUCK_SECONDS = 0.5

    def __init__(self) -> None:
        self._locked_since: float | None = None

    def lock(self, claim: LockAttempt) -> Row[Any] | None:
        if not claim.joined:
            row = claim.connection.execute(claim.locking, claim.key).first()
            if row is None:
                claim.is_free()
            return row
        # InnoDB keeps a lock to the end of the transaction even if the row did not match, so
        # look before locking; and from outside, since this transaction's snapshot is old.
        if claim.sibling_holds():
            return None
        locking = claim.plain.with_for_update(skip_locked=True)
        with _another_connection(claim.connection) as outside:
            seen = outside.execute(claim.statements.peek, claim.key).first()
            if seen is not None and not self._worth_locking(claim, outside, seen.free):
                return None
            row = claim.connection.execute(locking, claim.key).first()
        if row is None and seen is None:
            raise RowMissing
        if row is not None and not row.free:
            raise WouldBlockHolder
        return row

    def _worth_locking(self, claim: LockAttempt, outside: Connection, free: bool) -> bool:
        probe = claim.statements.peek.with_for_update(skip_locked=True)
        unlocked = outside.execute(probe, claim.key).first()
        outside.rollback()
        if unlocked is not None:
            self._locked_since = None
            return bool(unlocked.free)
        # The lock is a rival's, about to commit its lease; or it is our own, and stays.
        self._locked_since = self._locked_since or time.monotonic()
        stays = time.monotonic() - self._locked_since > self._STUCK_SECONDS
        return stays or (free and claim.has_written())

    def is_contention(self, error: Any) -> bool:
        return bool(error.args) and error.args[0] in (1020, 1205, 1213)

    def statement_limit(self, connection: Connection) -> int | None:
        return int(connection.execute(text("SELECT @@max_allowed_packet")).scalar_one())


@contextmanager
def _another_connection(connection: Connection) -> Iterator[Connection]:
    """From outside the app's pool, which joined turns could otherwise exhaust between them."""
    pool = connection.engine.pool.recreate()
    try:
        with Connection(connection.engine, pool.connect()) as other:
            translation = connection.get_execution_options().get("schema_translate_map")
            yield other.execution_options(schema_translate_map=translation)
    finally:
        pool.dispose()


class SQLite(DialectSupport):
    _PATIENCE_MS = 250

    def lock(self, claim: LockAttempt) -> Row[Any] | None:
        connection = claim.connection
        writing = self._in_transaction(connection)
        if not claim.is_free():
            if claim.joined and writing and not claim.sibling_holds():
                raise WouldBlockHolder
            return None
        taken = False
        # The driver would wait its own five seconds for the one write lock, whatever `wait` is.
        timeout = int(connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one())
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {min(timeout, self._PATIENCE_MS)}")
        try:
            taken = connection.execute(claim.statements.take, claim.key).rowcount > 0
        except DBAPIError as error:
            if writing or not self.is_contention(error.orig):
                raise
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {timeout}")
        if not taken and not writing:
            connection.connection.rollback()  # the driver's transaction holds only our try
        return connection.execute(claim.plain, claim.key).first() if taken else None

    def _in_transaction(self, connection: Connection) -> bool:
        return bool(getattr(connection.connection.driver_connection, "in_transaction", False))

    def has_written(self, connection: Connection) -> bool:
        # Only in its default mode does the driver put off BEGIN until the first write.
        raw = connection.connection.driver_connection
        lazy = getattr(raw, "isolation_level", None) is not None
        return lazy and getattr(raw, "autocommit", -1) == -1 and self._in_transaction(connection)

    def is_contention(self, error: Any) -> bool:
        return "is locked" in str(error)

    def autocommits(self, connection: Connection) -> bool:
        # An app may switch the driver's transactions off in order to emit BEGIN itself.
        return super().autocommits(connection) and not self._in_transaction(connection)


def support_for(dialect: str) -> DialectSupport:
    if dialect == "postgresql":
        return PostgreSQL()
    if dialect in MYSQL:
        return MySQL()
    if dialect == "sqlite":
        return SQLite()
    raise ConfigError(f"sa_agent runs on PostgreSQL, SQLite and MariaDB, not on {dialect}.")
