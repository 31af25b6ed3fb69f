"""The OpenAI Agents SDK with `SQLAlchemySession`, on one shared asyncpg engine."""

from collections.abc import Sequence
from typing import Any

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SessionSettings,
    function_tool,
    set_tracing_disabled,
)
from agents.extensions.memory import SQLAlchemySession
from openai import AsyncOpenAI
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks import workload
from benchmarks.contenders import API_KEY, SAMPLE, Conversation
from benchmarks.database import Database
from benchmarks.workload import POOL_SIZE, Said


class PerRequest:
    def __init__(self, database: Database, model_url: str) -> None:
        set_tracing_disabled(True)
        client = AsyncOpenAI(base_url=model_url, api_key=API_KEY)
        model = OpenAIChatCompletionsModel(workload.MODEL, client)
        tools = [function_tool(workload.order_status)]
        self._agent = Agent("Support", instructions=workload.INSTRUCTIONS, model=model, tools=tools)
        url = database.url_for("asyncpg")
        self._engine = create_async_engine(url, pool_size=POOL_SIZE, max_overflow=0)

    def _session(self, conversation: Conversation) -> SQLAlchemySession:
        window = SessionSettings(limit=workload.WINDOW)
        return SQLAlchemySession(str(conversation.id), engine=self._engine, session_settings=window)

    async def _items(self, conversation: Conversation) -> list[Any]:
        whole = SQLAlchemySession(str(conversation.id), engine=self._engine)
        return await whole.get_items()

    async def start(self) -> None:
        await SQLAlchemySession("", engine=self._engine, create_tables=True).get_items()
        await self.ask(SAMPLE, "Hello")

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None:
        asked, answered = await self._items(SAMPLE)
        items: list[Any] = [
            {**asked, "content": said.text}
            if said.role == "user"
            else {**answered, "content": [{**answered["content"][0], "text": said.text}]}
            for said in past
        ]
        await self._session(conversation).add_items(items)

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        result = await Runner.run(self._agent, prompt, session=self._session(conversation))
        answer: str = result.final_output
        return answer

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        result = Runner.run_streamed(self._agent, prompt, session=self._session(conversation))
        raw = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        return [each.delta for each in raw if each.type == "response.output_text.delta"]

    async def stored(self, conversation: Conversation) -> list[str]:
        items = await self._items(conversation)
        contents = (item.get("content") or item.get("output", "") for item in items)
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]

    async def close(self) -> None:
        await self._engine.dispose()


class Kept(PerRequest):
    """Each session object has its own `Table`s, so keeping it spares compiling its SQL again."""

    def __init__(self, database: Database, model_url: str) -> None:
        super().__init__(database, model_url)
        self._kept: dict[Conversation, SQLAlchemySession] = {}

    def _session(self, conversation: Conversation) -> SQLAlchemySession:
        if conversation not in self._kept:
            self._kept[conversation] = super()._session(conversation)
        return self._kept[conversation]
