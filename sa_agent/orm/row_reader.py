"""The half of `RowRepository` that needs no lease: reading a row, and reaching its features."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Row
from sqlalchemy.orm import Session

from ..config import Commit
from ..errors import StateError
from ..formats import open_column
from ..memory.sql.facts import OwnersFacts
from ..memory.sql.owner import Owner
from ..sql.dialects.base import RowMissing
from ..state.cipher import Cipher
from ..state.codec import Codec
from ..state.document import Changes, Document
from ..state.entry import Entry
from ..state.query import Query
from . import hidden_rows
from .binding import Binding
from .column_messages import ColumnMessages
from .row_messages import RowMessages
from .transactions import Transactions

if TYPE_CHECKING:
    from ..memory.sql.index import RowIndex
    from .encryption.row_rekeying import RowRekeying
    from .row_queue import RowQueue


class RowReader:
    def __init__(self, binding: Binding, row: Any, session: Session, commit: Commit) -> None:
        self._binding = binding
        self._schema = binding.schema
        self._statements = binding.statements
        self._row = row
        self._transactions = transactions = Transactions(session, binding, commit, row)
        self._keys = None
        if binding.spec.is_encrypted:
            from .encryption.row_keys import RowKeys

            self._keys = RowKeys(binding, self._transactions, row)
        self.codec = Codec(self._keys.cipher if self._keys else Cipher(lambda: transactions.label))

    @property
    def label(self) -> str:
        return self._transactions.label

    def select(self, document: Document, query: Query) -> list[Entry]:
        if document.tail:
            return self._column.select(document, query)
        # Rows under a document that does not claim them were left by a deleted row with this key.
        if not (document.in_table and (messages := self._messages)):
            return query.apply(document.messages)
        entries = messages.select(document, query)
        return self.index.with_quotes(entries) if self.index else entries

    @property
    def _messages(self) -> RowMessages | None:
        if (history := self._schema.history) is None:
            return None
        return RowMessages(history, self._transactions, self.codec, self._read)

    @property
    def _column(self) -> ColumnMessages:
        whole = partial(self._read, as_locked=True)
        return ColumnMessages(self._statements, self._transactions, self.codec, whole)

    def count(self, document: Document, query: Query) -> int:
        if document.tail:
            return len(self.select(document, query))
        found, transactions = len(query.apply(document.messages)), self._transactions
        if self._schema.history and document.in_table:
            found += self._schema.history.count(transactions.connection(), transactions.key, query)
        return found

    def _read(self, *, as_locked: bool = False) -> Document:
        transactions, load = self._transactions, self._statements.load
        query = transactions.as_locked(load) if as_locked else load
        found = transactions.connection().execute(query, transactions.key).first()
        if found is None:
            raise RowMissing
        return self._open(found.text)

    def _open_claimed(self, locked: Row[Any]) -> Document:
        if (length := self._binding.tail_length) and locked.text is None and locked.size:
            return self._column.open(length, locked.size)
        return self._open(locked.text)

    def _open(self, text: str | None) -> Document:
        document = self.codec.opened(open_column(text, self.label))
        if document.in_table and self._schema.history is None:
            raise StateError(
                f'The messages of {self.label} are in a history table. Set history="table", or '
                "run the migration that moves them back. Nothing was changed."
            )
        return document

    def _prepare_index(self, changes: Changes) -> None:
        """For a save that removes a text, or that is the first to encrypt."""
        if self.index is None:
            return
        is_first = not changes.erased and self.codec.begins_encrypting
        if is_first:  # or a row with other keys than its owner's would end recall for them all
            self.index.require_keys()
        if is_first or changes.removes_text:  # SQL finds a copy only of what is there, and clear
            self.index.link_quotes(whole_owner=True)

    # What the `protocols` of `memory`, `rows`, `queue` and `encryption` look for.

    @cached_property
    def queue(self) -> RowQueue | None:
        if (table := self._schema.queue) is None:
            return None
        from .row_queue import RowQueue

        return RowQueue(
            table, self._binding, self._transactions, self._row, self._read, self.codec.cipher
        )

    @cached_property
    def access(self) -> object:
        from .row_access import SessionAccess

        return SessionAccess(self._binding, self._transactions, self._row)

    @cached_property
    def facts(self) -> OwnersFacts | None:
        table = self._schema.facts
        return None if table is None else OwnersFacts(table, self._owner)

    @cached_property
    def index(self) -> RowIndex | None:
        if (passages := self._schema.passages) is None:
            return None
        from ..memory.sql.index import RowIndex

        return RowIndex(passages, self._owner)

    @cached_property
    def rekeying(self) -> RowRekeying:
        from .encryption.row_rekeying import RowRekeying

        return RowRekeying(self._binding, self._transactions, self.codec, self._prepare_index)

    @cached_property
    def _owner(self) -> Owner:
        mapper, schema, name = self._binding.mapper, self._schema, self._binding.spec.config.owner
        column = None if name is None else mapper.columns[name]
        source = mapper.persist_selectable
        return Owner(
            self._transactions,
            source,
            schema.key,
            schema.data,
            column,
            self._hidden,
            self.codec.cipher,
        )

    def _hidden(self, owner: Any) -> set[tuple[Any, ...]]:
        return hidden_rows.of_owner(self._transactions.session, self._binding, owner)
