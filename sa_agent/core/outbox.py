"""Telling the further stores what a save changed, once it is committed."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

from ..state import quotes
from ..state.document import Changes
from ..state.encoding import digest, dumps
from ..state.entry import Entry
from ..state.fact import Fact
from ..state.record import SUPERSEDED, LogItem, Record

_ONE_EACH = ("remember", "forget")
_PATIENCE = 60

#: For each store by name, None when it is done, or else what it could not do.
Outcomes = dict[str, Future[str | None]]
#: Whether a conversation has been erased since some records of it were made. It may block.
WasErased = Callable[[], bool]

_last_stamp = 0


def stamp() -> int:
    """The time in nanoseconds, which orders records and erasures. Here it never stands still."""
    global _last_stamp
    _last_stamp = later = max(_last_stamp + 1, time.time_ns())
    return later


@dataclass(frozen=True)
class ConversationId:
    """What the further stores call a conversation."""

    agent: str
    conversation: str
    owner: str | None = None


@dataclass(frozen=True)
class Redaction:
    conversation: ConversationId
    seq: int
    #: Whether a summary or the decision of an approval may quote the message.
    is_quoted: bool
    #: Whether to leave a mark, as an erasure does.
    mark: bool


@runtime_checkable
class StateStore(Protocol):
    def load(self, agent: str, conversation: str) -> str | None: ...

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool: ...


class RecordSink(Protocol):
    """The stores of one ``Storage``. Nothing here waits or raises."""

    def write(
        self, records: Sequence[Record], at: int, was_erased: WasErased | None = None
    ) -> Outcomes:
        """``at`` is a `stamp` from before the commit. ``was_erased`` takes the place of marks."""

    def erase(
        self, agent: str, conversation: str | None, owner: str | None, *, mark: bool = True
    ) -> Outcomes:
        """Call it after the commit. The ``mark`` turns away records with earlier stamps."""

    def redact(self, redaction: Redaction, records: Sequence[Record]) -> Outcomes:
        """Call it after the commit. ``records`` take the place of the message's."""

    def state_store(self, agent: str) -> StateStore | None:
        """Where a named ``Agent`` can live."""


@dataclass
class Outbox:
    """From one operation's changes to the further stores."""

    sink: RecordSink
    #: Asked inside a transaction, since a row's owner is read from the database.
    conversation: Callable[[], ConversationId]
    #: None until an erasure or a redaction has been sent.
    erasure: Outcomes | None = None
    #: Set by a repository that can tell from any thread, so that its erasures need no marks.
    erasure_check: Callable[[], WasErased] | None = None

    def prepare(self, changes: Changes, turn: int) -> Callable[[], object]:
        """What to call once the transaction has committed, and never if it does not."""
        conversation = self.conversation()
        if changes.erased:
            return partial(self._erase, conversation)
        records = records_of(conversation, changes.written, changes.log, turn)
        if changes.redacted:
            redaction = Redaction(conversation, *changes.redacted, self.erasure_check is None)
            return partial(self._redact, redaction, records)
        return partial(self.send, records, stamp())

    def send(self, records: Sequence[Record], at: int) -> Outcomes:
        return self.sink.write(records, at, self.erasure_check() if self.erasure_check else None)

    def _redact(self, redaction: Redaction, records: Sequence[Record]) -> None:
        self.erasure = self.sink.redact(redaction, records)

    def _erase(self, conversation: ConversationId) -> None:
        self.erasure = self.sink.erase(
            conversation.agent, conversation.conversation, None, mark=self.erasure_check is None
        )


def remembered(fact: Fact) -> LogItem:
    expires = fact.expires_at and fact.expires_at.isoformat()
    metadata = {"key": fact.key, "value": fact.value, "expires_at": expires}
    return LogItem("context", "remember", dumps({fact.key: fact.value}), metadata, fact.updated_at)


def records_of(
    conversation: ConversationId, entries: Iterable[Entry], log_items: Iterable[LogItem], turn: int
) -> list[Record]:
    """The same entries always give the same ids, so that telling a store twice is harmless."""
    make = partial(Record, **vars(conversation))
    records = [
        record
        for entry in {e.seq: e for e in entries}.values()
        for record in _of_entry(make, quotes.as_stored(entry))
    ]
    for item in log_items:
        # A fact's latest record stands for it, so that a trimmed store still knows the fact.
        is_fact = item.kind == "context" and item.name in _ONE_EACH
        unique = item.metadata["key"] if is_fact else [item.name, item.created_at.isoformat()]
        id = f"{'fact' if is_fact else item.kind}-{digest(unique)[:16]}"
        id = id if item.subject is None else f"note-{digest(item.subject)[:16]}"
        fields = {name: getattr(item, name) for name in item.__slots__ if name != "subject"}
        records.append(make(id=id, turn=0 if is_fact else turn, **fields))
    return records


def _of_entry(make: Any, entry: Entry) -> Iterator[Record]:
    # restore() can bring other messages with these numbers, but not with these times.
    id = f"{entry.seq}-{digest(entry.created_at.isoformat())[:8]}"
    place = {"seq": entry.seq, "turn": entry.turn, "created_at": entry.created_at}
    if entry.seq == 1:
        yield make(id="conversation", kind="conversation", created_at=entry.created_at)
    gone = {SUPERSEDED: True} if entry.superseded else {}
    said = {name: getattr(entry, name) for name in ("role", "name", "text", "model")}
    said["metadata"] = copy.deepcopy(entry.metadata) | gone
    calls = entry.function_calls
    yield make(
        id=f"message-{id}", kind="message", usage=entry.usage, tool_calls=calls, **said, **place
    )
    for at, call in enumerate(calls):
        called = {"name": call.name, "text": dumps(call.args), "tool_calls": [call]}
        yield make(
            id=f"tool_call-{id}-{at}",
            kind="tool_call",
            role="assistant",
            metadata=gone,
            **called,
            **place,
        )


def problems(outcomes: Outcomes) -> dict[str, str]:
    """Wait for each store."""
    found = {}
    for name, outcome in outcomes.items():
        try:
            if problem := outcome.result(_PATIENCE):
                found[name] = problem
        except TimeoutError:
            found[name] = f"it did not answer within {_PATIENCE} s"
    return found


async def await_problems(outcomes: Outcomes) -> dict[str, str]:
    return await asyncio.to_thread(problems, outcomes) if outcomes else {}
