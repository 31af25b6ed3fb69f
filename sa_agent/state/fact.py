"""What an agent has been told to keep: facts by name, and free-text notes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any

from .encoding import expect, now, pack, read_time, reading, unpack, without_empty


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


@dataclass
class OwnFacts(MutableMapping[str, Fact]):
    """A document's, by key. They stay JSON data, since a turn may show only a few of many."""

    _stored: dict[str, dict[str, Any]] = field(default_factory=dict)
    _label: str = field(default="a conversation", compare=False)

    @classmethod
    def load(cls, stored: Iterable[dict[str, Any]], label: str) -> OwnFacts:
        keys = (unpack(each["key"]) for each in stored)
        return cls(dict(zip(keys, stored, strict=True)), label)

    def dump(self) -> list[dict[str, Any]]:
        return list(self._stored.values())

    def copy(self) -> OwnFacts:
        return OwnFacts(dict(self._stored), self._label)

    def newest_first(self) -> Iterator[Fact]:
        with reading(self._label):  # times in UTC sort as their text does
            ordered = sorted(self._stored.values(), key=itemgetter("updated_at"))
        return map(self._read, reversed(ordered))

    def drop_expired(self) -> None:
        for key in [key for key, stored in self._stored.items() if "expires_at" in stored]:
            if not is_live(self[key]):
                del self[key]

    def _read(self, stored: dict[str, Any]) -> Fact:
        with reading(self._label):
            return _load(stored)

    def __getitem__(self, key: str) -> Fact:
        return self._read(self._stored[key])

    def __setitem__(self, key: str, fact: Fact) -> None:
        self._stored[key] = _dump(fact)

    def __delitem__(self, key: str) -> None:
        del self._stored[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def _dump(fact: Fact) -> dict[str, Any]:
    optional = {
        "metadata": pack(fact.metadata, ordered=False),
        "created_at": fact.created_at.isoformat(),
        "updated_at": fact.updated_at.isoformat(),
        "expires_at": fact.expires_at and fact.expires_at.isoformat(),
    }
    return {"key": pack(fact.key), "value": pack(fact.value), **without_empty(optional)}


def _load(stored: dict[str, Any]) -> Fact:
    return Fact(
        expect(unpack(stored["key"]), str, "a fact's key"),
        unpack(stored["value"]),
        expect(unpack(stored.get("metadata", {})), dict, "a fact's metadata"),
        read_time(stored["created_at"]),
        read_time(stored["updated_at"]),
        read_time(stored["expires_at"]) if "expires_at" in stored else None,
    )
