"""``work()``: a row's unfinished turn, and then its due prompts, each as one turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_ai.exceptions import AgentRunError, FallbackExceptionGroup, UserError

from ..core.lease import Lease, log
from ..core.protocols import Repository
from ..errors import (
    AgentError,
    Busy,
    Cancelled,
    ConfigError,
    LeaseLost,
    OverBudget,
    StateError,
    is_interruption,
)
from ..state.document import Document
from ..state.entry import Entry
from ..state.query import Query
from ..state.reply import Reply
from ..state.turn_state import TurnState
from ..turn import start
from ..turn.turn import Turn
from . import retries
from .attendant import QueueAttendant, has_other_decision
from .protocols import Item, Queue, required_queue

#: A row that is over its budget is never given up, and waits as after so many failures.
_OVER_BUDGET_ATTEMPTS = 6


async def work(
    new_lease: Callable[[], Lease], options: Mapping[str, Any], limit: int | None
) -> list[Reply[Any]]:
    replies: list[Reply[Any]] = []
    turns = 0
    while limit is None or turns < limit:
        queue = required_queue(lease := new_lease())
        status = await lease.with_retries(queue.look, claiming=True)
        # Only the document knows of a turn that was left before the model had a queue.
        may_have_turn = not (turns or status.is_running or status.has_turn)
        is_others = status.is_running and not (status.first_due and status.first_due <= status.now)
        if is_others or (status.idle_for != 0 and not may_have_turn):
            break
        attempt = _Attempt(lease, queue)
        try:
            reply = await attempt.take(options)
        except Exception as error:
            if not replies or is_interruption(error):  # or else the next call meets it again
                raise
            break
        if reply is None and not attempt.has_failed:
            break
        turns += 1
        replies += [reply] if reply else []
    return replies


class _Attempt(QueueAttendant):
    """One try at the first thing that is due."""

    will_go_on = True

    def __init__(self, lease: Lease, queue: Queue) -> None:
        super().__init__(lease, queue)
        self._task: _Task | None = None
        self._has_begun = self._is_recorded = False
        self.has_failed = False

    async def take(self, options: Mapping[str, Any]) -> Reply[Any] | None:
        """None if nothing is due, or if it has failed and that is recorded."""
        try:
            return await Turn(self._lease, options, self).take(self._start)
        except Exception as error:
            if is_interruption(error) or isinstance(error, LeaseLost):
                raise
            if not self._is_recorded and (self._task or isinstance(error, StateError)):
                await self._record_apart(error)
            if not self._is_recorded or self._is_of_the_set_up(error):
                raise
        self.has_failed = True
        return None

    def _start(self, repository: Repository, state: TurnState, schema: Any) -> start.Outcome:
        queue, document = self._queue, state.document
        self._task, status = None, queue.status()
        stored_turn = document.turn.id if document.turn else None
        if status.retry_at:
            return False
        if (status.resume_at or not status.has_turn) and _resume(state, status.parked):
            attempts = min(status.attempts + 1, retries.MOST_ATTEMPTS)
            self._task = _Task(state.turn.key, attempts, stored_turn, has_other_decision(state))
            if attempts == status.attempts:
                raise AgentError(f"Its worker stopped during the last of {status.attempts} tries.")
            return True
        while item := queue.first_due():
            self._task = _Task(item.id, item.attempts + 1, status.parked)
            prompt = item.entry or _asked(item, repository, document)
            if prompt and start.with_prompt(prompt, item.id, repository, state, schema) is True:
                self._task.seq = state.entries[0].seq if state.entries else item.seq
                return True
            self._task = None
            queue.remove(item.id, item.status)  # it has its reply, or has left the history
        if status.resume_at and document.unfinished:
            queue.park(status.parked, is_due=False)
        elif status.has_turn and not document.unfinished:
            queue.forget_turn()
        return False

    def starts(self) -> None:
        task = self._task
        assert task is not None
        self._queue.start(task.attempts, task.id if task.seq else None, task.seq)

    def began(self) -> None:
        self._has_begun = True

    def stopped(self, state: TurnState, error: BaseException, *, repeatable: bool) -> None:
        if isinstance(error, Cancelled):
            self._is_recorded = True
            return
        if is_interruption(error) or not isinstance(error, Exception):
            error = retries.Interrupted("It met a time limit or a shutdown.")
        task, document = self._task, state.document
        assert task is not None
        task.turn = document.turn.id if document.turn else None
        task.has_more = has_other_decision(state)
        document.changes.ended = None  # or the save would delete the record
        self._record(error, can_go_on=document.unfinished)

    async def _record_apart(self, error: Exception) -> None:
        """The transaction that it came from was undone, or else is the caller's."""
        lease, record = self._lease, partial(self._record, error)
        if self._task and self._has_begun and (turn := lease.state.document.turn):
            self._task.turn = turn.id
        if lease.repository.joined:  # and so has the row's lock still
            await lease.with_retries(partial(self._queue.change, record))
            return
        with suppress(Busy):  # a rival has taken it up
            await lease.edit(lambda _: record(), read=False, wait=0)

    def _record(self, error: Exception, *, can_go_on: bool = True) -> None:
        queue, label, status = self._queue, self._lease.label, self._queue.status()
        # With no task, the document cannot be read. That is no prompt's fault, so it has no end.
        task = self._task or _Task(None, min(status.attempts + 1, retries.MOST_ATTEMPTS - 1))
        is_broke = isinstance(error, OverBudget)
        attempts = min(task.attempts, _OVER_BUDGET_ATTEMPTS) if is_broke else task.attempts
        may_pass = retries.may_pass(error) or queue.is_outage(error)
        may_pass |= is_broke or self._is_of_the_set_up(error)
        is_final = not (can_go_on and may_pass and attempts < retries.MOST_ATTEMPTS)
        what = f"the turn {task.id}" if task.id else "a turn"
        if task.id:
            queue.note_failure(task.id, retries.described(error), attempts, is_final=is_final)
        if is_final:
            queue.park(task.turn, is_due=task.has_more)
            _log(error, "%s has given up %s", label, what)
        else:
            pause = retries.pause_after(error, attempts)
            queue.schedule(status.now + timedelta(seconds=pause), attempts)
            _log(error, "%s will try %s again in %.0f s", label, what, pause)
        self._is_recorded = True

    def _is_of_the_set_up(self, error: Exception) -> bool:
        """Such as a missing API key, or a newer format, which a deploy will mend."""
        kinds = ConfigError | StateError | UserError | ImportError
        return not self._has_begun and isinstance(error, kinds)


