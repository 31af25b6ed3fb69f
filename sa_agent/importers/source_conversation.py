"""What a source yields."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import AgentError


@dataclass(frozen=True, slots=True)
class SourceConversation:
    """One conversation. Its data is read only when asked for, and before the next is found."""

    id: str
    label: str
    load: Callable[[], Any]

    @classmethod
    def unreadable(cls, id: str, error: AgentError) -> SourceConversation:
        def load() -> Any:
            raise error

        return cls(id, id, load)
