"""A conversation kept in memory: a plain ``Agent``, or a row that is in no session yet."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from ..formats import open_column
from ..state.document import Document, to_text
from ..state.entry import Entry
from ..state.query import Query
from .outbox import ConversationId

T = TypeVar("T")

_turnstile = threading.Lock()


class DocumentRepository:
    """What is the same for every home that has one document and no database."""

    facts = None
    index = None

    def __init__(self, label: str, address: str, source: ConversationId | None) -> None:
        self.label = label
        self.address = address
        self.identity: Hashable = address
        self.wait_for: Callable[[Awaitable[Any]], Any] | None = None
        self.holding = False
        self.cancel_requested = False
        self._source = source
        self._actions: list[Callable[[], object]] = []

    def transaction(self, work: Callable[[], T], *, write: bool = True) -> T:
        actions = self._actions = []
        result = work()
        for action in actions:
            action()
        return result

    def after_commit(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    def source(self) -> ConversationId | None:
        return self._source

    def can_retry(self, error: Exception) -> bool:
        return self.is_contention(error)

    def is_contention(self, error: Exception) -> bool:
        return False

    def select(self, document: Document, query: Query) -> list[Entry]:
        return query.apply(document.messages)

    def count(self, document: Document, query: Query) -> int:
        return len(self.select(document, query))

    def _dump(self, document: Document) -> dict[str, Any]:
        document.notes, document.dropped = [], []  # there is no index or table to follow them
        return document.dump()

    def refresh(self, *, everything: bool) -> None:
        """There is no other copy to read."""

    def run_tool(self, tool: Callable[[], T]) -> T | Exception:
        try:
            return tool()
        except Exception as error:
            return error

    def leave_session(self) -> None:
        """There is no session."""


class DocumentCell:
    """Where the document lies, and who has it."""

    def __init__(self) -> None:
        self.address = uuid.uuid4().hex
        self.holder: InMemoryRepository | None = None
        self._text: str | None = None

    def get(self) -> Any:
        return self._text

    def put(self, stored: dict[str, Any], text: str) -> None:
        self._text = text


class InMemoryRepository(DocumentRepository):
    def __init__(
        self, cell: DocumentCell, label: str, source: ConversationId | None = None
    ) -> None:
        super().__init__(label, cell.address, source)
        self._cell = cell

    def transaction(self, work: Callable[[], T], *, write: bool = True) -> T:
        try:
            return super().transaction(work)
        finally:
            if not self.holding and self._cell.holder is self:
                self._cell.holder = None

    def load(self) -> Document:
        return open_column(self._cell.get(), self.label)

    def claim(self, *, read: bool = True) -> Document | None:
        with _turnstile:
            if self._cell.holder is not None:
                return None
            self._cell.holder = self
        return self.load() if read else Document()

    def save(self, document: Document, *, hold: bool) -> None:
        stored = self._dump(document)
        self._cell.put(stored, to_text(stored, self.label))
        self.holding = hold

    def renew(self) -> None:
        """Nothing expires here: the holder cannot die while the conversation lives."""

    def release(self) -> None:
        self.holding = False

    def request_cancel(self) -> bool:
        if holder := self._cell.holder:
            holder.cancel_requested = True
        return holder is not None
