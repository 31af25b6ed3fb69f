"""Keeps records that were queued before an erasure, in any process, from outliving it.

An erasure first leaves a mark with its time, and then erases. A writer writes, and then looks
for a mark. So either the erasure finds the records, or their writer finds the mark.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..core.outbox import StateStore, WasErased
from ..errors import StoreError
from ..state.encoding import digest
from ..state.record import Record
from .delivery import cause_of, log
from .protocol import Selection, Store

#: Marks are kept as the states of this agent.
_MARKS = "sa_agent.erasures"


@dataclass
class GuardedStore:
    name: str
    store: Store
    #: The store itself if it can keep marks, or else another.
    marks: StateStore | None
    _warned: bool = False

    def write(self, records: Sequence[Record], at: int, was_erased: WasErased | None) -> None:
        was_erased = was_erased or partial(self._is_marked, records[0], at)
        with suppress(Exception):  # the second look is the one that counts
            if was_erased():
                return
        try:
            self.store.write(records)
        except Exception:
            with suppress(Exception):  # some of them may be there
                if was_erased():
                    self._retract(records)
            raise
        if self._ask(was_erased):
            self._retract(records)

    def erase(self, selection: Selection, at: int | None) -> str | None:
        """Without ``at``, it leaves no mark."""
        try:
            if at is not None:
                self._mark(digest(selection.agent, selection.conversation, selection.owner), at)
        except Exception as error:
            self.store.erase(selection)
            raise StoreError(
                "The erasure left no mark, so what other processes have queued may still arrive. "
                f"Erase again. {cause_of(error)}"
            ) from error
        return self.store.erase(selection)

    def _mark(self, key: str, at: int) -> None:
        held = self._load(key)
        while self.marks is not None and int(held or 0) < at:
            with suppress(NotImplementedError):
                if self.marks.swap(_MARKS, key, held, str(at)):
                    return
            before, held = held, self._load(key)
            if held == before:  # no rival was in the way: this store keeps no states
                return

    def _is_marked(self, record: Record, at: int) -> bool:
        keys = [digest(record.agent, record.conversation, None)]
        if record.owner is not None:
            keys.append(digest(record.agent, None, record.owner))
        return any(int(self._load(key) or 0) > at for key in keys)

    def _load(self, key: str) -> str | None:
        with suppress(NotImplementedError):
            return None if self.marks is None else self.marks.load(_MARKS, key)
        return None

    def _ask(self, was_erased: WasErased) -> bool:
        try:
            erased, self._warned = was_erased(), False
        except Exception as error:
            if not self._warned:  # once for each outage
                log.warning(
                    "The store %r took records that could not be checked against erasures. "
                    "Repeat any erase() of this time. %s",
                    self.name,
                    cause_of(error),
                )
            erased, self._warned = False, True
        return erased

    def _retract(self, records: Sequence[Record]) -> None:
        """Remove just these, sparing the state and what has been said since the erasure.

        A store erases only by conversation or by owner. So they are replaced by blanks, which
        have an owner of their own.
        """
        first, owner = records[0], f"erased-{uuid.uuid4().hex}"
        try:
            self.store.write([_blank(record, owner) for record in records])
            self.store.erase(Selection(agent=first.agent, owner=owner))
        except Exception as error:
            log.warning(
                "The store %r did not erase late records of "
                "Selection(agent=%r, conversation=%r). %s",
                self.name,
                first.agent,
                first.conversation,
                cause_of(error),
            )


def _blank(record: Record, owner: str) -> Record:
    place = ("id", "agent", "conversation", "created_at", "seq", "turn")
    kept = {name: getattr(record, name) for name in place}
    return Record(**kept, owner=owner, kind="command", name="erase")
