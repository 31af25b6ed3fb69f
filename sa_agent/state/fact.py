"""What an agent has been told to keep: facts by name, and free-text notes."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from .encoding import expect, now, pack, read_time, unpack, without_empty


@dataclass(frozen=True, slots=True)
class Fact:
    key: str
    value: Any
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Note:
    text: str
    kind: str
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: datetime = field(default_factory=now)
    #: For a summary, the last message that it covers. It goes when that does.
    seq: int | None = None
    key: str | None = None
    #: Whether it takes the place of any note with its key. With no text, it only removes that.
    replaces: bool = False


def is_live(fact: Fact) -> bool:
    return fact.expires_at is None or fact.expires_at > now()


def dump_fact(fact: Fact) -> dict[str, Any]:
    optional = {
        "metadata": pack(fact.metadata, ordered=False),
        "created_at": fact.created_at.isoformat(),
        "updated_at": fact.updated_at.isoformat(),
        "expires_at": fact.expires_at and fact.expires_at.isoformat(),
    }
    return {"key": pack(fact.key), "value": pack(fact.value), **without_empty(optional)}


def load_fact(stored: dict[str, Any]) -> Fact:
    return Fact(
        expect(unpack(stored["key"]), str, "a fact's key"),
        unpack(stored["value"]),
        expect(unpack(stored.get("metadata", {})), dict, "a fact's metadata"),
        read_time(stored["created_at"]),
        read_time(stored["updated_at"]),
        read_time(stored["expires_at"]) if "expires_at" in stored else None,
    )
