"""A tool call whose result comes later, from when its body has run until that result is stored."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..approval import Deferred
from ..change import Change
from .audit import dump_changes, load_changes
from .encoding import digest, expect, now, pack, read_time, unpack
from .entry import Entry, answer, result
from .message import ToolCall
from .rewording import unquoted


@dataclass(frozen=True, slots=True)
class Resolution:
    """What ``resolve()`` was given."""

    value: Any = None
    error: str | None = None

    @property
    def digest(self) -> str:
        return digest(self.value, self.error)

    def entry(self, call: ToolCall) -> Entry:
        entry = answer(call, self.error, "failed") if self.error else result(call, self.value)
        return entry.marked(result=self.digest)


@dataclass(frozen=True, slots=True)
class StoredDeferred:
    deferred: Deferred
    #: The turn that made the call, and that turn's key.
    turn: int
    key: str | None
    #: The response that made it.
    seq: int
    #: The record of its approval, if it needed one. The two have the same id.
    approval: dict[str, Any] | None = None
    #: What its body wrote, for its result to carry.
    changes: list[Change] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.deferred.id

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.deferred.call_id, self.deferred.name, self.deferred.args)

    def without_arguments(self) -> StoredDeferred:
        approval = self.approval and unquoted(self.approval)
        return replace(self, deferred=replace(self.deferred, args={}), approval=approval)

    def _about(self) -> dict[str, Any]:
        deferred = self.deferred
        about = {name: getattr(deferred, name) for name in ("id", "name", "args")}
        return {**about, "requested_at": deferred.requested_at.isoformat()}

    def metadata(self, outcome: str) -> dict[str, Any]:
        """What the message with the outcome keeps of this call."""
        status = {"success": "resolved", "interrupted": "cancelled"}.get(outcome, "failed")
        record = {**self._about(), "status": status, "ended_at": now().isoformat()}
        approval = {"approval": {**self.approval, "outcome": outcome}} if self.approval else {}
        return {"deferred": record, **approval}

    def dump(self) -> dict[str, Any]:
        fields = {**self._about(), "call_id": self.deferred.call_id, "actor": self.deferred.actor}
        fields |= {"turn": self.turn, "key": self.key, "seq": self.seq, "approval": self.approval}
        fields["changes"] = dump_changes(self.changes) or None
        return {name: pack(value) for name, value in fields.items() if value is not None}

    @classmethod
    def load(cls, packed: dict[str, Any]) -> StoredDeferred:
        stored = {name: unpack(value) for name, value in packed.items()}
        deferred = Deferred(
            expect(stored["id"], str, "id"),
            expect(stored["name"], str, "name"),
            expect(stored["args"], dict, "args"),
            read_time(stored["requested_at"]),
            expect(stored["call_id"], str, "call_id"),
            stored.get("actor"),
        )
        return cls(
            deferred,
            expect(stored["turn"], int, "turn"),
            stored.get("key"),
            expect(stored["seq"], int, "seq"),
            expect(stored.get("approval"), dict | None, "approval"),
            load_changes(stored.get("changes", [])),
        )
