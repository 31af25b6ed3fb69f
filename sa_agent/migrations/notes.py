"""A comment in each generated file that says what an agent's column has on PostgreSQL.

SQLite and MariaDB cannot show whether a column is JSONB or has a GIN index, nor which sizes of
vector are indexed, and no database shows whose the facts are. A revision learns that from the
newest note in the revisions before it.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from alembic.script import ScriptDirectory
from sqlalchemy import Column, Dialect, Table
from sqlalchemy.dialects import postgresql

from ..memory.sql.tables import owner_column
from ..orm.schema import AgentSchema
from .ops import OperationGroup, Templated

POSTGRESQL: Dialect = postgresql.dialect()  # type: ignore[no-untyped-call]


def kind_of(column: Column[Any], dialect: Dialect) -> str:
    """JSON, JSONB or TEXT."""
    name = column.type.compile(dialect)
    return name if name in ("JSON", "JSONB") else "TEXT"


def subject_of(schema: AgentSchema) -> str:
    return f"{schema.table.fullname}.{schema.data.name}"


def note(schema: AgentSchema) -> OperationGroup:
    facts = [kind_of(schema.data, POSTGRESQL)]
    if schema.gin_index is not None:
        facts.append(str(schema.gin_index.name))
    if schema.history:
        facts.append(schema.history.table.name)
    if schema.facts is not None:
        facts.append(f"{schema.facts.name} (by {owner_column(schema.facts).name})")
    if schema.passages and (vectors := schema.passages.tables.vectors) is not None:
        sizes = " ".join(map(str, schema.passages.tables.indexed_sizes))
        facts.append(f"{vectors.name} (HNSW for {sizes or 'none'})")
    if schema.queue:
        facts.append(schema.queue.table.name)
    return OperationGroup([Templated("note", subject_of(schema), facts=facts)], undo=[])


def last_noted(script: ScriptDirectory | None, schema: AgentSchema) -> list[str] | None:
    found = _newest(script, f"{re.escape(subject_of(schema))} now has (.+)")
    return None if found is None else found.strip().split(", ")


def noted_owner(script: ScriptDirectory | None, parent: Table, facts: str) -> str | None:
    return _detail(script, parent, facts, "by")


def noted_sizes(script: ScriptDirectory | None, parent: Table, vectors: str) -> list[int] | None:
    found = _detail(script, parent, vectors, "HNSW for")
    return None if found is None else [int(word) for word in found.split() if word.isdigit()]


def _detail(script: ScriptDirectory | None, parent: Table, table: str, lead: str) -> str | None:
    name, own = re.escape(parent.fullname), re.escape(table)
    return _newest(script, rf"{name}\..+ now has .*, {own} \({lead} (.+?)\)")


def _newest(script: ScriptDirectory | None, pattern: str) -> str | None:
    for revision in script.walk_revisions() if script else ():
        source = Path(revision.path).read_text(encoding="utf-8", errors="replace")
        if found := re.search(f"# sa_agent: on PostgreSQL, {pattern}", source):
            return found[1]
    return None
