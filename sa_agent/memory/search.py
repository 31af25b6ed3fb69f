"""A search of what was said, and what it finds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..state.document import Document
from ..state.fact import Note
from ..state.message import Message

if TYPE_CHECKING:
    from .text.question import Question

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
    #: From 0 to 1: how much of the query it accounts for. It means the same for any query.
    relevance: float = 0
    #: Of a note: what ``note(key=)`` and ``remove_note()`` take.
    note_key: str | None = None


class Found(NamedTuple):
    passage_id: int
    hit: Hit


@dataclass(frozen=True, slots=True)
class Vector:
    embedder: str
    values: Sequence[float]
    #: Another name under which comparable vectors may be stored.
    formerly: str | None = None


@dataclass(kw_only=True)
class Search:
    text: str
    languages: tuple[str, ...]
    k: int
    #: A prompt was not meant as a search, so common words alone find nothing.
    is_prompt: bool = False
    whole_owner: bool = True
    kinds: frozenset[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    min_score: float | None = None
    min_relevance: float = 0
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: Leaves out what the model has before it: this row's summary, and its messages from here on.
    shown_from: int | None = None
    vector: Vector | None = None

    @cached_property
    def question(self) -> Question:
        from .text.question import read  # slow to import, and most models have no recall

        return read(self.text, self.languages, is_prompt=self.is_prompt)

    def accepts(self, metadata: Mapping[str, Any]) -> bool:
        return all(k in metadata and _same(v, metadata[k]) for k, v in self.metadata.items())


def _same(one: Any, other: Any) -> bool:
    """As JSON values, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def forget_summary(document: Document) -> None:
    """Drop it, and with it the passage that a search would find."""
    if summary := document.summary:
        document.summary = None
        document.changes.notes.append(Note("", SUMMARY, seq=summary.last_seq))
