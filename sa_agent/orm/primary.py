"""Keeping a turn off replicas: a session's own ``get_bind`` says where a write would go."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import ClauseElement, Connection, Engine, Table, inspect, table, update
from sqlalchemy.orm import Mapper, Session
from sqlalchemy.sql import visitors

from ..sql import compat

#: For SQL text, which must go to the default database and not to the agent's.
_NO_TABLE = table("unknown")


def primary_of(session: Session, mapper: Mapper[Any]) -> Engine | Connection:
    if not _routes(session):
        return session.get_bind(mapper=mapper)
    return _for_writing(session, session.get_bind, mapper)


def pin(session: Session) -> Callable[[], object]:
    """Send all of the session's queries to a primary, until the result is called."""
    if not _routes(session):
        return lambda: None
    attributes = vars(session)
    own = attributes.get("get_bind")
    attributes["get_bind"] = partial(_for_writing, session, session.get_bind)
    return partial(attributes.update, get_bind=own) if own else partial(attributes.pop, "get_bind")


def _routes(session: Session) -> bool:
    return getattr(session.get_bind, "__func__", None) is not Session.get_bind


def _for_writing(
    session: Session,
    get_bind: Callable[..., Engine | Connection],
    /,
    mapper: Any = None,
    clause: ClauseElement | None = None,
    **options: Any,
) -> Engine | Connection:
    """Routers know a write by its statement or by a flush, so this shows them both."""
    source = clause if mapper is None else inspect(mapper).local_table
    tables = (item for item in visitors.iterate(source) if isinstance(item, Table))
    written = next(tables, _NO_TABLE)
    with compat.as_if_flushing(session):
        return get_bind(mapper=mapper, clause=update(written), **options)
