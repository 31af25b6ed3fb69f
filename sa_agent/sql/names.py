"""The names of what an agent adds, which must fit wherever the app's own table does.

A model is mapped before any database is known, and a revision runs on all of them, so no table's
name can depend on the database. Stored schemas rely on each rule here.
"""

from __future__ import annotations

from hashlib import sha256

from sqlalchemy import Dialect, Table
from sqlalchemy.schema import conv

from . import full_names

MESSAGES, FACTS = "_agent_messages", "_agent_facts"
PASSAGES, VECTORS = "_agent_passages", "_agent_vectors"
QUEUE = "_agent_queue"

#: The key in the ``Table.info`` of an app's table whose own tables' names are never shortened.
FULL_NAMES = "sa_agent_full_names"

_POSTGRESQL_BYTES, _MYSQL_CHARACTERS = 63, 64
#: With the hash, this leaves room in the names of a shortened table's indexes.
_KEPT_BYTES = 25


def child_name(parent: Table, suffix: str) -> str:
    """The name of one of the agent's tables."""
    full, *shortened = possible_names(parent.name, suffix)
    if not shortened or parent.info.get(FULL_NAMES):
        return full
    full_names.follow(shortened[0], full, parent.schema)
    return shortened[0]


def possible_names(parent: str, suffix: str) -> list[str]:
    """The full name, and then the shortened one if some database needs that."""
    full = parent + suffix
    too_long = len(parent.encode()) <= _POSTGRESQL_BYTES < len(full.encode()) or (
        len(parent) <= _MYSQL_CHARACTERS < len(full)
    )
    return [full, _shortened(parent) + suffix] if too_long else [full]


def name_on(table: str, prefix: str, suffix: str = "", dialect: Dialect | None = None) -> conv:
    """The name of an index or a constraint. ``dialect`` is given if only that one gets it."""
    name = f"{prefix}{table}{suffix}"
    # SQLAlchemy shortens a conv for each database, but it counts characters, and PostgreSQL bytes.
    rendered = name if len(name) <= _POSTGRESQL_BYTES else f"{name[: _POSTGRESQL_BYTES - 8]}_hash"
    counts_bytes = dialect is None or dialect.name == "postgresql"
    if counts_bytes and len(rendered.encode()) > _POSTGRESQL_BYTES:
        return conv(prefix + _shortened(table + suffix))
    return conv(name)


def as_postgresql_cuts(name: str) -> str:
    return _cut(name, _POSTGRESQL_BYTES)


def _shortened(name: str) -> str:
    return f"{_cut(name, _KEPT_BYTES)}_{sha256(name.encode()).hexdigest()[:8]}"


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")
