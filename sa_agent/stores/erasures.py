"""Keeps records that any process queued before an erasure or a redaction from outliving it.

An erasure first leaves a mark with its time, and then erases. A writer writes, and then looks
for a mark. So either the erasure finds the records, or their writer finds the mark.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..core.outbox import Redaction, StateStore, WasErased
from ..errors import StoreError
from ..state.encoding import digest
from ..state.record import Record
from .delivery import cause_of, log
from .protocol import QueryableStore, Selection, Store, latest

#: Marks are kept as the states of this agent.
_MARKS = "sa_agent.erasures"


@dataclass(frozen=True)
class _Mark:
    """The times of a conversation's last erasure and, by ``seq``, of the redactions since."""

    erased: int = 0
    redacted: dict[int, int] = field(default_factory=dict)

    @classmethod
    def load(cls, text: str | None) -> _Mark:
        erased, *others = (text or "0").split()
        pairs = (other.split(":") for other in others)
        return cls(int(erased), {int(seq): int(at) for seq, at in pairs})

    def dump(self) -> str:
        return " ".join([str(self.erased), *(f"{seq}:{at}" for seq, at in self.redacted.items())])

    def with_erasure(self, at: int) -> _Mark:
        later = {seq: then for seq, then in self.redacted.items() if then > at}
        return _Mark(max(self.erased, at), later)

    def with_redaction(self, seq: int, at: int) -> _Mark:
        return _Mark(self.erased, {**self.redacted, seq: max(self.redacted.get(seq, 0), at)})

    def turns_away(self, record: Record, at: int) -> bool:
        later = (seq for seq, then in self.redacted.items() if then > at)
        return self.erased > at or any(_quotes(record, seq) for seq in later)


@dataclass
class GuardedStore:
    name: str
    store: Store
    #: The store itself if it can keep marks, or else another.
    marks: StateStore | None
    _warned: bool = False

    def write(self, records: Sequence[Record], at: int, was_erased: WasErased | None) -> None:
        def too_late() -> list[Record]:
            if was_erased is None:
                return self._marked(records, at)
            return list(records) if was_erased() else []

        with suppress(Exception):  # the second look is the one that counts
            late = {record.id for record in too_late()}
            if not (records := [record for record in records if record.id not in late]):
                return
        try:
            self.store.write(records)
        except Exception:
            with suppress(Exception):  # some of them may be there
                self._retract(too_late())
            raise
        self._retract(self._ask(too_late))

    def redact(
        self, redaction: Redaction, records: Sequence[Record], kept: Sequence[Record], at: int
    ) -> str | None:
        """``records`` are those of the change, and ``kept`` what this store takes of them."""
        source, seq = redaction.conversation, redaction.seq
        if redaction.mark:
            key = digest(source.agent, source.conversation, None)
            self._mark(key, lambda mark: mark.with_redaction(seq, at))
        stale, unread = [record for record in records if record.seq], None
        if isinstance(self.store, QueryableStore):
            ours = Selection(agent=source.agent, conversation=source.conversation)
            decided = {_approval_of(record) for record in records if record.seq == seq} - {None}
            held = filter(ours.matches, self.store.read(ours))
            stale += [r for r in held if _quotes(r, seq) or _approval_of(r) in decided]
        elif redaction.is_quoted:
            unread = "it cannot be read, so a summary or a decision there may quote the message"
        # Writing over them is not enough: a store may keep what it has been sent before.
        left = self._remove(latest(stale))
        if kept:
            self.write(kept, at, None if redaction.mark else lambda: False)
        return left or unread

    def erase(self, selection: Selection, at: int | None) -> str | None:
        """Without ``at``, it leaves no mark."""
        try:
            if at is not None:
                key = digest(selection.agent, selection.conversation, selection.owner)
                self._mark(key, lambda mark: mark.with_erasure(at))
        except Exception as error:
            self.store.erase(selection)
            raise StoreError(
                "The erasure left no mark, so what other processes have queued may still arrive. "
                f"Erase again. {cause_of(error)}"
            ) from error
        return self.store.erase(selection)

    def _mark(self, key: str, change: Callable[[_Mark], _Mark]) -> None:
        held = self._load(key)
        while self.marks is not None and (new := change(_Mark.load(held)).dump()) != held:
            with suppress(NotImplementedError):
                if self.marks.swap(_MARKS, key, held, new):
                    return
            before, held = held, self._load(key)
            if held == before:  # no rival was in the way: this store keeps no states
                return

    def _marked(self, records: Sequence[Record], at: int) -> list[Record]:
        first = records[0]
        keys = [digest(first.agent, first.conversation, None)]
        if first.owner is not None:
            keys.append(digest(first.agent, None, first.owner))
        marks = [_Mark.load(self._load(key)) for key in keys]
        return [record for record in records if any(m.turns_away(record, at) for m in marks)]

    def _load(self, key: str) -> str | None:
        with suppress(NotImplementedError):
            return None if self.marks is None else self.marks.load(_MARKS, key)
        return None

    def _ask(self, too_late: Callable[[], list[Record]]) -> list[Record]:
        try:
            late, self._warned = too_late(), False
        except Exception as error:
            if not self._warned:  # once for each outage
                log.warning(
                    "The store %r took records that could not be checked against erasures. "
                    "Repeat any erase() of this time. %s",
                    self.name,
                    cause_of(error),
                )
            late, self._warned = [], True
        return late

    def _remove(self, records: Sequence[Record]) -> str | None:
        """Just these, sparing the state and all else that has been said. Returns what stays.

        A store erases only by conversation or by owner. So they are replaced by blanks, which
        have an owner of their own.
        """
        owner = f"erased-{uuid.uuid4().hex}"
        self.store.write([_blank(record, owner) for record in records])
        return self.store.erase(Selection(agent=records[0].agent, owner=owner))

    def _retract(self, records: Sequence[Record]) -> None:
        try:
            if records:
                self._remove(records)
        except Exception as error:
            log.warning(
                "The store %r did not erase late records of "
                "Selection(agent=%r, conversation=%r). %s",
                self.name,
                records[0].agent,
                records[0].conversation,
                cause_of(error),
            )


def _quotes(record: Record, seq: int) -> bool:
    """Whether it is that message, a summary that covers it, or the decision of one of its calls."""
    if record.kind != "command":
        return record.seq == seq
    is_summary = record.name == "compact" and record.metadata.get("last_seq", 0) >= seq
    return is_summary or ("approval" in record.metadata and record.metadata.get("seq") == seq)


def _approval_of(record: Record) -> str | None:
    approval = record.metadata.get("approval")
    return str(approval.get("id")) if isinstance(approval, dict) else None


def _blank(record: Record, owner: str) -> Record:
    place = ("id", "agent", "conversation", "created_at", "seq", "turn")
    kept = {name: getattr(record, name) for name in place}
    return Record(**kept, owner=owner, kind="command", name="erase")
