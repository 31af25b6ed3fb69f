"""The conversations in LangChain's or the OpenAI Agents SDK's table. It is only ever read."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, TableClause, column, create_engine, inspect, select
from sqlalchemy import table as table_clause
from sqlalchemy.exc import ArgumentError

from ..errors import ConfigError, InputError, StateError, mentioning
from ..formats import shapes
from ..sql.dialects import sqlite
from ..state.encoding import MAX_DOCUMENT
from .source_conversation import SourceConversation

Connect = Callable[[], AbstractContextManager[Connection]]

_NAMES = ("message_store", "agent_messages")
_PAGE = 500


def engine_for(url: str | URL) -> Engine:
    try:
        engine = create_engine(url)
    except (ArgumentError, ImportError, ValueError) as error:
        raise ConfigError(f"The URL to import from cannot be used: {error}") from None
    file = None if "uri" in engine.url.query else sqlite.file_of(engine.url)
    # Connecting would make an empty database there.
    if file is not None and not Path(file).is_file():
        raise InputError(f"Cannot import from {file!r}: there is no such database.")
    return engine


def conversations(connect: Connect, name: str | None) -> Iterator[SourceConversation]:
    """One pass over the ids, then reads by primary key: LangChain has no index on sessions,
    and a cursor left open would lock SQLite against the import's own writes."""
    with connect() as connection:
        table = _table(connection, name)
    sessions: dict[str | None, array[int]] = {}
    first = page = select(table.c.id, table.c.session_id).order_by(table.c.id).limit(20 * _PAGE)
    while rows := _all(connect, page):
        for id, session in rows:
            sessions.setdefault(None if session is None else str(session), array("q")).append(id)
        page = first.where(table.c.id > rows[-1].id)
    for session, ids in sessions.items():
        if session is None:
            error = StateError(f"{len(ids):,} rows of {table.name} have no session_id.")
            yield SourceConversation.unreadable(table.name, error)
        else:
            label = f"session {session[:200]!r} of {table.name}"
            yield SourceConversation(session, label, partial(_rows, connect, table, ids, label))


def _all(connect: Connect, query: Any) -> Sequence[Any]:
    with connect() as connection:
        return connection.execute(query).all()


def _rows(connect: Connect, table: TableClause, ids: array[int], label: str) -> list[Any]:
    rows, size = [], 0
    for at in range(0, len(ids), _PAGE):
        query = select(table).where(table.c.id.in_(ids[at : at + _PAGE].tolist()))
        for row in _all(connect, query.order_by(table.c.id)):
            rows.append(row._asdict())
            size += sum(len(value) for value in row if isinstance(value, str))
        if size > MAX_DOCUMENT:
            raise InputError(f"The size of {label} is past the limit of {MAX_DOCUMENT:,}.")
    return rows


def _table(connection: Connection, given: str | None) -> TableClause:
    inspector = inspect(connection)
    schema, _, name = (given or "").rpartition(".")
    wanted = [name] if given else _NAMES
    found = [name for name in wanted if inspector.has_table(name, schema or None)]
    if len(found) != 1:
        problem = f"both {' and '.join(found)}" if found else f"no {given or ' or '.join(wanted)}"
        message = f"The database to import from has {problem}. Name its table with table=."
        raise mentioning("table=", InputError(message))
    columns = {column["name"] for column in inspector.get_columns(found[0], schema or None)}
    if not ("id" in columns and shapes.is_row(dict.fromkeys(columns))):
        raise InputError(
            f"The table {found[0]} holds no messages to import: it needs the columns id, "
            f"session_id, and {' or '.join(shapes.PAYLOADS)}."
        )
    # Untyped, so that one row's bad value fails its conversation and not the query.
    names = columns & {"id", "session_id", "created_at", *shapes.PAYLOADS}
    return table_clause(found[0], *map(column, sorted(names)), schema=schema or None)
