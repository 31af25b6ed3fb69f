"""What a store must do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from ..state.record import SUPERSEDED, Kind, Record


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Some records. A field that is None does not narrow them."""

    agent: str | None = None
    conversation: str | None = None
    owner: str | None = None
    kind: Kind | None = None
    roles: frozenset[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    contains: str | None = None
    #: Only this many of the newest will be used.
    newest: int | None = None
    #: Whether to include the messages that ``regenerate()`` and ``edit()`` have replaced.
    superseded: bool = True

    def matches(self, record: Record) -> bool:
        return (
            self.agent in (None, record.agent)
            and self.conversation in (None, record.conversation)
            and self.owner in (None, record.owner)
            and self.kind in (None, record.kind)
            and (self.roles is None or record.role in self.roles)
            and (self.since is None or record.created_at >= self.since)
            and (self.until is None or record.created_at < self.until)
            and (self.contains or "") in record.text
            and (self.superseded or SUPERSEDED not in record.metadata)
        )


@runtime_checkable
class Store(Protocol):
    """Its methods may block and raise. Writes and erasures come in order, from one thread."""

    def write(self, records: Sequence[Record]) -> None:
        """Keep records of one conversation, each in place of any earlier one with its id."""

    def erase(self, selection: Selection) -> str | None:
        """Remove an agent's conversation, with its state, or an owner's. Returns what stays."""


@runtime_checkable
class QueryableStore(Store, Protocol):
    """One that can also be read, from any thread, and hold the state of a named ``Agent``."""

    def read(self, selection: Selection) -> Iterable[Record]:
        """At least the selected records, each once, in any order."""

    def load(self, agent: str, conversation: str) -> str | None:
        """The text that ``swap`` last stored."""

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        """Store ``new`` only if ``old`` is still there, atomically among all processes."""


def in_order(records: Iterable[Record]) -> list[Record]:
    """Oldest first."""
    return sorted(records, key=lambda r: (r.created_at, r.agent, r.conversation, r.seq, r.id))


def latest(records: Iterable[Record]) -> list[Record]:
    """Of records with one id, the last."""
    return list({(r.agent, r.conversation, r.id): r for r in records}.values())
