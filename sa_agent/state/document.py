"""The versioned JSON document in a row's data column, which is also what ``save()`` writes."""

from __future__ import annotations

import bisect
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from ..approval import Approval
from ..errors import InputError, StateError
from .approval import StoredApproval
from .deferred import StoredDeferred
from .encoding import MAX_DOCUMENT, dumps, expect, pack, read_time, reading, unpack, without_empty
from .entry import Entry
from .fact import Note, OwnFacts
from .message import Summary, Usage, dump_usage, load_usage, load_withheld
from .open_turn import OpenTurn
from .receipts import Receipts
from .record import Kind, LogItem

#: The newest format. A document is written in the oldest whose readers can do no harm with it.
FORMAT = 2
#: The field of a document, and the mark of a message, that has its envelope.
SEALED = "sealed"
_ENCRYPTED = (SEALED, "salt", "open_turn")
_COUNTS = ("unfinished", "pending", "pending_until", "results")


@dataclass(slots=True)
class Changes:
    """What happened since the last save, for others to follow. None of it is in the JSON."""

    #: For the history table or a tail: the ranges of ``seq`` that were removed.
    dropped: list[tuple[int, int]] = field(default_factory=list)
    #: And the entries among them that are written again, which ``annotate()`` may have changed.
    rewritten: list[int] = field(default_factory=list)
    #: By ``seq``, the metadata that this very change has given them.
    annotated: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: For ``on_usage``: each response that was paid for.
    paid: list[Usage] = field(default_factory=list)
    #: For the recall index.
    notes: list[Note] = field(default_factory=list)
    #: For the further stores.
    written: list[Entry] = field(default_factory=list)
    log: list[LogItem] = field(default_factory=list)
    erased: bool = False
    #: The ``seq`` of the message that was redacted, and whether a summary or a decision quotes it.
    redacted: tuple[int, bool] | None = None
    #: For the queue: the key of a turn that was answered, paused or given up.
    ended: str | None = None
    #: Makes the document differ from the one that was claimed, so that it is saved.
    forced: bool = False
    #: Only its encryption changes, which is no reason to move the app's ``updated_at``.
    rekeyed: bool = False

    @property
    def removes_text(self) -> bool:
        """Whether something is to be gone for good, with all copies of it."""
        return bool(self.erased or self.redacted or any(n.key and not n.text for n in self.notes))

    def copy(self) -> Changes:
        return replace(
            self,
            dropped=list(self.dropped),
            rewritten=list(self.rewritten),
            annotated=dict(self.annotated),
            paid=list(self.paid),
            notes=list(self.notes),
            written=list(self.written),
            log=list(self.log),
        )


@dataclass(frozen=True, slots=True)
class Tail:
    """The last of the messages in a row's column, when the others were left there unread."""

    entries: Sequence[Entry]
    is_all: bool
    #: Of the whole column: its rough size in bytes, and the key that it is encrypted with.
    size: int
    key_id: str


