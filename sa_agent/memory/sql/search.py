"""A row's recall index: finding candidates in SQL, for `memory.ranking` to order."""

from __future__ import annotations

import heapq
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Row,
    Select,
    Text,
    and_,
    case,
    cast,
    func,
    or_,
    select,
    tuple_,
)

from ...sql.history import to_entry
from ...sql.tables import key_values
from ...state.encoding import unpack
from ..ranking import SPEAKER_BOOST, Corpus, Spot, fuse
from ..search import MESSAGE, SUMMARY, Hit, Search, Vector
from ..terms import query_terms, terms_of
from .owner import Owner
from .passages import Passages, is_indexed
from .similarity import Comparison

#: Up to this many passages, reading them is quicker than the full-text index, which has every
#: owner's.
READ_UP_TO = 2000
_CANDIDATES = 200


class RowIndex:
    def __init__(self, passages: Passages, owner: Owner) -> None:
        self._passages = passages
        self._tables = passages.tables
        self._c = passages.tables.passages.c
        self._owner = owner
        self._transactions = owner.transactions
        self._key_end = 3 + len(passages.tables.parent_key)

    def search(self, search: Search) -> list[Hit]:
        with self._transactions.run(write=False):
            return self._search(search)

    def unembedded(self, embedder: str, **page: Any) -> list[tuple[int, str]]:
        with self._transactions.run(write=False):
            connection, key = self._transactions.connection(), self._transactions.key
            return self._passages.unembedded(connection, key, embedder, **page)

    def put_vectors(self, vectors: dict[int, list[Vector]]) -> None:
        with self._transactions.run():
            self._passages.put_vectors(self._transactions.connection(), vectors)
            self._transactions.wrote = True

    def index_missing(self, after: int, limit: int) -> tuple[int, int] | None:
        connection, key = self._transactions.connection(), self._transactions.key
        entries = self._passages.index_missing(connection, key, after, limit)
        if not entries:
            return None
        self._transactions.wrote = True
        return sum(map(is_indexed, entries)), entries[-1].seq

    def _search(self, search: Search) -> list[Hit]:
        connection, terms = self._transactions.connection(), query_terms(search.text)
        places = select(self._c.id, self._c.kind, self._c.seq, *self._tables.parent_key)
        places = places.where(*self._scope(search))
        wanted = 2 * search.k + 10  # some neighbours will turn out not to exist

        corpus, candidates = self._by_words(places, terms, max(wanted, _CANDIDATES))
        scores = corpus.scores((self._spot(row), row.terms, row.length) for row in candidates)
        if search.vector is not None and corpus.size:
            comparison = Comparison(connection, self._tables, places, self._spot, search.vector)
            meaning = comparison.run(corpus.size, [row.id for row in candidates], wanted)
            scores = fuse(scores, meaning, corpus.size)

        best = heapq.nlargest(wanted, scores, key=scores.__getitem__)
        hits = [_boosted(hit, terms) for hit in self._hits(places, {s: scores[s] for s in best})]
        hits.sort(key=lambda hit: (hit.score, hit.created_at), reverse=True)
        floor = search.min_score
        return [hit for hit in hits if floor is None or hit.score >= floor][: search.k]

    def _scope(self, search: Search) -> list[ColumnElement[bool]]:
        c, parent = self._c, self._tables.parent_key
        values = key_values(parent, self._transactions.key)
        this_row = and_(*(c[name] == value for name, value in values.items()))
        owner = self._owner.value() if search.whole_owner else None
        rows = self._owner.this_row() if owner is None else self._owner.rows(owner)
        conditions: list[Any] = [tuple_(*parent).in_(rows)]
        if search.kinds is not None:
            conditions.append(c.kind.in_(sorted(search.kinds)))
        if search.since is not None:
            conditions.append(c.created_at >= search.since)
        if search.until is not None:
            conditions.append(c.created_at < search.until)
        if search.shown_from is not None:
            shown = or_(c.kind == SUMMARY, and_(c.kind == MESSAGE, c.seq >= search.shown_from))
            conditions.append(~and_(this_row, shown))
        return conditions

    def _by_words(
        self, places: Select[Any], terms: Sequence[str], limit: int
    ) -> tuple[Corpus, Sequence[Row[Any]]]:
        """How rare each term is here, which no database's own ranking knows, and who has them."""
        c, connection = self._c, self._transactions.connection()
        dialect, passages = self._transactions.dialect, self._tables.passages
        totals = places.with_only_columns(func.count(c.id), func.avg(c.length))
        size, mean_length = connection.execute(totals).one()
        corpus = Corpus(size, float(mean_length or 1), {})
        if not (size and terms):
            return corpus, []
        candidates = places.add_columns(cast(c.terms, Text).label("terms"), c.length)
        if size <= READ_UP_TO:
            rows = connection.execute(candidates.where(dialect.holds_any(passages, terms))).all()
            texts = [row.terms for row in rows]
            holding = {term: sum(term in text for text in texts) for term in terms}
            return replace(corpus, holding=holding), rows
        matches = dialect.matches_any(passages, terms, self._transactions.has_run_writes)
        holds = {term: dialect.holds_term(passages, term) for term in terms}
        counts = places.with_only_columns(*(func.count(case((holds[t], 1))) for t in terms))
        found = connection.execute(counts.where(matches)).one()
        corpus = replace(corpus, holding=dict(zip(terms, found, strict=True)))
        # The best by BM25, were no word repeated.
        weights = (case((holds[t], corpus.rarity(t)), else_=0.0) for t in terms)
        rough = reduce(add, weights) / (1 + corpus.length_penalty(c.length))
        best = candidates.where(matches).order_by(rough.desc(), c.id.desc())
        return corpus, connection.execute(best.limit(limit)).all()

    def _spot(self, row: Any) -> Spot:
        """From a row that starts with the id, the kind, the seq and the parent's key."""
        return (row[3 : self._key_end], row[2]) if row[1] == MESSAGE else (None, row[0])

    def _hits(self, places: Select[Any], scores: dict[Spot, float]) -> list[Hit]:
        c, parent, history = self._c, self._tables.parent_key, self._passages.history
        said = [(*row, seq) for row, seq in scores if row is not None]
        noted = [id for row, id in scores if row is None]
        connection, hits = self._transactions.connection(), []
        if said:
            names = [column.name for column in history.text_columns]
            query = (
                places.add_columns(*history.text_columns)
                .join(history.table, self._passages.is_message)
                .where(tuple_(*parent, c.seq).in_(said))
            )
            for row in connection.execute(query):
                fields = dict(zip(names, row[-len(names) :], strict=True))
                message = to_entry(fields).message()
                found = message.text, MESSAGE, scores[self._spot(row)], message, message.metadata
                hits.append(Hit(*found, message.created_at, self._row_key(row)))
        if noted:
            query = places.add_columns(c.text, c["metadata"], c.created_at).where(c.id.in_(noted))
            for row in connection.execute(query):
                text, metadata = json.loads(row.text), unpack(row.metadata) or {}
                score, key = scores[self._spot(row)], self._row_key(row)
                hits.append(Hit(text, row.kind, score, None, metadata, row.created_at, key))
        return hits

    def _row_key(self, row: Row[Any]) -> Any:
        key = tuple(row[3 : self._key_end])
        return key[0] if len(key) == 1 else key


def _boosted(hit: Hit, terms: Sequence[str]) -> Hit:
    speaker = hit.message and hit.message.role != "tool" and hit.message.name
    named = speaker and hit.score > 0 and not set(terms_of(speaker)).isdisjoint(terms)
    return replace(hit, score=hit.score * SPEAKER_BOOST) if named else hit
