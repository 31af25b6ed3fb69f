"""What a job does with its row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..api.conversation import Conversation
from ..api.handles import backend_of
from ..api.turns import checked_key, checked_prompt, import_pydantic_ai
from ..core.bridge import Work
from ..core.protocols import Repository
from ..errors import is_interruption
from ..queue import prompts
from ..queue.protocols import Status, required_queue
from ..sql.dialects.base import OUTAGES
from ..state.entry import Entry
from ..state.reply import Reply
from ..state.turn_state import TurnState
from ..turn import start
from ..turn.attendant import Attendant

T = TypeVar("T")


def on_row(row: Any, operation: Callable[[JobTurns], Work[T]]) -> T:
    backend = backend_of(row)
    bridge = backend.blocking_bridge("enqueue")
    return bridge.run(operation(JobTurns(backend, bridge)))


def may_pass(error: BaseException) -> bool:
    from ..queue import retries

    return isinstance(error, OUTAGES) or retries.may_pass(error)


class JobTurns(Conversation):
    async def store(self, prompt: str, given: Mapping[str, Any], when: prompts.When) -> None:
        """``later()`` in the caller's transaction, for a job that will do the waking."""
        entry, lease = await checked_prompt(prompt, given), self._lease(commit=False)
        await prompts.later(lease, entry, checked_key(given), when, announce=False)

    async def status(self) -> Status:
        lease = self._lease(commit=True)
        return await lease.with_retries(required_queue(lease).look)

    async def reply_to(self, key: str) -> Reply[Any] | None:
        return await prompts.reply_to(self._lease(), checked_key({"key": key}) or "")

    async def answer(self, prompt: str, given: Mapping[str, Any], job: Job) -> Reply[Any]:
        """``talk()``, but first finish the turn of a job that waits to be tried again."""
        job.entry, job.key = (await checked_prompt(prompt, given)).marked(job=1), checked_key(given)
        await import_pydantic_ai()
        from ..turn.turn import Turn

        while True:
            attendant = self._attendant(lease := self._lease(commit=True))
            try:
                reply = await Turn(lease, {}, attendant or job).take(job.start)
            except Exception as error:
                if job.helping is None or may_pass(error) or is_interruption(error):
                    raise
            if job.helping is None:
                assert reply is not None
                return reply
            job.helped.add(job.helping)
            job.helping = None


class Job(Attendant):
    """One run of a job that carries its prompt. That has the mark ``job`` while it may be rerun."""

    entry: Entry
    key: str | None

    def __init__(self) -> None:
        #: The ids of other jobs' turns: the one that is being finished, and those that were.
        self.helping: str | None = None
        self.helped: set[str] = set()

    def start(self, repository: Repository, state: TurnState, schema: Any) -> start.Outcome:
        turn, self.helping = state.document.turn, None
        is_open = turn and not turn.paused and turn.key != self.key and turn.id not in self.helped
        if turn and is_open and state.entries and "job" in state.entries[0].marks:
            self.helping = turn.id
            return True
        return start.with_prompt(self.entry, self.key, repository, state, schema)

    def stopped(self, state: TurnState, error: BaseException, *, repeatable: bool) -> None:
        """An interruption ends this job, and not the one that it was helping."""
        is_final = not (may_pass(error) or (self.helping and is_interruption(error)))
        if is_final and state.document.turn and state.entries:
            state.rewrite(state.entries[0].unmarked("job"))
