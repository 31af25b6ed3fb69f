"""Which keys a row's stored values are under. SQL can tell, so this takes no key."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Select, Table, select

from ...formats import open_column
from ...sql.expressions import key_id_in, same
from ...sql.history import HistoryTable
from ...sql.tables import Key, by_key
from ...state.cipher import key_id_of
from ...state.document import SEALED, Document

if TYPE_CHECKING:
    from ...memory.sql.passages import Passages
    from ...queue.sql.table import QueueTable


@dataclass(frozen=True)
class Tables:
    """All that holds a model's conversations. The two queries take a row's key."""

    document: Select[Any]
    owner: Select[Any] | None
    history: HistoryTable | None
    passages: Passages | None
    queue: QueueTable | None
    facts: Table | None


@dataclass
class KeyUsage:
    """With ``lock``, it reads past the transaction's snapshot."""

    tables: Tables
    connection: Connection
    key: Key
    label: str
    lock: bool = False

    def _all(self, query: Select[Any]) -> list[Any]:
        locking = query.with_for_update(read=True) if self.lock else query
        return list(self.connection.scalars(locking, self.key))

    @cached_property
    def document(self) -> Document:
        """As it is stored."""
        return open_column(next(iter(self._all(self.tables.document)), None), self.label)

    @cached_property
    def owner(self) -> Any:
        query = self.tables.owner
        return None if query is None else next(iter(self._all(query)), None)

    def of_row(self) -> set[str]:
        tables, document = self.tables, self.document
        found = {key_id_of(entry.marks.get(SEALED)) for entry in document.messages}
        if document != Document(in_table=document.in_table):  # an erased one holds nothing
            found.add(key_id_of(document.encrypted.get(SEALED)))

        def add(key_id: ColumnElement[str], *where: ColumnElement[bool]) -> None:
            found.update(self._all(select(key_id).where(*where).distinct()))

        if tables.history and document.in_table:
            add(tables.history.key_id, by_key(tables.history.parent_key))
        if tables.passages:
            add(tables.passages.tables.key_id, tables.passages.mine)
        if queue := tables.queue:
            for column in queue.table.c["content", "error"]:
                add(key_id_in(column), queue.mine, column.is_not(None))
        return found

    def of_facts(self) -> set[str]:
        if (facts := self.tables.facts) is None or self.owner is None:
            return set()
        mine = same(facts.c.owner, self.owner)
        return set(self._all(select(key_id_in(facts.c.name)).where(mine).distinct()))
