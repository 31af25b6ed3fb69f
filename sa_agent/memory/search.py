"""A search of what was said, and what it finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..state.document import Document
from ..state.fact import Note
from ..state.message import Message

MESSAGE, SUMMARY = "message", "summary"


@dataclass(frozen=True, slots=True)
class Hit:
    text: str
    #: ``"message"``, ``"summary"``, or the kind of a note.
    kind: str
    #: Higher is better.
    score: float
    message: Message | None
    metadata: dict[str, Any]
    created_at: datetime
    #: The primary key of the row it came from, as ``session.get`` takes it.
    row_key: Any


@dataclass(frozen=True, slots=True)
class Vector:
    embedder: str
    values: Sequence[float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    text: str
    k: int
    whole_owner: bool = True
    kinds: frozenset[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    min_score: float | None = None
    #: Leaves out what the model has before it: this row's summary, and its messages from here on.
    shown_from: int | None = None
    vector: Vector | None = None


def forget_summary(document: Document) -> None:
    """Drop it, and with it the passage that a search would find."""
    if summary := document.summary:
        document.summary = None
        document.changes.notes.append(Note("", SUMMARY, seq=summary.last_seq))
