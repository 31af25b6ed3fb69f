"""SQLAlchemy's private names, which have no public substitute.

``tests/test_compat.py`` fails when one of them goes or changes.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import URL, Connection
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import Mapper, Session, SessionTransaction
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

__all__ = [
    "add_postgresql_type",
    "autobegin",
    "await_only",
    "commits",
    "defer",
    "escape_percents",
    "greenlet_spawn",
    "has_async_driver",
    "has_connected",
    "in_greenlet",
]


def autobegin(session: Session) -> None:
    """``begin()`` would make the transaction the caller's, and ``connection()`` does I/O."""
    session._autobegin_t()


def has_connected(transaction: SessionTransaction) -> bool:
    return bool(transaction._connections)


def commits(transaction: SessionTransaction, connection: Connection) -> bool:
    """False where the session has joined a transaction that was open on the connection."""
    return transaction._connections[connection][2]


def defer(mapper: Mapper[Any], name: str, group: str) -> None:
    """Replacing a mapped property is deprecated, and would lose the app's validators."""
    prop: Any = mapper.get_property(name, _configure_mappers=False)
    prop.deferred, prop.group = True, group
    prop.strategy_key = (("deferred", True), ("instrument", True))


def escape_percents(compiler: SQLCompiler, sql: str) -> str:
    """For the drivers whose placeholders begin with one."""
    escaped: str = compiler.post_process_text(sql)  # type: ignore[no-untyped-call]
    return escaped


def add_postgresql_type(name: str, kind: Any) -> None:
    """For reflection, unless a library such as pgvector has."""
    postgresql.base.ischema_names.setdefault(name, kind)


def has_async_driver(url: URL) -> bool:
    """Also true of psycopg, whose one name serves both kinds of engine."""
    return url.get_dialect(_is_async=True).is_async