@dataclass
class _Task:
    """What a claim has chosen to do."""

    #: The turn's key, which is the id of its prompt if that was queued.
    id: str | None
    attempts: int
    #: The open turn to park if it fails for good, and whether more is unfinished besides.
    turn: str | None = None
    has_more: bool = False
    #: Where its prompt goes in the history, if it is taken from the queue.
    seq: int | None = None


def _resume(state: TurnState, parked: str | None) -> bool:
    """As ``resume()`` does, but not with a turn that is left to the app."""
    turn, approvals = state.document.turn, state.document.approvals
    if turn and not turn.paused and turn.id != parked:
        return True
    decided = next((held for held in approvals if held.decision), None)
    return decided is not None and start.bring_outcome(state, decided)


def _asked(item: Item, repository: Repository, document: Document) -> Entry | None:
    """The prompt of a turn that something else closed before it had answered."""
    found = repository.select(document, Query(key=item.id, roles=frozenset({"user"})))
    return next((entry for entry in found if "redacted" not in entry.marks), None)


def _log(error: Exception, message: str, *args: object) -> None:
    if isinstance(error, AgentError | AgentRunError | FallbackExceptionGroup):
        log.warning(f"{message}, after %s", *args, retries.described(error))
    else:  # from the app's own code
        log.warning(f"{message}.", *args, exc_info=error)
