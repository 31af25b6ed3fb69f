"""One search of the recall index, from its scope to its hits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Row, Text, and_, cast, or_

from ...sql.expressions import among, contains
from ...sql.history import to_entry
from ...sql.tables import has_key
from ...state.encoding import unpack
from ..notes import without_key
from ..ranking import reading
from ..ranking.corpus import Spot
from ..ranking.matches import Matches, closeness
from ..ranking.order import Ranked, ranked
from ..ranking.shortlist import shortlist
from ..search import MESSAGE, SUMMARY, Found, Hit, Search
from .candidates import Candidates
from .owner import Owner
from .passages import Passages
from .places import Places
from .similarity import Comparison

#: How many texts are read beyond those asked for, and how often, if copies leave too few.
_SHORTLIST, _ROUNDS = 25, 4
# Each may be in another row, and SQLite takes no 1,000 alternatives.
_AT_ONCE = 200
_PLAIN = re.compile(r"[\w .@-]+", re.ASCII)


class OneSearch:
    def __init__(self, passages: Passages, owner: Owner, search: Search) -> None:
        self._passages = passages
        self._tables = tables = passages.tables
        self._c = tables.passages.c
        self._search = search
        self._transactions = owner.transactions
        self._connection = owner.transactions.connection()
        rows = owner.searched() if search.whole_owner else owner.this_row()
        self._places = Places(tables, rows, self._filters(search))
        if search.metadata:
            self._places.narrow(self._has_metadata())
        self._rows: dict[Spot, Row[Any]] = {}

    def run(self) -> list[Found]:
        search, question = self._search, self._search.question
        candidates = Candidates(self._transactions, self._tables, self._places)
        if not (corpus := candidates.corpus).size:
            return []
        every = corpus.days if question.periods else ()
        days = {day: fit for day in every if (fit := closeness(question, day))}
        wanted = search.k + _SHORTLIST
        passages, meaning = candidates.find(question, days, wanted), None
        if search.vector is not None:
            compare = Comparison(self._connection, self._tables, self._places, search.vector)
            meaning = compare.run(corpus.size, candidates.rows.keys(), wanted)
        matches = Matches(question, corpus, passages, candidates.holding, days, meaning)
        best = shortlist(matches, wanted * _ROUNDS)
        texts: list[reading.Text] = []
        order: list[Ranked] = []
        for _ in range(_ROUNDS):
            if len(order) < search.k and (spots := list(islice(best, wanted))):
                texts += self._read(spots)
                order = ranked(texts, matches)
        return [self._found(each) for each in islice(filter(self._is_enough, order), search.k)]

    def _is_enough(self, hit: Ranked) -> bool:
        floor = self._search.min_score
        return (floor is None or hit.score >= floor) and hit.relevance >= self._search.min_relevance

    def _filters(self, search: Search) -> list[ColumnElement[bool]]:
        c, parent = self._c, self._tables.parent_key
        conditions: list[Any] = []
        if search.kinds is not None:
            conditions.append(c.kind.in_(sorted(search.kinds)))
        if search.since is not None:
            conditions.append(c.created_at >= search.since)
        if search.until is not None:
            conditions.append(c.created_at < search.until)
        if search.shown_from is not None:
            this_row = has_key(parent, self._transactions.key.values())
            shown = or_(c.kind == SUMMARY, and_(c.kind == MESSAGE, c.seq >= search.shown_from))
            conditions.append(~and_(this_row, shown))
        return conditions

    def _has_metadata(self) -> ColumnElement[bool]:
        """Python compares, since no two databases have the same JSON equality or paths."""
        c, history, wanted = self._c, self._passages.history.table, self._search.metadata
        plain = [x for pair in wanted.items() for x in pair if isinstance(x, str)]
        ids = []
        for column, query in (
            (c["metadata"], self._places.query),
            (history.c["metadata"], self._places.query.join(history, self._passages.is_message)),
        ):
            may_have = (contains(cast(column, Text), x) for x in plain if _PLAIN.fullmatch(x))
            query = query.with_only_columns(c.id, column).where(column.is_not(None), *may_have)
            rows = self._connection.execute(query)
            ids += [id for id, held in rows if self._search.accepts(unpack(held) or {})]
        return among(c.id, ids)

    def _read(self, spots: Sequence[Spot]) -> Iterator[reading.Text]:
        c, history = self._c, self._passages.history
        languages, places = self._search.languages, self._places.query.add_columns(c.length)
        of_messages = [spot for spot in spots if spot > 0]
        for start in range(0, len(of_messages), _AT_ONCE):
            said = of_messages[start : start + _AT_ONCE]
            query = (
                places.add_columns(self._passages.follows_a_question, *history.text_columns)
                .join(history.table, self._passages.is_message)
                .where(self._places.at(said))
            )
            for row in self._connection.execute(query).all():
                self._rows[spot := self._places.spot(row)] = row
                told = row.text, row.role, row.name, row.created_at, row.length, bool(row.follows)
                yield reading.Text(spot, *told, languages)
        if noted := [-spot for spot in spots if spot < 0]:
            query = places.add_columns(c.text, c["metadata"], c.created_at).where(c.id.in_(noted))
            for row in self._connection.execute(query).all():
                self._rows[spot := self._places.spot(row)] = row
                told = json.loads(row.text), row.kind, None, row.created_at, row.length, False
                yield reading.Text(spot, *told, languages)

    def _found(self, hit: Ranked) -> Found:
        row = self._rows[hit.spot]
        key = self._places.key(row)
        message, note_key = None, None
        if row.kind == MESSAGE:
            names = [column.name for column in self._passages.history.text_columns]
            message = to_entry(dict(zip(names, row[-len(names) :], strict=True))).message()
            text, metadata = message.text, message.metadata
        else:
            text = json.loads(row.text)
            metadata, note_key = without_key(unpack(row.metadata) or {}, row.id)
        return Found(
            row.id,
            Hit(
                *(text, row.kind, hit.score, message, metadata, row.created_at),
                row_key=key[0] if len(key) == 1 else key,
                relevance=hit.relevance,
                note_key=None if row.kind == SUMMARY else note_key,
            ),
        )
