"""The tables of shared facts and of recall, and their search indexes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Dialect,
    ForeignKeyConstraint,
    Index,
    Integer,
    String,
    Table,
    event,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import conv

from ...config import Recall
from ...sql.tables import child_table, parent_key
from ...sql.types import MYSQL, Embedding, UtcDateTime, data_type, long_text, terms_type

#: The sizes that get an HNSW index when the model names none. An unused one stays empty.
USUAL_DIMENSIONS = (384, 768, 1024, 1536, 3072)
CREATE_EXTENSION = "CREATE EXTENSION IF NOT EXISTS vector"
_MOST_INDEXED_DIMENSIONS = 4000
_OF = "sa_agent_owner"
_ID = BigInteger().with_variant(Integer(), "sqlite")
_KIND = String(50).with_variant(mysql.VARCHAR(50, charset="utf8mb4"), *MYSQL)


def facts_table(parent: Table, owner: Column[Any]) -> Table:
    """``<table>_agent_facts``. Where the owner is a foreign key, its facts go when it does."""
    name = f"{parent.name}_agent_facts"
    targets = [key.target_fullname for key in owner.foreign_keys if stands_alone(key)]
    return child_table(
        parent,
        name,
        Column("owner", owner.type, primary_key=True, autoincrement=False, info={_OF: owner}),
        Column("digest", String(32), primary_key=True),
        Column("name", long_text(), nullable=False),
        Column("value", long_text(), nullable=False),
        Column("metadata", data_type("auto")),
        Column("created_at", UtcDateTime, nullable=False),
        Column("updated_at", UtcDateTime, nullable=False),
        Column("expires_at", UtcDateTime),
        *(
            ForeignKeyConstraint(["owner"], [target], conv(f"fk_{name}"), ondelete="CASCADE")
            for target in targets[:1]
        ),
    )


def owner_column(facts: Table) -> Column[Any]:
    """The app's column whose values key the facts."""
    column: Column[Any] = facts.c.owner.info[_OF]
    return column


def stands_alone(key: Any) -> bool:
    return len(key.constraint.columns) == 1


@dataclass(frozen=True)
class SearchIndex:
    """An index that only one kind of database has, and that SQLAlchemy cannot describe to all."""

    #: What it shows as when reflected: an index, or on SQLite a table and its shadow tables.
    name: str
    create: tuple[str, ...]
    drop: tuple[str, ...]


def terms_index(table: str, schema: str | None, dialect: Dialect) -> SearchIndex:
    if dialect.name == "sqlite":
        return _fts5(table, _prefix(schema, dialect), dialect.identifier_preparer.quote)
    name, target = _names(table, schema, dialect, "terms")
    if dialect.name in MYSQL:
        create = f"CREATE FULLTEXT INDEX {name} ON {target} (terms)"
    else:
        create = f"CREATE INDEX {name} ON {target} USING gin (terms)"
    return SearchIndex(name.strip('"`'), (create,), drop=())  # it goes with its table


def hnsw_index(table: str, schema: str | None, dialect: Dialect, size: int) -> SearchIndex:
    name, target = _names(table, schema, dialect, f"hnsw_{size}")
    create = (
        f"CREATE INDEX IF NOT EXISTS {name} ON {target} USING hnsw "
        f"((CAST(embedding AS halfvec({size}))) halfvec_cosine_ops) WHERE dimensions = {size}"
    )
    drop = f"DROP INDEX IF EXISTS {_prefix(schema, dialect)}{name}"
    return SearchIndex(name.strip('"'), (create,), (drop,))


def _fts5(table: str, prefix: str, quote: Callable[[str], str]) -> SearchIndex:
    name = f"{table}_fts"
    fts, passages = quote(name), quote(table)
    added, removed = (prefix + quote(f"{name}_{when}") for when in ("add", "remove"))
    create = (
        f"CREATE VIRTUAL TABLE {prefix}{fts} USING fts5"
        f"(terms, content={passages}, content_rowid=id, detail=none, columnsize=0)",
        f"CREATE TRIGGER {added} AFTER INSERT ON {passages} BEGIN "
        f"INSERT INTO {fts} (rowid, terms) VALUES (new.id, new.terms); END",
        f"CREATE TRIGGER {removed} AFTER DELETE ON {passages} BEGIN "
        f"INSERT INTO {fts} ({fts}, rowid, terms) VALUES ('delete', old.id, old.terms); END",
    )
    # The triggers belong to the passages table, and go with that.
    return SearchIndex(name, create, (f"DROP TABLE IF EXISTS {prefix}{fts}",))


