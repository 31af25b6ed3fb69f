"""A conversation at a glance, read without its messages."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ..core.protocols import Repository
from ..state.document import Document
from ..state.encoding import now
from ..state.message import Usage
from ..state.query import Query


@dataclass(frozen=True, slots=True)
class Overview:
    messages: int
    usage: Usage
    last_active: datetime | None
    pending: int
    deferred: int
    unfinished: bool


def overview_of(repository: Repository, document: Document) -> Overview:
    last = repository.select(document, Query(limit=1, with_files=False))
    return Overview(
        messages=repository.count(document, Query()),
        usage=document.usage,
        last_active=last[0].created_at if last else None,
        pending=len(document.pending(now())),
        deferred=len(document.deferred),
        unfinished=document.unfinished,
    )
