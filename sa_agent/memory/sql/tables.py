"""The tables of shared facts and of recall, and their search indexes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, time
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    ForeignKeyConstraint,
    Index,
    Integer,
    String,
    Table,
    event,
)

from ...config import Recall
from ...sql.dialects import required_support, support_for
from ...sql.dialects.base import SearchIndex
from ...sql.expressions import key_id_in
from ...sql.names import FACTS, PASSAGES, VECTORS, child_name, name_on
from ...sql.tables import child_table, parent_key
from ...sql.types import (
    Embedding,
    UtcDateTime,
    big_id,
    data_type,
    long_text,
    short_text,
    terms_type,
)

#: The sizes that get an HNSW index when the model names none. An unused one stays empty.
USUAL_DIMENSIONS = (384, 768, 1024, 1536, 3072)
_MOST_INDEXED_DIMENSIONS = 4000
_OF = "sa_agent_owner"


def facts_table(parent: Table, owner: Column[Any]) -> Table:
    """``<table>_agent_facts``. Where the owner is a foreign key, its facts go when it does."""
    name = child_name(parent, FACTS)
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
            ForeignKeyConstraint(["owner"], [target], name_on(name, "fk_"), ondelete="CASCADE")
            for target in targets[:1]
        ),
    )


def owner_column(facts: Table) -> Column[Any]:
    """The app's column whose values key the facts."""
    column: Column[Any] = facts.c.owner.info[_OF]
    return column


def stands_alone(key: Any) -> bool:
    return len(key.constraint.columns) == 1


class RecallTables:
    """``<table>_agent_passages``, and with an embedder ``<table>_agent_vectors``."""

    def __init__(self, parent: Table, key: Sequence[Column[Any]], recall: Recall) -> None:
        name = child_name(parent, PASSAGES)
        self.parent_key, to_parent = parent_key(name, key)
        self.passages = child_table(
            parent,
            name,
            Column("id", big_id(), primary_key=True),
            *self.parent_key,
            Column("seq", Integer),
            Column("kind", short_text(50), nullable=False),
            Column("created_at", UtcDateTime, nullable=False),
            Column("length", Integer, nullable=False),
            Column("terms", terms_type(), nullable=False),
            # A message's text and metadata stay in the history table. If its terms are keyed,
            # this has the head of an envelope, which names their key.
            Column("text", long_text()),
            Column("metadata", data_type("auto")),
            to_parent,
            sqlite_autoincrement=True,  # a vector must never meet a later passage with its id
        )
        Index(name_on(name, "ix_", "_seq"), *self.parent_key, self.passages.c.seq)
        self.key_id = key_id_in(self.passages.c.text)
        self.has_tool = recall.tool
        self.languages = tuple(recall.languages)
        self.dimensions = (recall.dimensions,) if recall.dimensions else USUAL_DIMENSIONS
        self.vectors = None if recall.embedder is None else self._vectors(parent)
        #: The embedders for which a search has already warned of another's vectors.
        self.found_stale: set[str] = set()
        event.listen(self.passages, "after_create", _create_terms_index)
        event.listen(self.passages, "before_drop", _drop_terms_index)

    def _vectors(self, parent: Table) -> Table:
        name = child_name(parent, VECTORS)
        table = child_table(
            parent,
            name,
            Column("passage_id", big_id(), primary_key=True, autoincrement=False),
            Column("chunk", Integer, primary_key=True, autoincrement=False),
            Column("embedder", String(150), nullable=False),
            Column("dimensions", Integer, nullable=False),
            Column("embedding", Embedding, nullable=False),
            ForeignKeyConstraint(
                ["passage_id"], [self.passages.c.id], name_on(name, "fk_"), ondelete="CASCADE"
            ),
        )
        event.listen(table, "before_create", _enable_vectors)
        event.listen(table, "after_create", self._create_vector_indexes)
        return table

    @property
    def tables(self) -> list[Table]:
        return [self.passages] if self.vectors is None else [self.passages, self.vectors]

    def said_between(self, first: date, last: date) -> ColumnElement[bool]:
        """Of passages. Both days count, in UTC."""
        start, end = datetime.combine(first, time.min), datetime.combine(last, time.max)
        return self.passages.c.created_at.between(start, end)

    @property
    def indexed_sizes(self) -> list[int]:
        return [size for size in self.dimensions if size <= _MOST_INDEXED_DIMENSIONS]

    def _create_vector_indexes(self, table: Table, connection: Connection, **_: Any) -> None:
        if vectors := support_for(connection.dialect).vectors:
            schema = connection.schema_for_object(table)
            for size in self.indexed_sizes:
                _run(connection, vectors.index(table.name, schema, size).create)


def _enable_vectors(table: Table, connection: Connection, **_: Any) -> None:
    if vectors := support_for(connection.dialect).vectors:
        _run(connection, [vectors.enable])


def _create_terms_index(table: Table, connection: Connection, **_: Any) -> None:
    _run(connection, _terms_index(table, connection).create)


def _drop_terms_index(table: Table, connection: Connection, **_: Any) -> None:
    _run(connection, _terms_index(table, connection).drop)


def _terms_index(table: Table, connection: Connection) -> SearchIndex:
    schema = connection.schema_for_object(table)
    return required_support(connection.dialect).terms_index(table.name, schema)


def _run(connection: Connection, statements: Sequence[str]) -> None:
    for statement in statements:
        connection.exec_driver_sql(statement)
