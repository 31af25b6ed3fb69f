"""A tool call that needs a person's consent, from the request until the model has its outcome."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, Self, TypeAlias

from ..approval import Approval
from .audit import Preview
from .encoding import digest, dumps, expect, now, pack, read_time, unpack, without_empty
from .message import ToolCall

#: The arguments that tell one approval from another, each with its default. None means all.
UniqueBy: TypeAlias = dict[str, Any] | None

_RENEWED = re.compile(r"(?<=^[0-9a-f]{32})r(\d{1,9})$")


def first_id(id: str) -> str:
    """An approval that takes another's place has the first one's id, then ``r`` and a count."""
    return _RENEWED.sub("", id)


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
    #: The model's arguments, if the approval that this one took the place of changed them.
    model_args: dict[str, Any] | None = None

    @property
    def id(self) -> str:
        """The call's, which stays the same if it is `renewed`."""
        return first_id(self.approval.id)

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

    def renewed(self, preview: Preview | None, lifetime: timedelta | None, *, tried: bool) -> Self:
        """A new one for the same call, with the arguments that this one was approved with."""
        old, at = self.approval, now()
        count = int(found[1]) if (found := _RENEWED.search(old.id)) else 0
        approval = replace(
            old,
            id=f"{self.id}r{count + 1}",
            args=self.args,
            requested_at=at,
            expires_at=at + lifetime if lifetime else None,
            changes=preview.changes if preview else [],
            tried=tried or old.tried,
        )
        asked = self.call.args if self.is_edited else None
        return replace(self, approval=approval, decision=None, preview=preview, model_args=asked)

    def covers(self, call: ToolCall) -> bool:
        shown = [] if self.model_args is None else [replace(self.call, args=self.approval.args)]
        return any(same_call(ours, call, self.unique_by) for ours in [self.call, *shown])

    @property
    def needs_format_2(self) -> bool:
        """A reader of format 1 would run it for nobody, too late, twice, unchecked or as asked."""
        approval = self.approval
        has_rules = approval.expires_at is not None or self.unique_by is not None
        is_checked = self.preview is not None or approval.id != self.id
        return has_rules or approval.actor is not None or self.is_edited or is_checked

    def record(self) -> dict[str, Any]:
        """What the message with the outcome keeps of this approval."""
        approval, decision = self.approval, self.decision
        optional = {
            "asked_args": self.call.args if self.is_edited else None,
            "shown_args": None if self.model_args is None else approval.args,
            "tried": approval.tried or None,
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
        fields |= {"unique_by": self.unique_by, "preview": self.preview and self.preview.dump()}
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
            tried=expect(stored.get("tried", False), bool, "tried"),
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