@dataclass(slots=True)
class Document:
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    #: The last ``seq`` given out, and the one that began the last turn. Neither is ever reused.
    seq: int = 0
    last_turn: int = 0
    turn: OpenTurn | None = None
    approvals: list[StoredApproval] = field(default_factory=list)
    deferred: list[StoredDeferred] = field(default_factory=list)
    summary: Summary | None = None
    #: The row's own facts. Those of an owner are in a table.
    facts: OwnFacts = field(default_factory=OwnFacts)
    #: Whether a history table holds messages of this conversation.
    in_table: bool = False
    #: Whether any of the messages may be superseded.
    has_superseded: bool = False
    #: The messages held here. With a history table or a `tail`, only those not saved yet.
    messages: list[Entry] = field(default_factory=list)
    tail: Tail | None = field(default=None, compare=False)
    changes: Changes = field(default_factory=Changes)
    #: Read from a row's column, and written only there: they say nothing of the conversation.
    receipts: Receipts = field(default_factory=Receipts, compare=False)
    #: Only until a `Codec` has opened it: the fields that stand for what is encrypted.
    encrypted: dict[str, Any] = field(default_factory=dict)
    #: And its messages as JSON data, which can be written back as they are.
    encrypted_messages: Sequence[dict[str, Any]] = ()

    def copy(self) -> Document:
        return replace(
            self,
            approvals=list(self.approvals),
            deferred=list(self.deferred),
            facts=self.facts.copy(),
            messages=list(self.messages),
            changes=self.changes.copy(),
        )

    def take_changes(self) -> Changes:
        """For the save that writes them."""
        changes, self.changes = self.changes, Changes()
        return changes

    def append(self, entry: Entry, turn: int | None = None) -> Entry:
        """Number an entry and add it to ``turn``, or as the start of a new one."""
        self.seq += 1
        self.last_turn = turn or self.seq
        entry = replace(entry, seq=self.seq, turn=self.last_turn)
        self.messages.append(entry)
        self.changes.written.append(entry)
        return entry

    def rewrite(self, entry: Entry) -> None:
        """Put an entry in the place of the one with its ``seq``."""
        self.changes.written.append(entry)
        at = bisect.bisect_left(self.messages, entry.seq, key=lambda held: held.seq)
        if at < len(self.messages) and self.messages[at].seq == entry.seq:
            self.messages[at] = entry
        else:
            dropped = self.changes.dropped
            first = dropped.pop()[0] if dropped and dropped[-1][1] == entry.seq - 1 else entry.seq
            dropped.append((first, entry.seq))
            self.changes.rewritten.append(entry.seq)
            self.messages.insert(at, entry)

    def log(self, kind: Kind, name: str, text: str = "", **metadata: Any) -> None:
        self.changes.log.append(LogItem(kind, name, text, metadata))

    def drop(self, first: int, last: int) -> None:
        self.messages = [entry for entry in self.messages if not first <= entry.seq <= last]
        self.changes.dropped.append((first, last))

    def withdraw(self, first: int, end: float = math.inf) -> None:
        """What the turns from ``first`` up to ``end`` wait for, unless an earlier one does too."""
        self.approvals = [
            replace(held, turn=held.asked, key=None) if first <= held.turn < end else held
            for held in self.approvals
            if not first <= held.asked < end
        ]
        self.deferred = [held for held in self.deferred if not first <= held.turn < end]

    def pay(self, responses: Sequence[Usage]) -> None:
        self.usage = sum(responses, self.usage)
        self.changes.paid += responses

    def pending(self, at: datetime) -> list[Approval]:
        return [request.approval for request in self.approvals if request.is_pending(at)]

    @property
    def format(self) -> int:
        is_new = any(each.needs_format_2 for each in filter(None, [self.turn, *self.approvals]))
        return 2 if is_new or self.deferred or self.has_superseded or self.encrypted else 1

    @property
    def unfinished(self) -> bool:
        decided = any(request.decision for request in self.approvals)
        return decided or bool(self.turn and not self.turn.paused)

    def dump(self) -> dict[str, Any]:
        ends = [held.approval.expires_at for held in self.approvals if not held.decision]
        optional = {
            "model": pack(self.model),
            "usage": dump_usage(self.usage),
            "seq": self.seq,
            "last_turn": self.last_turn,
            "turn": self.turn and self.turn.dump(),
            "approvals": [request.dump() for request in self.approvals],
            "deferred": [held.dump() for held in self.deferred],
            "summary": self.summary and _dump_summary(self.summary),
            "facts": self.facts.dump(),
            "in_table": int(self.in_table),
            "superseded": int(self.has_superseded),
            # The rest are never read back. They are what SQL expressions test.
            "unfinished": int(self.unfinished),
            "pending": len(ends),
            "pending_until": ends and all(ends) and milliseconds(max(filter(None, ends))),
            "results": len(self.deferred),
            **self.encrypted,
        }
        messages = [entry.dump() for entry in self.messages]
        return {"sa_agent": self.format, **without_empty(optional), "messages": messages}

    @classmethod
    def load(cls, stored: Any, label: str) -> Document:
        """Read a document or its JSON text. None is a conversation that has not begun."""
        with reading(label):
            if isinstance(stored, str):
                stored = json.loads(stored) if stored.strip() else None
            if stored is None or stored == {}:
                return cls()
            _check_format(stored, label)
            document = cls(
                model=expect(unpack(stored.get("model")), str | None, "model"),
                usage=load_usage(stored.get("usage", {})),
                seq=expect(stored.get("seq", 0), int, "seq"),
                last_turn=expect(stored.get("last_turn", 0), int, "last_turn"),
                turn=OpenTurn.load(stored["turn"]) if "turn" in stored else None,
                approvals=[StoredApproval.load(item) for item in stored.get("approvals", ())],
                deferred=[StoredDeferred.load(item) for item in stored.get("deferred", ())],
                summary=_load_summary(stored["summary"]) if "summary" in stored else None,
                facts=OwnFacts.load(stored.get("facts", ()), label),
                in_table=bool(stored.get("in_table")),
                has_superseded=bool(stored.get("superseded")),
                receipts=Receipts.load(stored.get("receipts")),
                encrypted=_encrypted(stored),
                encrypted_messages=stored["messages"] if SEALED in stored else (),
                messages=list(map(_load_message, expect(stored["messages"], list, "messages"))),
            )
            numbers = [0, *(entry.seq for entry in document.messages), document.seq + 1]
            if any(one >= other for one, other in pairwise(numbers)):
                raise ValueError("its messages are out of order")
            return document


