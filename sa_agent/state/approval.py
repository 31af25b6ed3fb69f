"""A tool call that needs a person's consent, from the request until the model has its outcome."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from ..approval import Approval
from .audit import Preview
from .encoding import digest, dumps, expect, pack, read_time, unpack, without_empty
from .message import ToolCall

#: The arguments that tell one approval from another, each with its default. None means all.
UniqueBy: TypeAlias = dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class Decision:
    status: Literal["approved", "denied", "expired"]
    at: datetime
    by: str | None = None
    reason: str | None = None
    #: Those that take the place of the model's.
    args: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class StoredApproval:
    """An approval as it is stored."""

    approval: Approval
    #: The turn that last asked, and that turn's key.
    turn: int
    key: str | None
    #: The response that first asked. 0 if that is not known.
    seq: int = 0
    #: That response's turn, if another has asked since.
    first_turn: int = 0
    unique_by: UniqueBy = None
    decision: Decision | None = None
    preview: Preview | None = None
    #: The ids of those that it has taken the place of, when their previews no longer held.
    earlier: tuple[str, ...] = ()
    #: The model's arguments, if the approval of one of those has changed them.
    model_args: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        return self.approval.id

    @property
    def asked(self) -> int:
        return self.first_turn or self.turn

    @property
    def call(self) -> ToolCall:
        """As it was asked."""
        args = self.approval.args if self.model_args is None else self.model_args
        return ToolCall(self.approval.call_id, self.approval.name, args)

    @property
    def args(self) -> dict[str, Any]:
        """Those that it runs with."""
        return {**self.approval.args, **((self.decision and self.decision.args) or {})}

    @property
    def is_edited(self) -> bool:
        return digest(self.args) != digest(self.call.args)

    @property
    def is_approved(self) -> bool:
        return self.decision is not None and self.decision.status == "approved"

    @property
    def is_denied(self) -> bool:
        return self.decision is not None and self.decision.status == "denied"

    def is_expired(self, at: datetime) -> bool:
        expires_at = self.approval.expires_at
        return self.decision is None and expires_at is not None and expires_at <= at

    def is_pending(self, at: datetime) -> bool:
        return self.decision is None and not self.is_expired(at)

    def expired(self) -> StoredApproval:
        assert self.approval.expires_at is not None
        return replace(self, decision=Decision("expired", self.approval.expires_at))

    def renewed(self, id: str, preview: Preview, at: datetime, until: datetime | None) -> Self:
        """A new one for the same call, with the arguments that this one was approved with."""
        new: dict[str, Any] = {"requested_at": at, "expires_at": until, "changes": preview.changes}
        return replace(
            self,
            approval=replace(self.approval, id=id, args=self.args, **new),
            decision=None,
            preview=preview,
            earlier=(*self.earlier, self.id),
            model_args=self.call.args if self.is_edited else None,
        )

    def covers(self, call: ToolCall) -> bool:
        return same_call(self.call, call, self.unique_by)

    @property
    def needs_format_2(self) -> bool:
        """A reader of format 1 would run it for nobody, too late, twice, unchecked or as asked."""
        approval = self.approval
        has_rules = approval.expires_at is not None or self.unique_by is not None
        return has_rules or approval.actor is not None or self.is_edited or bool(self.preview)

    def record(self) -> dict[str, Any]:
        """What the message with the outcome keeps of this approval."""
        approval, decision = self.approval, self.decision
        optional = {
            "asked_args": self.call.args if self.is_edited else None,
            "shown_args": None if self.model_args is None else approval.args,
            "actor": approval.actor,
            "expires_at": approval.expires_at and approval.expires_at.isoformat(),
        }
        return {
            "id": approval.id,
            "name": approval.name,
            "args": self.args,
            "requested_at": approval.requested_at.isoformat(),
            "status": decision.status if decision else "pending",
            "by": decision and decision.by,
            "decided_at": decision and decision.at.isoformat(),
            "reason": decision and decision.reason,
            **{name: value for name, value in optional.items() if value is not None},
        }

    def dump(self) -> dict[str, Any]:
        place = {"turn": self.turn, "key": self.key, "seq": self.seq, "first_turn": self.first_turn}
        fields = {**self.record(), **without_empty(place), "call_id": self.approval.call_id}
        fields |= {"unique_by": self.unique_by, "earlier": list(self.earlier) or None}
        fields["preview"] = self.preview and self.preview.dump()
        return {name: pack(value) for name, value in fields.items() if value is not None}

    @classmethod
    def load(cls, packed: dict[str, Any]) -> StoredApproval:
        stored = {name: unpack(value) for name, value in packed.items()}
        args = expect(stored.get("args", {}), dict, "args")
        asked = expect(stored.get("asked_args", args), dict, "asked_args")
        shown = expect(stored.get("shown_args", asked), dict, "shown_args")
        preview = Preview.load(stored["preview"]) if "preview" in stored else None
        approval = Approval(
            expect(stored["id"], str, "id"),
            expect(stored["name"], str, "name"),
            shown,
            read_time(stored["requested_at"]),
            stored["call_id"],
            stored.get("actor"),
            read_time(stored["expires_at"]) if "expires_at" in stored else None,
            changes=preview.changes if preview else [],
        )
        decision = None
        if stored["status"] in ("approved", "denied"):
            at = read_time(stored["decided_at"])
            edited = None if digest(args) == digest(shown) else args
            decision = Decision(
                stored["status"], at, stored.get("by"), stored.get("reason"), edited
            )
        elif stored["status"] != "pending":
            raise ValueError(f"{stored['status']!r} is not the status of an approval")
        return cls(
            approval,
            expect(stored["turn"], int, "turn"),
            stored.get("key"),
            expect(stored.get("seq", 0), int, "seq"),
            expect(stored.get("first_turn", 0), int, "first_turn"),
            expect(stored.get("unique_by"), dict | None, "unique_by"),
            decision,
            preview,
            tuple(expect(stored.get("earlier", []), list, "earlier")),
            asked if "shown_args" in stored else None,
        )


def same_call(one: ToolCall, other: ToolCall, unique_by: UniqueBy = None) -> bool:
    return _identity(one, unique_by) == _identity(other, unique_by)


def _identity(call: ToolCall, unique_by: UniqueBy) -> str:
    if unique_by is None:
        return digest(call.name, call.args)
    values = {name: call.args.get(name, default) for name, default in unique_by.items()}
    return digest(call.name, {name: _loosely(value) for name, value in values.items()})


def _loosely(value: Any) -> Any:
    """A model writes order 7 as 7, 7.0 or "7", and the tool gets the same from each."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return dumps(value) if isinstance(value, int | float) else value
