"""One search of the recall index, from its scope to its hits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, Text, and_, cast, or_, select

from ...sql.expressions import among, contains
from ...sql.history import metadata_in, to_entry, unsealed
from ...sql.tables import has_key
from ...state.cipher import CLEAR, Cipher
from ...state.codec import opened_entry
from ...state.encoding import reading as decoding
from ...state.entry import Entry
from ..notes import without_key
from ..ranking import reading
from ..ranking.corpus import Spot
from ..ranking.matches import Matches, closeness
from ..ranking.order import Ranked, ranked
from ..ranking.shortlist import shortlist
from ..search import MESSAGE, SUMMARY, Found, Hit, Search
from ..text.question import QUESTION_MARKS
from . import texts as stored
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
        self._cipher = owner.cipher
        self._connection = owner.transactions.connection()
        rows = owner.searched() if search.whole_owner else owner.this_row()
        self._places = Places(tables, rows, self._filters(search))
        if search.metadata:
            self._places.narrow(self._has_metadata())
        self._rows: dict[Spot, Row[Any]] = {}

    def run(self) -> list[Found]:
        search, question = self._search, self._search.question
        candidates = Candidates(self._transactions, self._tables, self._places, self._cipher)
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
        c, history, wanted = self._c, self._passages.history, self._search.metadata
        plain = [x for pair in wanted.items() for x in pair if isinstance(x, str)]

        def may_have(column: Any, key_id: ColumnElement[str]) -> ColumnElement[bool]:
            holds = (contains(cast(column, Text), x) for x in plain if _PLAIN.fullmatch(x))
            return and_(column.is_not(None), *holds) | (key_id != CLEAR)

        notes = self._notes().where(c.kind != MESSAGE, may_have(c["metadata"], self._tables.key_id))
        ids = [row.id for row in self._all(notes) if self._search.accepts(self._noted(row)[1])]
        messages = (
            self._places.query.add_columns(*history.said[1:])
            .join(history.table, self._passages.is_message)
            .where(may_have(history.table.c["metadata"], history.key_id))
        )
        held = ((row.id, metadata_in(row, self._cipher_of(row))) for row in self._all(messages))
        return among(c.id, [*ids, *(id for id, each in held if self._search.accepts(each))])

    def _all(self, query: Select[Any]) -> Sequence[Row[Any]]:
        return self._connection.execute(query).all()

    def _cipher_of(self, row: Row[Any]) -> Cipher:
        return self._cipher.of_row(self._places.key(row))

    def _notes(self) -> Select[Any]:
        c = self._c
        return self._places.query.add_columns(
            c.length, c.created_at, *stored.own_columns(self._tables)
        )

    def _noted(self, row: Row[Any]) -> tuple[str, dict[str, Any]]:
        return stored.noted(row, self._cipher_of(row))

    def _entry(self, row: Row[Any]) -> Entry:
        names = [column.name for column in self._passages.history.text_columns]
        with decoding(self._cipher.label()):
            entry = to_entry(dict(zip(names, row[-len(names) :], strict=True)))
            return opened_entry(entry, self._cipher_of(row))

    def _read(self, spots: Sequence[Spot]) -> Iterator[reading.Text]:
        c, history, languages = self._c, self._passages.history, self._search.languages
        of_messages = [spot for spot in spots if spot > 0]
        for start in range(0, len(of_messages), _AT_ONCE):
            these = self._places.at(of_messages[start : start + _AT_ONCE])
            more = c.length, self._passages.follows_a_question, history.key_id.label("key_id")
            query = self._places.query.add_columns(*more, *history.text_columns)
            answers = self._after_encrypted_questions(these)
            for row in self._all(query.join(history.table, self._passages.is_message).where(these)):
                self._rows[spot := self._places.spot(row)] = row
                said = row if row.key_id == CLEAR else self._entry(row)
                follows = bool(row.follows) or spot in answers
                told = said.text, row.role, said.name, row.created_at, row.length, follows
                yield reading.Text(spot, *told, languages)
        if noted := [-spot for spot in spots if spot < 0]:
            for row in self._all(self._notes().where(c.id.in_(noted))):
                self._rows[spot := self._places.spot(row)] = row
                told = self._noted(row)[0], row.kind, None, row.created_at, row.length, False
                yield reading.Text(spot, *told, languages)

    def _after_encrypted_questions(self, these: ColumnElement[bool]) -> set[Spot]:
        """What `Passages.follows_a_question` cannot see."""
        if not self._cipher.has_keys:
            return set()
        history = self._passages.history
        before = history.table.c
        same_row = (
            a == b for a, b in zip(history.parent_key, self._tables.parent_key, strict=True)
        )
        query = (
            select(*self._tables.parent_key, *history.said)
            .join_from(
                self._tables.passages, history.table, and_(*same_row, before.seq == self._c.seq - 1)
            )
            .where(these, self._c.kind == MESSAGE, before.role != "tool", history.key_id != CLEAR)
        )
        found = set()
        for row in self._all(query):
            key = tuple(row[: len(history.parent_key)])
            text = (unsealed(row, self._cipher.of_row(key)) or {}).get("text", "")
            if any(mark in text for mark in QUESTION_MARKS):
                found.add(self._places.of_message(key, row.seq + 1))
        return found

    def _found(self, hit: Ranked) -> Found:
        row = self._rows[hit.spot]
        key = self._places.key(row)
        message, note_key = None, None
        if row.kind == MESSAGE:
            message = self._entry(row).message()
            text, metadata = message.text, message.metadata
        else:
            text, metadata = self._noted(row)
            metadata, note_key = without_key(metadata, row.id)
        return Found(
            row.id,
            Hit(
                *(text, row.kind, hit.score, message, metadata, row.created_at),
                row_key=key[0] if len(key) == 1 else key,
                relevance=hit.relevance,
                note_key=None if row.kind == SUMMARY else note_key,
            ),
        )
