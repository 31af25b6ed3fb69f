"""Reading a row's history table, and annotating it, in the transactions of one operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.protocols import no_such_message
from ..sql.history import HistoryTable, to_entry
from ..state.codec import Codec, annotated, is_sealed
from ..state.document import Document
from ..state.encoding import reading
from ..state.entry import Entry
from ..state.query import Query
from .transactions import Transactions


@dataclass
class RowMessages:
    history: HistoryTable
    transactions: Transactions
    codec: Codec
    read: Callable[[], Document]

    def select(self, document: Document, query: Query) -> list[Entry]:
        """With the document's messages that are not in the table yet."""
        transactions, codec = self.transactions, self.codec
        in_sql = codec.for_table(query)
        statement, bounds = self.history.statement_beside(document, in_sql)
        parameters = {**transactions.key, **bounds}
        result = transactions.connection().execute(transactions.fresh(statement), parameters)
        names, rows = list(result.keys()), result.all()
        with reading(transactions.label):
            stored = [to_entry(dict(zip(names, row, strict=True))) for row in rows]
        if not codec.expects(stored):
            self.read()  # a rekey() may have come between the two reads
            if not codec.expects(stored):
                raise codec.cipher.altered()
        unsaved = [entry for entry in document.messages if query.matches(entry)]
        with reading(transactions.label):
            entries = sorted([*map(codec.opened_entry, stored), *unsaved], key=lambda e: e.seq)
        return query.apply(entries) if unsaved or in_sql.contains != query.contains else entries

    def annotate(self, seq: int, metadata: Mapping[str, Any]) -> Entry | None:
        """None if the message must be encrypted first, which takes the lease."""
        transactions, cipher = self.transactions, self.codec.cipher
        connection, key = transactions.connection(), transactions.key
        if (stored := self.history.locked(connection, key, seq)) is None:
            raise no_such_message(transactions.label, seq)
        if not is_sealed(stored) and cipher.encrypts:
            return None
        stored = annotated(stored, metadata, cipher)
        self.history.put_metadata(connection, key, stored)
        return self.codec.opened_entry(stored)
