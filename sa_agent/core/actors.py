"""Who the running code acts for, as ``row.agent.actor`` gives it."""

from __future__ import annotations

import copy
from contextvars import ContextVar
from typing import Any, Self

_acting: ContextVar[tuple[Acting, ...]] = ContextVar("sa_agent_acting", default=())


class Acting:
    """For ``with``. No ``@contextmanager``, which cannot pass on an app's frozen exception."""

    def __init__(self, row: Any, actor: Any = None) -> None:
        self.row = row
        self.actor = actor

    def __enter__(self) -> Self:
        self._token = _acting.set((self, *_acting.get()))
        return self

    def __exit__(self, *_: object) -> None:
        self.actor = None  # for a task that a tool has left running, which has a copy of this
        _acting.reset(self._token)


def actor_of(row: Any) -> Any:
    return copy.deepcopy(next((each.actor for each in _acting.get() if each.row is row), None))
