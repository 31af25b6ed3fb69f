"""What a repository has if its row has a queue."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from ..core.lease import Lease
from ..core.protocols import Repository
from ..errors import ConfigError
from ..state.document import Document
from ..state.entry import Entry
from ..state.queued import QueuedStatus

T = TypeVar("T")

#: A stretch of a response.
Piece: TypeAlias = tuple[Literal["text", "reasoning"], str]


class InFlight(NamedTuple):
    """As much of a response as has come, and the ``seq`` that it will have."""

    seq: int
    pieces: list[Piece]


@dataclass(frozen=True, kw_only=True)
class Item:
    """One prompt's row."""

    #: Also the key of its turn, which is what makes the turn happen once.
    id: str
    status: QueuedStatus
    due_at: datetime
    created_at: datetime
    #: The prompt, until it is in the history. From then on, its place there.
    entry: Entry | None = None
    seq: int | None = None
    attempts: int = 0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Status:
    """A row and its queue at one moment, ``now`` by the database's clock."""

    now: datetime
    revision: Hashable
    is_running: bool
    #: Of the prompts that have not failed: the earliest time.
    first_due: datetime | None = None
    #: How many they are, and when the last came. Read only ``to_add`` one.
    length: int = 0
    last_arrival: datetime | None = None
    #: Whether the queue knows of an unfinished turn or a failed try, which the rest describe.
    has_turn: bool = False
    #: When a worker may go on. None if all that is unfinished is left to the app.
    resume_at: datetime | None = None
    #: The id of an open turn that is left to the app, whatever else is due.
    parked: str | None = None
    attempts: int = 0
    followed_until: datetime | None = None
    #: Read only ``with_text``, since that may take a key.
    in_flight: InFlight | None = None

    @property
    def retry_at(self) -> datetime | None:
        """Nothing of the row is due until then."""
        return self.resume_at if self.resume_at and self.resume_at > self.now else None

    @property
    def idle_for(self) -> float | None:
        """The seconds until there is work for whoever has the lease. None if none is in sight."""
        at = self.retry_at or self.resume_at or self.first_due
        return None if at is None else max((at - self.now).total_seconds(), 0)


class Queue(Protocol):
    """Down to `share`, each method is a whole transaction. The rest are for use within one."""

    def change(self, function: Callable[[], T]) -> T:
        """Write to the queue without the lease."""

    def read(self, function: Callable[[], T]) -> T: ...

    def look(self, *, with_text: bool = False) -> Status:
        """Past any snapshot of the session's, as `Repository.peek` is."""

    def ask_for_text(self, until: datetime) -> None:
        """Tell the running turn that it is followed."""

    def share(self, in_flight: InFlight) -> bool:
        """Store the response so far, if anyone follows it."""

    def status(self, *, to_add: bool = False) -> Status: ...

    def document(self) -> Document: ...

    def get(self, id: str, *, expected: bool = False) -> Item | None:
        """If it is ``expected``, also one that is newer than the transaction's snapshot."""

    def items(self, status: QueuedStatus) -> list[Item]:
        """In the order of their answers, without files."""

    def first_due(self) -> Item | None:
        """With its files, and locked. Raises ``TryAgain`` if the app is removing it."""

    def add(self, item: Item) -> None:
        """Unless there is one with its id."""

    def announce(self, seconds: float) -> None:
        """After the commit, have a worker woken in so many seconds, if there is a way."""

    def remove(self, id: str, *statuses: QueuedStatus) -> bool: ...

    def revive(self, item: Item) -> Item:
        """Give one that has failed its place again, and all its tries."""

    def start(self, attempts: int, id: str | None = None, seq: int | None = None) -> None:
        """For the claim's save to write: the number of this try, and the prompt that it takes."""

    def note_failure(self, id: str, error: str, attempts: int, *, is_final: bool) -> None: ...

    def schedule(self, resume_at: datetime, attempts: int) -> None:
        """Set `Status.resume_at`."""

    def park(self, turn: str | None, *, is_due: bool) -> None:
        """Leave a turn to the app. The row ``is_due`` all the same if more is unfinished."""

    def hand_over(self) -> None:
        """Leave whatever is unfinished to a worker, at once and with all its tries."""

    def forget_turn(self) -> None: ...

    def is_outage(self, error: BaseException) -> bool:
        """Whether the database was away or in the way."""


def queue_of(repository: Repository) -> Queue | None:
    queue: Queue | None = getattr(repository, "queue", None)
    return queue


def required_queue(lease: Lease) -> Queue:
    if not lease.spec.has_table:
        raise ConfigError("A queue is kept in a table, and an Agent has none. Use a model's row.")
    if not lease.spec.config.queue:
        raise no_queue(lease.spec.name)
    if (queue := queue_of(lease.repository)) is None:
        raise ConfigError(f"{lease.label} has a queue once it is in a session. Add it to one.")
    return queue


def no_queue(name: str) -> ConfigError:
    return ConfigError(f"{name} has no queue. Give it queue=True, and make a migration.")
