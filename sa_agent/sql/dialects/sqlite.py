"""SQLite, where one lock covers the whole database."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Insert,
    Row,
    Table,
    column,
    insert,
    literal,
    select,
)
from sqlalchemy import table as table_clause
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import TypeEngine

from .base import (
    DialectSupport,
    DocumentSpellings,
    LockAttempt,
    SearchIndex,
    Spellings,
    WouldBlockHolder,
    is_free,
    schema_prefix,
)

IN_MEMORY = ("", ":memory:")

_NOW = "strftime('%Y-%m-%d %H:%M:%f000', 'now')"
_NUMBER = "CASE WHEN json_valid({0}) THEN CAST(json_extract({0}, '$.{1}') AS NUMERIC) END"
_IF_MESSAGES = (
    "CASE WHEN NOT json_valid({0}) THEN NULL WHEN json_type({0}, '$.messages') = 'array' THEN"
)
_IN_TEXT = DocumentSpellings(
    size="length(CAST({0} AS BLOB))",
    head=f"{_IF_MESSAGES} json_remove({{0}}, '$.messages') END",
    last_messages=f"{_IF_MESSAGES} (SELECT '[' || group_concat(message) || ']' FROM ("
    "SELECT * FROM (SELECT key AS at, iif(type = 'object', value, 'null') AS message "
    "FROM json_each({0}, '$.messages') ORDER BY 1 DESC LIMIT {1}) ORDER BY at)) END",
    mentions="instr({0}, {1}) > 0",
    appended="rtrim({1}, '}}') || ',\"messages\":' || rtrim(json_extract({0}, '$.messages'), ']') "
    "|| {2} || ']}}'",
)


class SQLite(DialectSupport):
    spellings = Spellings(
        now=_NOW,
        statement_time=_NOW,
        start_of_hour="strftime('%Y-%m-%d %H:00:00.000000', {0})",
        start_of_day="strftime('%Y-%m-%d 00:00:00.000000', {0})",
        position="instr({0}, {1})",
        same_letters="({0} = {1})",
        number_in_json=_NUMBER,
        number_in_text=_NUMBER,
    )
    locks_rows = False
    # Foreign keys may be off, and a deleted row's key is given out again.
    cascades = False

    _PATIENCE_MS = 250

    def lock(self, attempt: LockAttempt) -> Row[Any] | None:
        connection = attempt.connection
        writing = self._in_transaction(connection)
        if not is_free(attempt):
            if attempt.joined and writing and not attempt.sibling_holds():
                raise WouldBlockHolder
            return None
        taken = False
        try:
            # The driver would wait its own five seconds for the one write lock, whatever `wait` is.
            with _busy_timeout(connection, partial(min, self._PATIENCE_MS)):
                taken = connection.execute(attempt.touch, attempt.key).rowcount > 0
        except DBAPIError as error:
            if writing or not self.is_contention(error.orig):
                raise
        if not taken and not writing:
            connection.connection.rollback()  # the driver's transaction holds only our try
        return connection.execute(attempt.plain, attempt.key).first() if taken else None

    def waiting_at_most(
        self, connection: Connection, seconds: float
    ) -> AbstractContextManager[None]:
        return _busy_timeout(connection, lambda _: min(int(seconds * 1000), 2**31 - 1))

    @contextmanager
    def ending_after(self, connection: Connection, seconds: float) -> Iterator[None]:
        """There is no server, so a thread does it, where the driver lets one."""
        raw = connection.connection.driver_connection
        if not isinstance(raw, sqlite3.Connection):
            yield
            return

        def end() -> None:
            with suppress(sqlite3.Error):  # as under check_same_thread
                raw.interrupt()
            with suppress(sqlite3.Error):
                raw.execute("PRAGMA query_only = 1")  # or the block's next write would begin anew
                raw.rollback()

        timer = threading.Timer(seconds, end)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            raw.execute("PRAGMA query_only = 0")

    def _in_transaction(self, connection: Connection) -> bool:
        return bool(getattr(connection.connection.driver_connection, "in_transaction", False))

    def has_written(self, connection: Connection) -> bool:
        # Only in its default mode does the driver put off BEGIN until the first write.
        raw = connection.connection.driver_connection
        lazy = getattr(raw, "isolation_level", None) is not None
        return lazy and getattr(raw, "autocommit", -1) == -1 and self._in_transaction(connection)

    def whereabouts(self, connection: Connection) -> tuple[str, str | None]:
        return os.path.realpath(file_of(connection.engine.url) or ""), None

    def is_contention(self, error: Any) -> bool:
        return "is locked" in str(error)

    def autocommits(self, connection: Connection) -> bool:
        # An app may switch the driver's transactions off in order to emit BEGIN itself.
        return super().autocommits(connection) and not self._in_transaction(connection)

    def document_spellings(self, stored_as: TypeEngine[Any]) -> DocumentSpellings:
        return _IN_TEXT

    def upsert(self, table: Table, changing: Sequence[str]) -> Insert:
        statement = sqlite.insert(table)
        changes = {name: statement.excluded[name] for name in changing}
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    def terms_index(self, table: str, schema: str | None) -> SearchIndex:
        prefix, quote = schema_prefix(self.dialect, schema), self.dialect.identifier_preparer.quote
        name = f"{table}_fts"
        fts, passages = quote(name), quote(table)
        added, removed = (prefix + quote(f"{name}_{when}") for when in ("add", "remove"))
        create = (
            f"CREATE VIRTUAL TABLE {prefix}{fts} USING fts5"
            f"(terms, content={passages}, content_rowid=id, detail=none, columnsize=0)",
            f"CREATE TRIGGER {added} AFTER INSERT ON {passages} BEGIN "
            f"INSERT INTO {fts} (rowid, terms) VALUES (new.id, new.terms); END",
            f"CREATE TRIGGER {removed} AFTER DELETE ON {passages} BEGIN "
            f"INSERT INTO {fts} ({fts}, rowid, terms) VALUES ('delete', old.id, old.terms); END",
        )
        # The triggers belong to the passages table, and go with that.
        return SearchIndex(name, create, (f"DROP TABLE IF EXISTS {prefix}{fts}",))

    @contextmanager
    def changing_terms(
        self, connection: Connection, passages: Table, ids: Sequence[int]
    ) -> Iterator[None]:
        name = f"{passages.name}_fts"
        columns = ["rowid", "terms", name]
        fts = table_clause(
            name, *map(column, columns), schema=connection.schema_for_object(passages)
        )
        held = select(passages.c.id, passages.c.terms).where(passages.c.id.in_(ids))
        connection.execute(insert(fts).from_select(columns, held.add_columns(literal("delete"))))
        yield
        connection.execute(insert(fts).from_select(columns[:2], held))

    def matches_any(
        self, passages: Table, terms: Sequence[str], has_written: Callable[[], bool]
    ) -> ColumnElement[bool]:
        name = f"{passages.name}_fts"
        fts = table_clause(name, column("rowid"), column(name), schema=passages.schema)
        return passages.c.id.in_(select(fts.c.rowid).where(fts.c[name].match(" OR ".join(terms))))


@contextmanager
def _busy_timeout(connection: Connection, instead_of: Callable[[int], int]) -> Iterator[None]:
    before = int(connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one())
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {instead_of(before)}")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {before}")


def file_of(url: URL) -> str | None:
    """The path in a SQLite URL, or one of `IN_MEMORY`. None for any other database."""
    return (url.database or "") if url.get_backend_name() == "sqlite" else None
