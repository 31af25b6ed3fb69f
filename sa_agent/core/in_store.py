"""A named ``Agent`` whose only home is one of the further stores.

The store keeps one text, which is replaced only if it is still the one last read. That text
holds the document and the lease, so a turn here waits and is fenced like a row's.
"""

from __future__ import annotations

import json
import time
import uuid
from typing import Any

from ..errors import LeaseLost
from ..formats import open_column
from ..state.document import Document, reading, to_text
from ..state.encoding import expect
from .in_memory import DocumentRepository
from .outbox import ConversationId, StateStore


class _Raced(LeaseLost):
    """Someone else wrote between our read and our first write."""


class StoreRepository(DocumentRepository):
    def __init__(self, store: StateStore, source: ConversationId, lease: float) -> None:
        super().__init__(f"Agent {source.agent!r}", repr(source), source)
        self._store = store
        self._key = source.agent, source.conversation
        self._seconds = lease
        self._me = uuid.uuid4().hex
        self._text: str | None = None
        self._held: dict[str, Any] = {}

    def _read(self) -> bool:
        """True if a turn is running."""
        self._text = self._store.load(*self._key)
        with reading(self.label):
            self._held = json.loads(self._text) if self._text else {"document": None}
            expect(self._held["document"], dict | None, "the document")
            return bool(self._held.get("until", 0) > time.time())

    def _swap(self, held: dict[str, Any]) -> bool:
        text = to_text({**held, "write": uuid.uuid4().hex}, self.label)
        if swapped := self._store.swap(*self._key, self._text, text):
            self._text, self._held = text, held
        return swapped

    def _write(self, document: Any, hold: bool) -> None:
        while True:
            lease = {"holder": self._me, "until": time.time() + self._seconds} if hold else {}
            if self._swap({"document": document, **lease}):
                self.holding = hold
                return
            if not self.holding:
                raise _Raced(f"{self.label} was changed by another writer.")
            self._read()
            if self._held.get("holder") != self._me:
                self.holding = False
                raise LeaseLost(f"{self.label} was taken over, so its last step was not saved.")
            self.cancel_requested = True  # only cancel() writes under another's lease

    def is_contention(self, error: Exception) -> bool:
        return isinstance(error, _Raced)

    def load(self) -> Document:
        self._read()
        return open_column(self._held["document"], self.label)

    def claim(self, *, read: bool = True) -> Document | None:
        if not read:
            self._text = self._store.load(*self._key)
            return Document()
        return None if self._read() else open_column(self._held["document"], self.label)

    def save(self, document: Document, *, hold: bool) -> None:
        self._write(self._dump(document), hold)

    def renew(self) -> None:
        self._write(self._held["document"], True)

    def release(self) -> None:
        self._write(self._held["document"], False)

    def request_cancel(self) -> bool:
        while self._read():
            if self._swap(self._held):
                return True
        return False
