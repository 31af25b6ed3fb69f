"""Times one contender's turns, and checks each against its own record of the conversation."""

import asyncio
import gc
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchmarks import BrokenRun, workload
from benchmarks.contenders import Conversation, Entrant, Kind
from benchmarks.database import Database
from benchmarks.worker import Worker, workers
from benchmarks.workload import WINDOW, Said


class Referee:
    def __init__(self, entrant: Entrant, database: Database, model_url: str) -> None:
        self._entrant = entrant
        self._runner = asyncio.Runner()
        self._records: dict[Conversation, list[Said]] = {}
        self.contender = entrant.build(database, model_url)
        self._runner.run(self.contender.start())

    def close(self) -> None:
        with self._runner:
            self._runner.run(self.contender.close())

    def seed(self, turns: int, kind: Kind = Kind.TEXT) -> Conversation:
        conversation = Conversation(len(self._records) + 1, kind)
        record = self._records[conversation] = workload.past(conversation.id, turns)
        self._runner.run(self.contender.seed(conversation, record))
        return conversation

    def time_turns(
        self, conversation: Conversation, count: int, seconds: float = float("inf")
    ) -> list[float]:
        """How long each of `count` turns took. It stops early once `seconds` are spent."""

        async def take() -> list[float]:
            times: list[float] = []
            while len(times) < count and sum(times) < seconds:
                times.append(await self._turn(conversation))
            return times

        return self._runner.run(take())

    def time_together(self, conversations: Sequence[Conversation]) -> float:
        """How long it took until each had its answer, all asking at once."""

        async def take() -> float:
            began = time.perf_counter()
            await asyncio.gather(*map(self._turn, conversations))
            return time.perf_counter() - began

        return self._runner.run(take())

    def peak_memory(self, conversation: Conversation) -> int:
        """The most bytes that Python held during one turn, above what it held before."""
        gc.collect()
        tracemalloc.start()
        try:
            self.time_turns(conversation, 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def check_stored(self) -> None:
        for conversation, record in self._records.items():
            expected = record if self._entrant.keeps_history else record[-WINDOW:]
            stored = self._runner.run(self.contender.stored(conversation))
            if stored != [said.text for said in expected]:
                raise BrokenRun(
                    f"{self._entrant.name} did not store what was said: it has {len(stored)} "
                    f"messages, and should have {len(expected)} with the same texts."
                )

    async def _turn(self, conversation: Conversation) -> float:
        record = self._records[conversation]
        wants_tool = conversation.kind is Kind.TOOL_CALL
        turn = [workload.prompt(conversation.id, len(record), wants_tool=wants_tool)]
        began = time.perf_counter()
        answer = await self._answer(conversation, turn[0].text)
        seconds = time.perf_counter() - began
        if wants_tool:
            turn += [Said("assistant", ""), Said("tool", workload.order_status(workload.ORDER))]
        reply = workload.reply([Said("system", workload.INSTRUCTIONS), *record[-WINDOW:], *turn])
        if answer != reply.text:
            raise BrokenRun(
                f"{self._entrant.name} did not send the instructions, the last {WINDOW} of "
                f"{len(record)} messages and the turn."
            )
        record += [*turn, reply]
        return seconds

    async def _answer(self, conversation: Conversation, prompt: str) -> str:
        if conversation.kind is not Kind.STREAM:
            return await self.contender.ask(conversation, prompt)
        pieces = list(filter(None, await self.contender.stream(conversation, prompt)))
        if len(pieces) != workload.CHUNKS:
            raise BrokenRun(f"{self._entrant.name} streamed its reply in {len(pieces)} pieces.")
        return "".join(pieces)


@contextmanager
def refereed(databases: dict[Entrant, Database], model_url: str) -> Iterator[dict[Entrant, Worker]]:
    """A `Referee` for each entrant, in a process each. Leaving checks what they stored."""
    arguments = [(entrant, database, model_url) for entrant, database in databases.items()]
    with workers(f"{__name__}:Referee", arguments) as started:
        yield dict(zip(databases, started, strict=True))
        for check in [worker.begin("check_stored") for worker in started]:
            check.result()
