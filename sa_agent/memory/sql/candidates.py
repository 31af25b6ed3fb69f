"""Which passages a query's words and dates lead to, for `memory.ranking` to order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any

from sqlalchemy import ColumnElement, Executable, Text, case, cast, func, or_

from ...sql.expressions import StartOfDay
from ...state.cipher import CLEAR, Cipher
from ..ranking.corpus import Corpus, Passage, Sitting, rarity
from ..search import MESSAGE
from ..text.keyed import Lookup
from ..text.passage import ASKS, as_searched
from ..text.question import Question, Word
from .owner import RowTransactions
from .places import Places
from .tables import RecallTables

#: Up to this many passages, reading them is quicker than the full-text index, which has every
#: owner's.
READ_UP_TO = 2000
_CANDIDATES = 200
_MOST_RANGES = 100
# How the terms of a question begin, which PostgreSQL quotes.
_ASKS = (ASKS, f"'{ASKS}")


class Candidates:
    def __init__(
        self, transactions: RowTransactions, tables: RecallTables, places: Places, cipher: Cipher
    ) -> None:
        self._transactions = transactions
        self._tables = tables
        self._places = places
        self._c = tables.passages.c
        self._terms = cast(self._c.terms, Text)
        self._cipher = cipher
        #: Of the keys that the passages' terms are under.
        self.key_ids: set[str] = set()
        self.corpus = Corpus(self._sittings())
        self._query = places.query.add_columns(self._c.created_at, self._c.length, self._terms)
        #: How many passages have each word, if not all of those were read.
        self.holding: dict[Word, int] | None = None
        self.rows: dict[int, Any] = {}

    def _all(self, query: Executable) -> Sequence[Any]:
        return self._transactions.connection().execute(query).all()

    def _sittings(self) -> list[Sitting]:
        c = self._c
        groups = (self._tables.key_id, c.kind, StartOfDay(c.created_at), *self._tables.parent_key)
        totals = func.min(c.seq), func.max(c.seq), func.count(), func.sum(c.length)
        query = self._places.query.with_only_columns(*totals, *groups).group_by(*groups)
        sittings: dict[tuple[Any, ...], Sitting] = {}
        for first, last, size, length, key_id, kind, day, *key in self._all(query):
            if key_id not in self.key_ids:
                self._cipher.of_row(key).require(key_id)  # or its words would match nothing
                self.key_ids.add(key_id)
            start = self._places.of_message(tuple(key), 0) if kind == MESSAGE else None
            first, last = (start + first, start + last) if start else (0, 0)
            held = sittings.setdefault((kind, day, *key), Sitting(day.date(), first, last, 0, 0))
            held.first, held.last = min(held.first, first), max(held.last, last)
            held.size, held.length = held.size + size, held.length + int(length)
        self._places.name_rows({each[2:] for each in sittings})
        return list(sittings.values())

    def find(self, question: Question, days: Mapping[date, float], wanted: int) -> list[Passage]:
        dialect, passages = self._transactions.dialect, self._tables.passages
        key_ids = {*self.key_ids, *self._cipher.newest_ids}
        lookup = Lookup(question.terms, self._cipher, key_ids)
        if self.corpus.size > READ_UP_TO:
            self._by_index(question, lookup, days, max(wanted, _CANDIDATES))
        else:
            holds = dialect.holds_any(passages, lookup.stored(question.terms))
            self._take(self._query.where(or_(holds, *self._on(days))))
        plain = str if key_ids == {CLEAR} else lookup.plain
        return [
            Passage(
                self._places.spot(row),
                row[-3].date(),
                row[-2],
                *as_searched(plain(row[-1]), row[-3]),
            )
            for row in self.rows.values()
        ]

    def _take(self, query: Executable) -> Sequence[Any]:
        rows = self._all(query)
        self.rows.update((row[0], row) for row in rows)
        return rows

    def _by_index(
        self, question: Question, lookup: Lookup, days: Mapping[date, float], limit: int
    ) -> None:
        """With how rare each word is here, which no database's own ranking knows."""
        c, transactions, passages = self._c, self._transactions, self._tables.passages
        dialect, corpus = transactions.dialect, self.corpus
        terms = lookup.stored(question.terms)
        matches = dialect.matches_any(passages, terms, transactions.has_run_writes)
        holds = {word: dialect.holds_any(passages, lookup.stored(word)) for word in question.words}
        counts = self._places.query.with_only_columns(
            *(func.count(case((h, 1))) for h in holds.values())
        )
        self.holding = dict(zip(holds, self._all(counts.where(matches))[0], strict=True))
        # The best by BM25, were no word repeated. An identifier outweighs any length.
        weight = {word: rarity(count, corpus.size) for word, count in self.holding.items()}
        rough = reduce(add, (case((holds[word], weight[word]), else_=0.0) for word in holds))
        order = [(rough / (1 + corpus.length_penalty(c.length))).desc(), c.id.desc()]
        if rare := [word for word in question.wholes if self.holding[word] < limit / 2]:
            order.insert(0, case((or_(*map(holds.__getitem__, rare)), 0), else_=1))
        best = self._query.order_by(*order).limit(limit)
        rows = self._take(best.where(matches))
        copies = [terms for terms, n in Counter(row[-1] for row in rows).items() if n > 1]
        if len(rows) == limit and len({row[-1] for row in rows}) < limit / 2:
            self._take(best.where(matches, self._terms.not_in(copies)))
        if len(rows) == limit and sum(row[-1].startswith(_ASKS) for row in rows) > limit / 2:
            self._take(best.where(matches, *(~self._terms.startswith(each) for each in _ASKS)))
        if on_days := self._on(days):
            self._take(best.where(or_(*on_days)))

    def _on(self, days: Mapping[date, float]) -> list[ColumnElement[bool]]:
        """One range for each run of these among the days that have passages."""
        every = self.corpus.days if days else []
        runs = [list(run) for is_named, run in groupby(every, days.__contains__) if is_named]
        return [self._tables.said_between(run[0], run[-1]) for run in runs[-_MOST_RANGES:]]
