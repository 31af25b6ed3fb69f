"""MariaDB and MySQL, on InnoDB."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Dialect,
    Insert,
    Row,
    Table,
    func,
    select,
    text,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.exc import NotSupportedError
from sqlalchemy.types import TypeEngine

from ...state.encoding import digest
from .base import (
    DialectSupport,
    DocumentSpellings,
    LockAttempt,
    RowMissing,
    SearchIndex,
    Spellings,
    WouldBlockHolder,
    index_names,
    is_free,
)

_NUMBER = "CASE WHEN json_valid({0}) THEN CAST(json_value({0}, '$.{1}') AS DECIMAL(30, 10)) END"
_IF_MESSAGES = "CASE WHEN json_type(json_extract({0}, '$.messages')) = 'ARRAY' THEN"
_IN_JSON = DocumentSpellings(
    size="length({0})",
    head=f"{_IF_MESSAGES} json_remove({{0}}, '$.messages') END",
    last_messages="json_extract({0}, concat('$.messages[', "
    "greatest(CAST(json_length({0}, '$.messages') AS SIGNED) - {1}, 0), ' to last]'))",
    mentions="instr({0}, {1}) > 0",
    # Past max_allowed_packet it would be NULL. What is not JSON fails instead.
    appended="coalesce(concat(trim(TRAILING '}}' FROM {1}), ',\"messages\":', "
    "trim(TRAILING ']' FROM json_extract({0}, '$.messages')), {2}, ']}}'), '{{')",
)


class MySQL(DialectSupport):
    spellings = Spellings(
        now="utc_timestamp(6)",
        statement_time="utc_timestamp(6)",
        start_of_hour="CAST(date_format({0}, '%Y-%m-%d %H:00:00') AS DATETIME)",
        start_of_day="CAST(date({0}) AS DATETIME)",
        position="instr(CAST({0} AS BINARY), CAST({1} AS BINARY))",
        same_letters="(CAST(CONVERT({0} USING utf8mb4) AS BINARY) = CAST({1} AS BINARY))",
        number_in_json=_NUMBER,
        # MySQL's json_valid raises on deep nesting, which no document of ours has.
        number_in_text=f"CASE WHEN instr({{0}}, '\"sa_agent\"') > 0 THEN {_NUMBER} END",
    )
    reads_lag_locks = references_lock_rows = True

    #: How long a lock must stay to be taken for our own: if we know of a write of ours, and if
    #: it could only be one that went around SQLAlchemy.
    _STUCK_SECONDS, _STUCK_SECONDS_UNSEEN = 0.5, 5

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        #: The revision at which the row was first seen locked, and when.
        self._locked: tuple[int | None, float] | None = None
        #: As it was before our own locking reads, which count as writes.
        self._had_written: bool | None = None

    def lock(self, attempt: LockAttempt) -> Row[Any] | None:
        gate = f"sa_agent {digest(attempt.connection.engine.url.database, attempt.name)}"
        if not attempt.joined:
            unless_awaited = attempt.locking.where(func.is_free_lock(gate) == 1)
            row = attempt.connection.execute(unless_awaited, attempt.key).first()
            if row is None:
                is_free(attempt)
            return row
        # InnoDB keeps a lock to the end of the transaction even if the row did not match, so
        # look before locking; and from outside, since this transaction's snapshot is old.
        if attempt.sibling_holds():
            return None
        if self._had_written is None:
            self._had_written = attempt.has_written()
        locking = attempt.plain.with_for_update(skip_locked=True)
        with _another_connection(attempt.connection) as outside, _closed(gate, outside):
            seen = outside.execute(attempt.peek, attempt.key).first()
            if seen is not None and not self._worth_locking(attempt, outside, seen):
                return None
            row = attempt.connection.execute(locking, attempt.key).first()
        if row is None and seen is None:
            raise RowMissing
        if row is not None and not row.free:
            raise WouldBlockHolder
        return row

    def _worth_locking(self, attempt: LockAttempt, outside: Connection, seen: Row[Any]) -> bool:
        probe = attempt.peek.with_for_update(skip_locked=True)
        unlocked = outside.execute(probe, attempt.key).first()
        outside.rollback()
        if unlocked is not None:
            self._locked = None
            return bool(unlocked.free)
        # The lock is a rival's, about to commit its lease; or it is our own, and stays. Under a
        # lock of our own the revision cannot move.
        if self._locked is None or self._locked[0] != seen.revision:
            self._locked = seen.revision, time.monotonic()
        patience = self._STUCK_SECONDS if self._had_written else self._STUCK_SECONDS_UNSEEN
        stays = time.monotonic() - self._locked[1] > patience
        return stays or bool(seen.free and self._had_written)

    def is_contention(self, error: Any) -> bool:
        return bool(error.args) and error.args[0] in (1020, 1205, 1213)

    def is_about_a_value(self, error: Any) -> bool:
        # A text with characters that the column's character set lacks.
        is_foreign = error.orig.args[:1] in [(1267,), (1270,), (1271,), (3854,), (3988,)]
        return is_foreign or super().is_about_a_value(error)

    def waiting_at_most(
        self, connection: Connection, seconds: float
    ) -> AbstractContextManager[None]:
        return _with_settings(connection, seconds, "innodb_lock_wait_timeout")

    def ending_after(self, connection: Connection, seconds: float) -> AbstractContextManager[None]:
        is_mariadb = getattr(self.dialect, "is_mariadb", False)
        return _with_settings(
            connection, seconds, "wait_timeout", *["max_statement_time"] * is_mariadb
        )

    def whereabouts(self, connection: Connection) -> tuple[str, str | None]:
        return str(connection.scalar(select(func.database()))), None

    def statement_limit(self, connection: Connection) -> int | None:
        return int(connection.execute(text("SELECT @@max_allowed_packet")).scalar_one())

    def document_spellings(self, stored_as: TypeEngine[Any]) -> DocumentSpellings | None:
        is_mariadb = getattr(self.dialect, "is_mariadb", False)
        has_ranges = not is_mariadb or (self.dialect.server_version_info or ()) >= (10, 9)
        return _IN_JSON if has_ranges and isinstance(stored_as, JSON) else None

    def upsert(self, table: Table, changing: Sequence[str]) -> Insert:
        statement = mysql.insert(table)
        return statement.on_duplicate_key_update({n: statement.inserted[n] for n in changing})

    def terms_index(self, table: str, schema: str | None) -> SearchIndex:
        name, target = index_names(self.dialect, table, schema, "terms")
        return SearchIndex(name.strip('"`'), (f"CREATE FULLTEXT INDEX {name} ON {target} (terms)",))

    def matches_any(
        self, passages: Table, terms: Sequence[str], has_written: Callable[[], bool]
    ) -> ColumnElement[bool]:
        if has_written():  # InnoDB indexes text only at the commit
            return self.holds_any(passages, terms)
        return passages.c.terms.match(" ".join(terms))


@contextmanager
def _with_settings(connection: Connection, seconds: float, *names: str) -> Iterator[None]:
    """They are the connection's, not the transaction's, and count whole seconds."""
    statement = text("SET " + ", ".join(f"@@session.{name} = :{name}" for name in names))
    read = text("SELECT " + ", ".join(f"@@session.{name} AS {name}" for name in names))
    before = connection.execute(read).mappings().one()
    connection.execute(statement, dict.fromkeys(names, min(max(math.ceil(seconds), 1), 2**20)))
    try:
        yield
    finally:
        if not connection.invalidated:
            connection.execute(statement, dict(before))


@contextmanager
def _closed(gate: str, outside: Connection) -> Iterator[None]:
    """A named lock that stops new claims, so that none commits between our look and our lock."""
    held = False
    with suppress(NotSupportedError):  # as on a Galera cluster
        held = bool(outside.scalar(select(func.get_lock(gate, 1))))
    yield
    if held:  # after an error, closing the connection does this
        outside.execute(select(func.release_lock(gate)))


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


def statement_size(texts: Iterable[str]) -> int:
    """About how many bytes it takes to send these values, once the driver has escaped them."""
    return sum(len(each.encode()) + sum(map(each.count, "\"'\\\n\r")) for each in texts) + 4096
