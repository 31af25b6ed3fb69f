"""What callers cost the database while they wait for one row."""

import asyncio
import time

from benchmarks import BrokenRun, footprint, workload
from benchmarks.contenders import SAMPLE, TABLE_ASYNC, Conversation
from benchmarks.database import Database
from benchmarks.lab import Lab
from benchmarks.report import Report, Table, figure
from benchmarks.worker import workers

CALLERS = 50
MODEL_SECONDS = 0.1


class Callers:
    """Those of one process."""

    def __init__(self, database: Database, model_url: str) -> None:
        self._runner = asyncio.Runner()
        self._contender = TABLE_ASYNC.build(database, model_url)

    def start(self) -> None:
        self._runner.run(self._contender.start())

    def ask(self, conversation: Conversation, prompts: list[str]) -> None:
        async def all_at_once() -> None:
            await asyncio.gather(*(self._contender.ask(conversation, each) for each in prompts))

        self._runner.run(all_at_once())

    def stored(self) -> list[str]:
        return self._runner.run(self._contender.stored(SAMPLE))

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._contender.close())


def measure(lab: Lab) -> Report:
    footprint.install_counter(lab)
    rows = [_measure(lab, processes) for processes in (1, 5)]
    caption = f"{CALLERS} callers at once, on a model that takes {MODEL_SECONDS} s:"
    head = ["processes", "statements (with BEGIN and its end)", "seconds until all are answered"]
    return Report([Table(caption, head, rows)])


def _measure(lab: Lab, processes: int) -> list[str]:
    prompts = [workload.prompt(0, number).text for number in range(CALLERS)]
    arguments = [(lab.new_database(), lab.model_url(MODEL_SECONDS))] * processes
    with workers(f"{__name__}:Callers", arguments) as started:
        started[0].call("start")
        for worker in started:
            worker.call("ask", SAMPLE, ["Warm up"])
        footprint.reset(lab)
        began = time.perf_counter()
        asking = [w.begin("ask", SAMPLE, prompts[at::processes]) for at, w in enumerate(started)]
        for each in asking:
            each.result()
        seconds = time.perf_counter() - began
        statements, commands = footprint.counted(lab)
        if sorted(started[0].call("stored")[-2 * CALLERS :: 2]) != sorted(prompts):
            raise BrokenRun("The callers' turns were not all stored, one after another.")
    return [str(processes), f"{statements:,} ({commands:,})", figure(seconds)]
