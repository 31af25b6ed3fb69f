"""Whose transaction it is: the caller's, which a turn joins, or nobody's, which it may commit.

Session events miss Core statements, and connection events slow every transaction of the app.
So one dialect-level hook notes the statements that are not plain reads, for each transaction
that ``after_begin`` has seen on the connection.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from ..sql import compat
from ..sql.dialects import support_for
from ..sql.statement_text import QUOTED, START

_READ = re.compile(START + r"(SELECT|WITH|SHOW|PRAGMA|BEGIN)\b", re.I | re.S)
_SET = re.compile(START + r"SET\b", re.I | re.S)
_SAVEPOINT = re.compile(r"(RELEASE |ROLLBACK TO )?SAVEPOINT \w+\Z")
_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|FOR (?:KEY )?SHARE|SHARE MODE)\b", re.I)
_CALL = re.compile(r"(?<!\w)(?!CAST|count|pg_current_)\w+\(")
# Those of pgvector are set by recall itself.
_SETTING = re.compile(r"\b(?!hnsw\.)[a-z_]\w*(?:\.\w+)+", re.I | re.A)
_CACHED_LENGTH = 20_000


class _Kind(Enum):
    WRITE = auto()
    SAVEPOINT = auto()
    SET = auto()
    SET_CONFIG = auto()
    #: A SELECT of a function, which may write.
    CALL = auto()


@dataclass(eq=False)
class _Activity:
    """What one transaction has run on one connection."""

    kinds: set[_Kind] = field(default_factory=set)
    settings: set[str] = field(default_factory=set)


_begun: WeakKeyDictionary[SessionTransaction, list[tuple[Connection, _Activity]]] = (
    WeakKeyDictionary()
)
#: Several sessions may be open on one connection.
_watching: WeakKeyDictionary[Connection, WeakSet[_Activity]] = WeakKeyDictionary()


def _kind_of(statement: str) -> _Kind | None:
    if _SET.match(statement):
        return _Kind.SET
    if _SAVEPOINT.match(statement):
        return _Kind.SAVEPOINT
    if not _READ.match(statement) or _WRITE.search(QUOTED.sub("", statement)):
        return _Kind.WRITE
    if "set_config" in statement.lower():
        return _Kind.SET_CONFIG
    return _Kind.CALL if _CALL.search(statement) else None


_known_kind_of = lru_cache(maxsize=2048)(_kind_of)


def note_statement(cursor: Any, statement: str, parameters: Any, context: Any) -> None:
    kind = (_known_kind_of if len(statement) < _CACHED_LENGTH else _kind_of)(statement)
    if kind and context is not None:
        for activity in _watching.get(context.root_connection, ()):
            activity.kinds.add(kind)
            if kind in (_Kind.SET, _Kind.SET_CONFIG):
                activity.settings.update(_SETTING.findall(f"{statement} {parameters}"))


def note_statement_without_parameters(cursor: Any, statement: str, context: Any) -> None:
    note_statement(cursor, statement, None, context)


def note_begin(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    if transaction.parent is None:
        activity = _Activity()
        _begun.setdefault(transaction, []).append((connection, activity))
        _watching.setdefault(connection, WeakSet()).add(activity)


def connections(session: Session, *, written: bool = False) -> list[Connection]:
    """Those of the session's transaction. ``written`` asks for those on which it has written."""
    return [on for on, done in _activities(session) if not written or _Kind.WRITE in done.kinds]


def _activities(session: Session) -> list[tuple[Connection, _Activity]]:
    transaction = session.get_transaction()
    return _begun.get(transaction, []) if transaction else []


def settings_made(session: Session) -> set[str] | None:
    """The names that the transaction may have set, of those with a dot. None if it set nothing."""
    setters = [
        done for _, done in _activities(session) if done.kinds & {_Kind.SET, _Kind.SET_CONFIG}
    ]
    return {name for done in setters for name in done.settings} if setters else None


def opened_by_caller(session: Session) -> bool:
    transaction = session.get_transaction()
    return transaction is not None and (
        transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
    )


def is_callers(session: Session) -> bool:
    return opened_by_caller(session) or holds_callers_work(session)


def holds_callers_work(session: Session, *, settings: bool = True) -> bool:
    """``settings`` is whether a ``SET`` counts."""
    return _has_unflushed(session) or has_run_writes(session, settings=settings)


def _has_unflushed(session: Session) -> bool:
    return bool(session.new or session.deleted or any(map(session.is_modified, session.dirty)))


def seems_only_to_have_read(session: Session, bind: Engine | Connection) -> bool:
    """And only from ``bind``. That database alone can tell of a write that went around us."""
    if len(begun := _activities(session)) != 1 or opened_by_caller(session):
        return False
    [(connection, done)] = begun
    if connection.engine is not bind or done.kinds or connection.invalidated:
        return False
    # At a stricter level any statement may fail, and a retry would drop such a write.
    level = connection.get_execution_options().get("isolation_level")
    is_plain = (level or connection.default_isolation_level) == "READ COMMITTED"
    return is_plain and not (has_own_translation(connection) or _has_unflushed(session))


def has_run_writes(session: Session, *, settings: bool = True) -> bool:
    transaction = session.get_transaction()
    if transaction is None:
        return False
    if transaction not in _begun:
        return compat.has_connected(transaction)  # it began before the first agent class was mapped
    work = {_Kind.WRITE, _Kind.SAVEPOINT, *([_Kind.SET] if settings else [])}
    begun = _begun[transaction]
    return any(done.kinds & work or _has_work(transaction, on, done) for on, done in begun)


def _has_work(transaction: SessionTransaction, connection: Connection, done: _Activity) -> bool:
    if connection.invalidated:
        return True
    if has_own_translation(connection):
        return True  # a commit would send the caller's next query to another tenant's schema
    if connection.in_nested_transaction() or not compat.commits(transaction, connection):
        return False  # the database would report the writes of the transaction around the session
    try:
        return support_for(connection.dialect).has_written(connection)
    except DBAPIError as error:
        if error.connection_invalidated and _Kind.CALL not in done.kinds:
            return False  # it had only read, so nothing is lost
        raise


def has_own_translation(connection: Connection) -> bool:
    return bool(translation_of(connection) != translation_of(connection.engine))


def translation_of(bind: Connection | Engine) -> Any:
    return bind.get_execution_options().get("schema_translate_map")


def commit_without_expiring(session: Session) -> None:
    """The caller asked for no commit, so its objects must stay loaded."""
    expire, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expire
