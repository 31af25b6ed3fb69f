"""Moves one row's messages between its document and its history table.

The tables are taken from the database, not from the app's models, which will have changed by the
time an old revision runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    MetaData,
    Table,
    Text,
    and_,
    cast,
    func,
    inspect,
    null,
    or_,
    select,
    update,
)
from sqlalchemy.types import UserDefinedType

from ..errors import InputError
from ..formats import open_column
from ..sql.dialects import required_support
from ..sql.dialects.mysql import statement_size
from ..sql.history import HistoryTable, to_entry
from ..sql.names import FULL_NAMES, MESSAGES, possible_names
from ..sql.tables import Key, by_key, key_parameters
from ..state.document import Document, to_text
from ..state.encoding import reading

COLUMNS = ("data", "data_revision", "data_lease")


def stored_name(connection: Connection, table: str, schema: str | None, suffix: str) -> str | None:
    """Which name the database has for one of an agent's tables, if it has that table."""
    place = connection.schema_for_object(Table(table, MetaData(), schema=schema))
    first, *others = possible_names(table, suffix)
    if not others:
        return first if inspect(connection).has_table(first, place) else None
    stored = inspect(connection).get_table_names(place)  # MariaDB refuses to look up a long name
    return next((name for name in (*others, first) if name in stored), None)


class _Raw(UserDefinedType[Any]):
    """Goes back to the driver as it came, so a key of any type finds its row again."""

    cache_ok = True


class Conversations:
    def __init__(
        self, connection: Connection, table: str, schema: str | None, columns: Sequence[str]
    ) -> None:
        self._connection = connection
        inspector, full = inspect(connection), table + MESSAGES
        name = stored_name(connection, table, schema, MESSAGES) or full
        place = connection.schema_for_object(Table(table, MetaData(), schema=schema))
        history_key = inspector.get_pk_constraint(name, place)["constrained_columns"]
        self._key = [Column(n.removeprefix("parent_"), _Raw) for n in history_key if n != "seq"]
        self._data = Column(columns[0], _Raw)
        self._revision = Column(columns[1], BigInteger)
        self._lease = Column(columns[2], _Raw)
        ours = (self._data, self._revision, self._lease)
        info = {FULL_NAMES: name == full}
        self.table = Table(table, MetaData(), *self._key, *ours, schema=schema, info=info)
        self.history = HistoryTable.beside(self.table, self._key)
        # An old revision made the table without the columns that later versions add.
        stored = {column["name"] for column in inspector.get_columns(name, place)}
        self._columns = [column for column in self.history.table.c if column.name in stored]
        self._limit = required_support(connection.dialect).statement_limit(connection)

    def keys_after(self, last: Key | None, size: int) -> list[Key]:
        """Of the next rows that have a document."""
        page = select(*self._key).where(self._data.is_not(None)).order_by(*self._key).limit(size)
        if last is not None:
            # Spelled out, since MariaDB uses no index for a comparison of tuples.
            pairs = list(zip(self._key, last.values(), strict=True))
            later = (
                and_(*(c == v for c, v in pairs[:at]), column > value)
                for at, (column, value) in enumerate(pairs)
            )
            page = page.where(or_(*later))
        return [key_parameters(row) for row in self._connection.execute(page)]

    def keys_in_history(self) -> list[Key]:
        keys = select(*self.history.parent_key).distinct()
        return [key_parameters(row) for row in self._connection.execute(keys)]

    def label(self, key: Key) -> str:
        parts = (repr(part) if isinstance(part, str) else str(part) for part in key.values())
        return f"{self.table.fullname} row {', '.join(parts)}"

    def to_table(self, key: Key) -> int:
        """Returns how many messages moved."""
        document = self._lock(key)
        if not document.messages:
            return 0
        with reading(self.label(key)):
            rows = [self.history.to_row(key, entry) for entry in document.messages]
        # Rows under a document that does not claim them were left by a deleted row with this key.
        spans = [(row["seq"], row["seq"]) for row in rows] if document.in_table else [None]
        document.messages, document.in_table = [], True
        self._write(key, document)
        for span in spans:
            self.history.delete(self._connection, key, span)
        rows = [{column.name: row[column.name] for column in self._columns} for row in rows]
        self.history.insert(self._connection, rows)
        return len(rows)

    def to_column(self, key: Key) -> int:
        """Returns how many messages moved."""
        document = self._lock(key)
        if not document.in_table:
            return 0
        query = select(*self._columns).where(by_key(self.history.parent_key)).with_for_update()
        rows = self._connection.execute(query, key).mappings()
        absent = dict.fromkeys(self.history.table.c.keys())
        with reading(self.label(key)):
            moved = [to_entry({**absent, **row}) for row in rows]
            entries = {entry.seq: entry for entry in (*moved, *document.messages)}
            if max(entries, default=0) > document.seq:
                raise ValueError("its history table has messages newer than its document")
        document.messages, document.in_table = [entries[seq] for seq in sorted(entries)], False
        self._write(key, document)
        self.history.delete(self._connection, key)
        return len(moved)

    def _lock(self, key: Key) -> Document:
        text = select(cast(self._data, Text)).where(by_key(self._key))
        stored = self._connection.scalar(text.with_for_update(key_share=True), key)
        return open_column(stored, self.label(key))

    def _write(self, key: Key, document: Document) -> None:
        text = to_text(document.dump(), self.label(key))
        # MySQL drops the connection on a statement that is too long.
        if self._limit is not None and (size := statement_size([text])) > self._limit:
            raise InputError(
                f"The state of {self.label(key)} takes {size:,} bytes, and the server's "
                f"max_allowed_packet is {self._limit:,}. Raise that, or prune() it."
            )
        # A turn in progress can then save nothing, so there is no use in waiting out its lease.
        fence = {
            self._revision: func.abs(func.coalesce(self._revision, 0)) + 1,
            self._lease: null(),
        }
        saving = update(self.table).where(by_key(self._key)).values({self._data: text, **fence})
        self._connection.execute(saving, key)