def milliseconds(at: datetime) -> int:
    return int(at.timestamp() * 1000)


def to_text(stored: dict[str, Any], label: str) -> str:
    text = dumps(stored)
    if len(text) > MAX_DOCUMENT:
        raise InputError(
            f"The state of {label} would pass the limit of {MAX_DOCUMENT:,} characters. "
            'Use history="table", or prune() it.'
        )
    return text


def _check_format(stored: Any, label: str) -> None:
    if not isinstance(stored, dict) or "sa_agent" not in stored:
        raise StateError(f"The saved state of {label} is not sa_agent's. Nothing was changed.")
    if expect(stored["sa_agent"], int, "the format") > FORMAT:
        raise StateError(
            f"The saved state of {label} has format {stored['sa_agent']}, and this sa_agent "
            f"reads up to {FORMAT}. Upgrade sa_agent. Nothing was changed."
        )
    if stored["sa_agent"] < 1:
        raise ValueError(f"{stored['sa_agent']!r} is not a format")


def _load_message(stored: Any) -> Entry:
    seq = expect(stored, dict, "a message").get("seq")
    try:
        return Entry.load(stored)
    except KeyError as error:
        raise ValueError(f"{error} is missing in message {seq}") from error
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error}, in message {seq}") from error


def _encrypted(stored: dict[str, Any]) -> dict[str, Any]:
    """With the counts, which cannot be made anew without a key."""
    if SEALED not in stored and "salt" not in stored:
        return {}
    expect(stored.get(SEALED, ""), str, "its envelope")
    return {name: stored[name] for name in (*_ENCRYPTED, *_COUNTS) if name in stored}


def _dump_summary(summary: Summary) -> dict[str, Any]:
    return {
        "text": pack(summary.text),
        "first_seq": summary.first_seq,
        "last_seq": summary.last_seq,
        "created_at": summary.created_at.isoformat(),
        **without_empty({"refused": summary.withheld}),
    }


def _load_summary(stored: dict[str, Any]) -> Summary:
    return Summary(
        expect(unpack(stored["text"]), str, "the summary"),
        expect(stored["first_seq"], int, "first_seq"),
        expect(stored["last_seq"], int, "last_seq"),
        read_time(stored["created_at"]),
        load_withheld(stored.get("refused", {})),
    )
