"""The versioned JSON document in a row's data column, which is also what ``save()`` writes."""

from __future__ import annotations

import bisect
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

from ..errors import InputError, StateError
from .approval import StoredApproval
from .encoding import MAX_DOCUMENT, dumps, expect, pack, read_time, unpack, without_empty
from .entry import Entry
from .fact import Fact, Note, dump_fact, load_fact
from .message import Summary, Usage, dump_usage, load_usage, load_withheld
from .receipts import Receipts
from .record import Kind, LogItem

FORMAT = 1


@dataclass(frozen=True, slots=True)
class OpenTurn:
    """A turn that has begun and has no answer yet."""

    seq: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: Digests of the prompt and of the caller's ``key=``, to know the same call again.
    prompt: str | None = None
    key: str | None = None
    #: The approval whose late outcome this turn has yet to bring, in place of a prompt.
    approval: str | None = None
    #: Calls of the latest response that began to run.
    started: tuple[str, ...] = ()
    paused: bool = False
    #: The provider refused the latest request. For a release that reads no ``suspect`` mark.
    refused: bool = False


@dataclass(slots=True)
class Changes:
    """What happened since the last save, for others to follow. None of it is in the JSON."""

    #: For the history table: the ranges of ``seq`` that were removed.
    dropped: list[tuple[int, int]] = field(default_factory=list)
    #: For the recall index.
    notes: list[Note] = field(default_factory=list)
    #: For the further stores.
    written: list[Entry] = field(default_factory=list)
    log: list[LogItem] = field(default_factory=list)
    erased: bool = False
    #: Makes the document differ from the one that was claimed, so that it is saved.
    forced: bool = False

    def copy(self) -> Changes:
        return replace(
            self,
            dropped=list(self.dropped),
            notes=list(self.notes),
            written=list(self.written),
            log=list(self.log),
        )


@dataclass(slots=True)
class Document:
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
    #: The last ``seq`` given out, and the one that began the last turn. Neither is ever reused.
    seq: int = 0
    last_turn: int = 0
    turn: OpenTurn | None = None
    approvals: list[StoredApproval] = field(default_factory=list)
    summary: Summary | None = None
    #: The row's own facts. Those of an owner are in a table.
    facts: dict[str, Fact] = field(default_factory=dict)
    #: Whether a history table holds messages of this conversation.
    in_table: bool = False
    #: The messages held here. With a history table, only those not moved there yet.
    messages: list[Entry] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)
    #: Read from a row's column, and written only there: they say nothing of the conversation.
    receipts: Receipts = field(default_factory=Receipts, compare=False)

    def copy(self) -> Document:
        return replace(
            self,
            approvals=list(self.approvals),
            facts=dict(self.facts),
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
            self.changes.dropped.append((entry.seq, entry.seq))
            self.messages.insert(at, entry)

    def log(self, kind: Kind, name: str, text: str = "", **metadata: Any) -> None:
        self.changes.log.append(LogItem(kind, name, text, metadata))

    def drop(self, first: int, last: int) -> None:
        self.messages = [entry for entry in self.messages if not first <= entry.seq <= last]
        self.changes.dropped.append((first, last))

    @property
    def pending(self) -> int:
        return sum(not request.decision for request in self.approvals)

    @property
    def unfinished(self) -> bool:
        decided = any(request.decision for request in self.approvals)
        return decided or bool(self.turn and not self.turn.paused)

    def dump(self) -> dict[str, Any]:
        optional = {
            "model": pack(self.model),
            "usage": dump_usage(self.usage),
            "seq": self.seq,
            "last_turn": self.last_turn,
            "turn": self.turn and _dump_turn(self.turn),
            "approvals": [request.dump() for request in self.approvals],
            "summary": self.summary and _dump_summary(self.summary),
            "facts": [dump_fact(fact) for fact in self.facts.values()],
            "in_table": int(self.in_table),
            # The next two are never read back. They are what SQL expressions test.
            "unfinished": int(self.unfinished),
            "pending": self.pending,
        }
        messages = [entry.dump() for entry in self.messages]
        return {"sa_agent": FORMAT, **without_empty(optional), "messages": messages}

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
                turn=_load_turn(stored["turn"]) if "turn" in stored else None,
                approvals=[StoredApproval.load(item) for item in stored.get("approvals", ())],
                summary=_load_summary(stored["summary"]) if "summary" in stored else None,
                facts={fact.key: fact for fact in map(load_fact, stored.get("facts", ()))},
                in_table=bool(stored.get("in_table")),
                receipts=Receipts.load(stored.get("receipts")),
                messages=[
                    Entry.load(item) for item in expect(stored["messages"], list, "messages")
                ],
            )
            numbers = [0, *(entry.seq for entry in document.messages), document.seq + 1]
            if any(one >= other for one, other in pairwise(numbers)):
                raise ValueError("its messages are out of order")
            return document


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Report whatever damaged JSON makes a reader raise as one error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:300]
        raise StateError(
            f"The saved state of {label} is damaged ({cause}). Nothing was changed."
        ) from error
    except RecursionError:
        raise StateError(f"The saved state of {label} is nested too deeply to read.") from None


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
    if stored["sa_agent"] != FORMAT:
        raise ValueError(f"{stored['sa_agent']!r} is not a format")


def _dump_turn(turn: OpenTurn) -> dict[str, Any]:
    return without_empty({**asdict(turn), "started": pack(list(turn.started))})


def _load_turn(stored: dict[str, Any]) -> OpenTurn:
    expect(stored["seq"], int, "the turn's seq")
    fields: dict[str, Any] = {**stored, "started": tuple(unpack(stored.get("started", ())))}
    return OpenTurn(**fields)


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
