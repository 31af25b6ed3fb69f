"""LangGraph with `PostgresSaver` on a psycopg pool: the smallest graph that does the job.

"default" keeps every message in `MessagesState`, and "delta" in a `DeltaChannel`. "pruned" deletes
what leaves the window, and checkpoints only when the turn ends.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from pydantic import SecretStr

from benchmarks import workload
from benchmarks.contenders import API_KEY, SAMPLE, Conversation
from benchmarks.database import Database
from benchmarks.workload import POOL_SIZE, WINDOW, Said

# The connection settings of `PostgresSaver.from_conn_string`.
_POOL: dict[str, Any] = {
    "min_size": POOL_SIZE,
    "open": False,
    "kwargs": {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row},
}


class DeltaState(TypedDict):
    # The reducer that LangGraph documents for this channel, in spite of its underscore.
    messages: Annotated[list[AnyMessage], DeltaChannel(_messages_delta_reducer)]


class _Graphs:
    def __init__(self, database: Database, model_url: str, kind: str) -> None:
        self._url = database.url_for(None)
        self._kind = kind
        self._options = {"durability": "exit"} if kind == "pruned" else {}
        self._model = ChatOpenAI(
            model=workload.MODEL,
            base_url=model_url,
            api_key=SecretStr(API_KEY),
            use_responses_api=False,
        )

    def _compile(self, saver: Any, node_for: Callable[[Any], Any]) -> None:
        state = DeltaState if self._kind == "delta" else MessagesState
        model = self._model.bind_tools([workload.order_status])
        graph = StateGraph(state).add_node("model", node_for(model)).add_edge(START, "model")
        graph.add_node("tools", ToolNode([workload.order_status]))
        graph.add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        self._graph: Any = graph.compile(checkpointer=saver)

    def _update(self, messages: list[AnyMessage], answer: AIMessage) -> dict[str, Any]:
        prunes = self._kind == "pruned" and not answer.tool_calls
        old = messages[: 1 - WINDOW] if prunes else []
        return {"messages": [*(RemoveMessage(id=str(message.id)) for message in old), answer]}

    def _repeated(self, sample: list[AnyMessage], past: Sequence[Said]) -> dict[str, Any]:
        kept = past[-WINDOW:] if self._kind == "pruned" else past
        messages = [
            sample[at % 2].model_copy(update={"content": said.text, "id": str(uuid.uuid4())})
            for at, said in enumerate(kept)
        ]
        return {"messages": messages}


class Sync(_Graphs):
    async def start(self) -> None:
        def node_for(model: Any) -> Any:
            def node(state: Any) -> dict[str, Any]:
                return self._update(state["messages"], model.invoke(_sent(state["messages"])))

            return node

        self._pool: Any = ConnectionPool(self._url, **_POOL)
        self._pool.open(wait=True)
        saver = PostgresSaver(self._pool)
        saver.setup()
        self._compile(saver, node_for)
        await self.ask(SAMPLE, "Hello")

    def _messages(self, conversation: Conversation) -> Any:
        return self._graph.get_state(_thread(conversation)).values["messages"]

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None:
        if past:
            values = self._repeated(self._messages(SAMPLE), past)
            self._graph.update_state(_thread(conversation), values, "model")

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        state = self._graph.invoke(_asked(prompt), _thread(conversation), **self._options)
        return str(state["messages"][-1].content)

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        options = {**self._options, "stream_mode": "messages"}
        chunks = self._graph.stream(_asked(prompt), _thread(conversation), **options)
        return [chunk.content for chunk, _ in chunks]

    async def stored(self, conversation: Conversation) -> list[str]:
        return [message.content for message in self._messages(conversation)]

    async def close(self) -> None:
        self._pool.close()


class Async(_Graphs):
    async def start(self) -> None:
        def node_for(model: Any) -> Any:
            async def node(state: Any) -> dict[str, Any]:
                answer = await model.ainvoke(_sent(state["messages"]))
                return self._update(state["messages"], answer)

            return node

        self._pool: Any = AsyncConnectionPool(self._url, **_POOL)
        await self._pool.open(wait=True)
        saver = AsyncPostgresSaver(self._pool)
        await saver.setup()
        self._compile(saver, node_for)
        await self.ask(SAMPLE, "Hello")

    async def _messages(self, conversation: Conversation) -> Any:
        state = await self._graph.aget_state(_thread(conversation))
        return state.values["messages"]

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None:
        if past:
            values = self._repeated(await self._messages(SAMPLE), past)
            await self._graph.aupdate_state(_thread(conversation), values, "model")

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        state = await self._graph.ainvoke(_asked(prompt), _thread(conversation), **self._options)
        return str(state["messages"][-1].content)

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        options = {**self._options, "stream_mode": "messages"}
        chunks = self._graph.astream(_asked(prompt), _thread(conversation), **options)
        return [chunk.content async for chunk, _ in chunks]

    async def stored(self, conversation: Conversation) -> list[str]:
        return [message.content for message in await self._messages(conversation)]

    async def close(self) -> None:
        await self._pool.close()


def _asked(prompt: str) -> dict[str, Any]:
    return {"messages": [("user", prompt)]}


def _thread(conversation: Conversation) -> RunnableConfig:
    return {"configurable": {"thread_id": str(conversation.id)}}


def _sent(messages: list[AnyMessage]) -> list[AnyMessage]:
    """A slice, which costs LangGraph less than `trim_messages` would."""
    asked = next(at for at in reversed(range(len(messages))) if messages[at].type == "human")
    return [SystemMessage(workload.INSTRUCTIONS), *messages[max(asked - WINDOW, 0) :]]
