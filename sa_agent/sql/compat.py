"""SQLAlchemy's private names, which have no public substitute.

``tests/test_compat.py`` fails when one of them goes or changes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, Insert
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import InstanceState, Mapper, Session, SessionTransaction
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.util import await_only, greenlet_spawn
from sqlalchemy.util.concurrency import in_greenlet

__all__ = [
    "add_postgresql_type",
    "as_if_flushing",
    "autobegin",
    "await_only",
    "begin_hooks",
    "commits",
    "defer",
    "escape_percents",
    "finish_commit",
    "greenlet_spawn",
    "has_async_driver",
    "has_connected",
    "has_execute_hooks",
    "has_variants",
    "in_greenlet",
    "is_flushing",
    "is_plain_insert",
    "keys_of_values",
    "loader_of",
    "only_sorts",
    "reading_through",
    "run_begin_hooks",
    "set_loader",
    "wrap_loader",
]


def autobegin(session: Session) -> None:
    """``begin()`` would make the transaction the caller's, and ``connection()`` does I/O."""
    session._autobegin_t()


def has_connected(transaction: SessionTransaction) -> bool:
    return bool(transaction._connections)


def commits(transaction: SessionTransaction, connection: Connection) -> bool:
    """False where the session has joined a transaction that was open on the connection."""
    return transaction._connections[connection][2]


def has_execute_hooks(session: Session) -> bool:
    return bool(session.dispatch.do_orm_execute)


def begin_hooks(session: Session, engine: Engine) -> list[Any]:
    return [*session.dispatch.after_begin, *engine.dispatch.begin]


def run_begin_hooks(session: Session, connection: Connection) -> None:
    """The ``after_begin`` hooks, for a connection that the session does not have."""
    session.dispatch.after_begin(session, session.get_transaction(), connection)


def finish_commit(session: Session) -> None:
    """Do the rest of a ``commit()`` that raised though the database had committed."""
    transaction = session.get_transaction()
    assert transaction is not None
    for connection, begun, commits, _ in set(transaction._connections.values()):
        if connection.invalidated:
            connection.rollback()  # or a connection of the app's would refuse to reconnect
        elif commits and begun.is_active:
            begun.commit()
    try:
        session.dispatch.after_commit(session)
    finally:
        transaction.close()


@contextmanager
def as_if_flushing(session: Session) -> Iterator[None]:
    """SQLAlchemy's own recipe for routing to a primary tests this."""
    was, session._flushing = session._flushing, True
    try:
        yield
    finally:
        session._flushing = was


@contextmanager
def reading_through(session: Session, detached: InstanceState[Any]) -> Iterator[None]:
    """Let an object load what it lacks, though the session has another with its key."""
    detached.session_id = session.hash_key
    try:
        yield
    finally:
        detached.session_id = None


def is_flushing(session: Session) -> bool:
    """No event marks the end of a flush that fails."""
    return session._flushing


def keys_of_values(statement: Any) -> list[str]:
    """The keys of the columns in its ``values()``, where a flush puts SQL expressions."""
    values = getattr(statement, "_values", None) or dict(
        getattr(statement, "_ordered_values", None) or ()
    )
    return [getattr(column, "key", column) for column in values]


def is_plain_insert(statement: Insert) -> bool:
    """Whether it adds a row for each set of parameters: it is no upsert, and has no rows itself."""
    has_more = statement._multi_values or statement._prefixes or statement.select is not None
    return type(statement) is Insert and not has_more


def has_variants(kind: Any) -> bool:
    """Whether this type is another on some databases."""
    return bool(kind._variant_mapping)


def loader_of(state: InstanceState[Any], name: str) -> object:
    return state.callables[name] if name in state.callables else None  # noqa: SIM401


def set_loader(state: InstanceState[Any], name: str, loader: Any) -> None:
    """What one object's attribute calls when it has no value, until it is next expired."""
    others = {key: value for key, value in dict(state.callables).items() if key != name}
    state.callables = others if loader is None else {**others, name: loader}
    state.expired_attributes.discard(name)


def wrap_loader(attribute: Any, around: Callable[[Callable[[], Any]], Any]) -> None:
    """Go around what a deferred attribute calls to load itself."""
    load = attribute.impl.callable_
    attribute.impl.callable_ = lambda state, passive: around(lambda: load(state, passive))


def defer(mapper: Mapper[Any], name: str, group: str) -> None:
    """Replacing a mapped property is deprecated, and would lose the app's validators."""
    prop: Any = mapper.get_property(name, _configure_mappers=False)
    prop.deferred, prop.group = True, group
    prop.strategy_key = (("deferred", True), ("instrument", True))


def escape_percents(compiler: SQLCompiler, sql: str) -> str:
    """For the drivers whose placeholders begin with one."""
    escaped: str = compiler.post_process_text(sql)  # type: ignore[no-untyped-call]
    return escaped


def only_sorts(compiler: SQLCompiler) -> bool:
    """Whether it is within a SELECT that has ORDER BY, but no GROUP BY, DISTINCT or FOR UPDATE."""
    query: Any = compiler.stack[-1]["selectable"] if compiler.stack else None
    if not getattr(query, "_order_by_clauses", ()):
        return False
    return not (query._group_by_clauses or query._distinct or query._for_update_arg is not None)


def add_postgresql_type(name: str, kind: Any) -> None:
    """For reflection, unless a library such as pgvector has."""
    postgresql.base.ischema_names.setdefault(name, kind)


def has_async_driver(url: URL) -> bool:
    """Also true of psycopg, whose one name serves both kinds of engine."""
    return url.get_dialect(_is_async=True).is_async
