"""Looking up the texts that stored ``recall`` results refer to. See `state.quotes`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select, tuple_, update

from ...sql.expressions import among, contains
from ...sql.history import to_entry
from ...sql.tables import by_key, key_parameters
from ...state import quotes
from ...state.cipher import CLEAR, Cipher
from ...state.entry import Entry
from ...state.quotes import Quote, Source
from . import texts
from .owner import Owner
from .passages import Passages
from .texts import Text

_GONE = Source(0, "", 0, 0)


def filled(entries: list[Entry], passages: Passages, owner: Owner) -> list[Entry]:
    """With the texts that are still there, and that a search by this row could still find."""
    sources = [source for e in entries if e.marks for source in quotes.sources_of(e) if source]
    if not sources:
        return entries
    wanted = among(passages.tables.passages.c.id, {source.passage_id for source in sources})
    connection = owner.transactions.connection()
    found = _texts(connection, passages, owner.cipher, owner.searched(), wanted)
    by_source = {(each.id, each.created_at.isoformat()): each for each in found}

    def find(source: Source) -> Quote | None:
        if (held := by_source.get(source[:2])) is None:
            return None
        excerpt = held.text[source.start : source.end]
        return quotes.quote(held.created_at, held.name or held.source, excerpt)

    return [quotes.looked_up(entry, find) for entry in entries]


def link(
    connection: Connection, passages: Passages, holders: Select[Any], sources: Select[Any]
) -> bool:
    """Turn results that were stored with their texts into references. True if there were any.

    ``holders`` and ``sources`` select the keys of the rows that have them, and that they quote.
    It reads only what is in the clear, so it takes no key.
    """
    history = passages.history
    c = history.table.c

    @cache
    def texts_of(day: date) -> list[Text]:
        tables = passages.tables
        which = tables.said_between(day, day), tables.key_id == CLEAR, history.key_id == CLEAR
        return list(_texts(connection, passages, Cipher(lambda: "a quoted text"), sources, *which))

    def source_of(day: date, excerpt: str) -> Source | None:
        for held in texts_of(day):
            if (start := held.text.replace("\x00", "\ufffd").find(excerpt)) >= 0:
                return Source(held.id, held.created_at.isoformat(), start, start + len(excerpt))
        # Without our tool, it may be an app's own of that name, which quotes something else.
        return _GONE if passages.tables.has_tool else None

    query = select(history.table).where(
        tuple_(*history.parent_key).in_(holders),
        c.name == "recall",
        contains(c.text, quotes.START),
        ~contains(c.detail, '"quotes"'),
    )
    linked = False
    for row in connection.execute(query).mappings().all():
        entry = to_entry(row)
        if any(found := [source_of(*each) for each in _excerpts(entry.text)]):
            key = key_parameters([row[column.name] for column in history.parent_key])
            new = history.to_row(key, quotes.with_sources(entry, found))
            # Its row's lease is not ours, so it may have been redacted since it was read.
            still = by_key(history.parent_key), c.seq == entry.seq, c.detail == row["detail"]
            change = update(history.table).values(text=new["text"], detail=new["detail"])
            connection.execute(change.where(*still), key)
            linked = True
    return linked


def without_copies(entry: Entry) -> Entry:
    """For one that is to be encrypted, where `link` could not find them."""
    is_result = entry.name == "recall" and not quotes.sources_of(entry)
    found = _excerpts(entry.text) if is_result else []
    return quotes.with_sources(entry, [_GONE] * len(found)) if found else entry


def _excerpts(result: str) -> list[tuple[date, str]]:
    """None, if an app's own tool of that name gave it."""
    with suppress(ValueError, TypeError, AttributeError):
        held = json.loads(result[result.rindex(quotes.START) :])
        if all(each.keys() == {"date", "from", "text"} for each in held):
            return [
                (date.fromisoformat(q["date"]), q["text"].replace("\x00", "\ufffd")) for q in held
            ]
    return []


def _texts(
    connection: Connection,
    passages: Passages,
    cipher: Cipher,
    rows: Select[Any],
    *which: ColumnElement[bool],
) -> Iterator[Text]:
    parent_key = passages.tables.parent_key
    query = passages.texts.where(tuple_(*parent_key).in_(rows), *which)
    for row in connection.execute(query.order_by(passages.tables.passages.c.id)).all():
        yield texts.read(row, cipher.of_row(row[: len(parent_key)]))
