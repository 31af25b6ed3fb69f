"""What a caller sees of a tool call that waits: for a person's consent, or for its result."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from .change import Change


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for ``approve(id)`` or ``deny(id)``."""

    id: str
    name: str
    args: dict[str, Any]
    requested_at: datetime
    #: The id of the model's latest call for it. A provider may use one more than once.
    call_id: str = field(default="", compare=False)
    #: Who asked.
    actor: Any = None
    expires_at: datetime | None = None
    #: Who approved it, for the tool that then runs.
    by: str | None = None
    #: What it would write, if its tool has ``preview=True``.
    changes: list[Change] = field(default_factory=list)
    #: Whether it has really run, and been rolled back. Its effects outside the database may stand.
    tried: bool = False


@dataclass(frozen=True, slots=True)
class Deferred:
    """A call that waits for ``resolve(id, result)``."""

    id: str
    name: str
    args: dict[str, Any]
    requested_at: datetime
    call_id: str
    actor: Any = None
