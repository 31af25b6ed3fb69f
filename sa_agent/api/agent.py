"""The same agent with no database."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, overload

from ..approval import Approval
from ..config import AgentConfig, Commit, Output
from ..core.bridge import BlockingBridge, LoopBridge, ThreadBridge
from ..core.in_memory import DocumentCell, InMemoryRepository
from ..core.in_store import StoreRepository
from ..core.lease import own_turn
from ..core.outbox import ConversationId, Outbox
from ..core.protocols import Backend, Repository
from ..core.spec import Spec
from ..errors import ConfigError
from .handles import AskMixin, Handle

if TYPE_CHECKING:
    from pydantic_ai.output import OutputSpec

_LONGEST_NAME = 200
_ROW_ONLY = (
    "data_column", "accessor", "format", "gin_index", "history", "owner", "recall", "sees", "reads",
    "audit", "mask", "queue",
)  # fmt: skip


class Agent(AskMixin, Handle, Generic[Output]):
    """A conversation in memory. ``save()`` writes the format of a row's data column.

    With a ``name`` and a ``storage``, it lives in that storage's first queryable store instead,
    and each ``conversation`` of that name continues after a restart.
    """

    __agent__: AgentConfig[Output]

    @overload
    def __init__(
        self: Agent[str],
        *,
        name: str | None = None,
        conversation: str = "default",
        schema: None = None,
        **options: Any,
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        name: str | None = None,
        conversation: str = "default",
        schema: OutputSpec[Output],
        **options: Any,
    ) -> None: ...
    def __init__(
        self,
        *,
        name: str | None = None,
        conversation: str = "default",
        schema: OutputSpec[Output] | None = None,
        **options: Any,
    ) -> None:
        if unfit := [option for option in options if option in _ROW_ONLY]:
            raise ConfigError(f"{unfit[0]} is an option of rows, and an Agent has no table.")
        self.__agent__ = AgentConfig(schema=schema, **options)
        named = (
            None
            if name is None
            else ConversationId(_name(name, "name"), _name(conversation, "conversation"))
        )
        spec = Spec(type(self), self.__agent__, has_table=False)
        if spec.is_encrypted:
            from ..encryption.options import check

            check(spec.name, spec.config)
        super().__init__(AgentBackend(spec, self, named))

    @cached_property
    def agent(self) -> Handle:
        """Itself, so that a function of a row, which uses ``row.agent``, serves here too."""
        return self

    def __agent_backend__(self) -> Backend:
        return self._agent_backend


def _name(value: object, what: str) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= _LONGEST_NAME):
        raise ConfigError(
            f"{what} must be a string of 1 to {_LONGEST_NAME} printable characters: {value!r}."
        )
    return value


class AgentBackend:
    def __init__(self, spec: Spec, row: Any, named: ConversationId | None) -> None:
        self.spec = spec
        self.row = row
        self._cell = DocumentCell()
        self._id = named or ConversationId(spec.name, self._cell.address)
        self._store = spec.sink.state_store(named.agent) if spec.sink and named else None

    def repository(self, commit: Commit) -> Repository:
        outbox = Outbox(self.spec.sink, lambda: self._id) if self.spec.sink else None
        cipher = None
        if self.spec.is_encrypted:
            from ..encryption.asking import agents_cipher

            cipher = agents_cipher(self.spec, self.row, self._id.agent, self._id.conversation)
        if self._store is not None:
            return StoreRepository(self._store, self._id, self.spec.config.lease, outbox, cipher)
        return InMemoryRepository(self._cell, self.spec.name, outbox, cipher)

    def blocking_bridge(self, method: str) -> BlockingBridge:
        return ThreadBridge(nullcontext())

    def loop_bridge(self, method: str) -> LoopBridge:
        return LoopBridge(_directly if self._store is None else asyncio.to_thread, asyncio.Lock())

    def announce(self, approvals: Sequence[Approval]) -> None:
        """They are saved, and no transaction can take them back."""

    def is_in_tool(self) -> bool:
        return own_turn(self.row) is not None


async def _directly(function: Callable[[], Any]) -> Any:
    return function()
