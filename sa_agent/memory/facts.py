"""A row's facts: its owner's where it has one, and its own in its document."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.lease import Lease, own_turn
from ..core.outbox import remembered
from ..core.protocols import Repository
from ..core.spec import Spec
from ..errors import ConfigError, InputError
from ..state.document import Document
from ..state.encoding import checked_json, checked_metadata, checked_text, now
from ..state.fact import Fact, is_live
from ..state.query import Moment, moment
from ..state.turn_state import TurnState
from .protocols import shared_facts_of

_LONGEST_KEY = 500


def new_fact(key: str, value: Any, metadata: dict[str, Any] | None, expires: Moment | None) -> Fact:
    key = checked_key(key)
    if len(key) > _LONGEST_KEY:
        raise InputError(f"A fact's key can have up to {_LONGEST_KEY} characters.")
    value, at = checked_json(value, f"The value of {key!r}"), now()
    return Fact(
        key, value, checked_metadata(metadata), at, at, moment(expires, "expires", ahead=True)
    )


def checked_key(key: object) -> str:
    return checked_text(key, "A fact's key")


def require(spec: Spec) -> None:
    if spec.facts is None:
        raise ConfigError(f"{spec.name} keeps no facts. Give it facts=True.")


def live(repository: Repository, document: Document) -> dict[str, Fact]:
    return dict(sorted((fact.key, fact) for fact in newest_first(repository, document)))


def newest_first(
    repository: Repository, document: Document, likely: int | None = None
) -> Iterator[Fact]:
    """The live ones, read as they are asked for. ``likely`` is a guess at how many will be."""
    shared, seen = shared_facts_of(repository), set[str]()
    sources = shared.newest_first(likely) if shared else (), document.facts.newest_first()
    for fact in heapq.merge(*sources, key=lambda fact: fact.updated_at, reverse=True):
        if fact.key not in seen and is_live(fact):
            yield fact
        seen.add(fact.key)


def remember(fact: Fact, repository: Repository, state: TurnState) -> None:
    document, shared = state.document, shared_facts_of(repository)
    document.facts.drop_expired()
    earlier = document.facts.pop(fact.key, None)
    if earlier:
        fact = replace(fact, created_at=earlier.created_at)
    document.changes.log.append(remembered(fact))
    if not (shared and shared.put(fact)):
        document.facts[fact.key] = fact


def forget(key: str, repository: Repository, state: TurnState) -> bool:
    document, shared = state.document, shared_facts_of(repository)
    own = document.facts.pop(key, None)
    removed = bool(shared and shared.remove(key))
    if removed or own:
        document.log("context", "forget", key, key=key)
    return removed or (own is not None and is_live(own))


async def read(lease: Lease) -> dict[str, Fact]:
    require(lease.spec)
    turn = own_turn(lease.row)  # a running method's changes are not saved yet
    return await lease.read(
        lambda stored: live(lease.repository, turn.latest.document if turn else stored)
    )
