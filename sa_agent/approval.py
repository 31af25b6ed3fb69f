"""What a caller sees of a tool call that needs a person's consent."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for ``approve(id)`` or ``deny(id)``."""

    id: str
    name: str
    args: dict[str, Any]
    requested_at: datetime
