"""Keeping the recall index in step with a row's messages, summaries and notes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    bindparam,
    case,
    delete,
    exists,
    insert,
    or_,
    select,
    update,
)

from ...sql.dialects import support_for
from ...sql.expressions import contains
from ...sql.history import HistoryTable, to_entry
from ...sql.tables import Key, by_key, key_values
from ...state.cipher import Cipher
from ...state.codec import opened_entry
from ...state.encoding import reading
from ...state.entry import Entry
from ...state.fact import Note
from ...state.query import Query
from ...state.withholding import unquotable
from ..notes import key_in, stored_metadata
from ..search import MESSAGE, SUMMARY, Vector
from ..text import keyed
from ..text.passage import index_entry, version
from ..text.question import QUESTION_MARKS
from . import texts
from .tables import RecallTables
from .texts import Text

# Their results only echo what is stored already, or say nothing.
_UNINDEXED_TOOLS = ("recall", "remember", "forget", "final_result")
_BATCH = 1000


def is_indexed(entry: Entry) -> bool:
    echo = entry.name in _UNINDEXED_TOOLS and (entry.role == "tool" or "outcome" in entry.marks)
    is_gone = entry.superseded or "redacted" in entry.marks
    return (
        bool(entry.text.strip()) and not (echo or is_gone) and unquotable(entry) in (None, "files")
    )


class Passages:
    def __init__(self, tables: RecallTables, history: HistoryTable) -> None:
        self.tables = tables
        self.history = history
        self.mine = by_key(tables.parent_key)

    @cached_property
    def is_message(self) -> ColumnElement[bool]:
        """Joins a passage to its message."""
        ours, theirs = self.tables.passages.c, self.history.table.c
        pairs = zip(self.tables.parent_key, self.history.parent_key, strict=True)
        return and_(*(a == b for a, b in pairs), ours.seq == theirs.seq, ours.kind == MESSAGE)

    @cached_property
    def texts(self) -> Select[Any]:
        return texts.query(self.tables, self.history, self.is_message)

    @cached_property
    def follows_a_question(self) -> ColumnElement[bool]:
        """Of a passage's message: whether someone asked something in the one before."""
        before = self.history.table.alias()
        same_row = (before.c[column.name] == column for column in self.tables.parent_key)
        # A subquery that gives a value is looked up by key, where EXISTS may be planned as a scan.
        asks = or_(*(contains(before.c.text, mark) for mark in QUESTION_MARKS))
        return (
            select(case((asks, 1), else_=0))
            .where(*same_row, before.c.seq == self.tables.passages.c.seq - 1)
            .where(before.c.role != "tool")
            .scalar_subquery()
            .label("follows")
        )

    def add(
        self,
        connection: Connection,
        key: Key,
        cipher: Cipher,
        entries: Sequence[Entry],
        notes: Sequence[Note] = (),
        replaced: Sequence[int] = (),
    ) -> None:
        passages = self.tables.passages
        if any(note.kind == SUMMARY for note in notes):  # each takes in the one before
            self._delete(connection, key, passages.c.kind == SUMMARY)
        if replaced:
            self._delete(connection, key, passages.c.id.in_(replaced))
        held = [
            Text(0, MESSAGE, e.seq, e.created_at, e.role, e.name, e.text, {})
            for e in entries
            if is_indexed(e)
        ]
        held += [
            Text(0, n.kind, n.seq, n.created_at, n.kind, None, n.text, stored_metadata(n))
            for n in notes
            if n.text
        ]
        mine, about = key_values(self.tables.parent_key, key), ("seq", "kind", "created_at")
        rows = [
            mine | {name: getattr(each, name) for name in about} | self._indexed(each, cipher)
            for each in held
        ]
        for start in range(0, len(rows), _BATCH):
            connection.execute(insert(passages), rows[start : start + _BATCH])

    def _indexed(self, held: Text, cipher: Cipher) -> dict[str, Any]:
        note_key, languages = key_in(held.metadata), self.tables.languages
        terms, length = index_entry(held.text, held.source, held.name, note_key, languages)
        stored = texts.to_store(held, cipher)
        return {"terms": keyed.to_store(terms, cipher), "length": length, **stored}

    def delete(self, connection: Connection, key: Key, span: tuple[int, int] | None = None) -> None:
        """Those of some messages, or without a span all, notes too."""
        within = [self.tables.passages.c.seq.between(*span)] if span else []
        self._delete(connection, key, *within)

    def _delete(self, connection: Connection, key: Key, *conditions: Any) -> None:
        passages, vectors = self.tables.passages, self.tables.vectors
        if vectors is not None and not support_for(connection.dialect).cascades:
            doomed = select(passages.c.id).where(self.mine, *conditions)
            connection.execute(delete(vectors).where(vectors.c.passage_id.in_(doomed)), key)
        connection.execute(delete(passages).where(self.mine, *conditions), key)

    def index_missing(
        self, connection: Connection, key: Key, cipher: Cipher, after: int, limit: int
    ) -> list[Entry]:
        """Index the next messages that have no passage, and return them."""
        entries = self.missing(connection, key, cipher, after, limit)
        self.add(connection, key, cipher, entries)
        return entries

    def missing(
        self, connection: Connection, key: Key, cipher: Cipher, after: int, limit: int
    ) -> list[Entry]:
        query = Query(after=after, limit=limit, oldest=True, with_files=False)
        lacking = self.history.statement(query).where(~exists().where(self.is_message))
        rows = connection.execute(lacking, key).mappings().all()
        with reading(cipher.label()):
            return [opened_entry(to_entry(row), cipher) for row in rows]

    def is_outdated(self, connection: Connection) -> ColumnElement[bool]:
        """Of passages whose terms other rules or languages made."""
        current = [version(self.tables.languages)]
        return ~support_for(connection.dialect).holds_any(self.tables.passages, current)

    def index_anew(
        self,
        connection: Connection,
        key: Key,
        cipher: Cipher,
        which: ColumnElement[bool],
        after: int,
        limit: int,
    ) -> list[int]:
        """Write the next of these passages again, and return their ids. Their vectors stay."""
        passages, dialect = self.tables.passages, support_for(connection.dialect)
        c = passages.c
        query = self.texts.where(self.mine, c.id > after, which).order_by(c.id).limit(limit)
        rows = [
            {"passage": row.id, **self._indexed(texts.read(row, cipher), cipher)}
            for row in connection.execute(query, key).all()
        ]
        if rows:
            with dialect.changing_terms(connection, passages, [row["passage"] for row in rows]):
                connection.execute(update(passages).where(c.id == bindparam("passage")), rows)
        return [row["passage"] for row in rows]

    def unembedded(
        self,
        connection: Connection,
        key: Key,
        cipher: Cipher,
        embedders: list[str],
        *,
        dimensions: int | None,
        after: int,
        latest: int | None,
        limit: int,
    ) -> list[tuple[int, str]]:
        passages, vectors, messages = self.tables.passages, self.tables.vectors, self.history.table
        assert vectors is not None
        embedded = [vectors.c.passage_id == passages.c.id, vectors.c.embedder.in_(embedders)]
        if dimensions is not None:
            embedded.append(vectors.c.dimensions == dimensions)
        query = (
            self.texts.where(self.mine, passages.c.id > after, ~exists().where(*embedded))
            .order_by(passages.c.id)
            .limit(limit)
        )
        if latest is not None:
            last = select(messages.c.seq).where(by_key(self.history.parent_key))
            newest = connection.scalar(last.order_by(messages.c.seq.desc()).limit(1), key) or 0
            query = query.where((passages.c.seq > newest - latest) | passages.c.seq.is_(None))
        found = [texts.read(row, cipher) for row in connection.execute(query, key).all()]
        return [(t.id, f"{t.name}: {t.text}" if t.name else t.text) for t in found]

    def put_vectors(self, connection: Connection, made: dict[int, list[Vector]]) -> None:
        passages, vectors = self.tables.passages, self.tables.vectors
        assert vectors is not None
        # Locked, so that none is deleted meanwhile and no rival embeds it too. Without row
        # locks the DELETE takes one, and so it must come before the read that counts.
        present = select(passages.c.id).where(passages.c.id.in_(made)).order_by(passages.c.id)
        connection.execute(present.with_for_update())
        old = vectors.c.passage_id.in_(made)
        locks_rows = support_for(connection.dialect).locks_rows
        if not locks_rows or connection.scalar(select(exists().where(old))):
            connection.execute(delete(vectors).where(old))
        rows = [
            {
                "passage_id": id,
                "chunk": chunk,
                "embedder": vector.embedder,
                "dimensions": len(vector.values),
                "embedding": vector.values or [0],  # pgvector has no empty one
            }
            for id in connection.scalars(present.with_for_update()).all()
            for chunk, vector in enumerate(made[id])
        ]
        if rows:
            connection.execute(insert(vectors), rows)
