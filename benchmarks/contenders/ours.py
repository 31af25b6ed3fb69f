"""sa_agent, with every guarantee on: each step saved, under a lease."""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from benchmarks import workload
from benchmarks.contenders import API_KEY, SAMPLE, Conversation
from benchmarks.database import Database
from benchmarks.workload import POOL_SIZE, Said
from sa_agent import acts_as_agent, tool
from sa_agent.events import TextEvent


class Sync:
    def __init__(
        self, database: Database, model_url: str, history: str, encrypted: bool = False
    ) -> None:
        keys = [secrets.token_bytes(32) for _ in range(2)]
        provider = OpenAIProvider(base_url=model_url, api_key=API_KEY)
        agent = acts_as_agent(
            model=OpenAIChatModel(workload.MODEL, provider=provider),
            instructions=workload.INSTRUCTIONS,
            window=workload.WINDOW,
            history=history,
            encryption_keys=(lambda row: keys) if encrypted else None,
        )

        class Base(DeclarativeBase):
            id: Mapped[int] = mapped_column(primary_key=True)
            status: Mapped[str] = mapped_column(default="open")

        @agent
        class Ticket(Base):
            __tablename__ = "tickets"

            @tool
            def order_status(self, order_id: int) -> str:
                """Look up an order."""
                return workload.order_status(order_id)

        self._metadata = Base.metadata
        self._class: Any = Ticket
        self._engine = create_engine(database.url, pool_size=POOL_SIZE, max_overflow=0)
        self._sessions = sessionmaker(self._engine)

    async def start(self) -> None:
        self._metadata.create_all(self._engine)
        await self.seed(SAMPLE, [])
        await self.ask(SAMPLE, "Hello")

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None:
        with self._sessions.begin() as session:
            row = self._class(id=conversation.id)
            session.add(row)
            if past:
                sample = session.get_one(self._class, SAMPLE.id)
                row.agent.restore(data=_repeated(json.loads(sample.agent.save()), past))

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        with self._sessions() as session:
            row = session.get_one(self._class, conversation.id)
            answer: str = row.ask(prompt)
            return answer

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        with self._sessions() as session:
            events = session.get_one(self._class, conversation.id).agent.stream(prompt)
            return [event.text for event in events if isinstance(event, TextEvent)]

    async def stored(self, conversation: Conversation) -> list[str]:
        with self._sessions() as session:
            row = session.get_one(self._class, conversation.id)
            return [message.text for message in row.agent.messages()]

    async def close(self) -> None:
        self._engine.dispose()


class Async(Sync):
    """Only the turn is async. It runs on asyncpg, as the Agents SDK's does."""

    def __init__(self, database: Database, model_url: str, history: str) -> None:
        super().__init__(database, model_url, history)
        url = database.url_for("asyncpg")
        self._async_engine = create_async_engine(url, pool_size=POOL_SIZE, max_overflow=0)
        self._async_sessions = async_sessionmaker(self._async_engine)

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        async with self._async_sessions() as session:
            row = await session.get_one(self._class, conversation.id)
            answer: str = await row.aask(prompt)
            return answer

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        async with self._async_sessions() as session:
            events = (await session.get_one(self._class, conversation.id)).agent.aio.stream(prompt)
            return [event.text async for event in events if isinstance(event, TextEvent)]

    async def close(self) -> None:
        await self._async_engine.dispose()
        await super().close()


def _repeated(sample: dict[str, Any], past: Sequence[Said]) -> dict[str, Any]:
    """Unlike `add()`, this gives each reply the usage and provider details of a real one."""
    messages = [
        {**sample["messages"][at % 2], "text": said.text, "seq": at + 1, "turn": at // 2 * 2 + 1}
        for at, said in enumerate(past)
    ]
    return {**sample, "messages": messages, "seq": len(past), "last_turn": len(past) - 1}
