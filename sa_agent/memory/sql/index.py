"""A row's recall index. Each method is a transaction, unless it is for use within a change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select, tuple_

from ...state.entry import Entry
from ...state.fact import Note
from ..notes import id_in, without_key
from ..search import Found, Search, Vector
from ..text.keyed import Lookup
from ..text.passage import key_term
from . import quotes, texts
from .owner import Owner, siblings
from .passages import Passages, is_indexed
from .search import OneSearch

_PAGE = 200


class RowIndex:
    def __init__(self, passages: Passages, owner: Owner) -> None:
        self._passages = passages
        self._owner = owner
        self._transactions = owner.transactions
        self._cipher = owner.cipher

    def search(self, search: Search) -> list[Found]:
        with self._transactions.run(write=False):
            return OneSearch(self._passages, self._owner, search).run()

    def unembedded(self, embedders: list[str], **page: Any) -> list[tuple[int, str]]:
        with self._transactions.run(write=False):
            connection, key = self._transactions.connection(), self._transactions.key
            return self._passages.unembedded(connection, key, self._cipher, embedders, **page)

    def put_vectors(self, vectors: dict[int, list[Vector]]) -> None:
        with self._transactions.run():
            self._passages.put_vectors(self._transactions.connection(), vectors)
            self._transactions.wrote = True

    def is_behind(self) -> bool:
        with self._transactions.run(write=False):
            connection, key, after = self._transactions.connection(), self._transactions.key, 0
            while page := self._passages.missing(connection, key, self._cipher, after, _PAGE):
                if any(map(is_indexed, page)):
                    return True
                after = page[-1].seq
        return False

    def index_missing(self, after: int, limit: int) -> tuple[int, int] | None:
        connection, key = self._transactions.connection(), self._transactions.key
        entries = self._passages.index_missing(connection, key, self._cipher, after, limit)
        if not entries:
            return None
        self._transactions.wrote = True
        return sum(map(is_indexed, entries)), entries[-1].seq

    def index_outdated(self, after: int, limit: int) -> tuple[int, int] | None:
        connection, key = self._transactions.connection(), self._transactions.key
        which = self._passages.is_outdated(connection)
        ids = self._passages.index_anew(connection, key, self._cipher, which, after, limit)
        self._transactions.wrote |= bool(ids)
        return (len(ids), ids[-1]) if ids else None

    def has_note(self, key: str) -> bool:
        return bool(self._notes_with(key))

    def add(self, entries: Sequence[Entry], notes: Sequence[Note]) -> None:
        """Within a change."""
        names = (note.key for note in notes if note.key and note.replaces)
        replaced = [id for name in names for id in self._notes_with(name)]
        connection, key = self._transactions.connection(), self._transactions.key
        self._passages.add(connection, key, self._cipher, entries, notes, replaced)

    def _notes_with(self, key: str) -> list[int]:
        transactions, tables, cipher = self._transactions, self._passages.tables, self._cipher
        c, term = tables.passages.c, [key_term(key)]
        terms = Lookup(term, cipher, cipher.key_ids).stored(term)
        # One that is under a missing key may be it too, and reading that raises.
        may_be = transactions.dialect.holds_any(tables.passages, terms)
        may_be |= tables.key_id.not_in(sorted(cipher.key_ids))
        if (id := id_in(key)) is not None:
            may_be |= c.id == id
        notes = select(c.id, c.kind, c.created_at, *texts.own_columns(tables))
        query = transactions.fresh(notes.where(self._passages.mine, c.seq.is_(None), may_be))
        rows = transactions.connection().execute(query, transactions.key).all()
        return [
            row.id for row in rows if without_key(texts.noted(row, cipher)[1], row.id)[1] == key
        ]

    def require_keys(self) -> None:
        """Within a change: ``StateError`` if a search of the owner's rows would raise one."""
        tables = self._passages.tables
        is_owners = tuple_(*tables.parent_key).in_(self._owner.searched())
        query = select(tables.key_id, *tables.parent_key).where(is_owners).distinct()
        for key_id, *key in self._transactions.connection().execute(query).all():
            self._cipher.of_row(key).require(key_id)

    def with_quotes(self, entries: list[Entry]) -> list[Entry]:
        """Within a reader or a change."""
        return quotes.filled(entries, self._passages, self._owner)

    def link_quotes(self, *, whole_owner: bool) -> None:
        owner, transactions = self._owner, self._transactions
        connection = transactions.connection()
        _, rows = siblings(connection, owner.source, owner.key, owner.column, transactions.key)
        holders = rows if whole_owner else owner.this_row()
        transactions.wrote |= quotes.link(connection, self._passages, holders, rows)
