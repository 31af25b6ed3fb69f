"""Bare Pydantic AI with its history in a list: what a turn costs before anything is stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks import workload
from benchmarks.contenders import API_KEY, SAMPLE, Conversation
from benchmarks.database import Database
from benchmarks.workload import Said


class InMemory:
    def __init__(self, database: Database, model_url: str) -> None:
        provider = OpenAIProvider(base_url=model_url, api_key=API_KEY)
        model = OpenAIChatModel(workload.MODEL, provider=provider)
        self._agent = Agent(
            model, name="Support", instructions=workload.INSTRUCTIONS, tools=[workload.order_status]
        )
        self._histories: dict[Conversation, list[Any]] = {SAMPLE: []}

    async def start(self) -> None:
        await self.ask(SAMPLE, "Hello")

    async def seed(self, conversation: Conversation, past: Sequence[Said]) -> None:
        sample = self._histories[SAMPLE]
        self._histories[conversation] = [
            replace(sample[at % 2], parts=[replace(sample[at % 2].parts[0], content=said.text)])
            for at, said in enumerate(past)
        ]

    async def ask(self, conversation: Conversation, prompt: str) -> str:
        history = self._histories[conversation]
        result = await self._agent.run(prompt, message_history=history[-workload.WINDOW :])
        history += result.new_messages()
        return result.output

    async def stream(self, conversation: Conversation, prompt: str) -> list[str]:
        history = self._histories[conversation]
        async with self._agent.run_stream(
            prompt, message_history=history[-workload.WINDOW :]
        ) as run:
            pieces = [piece async for piece in run.stream_text(delta=True, debounce_by=None)]
        history += run.new_messages()
        return pieces

    async def stored(self, conversation: Conversation) -> list[str]:
        return [getattr(each.parts[0], "content", "") for each in self._histories[conversation]]

    async def close(self) -> None:
        self._histories.clear()
