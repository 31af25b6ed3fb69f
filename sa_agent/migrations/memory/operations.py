"""The operations that create and drop the tables of facts and recall, on any database."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from alembic.operations.ops import CreateIndexOp, CreateTableOp, DropTableOp, MigrateOperation
from sqlalchemy import Dialect, Table
from sqlalchemy.dialects import mysql, postgresql, sqlite

from ...sql.dialects import support_for
from ...sql.dialects.base import SearchIndex
from ...sql.dialects.postgresql import PgVectorSupport
from ...sql.names import FACTS, PASSAGES, QUEUE, VECTORS
from ...sql.types import MYSQL
from ..ops import Templated

# With named parameters, no percent sign in a name is doubled.
_POSTGRESQL: Dialect = postgresql.dialect(paramstyle="named")  # type: ignore[no-untyped-call]
_MYSQL: Dialect = mysql.dialect(paramstyle="named")
_SQLITE: Dialect = sqlite.dialect(paramstyle="named")
_DIALECTS = (_POSTGRESQL, _MYSQL, _SQLITE)
_PGVECTOR = PgVectorSupport(_POSTGRESQL)

_LOSSES = {
    FACTS: "This deletes the facts of every owner.",
    PASSAGES: "This deletes the notes, which are kept nowhere else. The messages stay.",
    QUEUE: "This deletes the prompts that are still queued, timers too.",
}


def create(table: Table, sizes: Collection[int] = ()) -> list[MigrateOperation]:
    """``sizes`` are those of the vectors to index."""
    indexes = sorted(table.indexes, key=lambda index: str(index.name))
    ops = [CreateTableOp.from_table(table), *map(CreateIndexOp.from_index, indexes)]
    if table.name.endswith(PASSAGES):
        on = {d.name: _terms_index(table, d).create for d in _DIALECTS}
        return [*ops, _sql("add_search_index", table, **on)]
    if table.name.endswith(VECTORS):
        extension = _sql("add_extension", table, postgresql=[_PGVECTOR.enable])
        vector_type = Templated("vector_type", table.fullname)
        return [extension, vector_type, *ops, *resize(table, (), sizes)]
    return ops


def drop(table: Table) -> list[MigrateOperation]:
    ops: list[MigrateOperation] = [
        comment(table, loss) for suffix, loss in _LOSSES.items() if table.name.endswith(suffix)
    ]
    ops.append(DropTableOp(table.name, schema=table.schema))
    if table.name.endswith(PASSAGES):
        fts = _terms_index(table, _SQLITE)
        ops.append(_sql("remove_search_index", table, sqlite=fts.drop))
    return ops


def resize(vectors: Table, old: Collection[int], new: Collection[int]) -> list[MigrateOperation]:
    """From the HNSW indexes for some sizes of vector to those for others."""
    statements: list[str] = []
    for size in sorted({*old} ^ {*new}, key=lambda size: (size in new, size)):
        index = _PGVECTOR.index(vectors.name, vectors.schema, size)
        statements += index.create if size in new else index.drop
    return [_sql("index_vectors", vectors, postgresql=statements)] if statements else []


def restore_triggers(passages: Table) -> MigrateOperation:
    _, *triggers = _terms_index(passages, _SQLITE).create
    return _sql("add_search_index", passages, sqlite=triggers)


def reindex_advice(table: Table, model: str | None) -> MigrateOperation:
    verb = "embed" if table.name.endswith(VECTORS) else "index"
    command = f"sa-agent reindex {model or 'MODULE:CLASS'}"
    return comment(table, f"Afterwards, run `{command}` to {verb} what is stored already.")


def comment(table: Table, text: str) -> MigrateOperation:
    return Templated("comment", table.fullname, text=text)


def _terms_index(table: Table, dialect: Dialect) -> SearchIndex:
    return support_for(dialect).terms_index(table.name, table.schema)


def _sql(purpose: str, table: Table, **by_dialect: Iterable[str]) -> MigrateOperation:
    branches = [
        # op.execute() would take ":name" for a parameter.
        (f"in {MYSQL}" if name in MYSQL else f"== {name!r}", [s.replace(":", r"\:") for s in sql])
        for name, sql in by_dialect.items()
    ]
    return Templated("execute", f"{table.fullname}: {purpose}", branches=branches)
