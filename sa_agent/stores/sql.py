"""A store in any database by URL. Its table is a history table with a few more columns."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    Engine,
    Index,
    MetaData,
    String,
    Table,
    create_engine,
    delete,
    insert,
    inspect,
    make_url,
    select,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.schema import CreateColumn

from ..errors import ConfigError
from ..sql.dialects import required_support, sqlite
from ..sql.expressions import same
from ..sql.history import HistoryTable, message_columns, to_entry
from ..sql.tables import key_parameters
from ..sql.types import long_text
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.message import ToolCall
from ..state.query import Query
from ..state.record import Record
from .protocol import Selection

_OWN = ("id", "agent", "conversation", "owner", "kind")
_SHARED = ("role", "text", "seq", "turn", "created_at", "name", "model", "usage", "metadata")
_BATCH = 500

METADATA = MetaData()
# Keys are digests, which no collation confuses and no name is too long for.
RECORDS = Table(
    "sa_agent_records",
    METADATA,
    Column("parent_conversation", String(32), primary_key=True),
    Column("parent_record", String(32), primary_key=True),
    *message_columns(),
    *(Column(name, long_text()) for name in _OWN),
    Index("ix_sa_agent_records_created_at", "created_at"),
)
STATES = Table(
    "sa_agent_states",
    METADATA,
    Column("conversation", String(32), primary_key=True),
    Column("digest", String(32)),
    Column("state", long_text()),
)
_HISTORY = HistoryTable(RECORDS)


class SqlStore:
    def __init__(
        self, url: str = "sqlite:///sa_agent.db", pool_size: int = 5, auto_migration: bool = True
    ) -> None:
        try:
            parsed = make_url(url)
            if parsed.get_dialect().is_async:
                raise ConfigError("needs a sync driver, such as postgresql+psycopg://")
        except (ArgumentError, ValueError):
            raise ConfigError("has a url that SQLAlchemy does not know") from None
        if (file := sqlite.file_of(parsed)) is not None:
            if file in sqlite.IN_MEMORY:
                raise ConfigError('needs a file; for memory, use type "memory"')
            parsed = parsed.set(database=os.path.abspath(file))
        options = {"pool_size": pool_size, "pool_pre_ping": True, "hide_parameters": True}
        self._engine = create_engine(parsed, **options)
        self._pid = os.getpid()
        self._ready = not auto_migration
        self._preparing = threading.Lock()

    def _connectable(self) -> Engine:
        if self._pid != os.getpid():
            self._pid, self._preparing = os.getpid(), threading.Lock()
            self._engine.dispose(close=False)
        with self._preparing:
            if not self._ready and (file := sqlite.file_of(self._engine.url)):
                Path(file).parent.mkdir(parents=True, exist_ok=True)
            for tries_left in reversed(range(0 if self._ready else 4)):
                try:
                    with self._engine.begin() as connection:
                        _migrate(connection)
                    break
                except DBAPIError:  # another process may be making the same table
                    if not tries_left:
                        raise
            self._ready = True
        return self._engine

    def write(self, records: Sequence[Record]) -> None:
        rows = [_to_row(record) for record in records]
        changing = [column.name for column in RECORDS.c if not column.primary_key]
        with self._connectable().begin() as connection:
            upsert = required_support(connection.dialect).upsert(RECORDS, changing)
            for start in range(0, len(rows), _BATCH):
                connection.execute(upsert, rows[start:][:_BATCH])

    def erase(self, selection: Selection) -> None:
        with self._connectable().begin() as connection:
            connection.execute(delete(RECORDS).where(*_conditions(selection)))
            key = digest(selection.agent, selection.conversation)
            connection.execute(delete(STATES).where(STATES.c.conversation == key))

    def read(self, selection: Selection) -> Iterator[Record]:
        query = select(*_HISTORY.text_columns).where(*_conditions(selection))
        with self._connectable().connect() as connection:
            if selection.newest is not None:
                # All that share the cut-off time come too, so that ties fall as in any store.
                times = query.with_only_columns(RECORDS.c.created_at)
                newest = times.order_by(RECORDS.c.created_at.desc()).offset(selection.newest)
                if cutoff := connection.scalar(newest.limit(1)):
                    query = query.where(RECORDS.c.created_at >= cutoff)
            for row in connection.execute(query.execution_options(yield_per=_BATCH)).mappings():
                entry = to_entry(row)
                calls = [ToolCall(**call) for call in entry.marks.get("calls", ())]
                fields = {name: getattr(entry, name) for name in _SHARED}
                yield Record(**{name: row[name] for name in _OWN}, **fields, tool_calls=calls)

    def load(self, agent: str, conversation: str) -> str | None:
        query = select(STATES.c.state).where(STATES.c.conversation == digest(agent, conversation))
        with self._connectable().connect() as connection:
            state: str | None = connection.scalar(query)
            return state

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        key, values = digest(agent, conversation), {"digest": digest(new), "state": new}
        unchanged = (STATES.c.conversation == key) & (STATES.c.digest == digest(old))
        try:
            with self._connectable().begin() as connection:
                if old is None:
                    connection.execute(insert(STATES).values(conversation=key, **values))
                    return True
                return (
                    connection.execute(update(STATES).where(unchanged).values(values)).rowcount > 0
                )
        except IntegrityError:
            return False


def _to_row(record: Record) -> dict[str, Any]:
    entry = Entry(**{name: getattr(record, name) for name in _SHARED})
    if record.tool_calls:
        entry = replace(entry, marks={"calls": [asdict(call) for call in record.tool_calls]})
    key = key_parameters([digest(record.agent, record.conversation), digest(record.id)])
    row = _HISTORY.to_row(key, entry, record.tool_calls)
    return {**row, **{name: getattr(record, name) for name in _OWN}}


def _conditions(selection: Selection) -> list[Any]:
    names = ("roles", "since", "until", "contains")
    conditions = _HISTORY.conditions(Query(**{name: getattr(selection, name) for name in names}))
    if selection.agent is not None and selection.conversation is not None:
        key = digest(selection.agent, selection.conversation)
        conditions.append(RECORDS.c.parent_conversation == key)
    for name in ("agent", "conversation", "owner", "kind"):
        if (value := getattr(selection, name)) is not None:
            conditions.append(same(RECORDS.c[name], value))
    return conditions


def _migrate(connection: Connection) -> None:
    """Make the tables, and add the columns that an older release did not have."""
    METADATA.create_all(connection)
    for table in METADATA.sorted_tables:
        present = {column["name"] for column in inspect(connection).get_columns(table.name)}
        for column in table.c:
            if column.name not in present:
                nullable = Table(table.name, MetaData(), Column(column.name, column.type)).c[0]
                definition = CreateColumn(nullable).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {definition}")
