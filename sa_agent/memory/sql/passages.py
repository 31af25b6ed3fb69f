"""Keeping the recall index in step with a row's messages, summaries and notes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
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
from ...state.encoding import dumps, pack, unpack
from ...state.entry import Entry
from ...state.fact import Note
from ...state.query import Query
from ...state.withholding import unquotable
from ..notes import stored_metadata, without_key
from ..search import MESSAGE, SUMMARY, Vector
from ..text.passage import index_entry, version
from ..text.question import QUESTION_MARKS
from .tables import RecallTables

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
        entries: Sequence[Entry],
        notes: Sequence[Note] = (),
        replaced: Sequence[int] = (),
    ) -> None:
        passages = self.tables.passages
        if any(note.kind == SUMMARY for note in notes):  # each takes in the one before
            self._delete(connection, key, passages.c.kind == SUMMARY)
        if replaced:
            self._delete(connection, key, passages.c.id.in_(replaced))
        rows = [
            self._row(key, Note(entry.text, MESSAGE, {}, entry.created_at, entry.seq), entry)
            for entry in entries
            if is_indexed(entry)
        ]
        rows += [{**self._row(key, n, None), "text": dumps(n.text)} for n in notes if n.text]
        for start in range(0, len(rows), _BATCH):
            connection.execute(insert(passages), rows[start : start + _BATCH])

    def _row(self, key: Key, note: Note, entry: Entry | None) -> dict[str, Any]:
        kind, name = (entry.role, entry.name) if entry else (note.kind, None)
        terms, length = index_entry(note.text, kind, name, note.key, self.tables.languages)
        return {
            **key_values(self.tables.parent_key, key),
            "seq": note.seq,
            "kind": note.kind,
            "created_at": note.created_at,
            "length": length,
            "terms": terms,
            "text": None,
            "metadata": pack(stored_metadata(note), ordered=False) or None,
        }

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
        self, connection: Connection, key: Key, after: int, limit: int
    ) -> list[Entry]:
        """Index the next messages that have no passage, and return them."""
        query = Query(after=after, limit=limit, oldest=True, with_files=False)
        lacking = self.history.statement(query).where(~exists().where(self.is_message))
        entries = [to_entry(row) for row in connection.execute(lacking, key).mappings()]
        self.add(connection, key, entries)
        return entries

    def index_outdated(self, connection: Connection, key: Key, after: int, limit: int) -> list[int]:
        """Give the next passages new terms, and return their ids. Their vectors stay."""
        passages, messages = self.tables.passages, self.history.table
        languages = self.tables.languages
        c, dialect = passages.c, support_for(connection.dialect)
        query = (
            select(c.id, c.kind, c.text, c["metadata"], *messages.c["role", "name", "text"])
            .select_from(passages.outerjoin(messages, self.is_message))
            .where(self.mine, c.id > after, ~dialect.holds_any(passages, [version(languages)]))
            .order_by(c.id)
            .limit(limit)
        )
        rows = []
        for id, kind, own, metadata, role, name, said in connection.execute(query, key).all():
            note_key = without_key(unpack(metadata) or {}, id)[1] if own else None
            text = json.loads(own) if own else said or ""
            terms, length = index_entry(text, role or kind, name, note_key, languages)
            rows.append({"passage": id, "terms": terms, "length": length})
        if rows:
            with dialect.changing_terms(connection, passages, [row["passage"] for row in rows]):
                connection.execute(update(passages).where(c.id == bindparam("passage")), rows)
        return [row["passage"] for row in rows]

    def unembedded(
        self,
        connection: Connection,
        key: Key,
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
            select(passages.c.id, passages.c.text, messages.c.name, messages.c.text)
            .select_from(passages.outerjoin(messages, self.is_message))
            .where(self.mine, passages.c.id > after, ~exists().where(*embedded))
            .order_by(passages.c.id)
            .limit(limit)
        )
        if latest is not None:
            last = select(messages.c.seq).where(by_key(self.history.parent_key))
            newest = connection.scalar(last.order_by(messages.c.seq.desc()).limit(1), key) or 0
            query = query.where((passages.c.seq > newest - latest) | passages.c.seq.is_(None))
        return [
            (id, json.loads(own) if own else f"{speaker}: {said}" if speaker else said)
            for id, own, speaker, said in connection.execute(query, key)
        ]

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
