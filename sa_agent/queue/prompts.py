"""``later()``, ``queued()``, ``unqueue()`` and ``requeue()``. None of them takes the lease."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Self, get_args

from ..config import period
from ..core.lease import Lease
from ..core.protocols import Repository
from ..errors import AgentError, Cancelled, InputError
from ..state.document import Document
from ..state.encoding import as_utc, checked_text, digest, now, read_time
from ..state.entry import Entry
from ..state.query import Query
from ..state.queued import Queued, QueuedStatus
from ..state.reply import Reply
from ..turn import start
from .protocols import Item, Queue, required_queue

#: The most prompts that one row can have waiting.
MOST_WAITING = 1000
_FURTHEST = timedelta(days=36_500)
_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class When:
    """A time, or a delay that counts from the database's clock."""

    at: datetime | None = None
    after: timedelta = timedelta(0)

    @classmethod
    def of(cls, at: Any, after: Any) -> Self:
        if at is not None and after is not None:
            raise InputError("later() takes at= or after=, not both.")
        if at is not None:
            return cls(at=_checked_time(at))
        return cls() if after is None else cls(after=_checked_delay(after))


def _checked_time(at: Any) -> datetime:
    with suppress(AttributeError, TypeError, ValueError, OverflowError):
        moment = as_utc(at) if isinstance(at, datetime) else read_time(at.strip())
        if _EARLIEST <= moment <= now() + _FURTHEST:
            return moment
    raise InputError(
        f"at must be a datetime or ISO 8601 text, up to 100 years ahead, not {repr(at)[:100]}. "
        'For a period such as "2d", use after=.'
    )


def _checked_delay(after: Any) -> timedelta:
    with suppress(ValueError, OverflowError):
        delay = timedelta(seconds=after) if type(after) in (int, float) else period(after)
        if delay is not None and timedelta(0) <= delay <= _FURTHEST:
            return delay
    raise InputError(
        'after must be a period such as "2d", a timedelta or a number of seconds, from 0 to 100 '
        f"years, not {repr(after)[:100]}. For a time, use at=."
    )


async def later(
    lease: Lease, prompt: Entry, key: str | None, when: When, *, announce: bool = True
) -> Queued:
    queue, id = required_queue(lease), key or digest(uuid.uuid4().hex)

    may_exist = key is not None

    def store() -> Queued:
        nonlocal may_exist
        status = queue.status(to_add=True)
        # Two arrivals can be one tick of the database's clock apart, or less.
        arrival = max(status.now, (status.last_arrival or _EARLIEST) + timedelta(microseconds=1))
        due_at = when.at or status.now + when.after
        item = Item(id=id, status="waiting", due_at=due_at, created_at=arrival, entry=prompt)
        if may_exist:
            item = _keyed(item, queue, lease.repository)
            if item.seq and start.stored_reply(id, lease.repository, queue.document()):
                return replace(_as_queued(item, prompt), status="answered")
        if item.status == "failed":
            item = queue.revive(item)
        elif item.created_at is arrival:  # it is not there yet
            _check_room(status.length, lease.label)
            queue.add(item)
            if may_exist:  # a rival may have been first
                item = _same(queue.get(id, expected=True) or item, prompt, lease.label)
        may_exist = True  # if the answer to the COMMIT is lost
        if announce:
            queue.announce(max((item.due_at - status.now).total_seconds(), 0))
        return _as_queued(item, prompt)

    return await lease.with_retries(partial(queue.change, store), claiming=True)


def _keyed(new: Item, queue: Queue, repository: Repository) -> Item:
    """The item that has this key, or the one to store for it."""
    assert new.entry is not None
    old, label = queue.get(new.id), repository.label
    if old and old.entry:
        return _same(old, new.entry, label)
    found = repository.select(queue.document(), Query.keyed(new.id))
    asked = next((entry for entry in found if entry.role == "user" and not entry.superseded), None)
    if asked and not start.is_same(asked, new.entry):
        raise start.key_in_use(label)
    if found and not asked:
        raise start.key_superseded(label)
    if old or not asked:
        return old or new
    due_at = min(asked.created_at, new.due_at)
    return replace(new, status="started", entry=None, seq=asked.seq, due_at=due_at)


def _same(item: Item, prompt: Entry, label: str) -> Item:
    if item.entry and not start.is_same(start.keyed(item.entry, item.id), prompt):
        raise start.key_in_use(label)
    return item


def _check_room(length: int, label: str) -> None:
    if length >= MOST_WAITING:
        raise InputError(
            f"The queue of {label} is full: it holds up to {MOST_WAITING:,} prompts. See that a "
            "worker is running, or unqueue() some."
        )


async def queued(lease: Lease, status: QueuedStatus) -> list[Queued]:
    queue = required_queue(lease)
    if status not in (known := get_args(QueuedStatus)):
        raise InputError(f"status must be one of {', '.join(known)}, not {repr(status)[:100]}.")

    def read() -> list[Queued]:
        items, document = queue.items(status), cache(queue.document)
        is_retried = status != "failed" and any(item.error for item in items)
        retry_at = queue.status().retry_at if is_retried else None
        return [
            _as_queued(item, _prompt_of(item, lease.repository, document), retry_at)
            for item in items
        ]

    return await lease.with_retries(partial(queue.read, read))


def _prompt_of(item: Item, repository: Repository, document: Callable[[], Document]) -> Entry:
    if item.entry:
        return item.entry
    found = repository.select(document(), Query.at(item.seq or 0, with_files=False))
    return found[0] if found else Entry("user", "")


def _as_queued(item: Item, prompt: Entry, retry_at: datetime | None = None) -> Queued:
    return Queued(
        item.id,
        prompt.text,
        item.due_at,
        actor=prompt.actor,
        metadata=prompt.metadata,
        status=item.status,
        seq=item.seq,
        error=item.error,
        attempts=item.attempts,
        retry_at=retry_at if item.error else None,
    )


async def unqueue(lease: Lease, id: str) -> bool:
    queue, id, was_removed = required_queue(lease), checked_text(id, "The id"), False

    def remove() -> bool:
        nonlocal was_removed
        if was_removed and queue.get(id) is None:  # by a try whose COMMIT had no answer
            return not lease.repository.select(queue.document(), Query.keyed(id))
        was_removed = _may_be_id(id) and queue.remove(id, "waiting", "failed")
        return was_removed

    return await lease.with_retries(partial(queue.change, remove), claiming=True)


async def requeue(lease: Lease, id: str) -> bool:
    queue, id, was_revived = required_queue(lease), checked_text(id, "The id"), False

    def revive() -> bool:
        nonlocal was_revived  # perhaps by a try whose COMMIT had no answer
        item = queue.get(id) if _may_be_id(id) else None
        if item and item.status == "failed":
            queue.revive(item)
            was_revived = True
        if was_revived:
            queue.announce(0)
        return was_revived

    return await lease.with_retries(partial(queue.change, revive), claiming=True)


def _may_be_id(text: str) -> bool:
    return text.isascii() and text.isalnum()


async def reply_to(lease: Lease, id: str) -> Reply[Any] | None:
    """Of the prompt with this id. None while it is still to come."""
    queue = required_queue(lease)

    def read() -> Reply[Any] | None:
        if (item := queue.get(id)) and item.status != "failed":
            return None
        if item:
            raise AgentError(f"The prompt {id} of {lease.label} has failed: {item.error}")
        if reply := start.stored_reply(id, lease.repository, queue.document()):
            return reply
        raise Cancelled(f"The prompt {id} of {lease.label} was removed or cancelled.")

    return await lease.with_retries(partial(queue.read, read))
