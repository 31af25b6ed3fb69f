"""A tool call that needs a person's consent, from the request until the model has its outcome."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ..approval import Approval
from .encoding import digest, expect, pack, read_time, unpack, without_empty
from .message import ToolCall


@dataclass(frozen=True, slots=True)
class Decision:
    status: Literal["approved", "denied"]
    at: datetime
    by: str | None = None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class StoredApproval:
    """An approval as it is stored."""

    approval: Approval
    #: The turn that last asked, that turn's key, and the id that the provider gave the call.
    turn: int
    key: str | None
    call_id: str
    decision: Decision | None = None

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.call_id, self.approval.name, self.approval.args)

    @property
    def is_denied(self) -> bool:
        return self.decision is not None and self.decision.status == "denied"

    def covers(self, call: ToolCall) -> bool:
        return same_call(self.call, call)

    def record(self) -> dict[str, Any]:
        """What the message with the outcome keeps of this approval."""
        decision = self.decision
        return {
            "id": self.approval.id,
            "name": self.approval.name,
            "args": self.approval.args,
            "requested_at": self.approval.requested_at.isoformat(),
            "status": decision.status if decision else "pending",
            "by": decision and decision.by,
            "decided_at": decision and decision.at.isoformat(),
            "reason": decision and decision.reason,
        }

    def dump(self) -> dict[str, Any]:
        fields = {**self.record(), "turn": self.turn, "key": self.key, "call_id": self.call_id}
        return without_empty({name: pack(value) for name, value in fields.items()})

    @classmethod
    def load(cls, packed: dict[str, Any]) -> StoredApproval:
        stored = {name: unpack(value) for name, value in packed.items()}
        approval = Approval(
            expect(stored["id"], str, "id"),
            expect(stored["name"], str, "name"),
            expect(stored.get("args", {}), dict, "args"),
            read_time(stored["requested_at"]),
        )
        decision = None
        if stored["status"] in ("approved", "denied"):
            at = read_time(stored["decided_at"])
            decision = Decision(stored["status"], at, stored.get("by"), stored.get("reason"))
        elif stored["status"] != "pending":
            raise ValueError(f"{stored['status']!r} is not the status of an approval")
        turn = expect(stored["turn"], int, "turn")
        return cls(approval, turn, stored.get("key"), stored["call_id"], decision)


def same_call(one: ToolCall, other: ToolCall) -> bool:
    return digest(one.name, one.args) == digest(other.name, other.args)
