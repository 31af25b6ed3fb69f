"""Who is compared. Each library's module is imported only in the process that runs it."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from benchmarks.database import Database
from benchmarks.workload import Said

#: Any will do: the loopback model checks none.
API_KEY = "unused"
PACKAGES = ("pydantic-ai-slim", "openai-agents", "langgraph", "langgraph-checkpoint-postgres")


class Kind(Enum):
    """Of a conversation's turns. The agent has its tool in all of them."""

    TEXT = ""
    TOOL_CALL = "with a tool call"
    STREAM = "streamed"


@dataclass(frozen=True)
class Conversation:
    id: int
    kind: Kind = Kind.TEXT


#: Holds one real turn, whose stored messages `seed` copies with other texts.
SAMPLE = Conversation(0)


class Contender(Protocol):
    """A sync library simply blocks in these."""

    async def start(self) -> None:
        """Make the tables, and take the turn of `SAMPLE`."""

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None: ...

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        """What a web request does: open a session, load, ask, save."""

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        """The same, giving the pieces in which the reply came."""

    async def stored(self, conversation: Conversation) -> list[str]:
        """The text of every stored message."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Entrant:
    name: str
    factory: str
    options: tuple[object, ...] = ()
    keeps_history: bool = True

    def build(self, database: Database, model_url: str) -> Contender:
        factory = pkgutil.resolve_name(f"{__name__}.{self.factory}")
        contender: Contender = factory(database, model_url, *self.options)
        return contender


TABLE_SYNC = Entrant("sa_agent table, sync", "ours:Sync", ("table",))
TABLE_ASYNC = Entrant("sa_agent table, async", "ours:Async", ("table",))
COLUMN_SYNC = Entrant("sa_agent column, sync", "ours:Sync", ("column",))
COLUMN_ASYNC = Entrant("sa_agent column, async", "ours:Async", ("column",))
SDK = Entrant("Agents SDK", "agents_sdk:PerRequest")
SDK_KEPT = Entrant("Agents SDK, sessions kept", "agents_sdk:Kept")
GRAPH_SYNC = Entrant("LangGraph default, sync", "graphs:Sync", ("default",))
GRAPH_ASYNC = Entrant("LangGraph default, async", "graphs:Async", ("default",))
DELTA = Entrant("LangGraph DeltaChannel, sync", "graphs:Sync", ("delta",))
PRUNED_SYNC = Entrant("LangGraph pruned, sync", "graphs:Sync", ("pruned",), keeps_history=False)
PRUNED_ASYNC = Entrant("LangGraph pruned, async", "graphs:Async", ("pruned",), keeps_history=False)
FLOOR = Entrant("Pydantic AI, in memory", "floor:InMemory")

OURS = (TABLE_SYNC, TABLE_ASYNC, COLUMN_SYNC, COLUMN_ASYNC)