def _names(table: str, schema: str | None, dialect: Dialect, suffix: str) -> tuple[str, str]:
    """An index's and its table's, as SQL."""
    preparer = dialect.identifier_preparer
    index = preparer.format_index(Index(conv(f"ix_{table}_{suffix}")))
    return index, _prefix(schema, dialect) + preparer.quote(table)


def _prefix(schema: str | None, dialect: Dialect) -> str:
    return f"{dialect.identifier_preparer.quote_schema(schema)}." if schema else ""


class RecallTables:
    """``<table>_agent_passages``, and with an embedder ``<table>_agent_vectors``."""

    def __init__(self, parent: Table, key: Sequence[Column[Any]], recall: Recall) -> None:
        name = f"{parent.name}_agent_passages"
        self.parent_key, to_parent = parent_key(name, key)
        self.passages = child_table(
            parent,
            name,
            Column("id", _ID, primary_key=True),
            *self.parent_key,
            Column("seq", Integer),
            Column("kind", _KIND, nullable=False),
            Column("created_at", UtcDateTime, nullable=False),
            Column("length", Integer, nullable=False),
            Column("terms", terms_type(), nullable=False),
            # A message's text and metadata stay in the history table.
            Column("text", long_text()),
            Column("metadata", data_type("auto")),
            to_parent,
            sqlite_autoincrement=True,  # a vector must never meet a later passage with its id
        )
        Index(conv(f"ix_{name}_seq"), *self.parent_key, self.passages.c.seq)
        self.dimensions = (recall.dimensions,) if recall.dimensions else USUAL_DIMENSIONS
        self.vectors = None if recall.embedder is None else self._vectors(parent)
        for table in self.tables:
            event.listen(table, "after_create", self._create_indexes)
            event.listen(table, "before_drop", self._drop_indexes)

    def _vectors(self, parent: Table) -> Table:
        name = f"{parent.name}_agent_vectors"
        table = child_table(
            parent,
            name,
            Column("passage_id", _ID, primary_key=True, autoincrement=False),
            Column("chunk", Integer, primary_key=True, autoincrement=False),
            Column("embedder", String(150), nullable=False),
            Column("dimensions", Integer, nullable=False),
            Column("embedding", Embedding, nullable=False),
            ForeignKeyConstraint(
                ["passage_id"], [self.passages.c.id], conv(f"fk_{name}"), ondelete="CASCADE"
            ),
        )
        event.listen(table, "before_create", _create_extension)
        return table

    @property
    def tables(self) -> list[Table]:
        return [self.passages] if self.vectors is None else [self.passages, self.vectors]

    @property
    def fts_name(self) -> str:
        return f"{self.passages.name}_fts"

    @property
    def indexed_sizes(self) -> list[int]:
        return [size for size in self.dimensions if size <= _MOST_INDEXED_DIMENSIONS]

    def search_indexes(
        self, table: Table, dialect: Dialect, schema: str | None = None
    ) -> list[SearchIndex]:
        """Those of one of the two tables, in one database's SQL."""
        schema = schema or table.schema
        if table is self.passages:
            return [terms_index(table.name, schema, dialect)]
        sizes = self.indexed_sizes if dialect.name == "postgresql" else ()
        return [hnsw_index(table.name, schema, dialect, size) for size in sizes]

    def _create_indexes(self, table: Table, connection: Connection, **_: Any) -> None:
        schema = connection.schema_for_object(table)
        for index in self.search_indexes(table, connection.dialect, schema):
            for statement in index.create:
                connection.exec_driver_sql(statement)

    def _drop_indexes(self, table: Table, connection: Connection, **_: Any) -> None:
        if connection.dialect.name == "sqlite" and table is self.passages:  # others go with it
            schema = connection.schema_for_object(table)
            [index] = self.search_indexes(table, connection.dialect, schema)
            for statement in index.drop:
                connection.exec_driver_sql(statement)


def _create_extension(table: Table, connection: Connection, **_: Any) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(CREATE_EXTENSION)
