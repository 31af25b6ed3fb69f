"""Whose transaction it is: the caller's, which a turn joins, or nobody's, which it may commit.

Session events miss Core statements, and connection events slow every transaction of the app.
So one dialect-level hook counts the statements that are not plain reads, and ``after_begin``
notes where that count stood.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from ..sql import compat
from ..sql.dialects import support_for

_WRITES = "sa_agent.writes"
_READ = re.compile(r"(?:\s|\(|/\*.*?\*/|--.*?\n)*+(SELECT|WITH|SHOW|PRAGMA|BEGIN)\b", re.I | re.S)
_WRITE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|FOR (?:KEY )?SHARE|SHARE MODE)\b", re.I)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`")
_CACHED_LENGTH = 20_000

_begun: WeakKeyDictionary[SessionTransaction, list[tuple[Connection, int]]] = WeakKeyDictionary()


def _is_read(statement: str) -> bool:
    return bool(_READ.match(statement)) and not _WRITE.search(_QUOTED.sub("", statement))


_is_known_read = lru_cache(maxsize=2048)(_is_read)


def count_write(cursor: Any, statement: str, parameters: Any, context: Any) -> None:
    is_read = _is_known_read if len(statement) < _CACHED_LENGTH else _is_read
    if context is not None and not is_read(statement):
        info = context.root_connection.info
        info[_WRITES] = info.get(_WRITES, 0) + 1


def count_write_without_parameters(cursor: Any, statement: str, context: Any) -> None:
    count_write(cursor, statement, None, context)


def note_begin(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    if transaction.parent is None:
        _begun.setdefault(transaction, []).append((connection, connection.info.get(_WRITES, 0)))


def opened_by_caller(session: Session) -> bool:
    transaction = session.get_transaction()
    return transaction is not None and (
        transaction.origin is not SessionTransactionOrigin.AUTOBEGIN
        or session.in_nested_transaction()
    )


def is_callers(session: Session) -> bool:
    return opened_by_caller(session) or holds_callers_work(session)


def holds_callers_work(session: Session) -> bool:
    unflushed = session.new or session.deleted or any(map(session.is_modified, session.dirty))
    return bool(unflushed) or has_run_writes(session)


def has_run_writes(session: Session) -> bool:
    transaction = session.get_transaction()
    if transaction is None:
        return False
    if transaction not in _begun:
        return compat.has_connected(transaction)  # it began before the first agent class was mapped
    return any(_has_work(transaction, *begun) for begun in _begun[transaction])


def _has_work(transaction: SessionTransaction, connection: Connection, writes: int) -> bool:
    if connection.invalidated or connection.info.get(_WRITES, 0) != writes:
        return True
    if translation_of(connection) != translation_of(connection.engine):
        return True  # a commit would send the caller's next query to another tenant's schema
    if connection.in_nested_transaction() or not compat.commits(transaction, connection):
        return False  # the database would report the writes of the transaction around the session
    return support_for(connection.dialect).has_written(connection)


def translation_of(bind: Connection | Engine) -> Any:
    return bind.get_execution_options().get("schema_translate_map")


def commit_without_expiring(session: Session) -> None:
    """The caller asked for no commit, so its objects must stay loaded."""
    expire, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expire
