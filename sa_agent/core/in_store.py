"""A named ``Agent`` that lives in one of the further stores.

The store keeps one text, which is replaced only if it is still the one last read. That text
holds the document and the lease, so a turn here waits and is fenced like a row's.
"""

from __future__ import annotations

import json
import time
import uuid
from typing import Any

from ..errors import LeaseLost
from ..state.document import reading, to_text
from ..state.encoding import expect
from .in_memory import DocumentRepository
from .outbox import ConversationId, Outbox, StateStore
from .protocols import TryAgain


class StoreRepository(DocumentRepository):
    def __init__(
        self, store: StateStore, conversation: ConversationId, lease: float, outbox: Outbox | None
    ) -> None:
        agent, name = self._key = conversation.agent, conversation.conversation
        # Idempotency keys derive from the address, so its spelling must never change.
        address = f"Source(agent={agent!r}, conversation={name!r}, owner=None)"
        super().__init__(f"Agent {agent!r}", address, outbox)
        self._store = store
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

    def _put(self, stored: dict[str, Any], *, hold: bool) -> None:
        while True:
            lease = {"holder": self._me, "until": time.time() + self._seconds} if hold else {}
            if self._swap({"document": stored, **lease}):
                self.holding = hold
                return
            if not self.holding:  # someone wrote between our read and our first write
                raise TryAgain(LeaseLost(f"{self.label} was changed by another writer."))
            self._read()
            if self._held.get("holder") != self._me:
                self.holding = False
                raise LeaseLost(f"{self.label} was taken over, so its last step was not saved.")
            self.cancel_requested = True  # only cancel() writes under another's lease

    def _get(self) -> Any:
        self._read()
        return self._held["document"]

    def _take(self, *, read: bool) -> Any:
        if not read:
            self._text = self._store.load(*self._key)
            return None
        if self._read():
            raise TryAgain
        return self._held["document"]

    def _finish(self) -> None:
        """A claim holds nothing here until it writes."""

    def renew(self) -> None:
        self._put(self._held["document"], hold=True)

    def release(self) -> None:
        self._put(self._held["document"], hold=False)

    def request_cancel(self, wait: float) -> bool:
        while self._read():
            if self._swap(self._held):
                return True
        return False
