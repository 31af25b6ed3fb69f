"""Where a row's messages lie: in its document, or in its history table."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from sqlalchemy import Executable

from ..errors import InputError, StateError
from ..formats import open_column
from ..sql.history import to_entry
from ..sql.tables import Key
from ..state.document import Document, reading, to_text
from ..state.entry import Entry
from ..state.query import Query
from .schema import AgentSchema
from .statements import Statements
from .transactions import Transactions

log = logging.getLogger("sa_agent")

#: Past this many characters a turn's cost is mostly rewriting the column.
LARGE = 1_000_000

_advised: WeakSet[AgentSchema] = WeakSet()


class Shelf:
    def __init__(self, schema: AgentSchema, transactions: Transactions) -> None:
        self._schema = schema
        self._history = schema.history
        self._transactions = transactions

    def open(self, text: str | None, label: str) -> Document:
        document = open_column(text, label)
        if document.in_table and self._history is None:
            raise StateError(
                f'The messages of {label} are in a history table. Set history="table", or run '
                "the migration that moves them back. Nothing was changed."
            )
        return document

    def select(self, key: Key, document: Document, query: Query, label: str) -> list[Entry]:
        # Rows under a document that does not claim them were left by a deleted row with this key.
        if not (self._history and document.in_table):
            return query.apply(document.messages)
        # A turn may have added to the table since the document was read.
        stored = replace(query, before=document.seq + 1) if query.before is None else query
        unsaved = [entry for entry in document.messages if query.matches(entry)]
        if unsaved:
            limit = None if query.limit is None else query.limit + query.offset
            stored = replace(stored, limit=limit, offset=0)
        bounds: dict[str, Any] = {"after": stored.after, "before": stored.before}
        if stored.limit and not document.dropped and stored == Query(**bounds, limit=stored.limit):
            statement, key = self._history.window, {**key, **bounds, "most": stored.limit}
        else:
            statement = self._history.statement(stored, document.dropped)
        result = self._transactions.connection().execute(self._transactions.fresh(statement), key)
        names = list(result.keys())
        rows = [dict(zip(names, row, strict=True)) for row in result.all()]
        with reading(label):
            entries = sorted([*map(to_entry, rows), *unsaved], key=lambda entry: entry.seq)
        return query.apply(entries) if unsaved else entries

    def count(self, key: Key, document: Document, query: Query) -> int:
        found = len(query.apply(document.messages))
        if self._history and document.in_table:
            found += self._history.count(self._transactions.connection(), key, query)
        return found

    def save(
        self,
        key: Key,
        document: Document,
        label: str,
        statements: Statements,
        write: Callable[[Executable, dict[str, Any]], None],
    ) -> tuple[dict[str, Any], str]:
        """Write the document through ``write``, and return it as data and as text."""
        history, connection = self._history, self._transactions.connection()
        spans: list[tuple[int, int] | None] = [*document.dropped] if document.in_table else [None]
        rows = [history.to_row(key, entry) for entry in document.messages] if history else []
        entries, notes = document.messages, document.notes
        document.dropped, document.notes = [], []
        if history:
            document.messages, document.in_table = [], True
        stored = document.dump()
        text = to_text(stored, label)
        self._check_size(label, [[text], *(row.values() for row in rows)])
        if history is None:
            write(statements.save, {"new_data": text})
            self._advise(label, text)
        elif len(rows) == 1 and not spans and self._transactions.dialect.inserts_from_update:
            assert statements.save_with_message is not None
            message = {f"m_{name}": value for name, value in rows[0].items()}
            write(statements.save_with_message, {"new_data": text, **message})
        else:
            write(statements.save, {"new_data": text})
            for span in spans:
                self._schema.delete_messages(connection, key, span)
            history.insert(connection, rows)
        if passages := self._schema.passages:
            passages.add(connection, key, entries, notes)
        return stored, text

    def _check_size(self, label: str, rows: Iterable[Iterable[Any]]) -> None:
        """MySQL drops the connection on a statement that is too long."""
        for row in rows:
            texts = [value for value in row if isinstance(value, str)]
            if sum(map(len, texts)) < LARGE // 8:
                continue
            limit = self._transactions.dialect.statement_limit(self._transactions.connection())
            if limit is None:
                return
            size = sum(len(t.encode()) + sum(map(t.count, "\"'\\\n\r")) for t in texts) + 4096
            if size > limit:
                raise InputError(
                    f"Saving {label} takes a statement of {size:,} bytes, and the server's "
                    f'max_allowed_packet is {limit:,}. Raise that, or use history="table".'
                )

    def _advise(self, label: str, text: str) -> None:
        if len(text) > LARGE and self._schema not in _advised:
            _advised.add(self._schema)
            log.warning(
                'The conversation of %s is past 1 MB, all rewritten at each step. history="table" '
                "makes a turn cost the same at any length; `sa-agent migration` moves the rows.",
                label,
            )
