"""A named ``Agent`` that lives in one of the further stores.

The store keeps one text, which is replaced only if it is still the one last read. That text
holds the document and the lease, so a turn here waits and is fenced like a row's. It also has
``writers``, the latest operations with the number of each one's last write, and ``origin``, which
changes when the conversation is erased.
"""

from __future__ import annotations

import json
import time
import uuid
from functools import partial
from typing import Any

from ..errors import LeaseLost, StateError, StoreError
from ..state.cipher import Cipher
from ..state.document import to_text
from ..state.encoding import expect, reading
from ..state.record import LogItem
from .backoff import backoff
from .in_memory import DocumentRepository
from .outbox import ConversationId, Outbox, StateStore, WasErased
from .protocols import TryAgain

_WRITERS_KEPT = 16
#: For a call that has no turn to save, so that a wrong setting is reported at once.
_FEW_TRIES = 3


class StoreRepository(DocumentRepository):
    def __init__(
        self,
        store: StateStore,
        conversation: ConversationId,
        lease: float,
        outbox: Outbox | None,
        cipher: Cipher | None,
    ) -> None:
        agent, name = self._key = conversation.agent, conversation.conversation
        # Idempotency keys derive from the address, so its spelling must never change.
        address = f"Source(agent={agent!r}, conversation={name!r}, owner=None)"
        super().__init__(f"Agent {agent!r}", address, outbox, cipher)
        if outbox:
            outbox.erasure_check = self._erasure_check
        self._store = store
        self._seconds = lease
        self._me = uuid.uuid4().hex[:12]
        self._writes = 0
        self._text: str | None = None
        #: What ``_text`` holds. Empty where there is no state, or it is about to be erased.
        self._held: dict[str, Any] = {}
        #: When the store first failed since it last took a write.
        self._failing_since: float | None = None

    def _parse(self, text: str | None) -> dict[str, Any]:
        if not text:
            return {}
        with reading(self.label):
            held: dict[str, Any] = json.loads(text)
            expect(held["document"], dict | None, "the document")
            expect(held.get("until", 0), int | float, "the lease")
            expect(held.get("writers", {}), dict, "the writers")
            return held

    def _load(self, *, patient: bool) -> str | None:
        tries = 0
        while True:
            try:
                return self._store.load(*self._key)
            except StoreError as error:
                self._wait_or_raise(error, tries := tries + 1, patient=patient)

    def _wait_or_raise(self, error: StoreError, tries: int, *, patient: bool) -> None:
        """A ``patient`` call outlasts an outage as long as the lease.

        It waits here, since `TryAgain` would run a tool again that no transaction has undone.
        """
        self._failing_since = self._failing_since or time.monotonic()
        lasted = time.monotonic() - self._failing_since
        if tries >= _FEW_TRIES and (lasted >= self._seconds or not patient):
            self.holding = False
            raise error
        time.sleep(backoff(tries, first=0.01, longest=0.5))

    def _read(self) -> bool:
        """Without the lease. True if a turn is running."""
        text = self._load(patient=False)
        self._text, self._held, self._failing_since = text, self._parse(text), None
        return bool(self._held.get("until", 0) > time.time())

    def _next(self, content: dict[str, Any]) -> dict[str, Any]:
        self._writes += 1
        others = [each for each in self._held.get("writers", {}).items() if each[0] != self._me]
        return {
            **content,
            "origin": self._held.get("origin") if self._held else self._me,
            "writers": dict([*others, (self._me, self._writes)][-_WRITERS_KEPT:]),
            "write": f"{self._me}-{self._writes}",
        }

    def _swap(self, content: dict[str, Any]) -> bool:
        """False only if the write has not landed, and never will."""
        held = self._next(content)
        text, failures = to_text(held, self.label), 0
        while True:
            try:
                if self._store.swap(*self._key, self._text, text):
                    break
                error = None
            except StoreError as raised:
                error, failures = raised, failures + 1
            # Even a refusal may be of a repeat, which the store's client has sent by itself.
            found = self._load(patient=True)
            if error and found == self._text:
                self._wait_or_raise(error, failures, patient=self.holding)
                continue
            if landed := self._has_landed(found):
                break
            if landed is None and failures:
                self.holding = False
                raise StoreError(
                    f"The store did not answer a save of {self.label}, which others have changed "
                    "since. It may or may not have held: see messages() before you try again."
                ) from error
            return False
        self._text, self._held, self._failing_since = text, held, None
        return True

    def _has_landed(self, found: str | None) -> bool | None:
        """Whether our latest write is among those that led to ``found``. None if it cannot say."""
        try:
            writers = self._parse(found).get("writers", {})
        except StateError:
            return None
        if self._me in writers:
            return bool(writers[self._me] == self._writes)
        # Ours would be listed for as long as any write that came before it is.
        before = self._held.get("writers", {})
        if any(writers.get(writer) == number for writer, number in before.items()):
            return False
        return False if not before and 0 < len(writers) < _WRITERS_KEPT else None

    def _leased(self, document: dict[str, Any] | None) -> dict[str, Any]:
        return {"document": document, "holder": self._me, "until": time.time() + self._seconds}

    def _put(self, stored: dict[str, Any], *, hold: bool) -> None:
        while not self._swap(self._leased(stored) if hold else {"document": stored}):
            if not self.holding:  # someone wrote between our read and our first write
                raise TryAgain(LeaseLost(f"{self.label} was changed by another writer."))
            self._catch_up(self._load(patient=True))
        self.holding = hold

    def _catch_up(self, text: str | None) -> None:
        """With a write under our lease: a ``cancel()``, or a renewal that was not answered."""
        self._text, self._held = text, self._parse(text)
        if self._held.get("holder") != self._me:
            self.holding = False
            raise LeaseLost(f"{self.label} was taken over, so its last step was not saved.")
        self.cancel_requested |= not str(self._held.get("write")).startswith(self._me)

    def _get(self) -> Any:
        self._read()
        return self._held.get("document")

    def _is_held(self) -> bool:
        return self._read()

    def _take(self, *, read: bool) -> Any:
        if not read:
            self._text, self._held = self._load(patient=False), {}
        elif self._read():
            raise TryAgain
        return self._held.get("document")

    def _finish(self) -> None:
        """A claim holds nothing here until it writes."""

    def renew(self) -> None:
        """It does not wait for a store that fails: the next beat is that try."""
        try:
            while True:
                held = self._next(self._leased(self._held["document"]))
                if self._store.swap(*self._key, self._text, text := to_text(held, self.label)):
                    self._text, self._held, self._failing_since = text, held, None
                    return
                self._catch_up(self._store.load(*self._key))
        except StoreError:
            self._failing_since = self._failing_since or time.monotonic()

    def release(self) -> None:
        self._put(self._held["document"], hold=False)

    def request_cancel(self, wait: float) -> bool:
        while self._read():
            if self._swap(self._held):
                return True
        return False

    def log(self, item: LogItem) -> None:
        if self._get() is None and not self._held:
            self._swap({"document": None})  # or the record would pass for an erased one
        super().log(item)

    def _erasure_check(self) -> WasErased:
        return partial(self._was_erased, self._held.get("origin"))

    def _was_erased(self, origin: str | None) -> bool:
        """Runs in a store's own thread. A state that an older release wrote has no origin."""
        held = self._parse(self._store.load(*self._key))
        return not held or held.get("origin") not in (None, origin)
