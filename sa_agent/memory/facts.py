"""A row's facts: its owner's where it has one, and its own in its document."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..core.outbox import remembered
from ..core.protocols import Repository
from ..errors import InputError
from ..state.document import Document
from ..state.encoding import checked_json, checked_text, now
from ..state.fact import Fact, is_live
from ..state.query import Moment, moment

_LONGEST_KEY = 500


def new_fact(key: str, value: Any, metadata: dict[str, Any] | None, expires: Moment | None) -> Fact:
    key = checked_text(key, "A fact's key")
    if len(key) > _LONGEST_KEY:
        raise InputError(f"A fact's key can have up to {_LONGEST_KEY} characters.")
    value, at = checked_json(value, f"The value of {key!r}"), now()
    return Fact(
        key, value, checked_metadata(metadata), at, at, moment(expires, "expires", ahead=True)
    )


def checked_metadata(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, dict | None):
        raise InputError(f"metadata must be a dict, not {type(metadata).__name__}.")
    checked: dict[str, Any] = checked_json(metadata or {}, "metadata")
    return checked


def live(repository: Repository, document: Document) -> dict[str, Fact]:
    held = [*document.facts.values(), *(repository.facts.all() if repository.facts else ())]
    latest = {fact.key: fact for fact in sorted(held, key=lambda fact: fact.updated_at)}
    return {key: latest[key] for key in sorted(latest) if is_live(latest[key])}


def remember(repository: Repository, document: Document, fact: Fact) -> None:
    document.facts = {key: held for key, held in document.facts.items() if is_live(held)}
    earlier = document.facts.pop(fact.key, None)
    if earlier:
        fact = replace(fact, created_at=earlier.created_at)
    document.log_items.append(remembered(fact))
    if not (repository.facts and repository.facts.put(fact)):
        document.facts[fact.key] = fact


def forget(repository: Repository, document: Document, key: str) -> bool:
    own = document.facts.pop(key, None)
    shared = bool(repository.facts and repository.facts.remove(key))
    if shared or own:
        document.log("context", "forget", key, key=key)
    return shared or (own is not None and is_live(own))
