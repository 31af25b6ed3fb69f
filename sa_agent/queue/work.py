"""``work()``: a row's unfinished turn, and then its due prompts, each as one turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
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
from .attendant import QueueAttendant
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
        #: The id of the prompt, if the turn may be a queued one's.
        self._id: str | None = None
        self._attempts = 1
        self._was_locked = self._is_recorded = False
        self._never_began = True
        self.has_failed = False

    async def take(self, options: Mapping[str, Any]) -> Reply[Any] | None:
        """None if nothing is due, or if it has failed and that is recorded."""
        lease = self._lease
        try:
            return await Turn(lease, options, self).take(self._start)
        except Exception as error:
            if is_interruption(error) or isinstance(error, Busy):
                raise
            if not self._is_recorded and (self._was_locked or isinstance(error, StateError)):
                await self._record_apart(error)
            if not self._is_recorded or (self._never_began and _is_of_the_set_up(error)):
                raise
        self.has_failed = True
        return None

    def _start(self, repository: Repository, state: TurnState, schema: Any) -> start.Outcome:
        queue, document = self._queue, state.document
        self._was_locked, self._id, status = True, None, queue.status()
        if status.retry_at:
            return False
        self._attempts = status.attempts + 1
        if document.unfinished and not status.is_parked:
            self._id = document.turn.key if document.turn else None
            if self._attempts > retries.MOST_ATTEMPTS:
                raise AgentError(f"Its worker stopped during the last of {status.attempts} tries.")
            queue.start(self._attempts)
            return start.resume(repository, state, schema)
        while item := queue.first_due():
            self._id, prompt = item.id, item.entry or _asked(item, repository, document)
            if prompt and start.with_prompt(prompt, item.id, repository, state, schema) is True:
                seq = state.entries[0].seq if state.entries else item.seq
                queue.start(self._attempts, item.id, seq)
                return True
            queue.remove(item.id, item.status)  # it has its reply, or has left the history
        if status.has_turn and not document.unfinished:
            queue.forget_turn()
        return False

    def began(self) -> None:
        self._never_began = False

    def stopped(self, state: TurnState, error: BaseException, *, repeatable: bool) -> None:
        if isinstance(error, Cancelled):
            self._is_recorded = True
        elif isinstance(error, Exception) and not is_interruption(error):  # else it is due at once
            state.document.changes.ended = None
            self._record(error, can_go_on=state.document.unfinished)

    async def _record_apart(self, error: Exception) -> None:
        """The transaction that it came from was undone, or else is the caller's."""
        lease, record = self._lease, partial(self._record, error)
        if lease.repository.joined:  # and so has the row's lock still
            await lease.with_retries(partial(self._queue.change, record))
            return
        with suppress(Busy):  # a rival has taken it up
            await lease.edit(lambda _: record(), read=False, wait=0)

    def _record(self, error: Exception, *, can_go_on: bool = True) -> None:
        queue, attempts = self._queue, self._attempts
        status = queue.status()
        if not self._was_locked:  # its document cannot be read, which is no prompt's fault
            attempts = min(status.attempts + 1, retries.MOST_ATTEMPTS - 1)
        if isinstance(error, OverBudget):
            attempts = min(attempts, _OVER_BUDGET_ATTEMPTS)
        may_pass = isinstance(error, OverBudget) or retries.may_pass(error)
        may_pass |= queue.is_outage(error) or (self._never_began and _is_of_the_set_up(error))
        is_final = not (can_go_on and may_pass and attempts < retries.MOST_ATTEMPTS)
        if self._id:
            queue.note_failure(self._id, retries.described(error), attempts, is_final=is_final)
        if is_final:
            queue.schedule(None, 0)
            _log(error, "%s has given up a turn", self._lease.label)
        else:
            pause = retries.pause_after(error, attempts)
            queue.schedule(status.now + timedelta(seconds=pause), attempts)
            _log(error, "%s will try a turn again in %.0f s", self._lease.label, pause)
        self._is_recorded = True


def _asked(item: Item, repository: Repository, document: Document) -> Entry | None:
    """The prompt of a turn that something else closed before it had answered."""
    found = repository.select(document, Query(key=item.id, roles=frozenset({"user"})))
    return next((entry for entry in found if "redacted" not in entry.marks), None)


def _is_of_the_set_up(error: Exception) -> bool:
    """Such as a missing API key, or a newer format. A deploy mends those, and loses no prompt."""
    return isinstance(error, ConfigError | StateError | UserError | ImportError)


def _log(error: Exception, message: str, *args: object) -> None:
    is_described = isinstance(error, AgentError | AgentRunError | FallbackExceptionGroup)
    trace = None if is_described else error
    log.warning(f"{message}, after %s", *args, retries.described(error), exc_info=trace)
