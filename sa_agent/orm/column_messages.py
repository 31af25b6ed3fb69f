"""The messages in a large column, read from their end and only as far back as they are needed."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..sql.dialects.base import RowMissing
from ..state.cipher import key_id_of
from ..state.codec import Codec
from ..state.document import SEALED, Document, Tail
from ..state.encoding import reading
from ..state.entry import Entry
from ..state.query import LAST_SEQ, Query
from . import sizes
from .statements import Statements
from .transactions import Transactions


@dataclass
class ColumnMessages:
    """As with a history table, the document itself then holds only what the next save writes."""

    statements: Statements
    transactions: Transactions
    codec: Codec
    #: Gives the whole document.
    read: Callable[[], Document]

    def open(self, count: int, size: int) -> Document:
        """With a tail of ``count`` messages; or whole, if it is not plainly one of ours."""
        transactions = self.transactions
        query, most = transactions.as_locked(self.statements.tail), {"most": min(count, LAST_SEQ)}
        found = transactions.connection().execute(query, transactions.key | most).first()
        if found is None:
            raise RowMissing
        with reading(transactions.label):
            head, messages = (json.loads(text or "null") for text in found)
        if not (head and messages) or "sa_agent" not in head or head.get("in_table"):
            return self.read()
        document = self.codec.opened(
            Document.load(head | {"messages": messages}, transactions.label)
        )
        tail = Tail(document.messages, len(messages) < count, size, key_id_of(head.get(SEALED)))
        return replace(document, messages=[], tail=tail)

    def select(self, document: Document, query: Query) -> list[Entry]:
        while True:
            tail = document.tail
            assert tail is not None
            found = query.apply(_with_changes(document, tail))
            if not (more := self._lacking(tail, query, found)):
                return found
            sealing = self.codec.sealing  # which this change may have moved on
            longer = self.open(len(tail.entries) + more, tail.size)
            self.codec.sealing = sealing
            document.tail = longer.tail or replace(tail, entries=longer.messages, is_all=True)

    def _lacking(self, tail: Tail, query: Query, found: list[Entry]) -> int:
        """How many more messages to read, before ``found`` can be taken for the answer."""
        unread = 0 if tail.is_all else max(tail.entries[0].seq - 1 - query.after, 0)  # at most
        if unread and query.key is not None and not self._mentions(query.key):
            return 0
        if not unread or query.limit is None or query.oldest:
            return unread
        if len(found) == query.limit and all(entry.seq >= tail.entries[0].seq for entry in found):
            return 0
        return min(unread, max(query.limit + query.offset, len(tail.entries)))

    def _mentions(self, key: str) -> bool:
        transactions = self.transactions
        query = transactions.as_locked(self.statements.mentions)
        return any(
            transactions.connection().scalar(query, {**transactions.key, "message_key": each})
            for each in filter(None, [key, self.codec.stored_key(key)])
        )

    def prepare_save(self, document: Document) -> None:
        """Make it whole, unless the save has only to add its messages to the stored ones."""
        tail, changes = document.tail, document.changes
        assert tail is not None
        only_adds = not (changes.dropped or changes.rekeyed) and self.codec.writes_as(tail.key_id)
        if not (only_adds and sizes.has_room(self.transactions, document, tail)):
            document.messages, document.tail = self.select(document, Query(superseded=True)), None


def _with_changes(document: Document, tail: Tail) -> list[Entry]:
    if not (dropped := document.changes.dropped):
        return [*tail.entries, *document.messages]
    kept = (e for e in tail.entries if not any(first <= e.seq <= last for first, last in dropped))
    return sorted([*kept, *document.messages], key=lambda entry: entry.seq)
