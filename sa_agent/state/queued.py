"""A prompt that ``later()`` has stored, and that has no answer yet."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

#: It waits in the queue; it is in the history, and its turn has begun; or it was given up.
QueuedStatus: TypeAlias = Literal["waiting", "started", "failed"]


@dataclass(frozen=True, slots=True)
class Queued:
    id: str
    prompt: str
    due_at: datetime
    _: KW_ONLY
    actor: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    #: ``later()`` gives "answered" for a key that has its reply already.
    status: QueuedStatus | Literal["answered"] = "waiting"
    #: The number of its message, once it is in the history.
    seq: int | None = None
    #: What stopped its latest try, how many it had had by then, and when the next is due.
    error: str | None = None
    attempts: int = 0
    retry_at: datetime | None = None
