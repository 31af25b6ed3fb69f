"""Short transactions on Alembic's own connection, which keeps its search path and its options."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

from ..core.backoff import backoff
from ..sql.dialects import required_support
from ..sql.types import MYSQL
from .row_security.bypass import seeing_all_rows

T = TypeVar("T")

_TRIES = 5


class Transactions:
    """Commits through the driver, so Alembic's transaction object stays valid for what follows.

    Unless ``ours``: a transaction that ``env.py`` opened itself is never committed. No policy
    hides a row of ``tables`` from them.
    """

    def __init__(self, connection: Connection, tables: Sequence[Table], *, ours: bool) -> None:
        self._tables = tables
        self._connection = connection
        self._ours = ours
        self._dialect = connection.dialect.name
        self._database = required_support(connection.dialect)
        self._begun_by_hand = False

    def run(self, work: Callable[[], T]) -> T:
        """All of ``work`` or none of it, tried again if it loses a deadlock to the app."""
        tries = 0
        while True:
            try:
                with self._transaction():
                    return work()
            except DBAPIError as error:
                tries += 1
                if not (self._ours and tries < _TRIES and self._database.is_contention(error.orig)):
                    raise
                time.sleep(backoff(tries, first=0.1, longest=1))

    def read(self, query: Callable[[], T]) -> T:
        """Only a policy calls for a transaction, which on SQLite would stop all writers."""
        return self.run(query) if self._dialect == "postgresql" else query()

    @contextmanager
    def excluding_writers(self) -> Iterator[None]:
        sql, names = self._connection.exec_driver_sql, [*map(self._name, self._tables)]
        with self._transaction():  # on SQLite, that is the lock
            if self._dialect == "postgresql":
                sql(f"LOCK TABLE {', '.join(names)} IN ACCESS EXCLUSIVE MODE")
            if self._dialect not in MYSQL:
                yield
                return
            sql(f"LOCK TABLES {', '.join(f'{name} WRITE' for name in names)}")
            try:
                yield
            except BaseException:
                self._end("rollback")  # unlocking would commit
                raise
            finally:
                if not self._connection.invalidated:
                    sql("UNLOCK TABLES")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._end("commit")  # so that MySQL starts without a snapshot
        self._begin()
        try:
            with seeing_all_rows(self._connection, self._tables):
                yield
        except BaseException:
            self._end("rollback")
            raise
        self._end("commit")

    def _begin(self) -> None:
        if self._dialect == "sqlite":
            raw = self._connection.connection.driver_connection
            needed, statement = not getattr(raw, "in_transaction", False), "BEGIN IMMEDIATE"
        else:
            needed, statement = self._database.autocommits(self._connection), "BEGIN"
        if needed:
            self._connection.exec_driver_sql(statement)
            self._begun_by_hand = True

    def _end(self, how: str) -> None:
        if self._connection.invalidated:
            return
        if self._begun_by_hand:
            self._begun_by_hand = False
            self._connection.exec_driver_sql(how.upper())
        elif self._ours:
            getattr(self._connection.connection, how)()

    def _name(self, table: Table) -> str:
        preparer = self._connection.dialect.identifier_preparer
        schema = self._connection.schema_for_object(table)
        return (f"{preparer.quote_schema(schema)}." if schema else "") + preparer.quote(table.name)
