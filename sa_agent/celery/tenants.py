"""A key names a row only within its database and schema, so a job carries those too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypedDict

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, sessionmaker

from ..errors import ConfigError
from ..orm.binding import binding_of
from ..orm.callers_work import translation_of
from ..orm.hidden_rows import past_hooks
from ..sql.dialects import required_support

Sessions: TypeAlias = Callable[[], Session]
#: A ``schema_translate_map``, a ``search_path``, or None for what the sessions have anyway.
Named: TypeAlias = Mapping[str | None, str | None] | str | None


class Tenant(TypedDict, total=False):
    database: str
    #: Pairs, since None is no key in JSON.
    schemas: list[tuple[str | None, str | None]]
    search_path: str


def of_row(session: Session, model: type, sessions: Sessions) -> Tenant | None:
    """None where ``sessions`` plainly reach the same row."""
    connection = past_hooks(session, binding_of(model).mapper)
    database, path = required_support(connection.dialect).whereabouts(connection)
    schemas = translation_of(connection) or {}
    theirs = sessions.kw.get("bind") if isinstance(sessions, sessionmaker) else None
    if theirs is not None and not (path or schemas or translation_of(theirs)):
        name = theirs.engine.url.database or ""
        if database in (name, os.path.realpath(name)):
            return None
    tenant = Tenant(database=database, schemas=list(schemas.items()))
    return tenant | {"search_path": path} if path else tenant


def named(tenant: Named) -> Tenant | None:
    if isinstance(tenant, Mapping):
        return Tenant(schemas=list(tenant.items()))
    if not isinstance(tenant, str | None):
        raise ConfigError(f"tenants must give schema_translate_maps or search paths: {tenant!r}.")
    return None if tenant is None else Tenant(search_path=tenant)


@contextmanager
def session_of(tenant: Tenant | None, model: type, sessions: Sessions) -> Iterator[Session]:
    def enter(session: Session, transaction: Any, connection: Connection) -> None:
        assert tenant is not None
        if "schemas" in tenant:
            connection.execution_options(schema_translate_map=dict(tenant["schemas"]) or None)
        if "search_path" in tenant:
            required_support(connection.dialect).search_in(connection, tenant["search_path"])

    with sessions() as session:
        if tenant is None:
            yield session
            return
        session.commit()  # a transaction that is open already would miss the hook
        event.listen(session, "after_begin", enter)
        try:
            _check_database(tenant, past_hooks(session, binding_of(model).mapper))
            yield session
        finally:
            event.remove(session, "after_begin", enter)


def _check_database(tenant: Tenant, connection: Connection) -> None:
    if "database" not in tenant:
        return
    ours, _ = required_support(connection.dialect).whereabouts(connection)
    if tenant["database"] != ours:
        raise ConfigError(
            f"This job's row is in the database {tenant['database']}, and the worker's sessions "
            f"reach {ours}. Give each database an AgentJobs with its own name=."
        )
