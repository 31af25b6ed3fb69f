"""What a turn needs of whatever keeps its conversation: a row, memory, or a further store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ..approval import Approval
from ..config import Commit
from ..errors import AgentError, Busy, ConfigError, InputError
from ..state.codec import Codec
from ..state.document import Document
from ..state.entry import Entry
from ..state.query import Query
from ..state.record import LogItem
from ..state.turn_state import TurnState
from .bridge import BlockingBridge, LoopBridge
from .outbox import Outbox
from .spec import Spec
from .time_limit import TimeLimit

T = TypeVar("T")

#: The one callback that goes down to a repository. It runs inside the transaction that saves it.
Change: TypeAlias = Callable[[TurnState], T]
#: Its argument is None, or the row in another session if the caller has gone with its own.
Hook: TypeAlias = Callable[[Any], object]


class TryAgain(AgentError):
    """A repository's call was undone, and may pass on another try. Never reaches the app."""

    def __init__(self, error: Exception | None = None, *, rival: bool = True) -> None:
        #: What the database or the store raised. None if another turn simply has the lease.
        self.error = error
        #: Whether another transaction was in the way, as opposed to a dropped connection.
        self.rival = rival


class Unreachable(TryAgain):
    """No connection could be had: the database is away, or the pool is empty."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error, rival=False)


class Reentered(Busy, ConfigError):
    """The holder is the caller's own turn, so waiting could never help."""


class Address(NamedTuple):
    #: Tells a conversation from its database's others, in every process.
    name: str
    #: Tells that database from the others in this process.
    database: Hashable = None


class Repository(Protocol):
    """One operation's access to one conversation. Every method runs inside ``Bridge.call``.

    ``select`` and ``count`` are for use within a reader or a change. The others, down to ``log``,
    are each one whole transaction, and raise `TryAgain` if it may be repeated.
    """

    #: Whether this operation has the lease, and whether ``cancel()`` has asked it to stop.
    holding: bool
    cancel_requested: bool
    #: None where no further store hears of the conversation.
    outbox: Outbox | None
    codec: Codec

    @property
    def label(self) -> str:
        """Names the conversation in errors and logs."""

    @property
    def joined(self) -> bool:
        """Whether the latest transaction is the caller's."""

    @property
    def address(self) -> Address: ...

    def select(self, document: Document, query: Query) -> list[Entry]: ...

    def count(self, document: Document, query: Query) -> int: ...

    def load(self, reader: Callable[[Document], T]) -> T:
        """Read without the lease."""

    def peek(self) -> tuple[Hashable, bool]:
        """Something that changes with each save, and whether a turn is running, as of now."""

    def claim(
        self,
        change: Change[tuple[T, bool]],
        *,
        read: bool,
        refresh: bool,
        enclosing: Collection[Address],
    ) -> tuple[TurnState, T]:
        """Keep rivals out and save ``change``, which gives a result and whether to take the lease.

        Without ``read`` it is given an empty state. ``refresh`` is for a change that runs the
        app's code, which must see the row as it is now. ``enclosing`` are the conversations
        whose tools the caller is inside of.
        """

    def consult(self, function: Callable[[], T]) -> T:
        """Call the app's code, which only reads, on the row as it is now."""

    def attempt(self, function: Callable[[], T]) -> T | Exception:
        """Within `consult`: give its error, and go on as if it had not been called."""

    def save(
        self, state: TurnState, change: Change[T], *, hold: bool, first: Hook | None = None
    ) -> T:
        """Save ``change``, and keep or give up the lease. ``LeaseLost`` if a rival took over.

        ``first`` runs as a tool does: on fresh data, with the row locked, and in this transaction.
        """

    def run_tool(
        self, state: TurnState, change: Change[T], limit: TimeLimit | None
    ) -> T | Exception:
        """``save`` for a change that runs a ``@tool``. If it raises, undo it and give the error."""

    def renew(self) -> None: ...

    def release(self) -> None: ...

    def request_cancel(self, wait: float) -> bool:
        """Ask the holder to stop, waiting up to ``wait`` for its step. False if there is none."""

    def annotate(self, seq: int, metadata: Mapping[str, Any]) -> bool:
        """Merge into a message's metadata, without the lease. False if that takes the lease."""

    def log(self, item: LogItem) -> None:
        """Tell the further stores of something that changes nothing here."""

    def leave_session(self) -> None:
        """The caller has gone and may be using its session: finish without it."""


class Backend(Protocol):
    """What a row or an ``Agent`` gives each operation: a repository, and a bridge to call it by."""

    spec: Spec
    row: Any

    def repository(self, commit: Commit) -> Repository: ...

    def blocking_bridge(self, method: str) -> BlockingBridge:
        """Raises if ``method`` must be awaited here."""

    def loop_bridge(self, method: str) -> LoopBridge:
        """Raises if ``method`` cannot be awaited here."""

    def announce(self, approvals: Sequence[Approval]) -> None:
        """An ``ApprovalNeeded`` is about to be raised with these."""

    def is_in_tool(self) -> bool:
        """Whether the running code is a tool of this conversation's, or saves what one wrote."""


def turn_state(repository: Repository, document: Document) -> TurnState:
    """A claimed document, with the entries of its open turn."""
    return TurnState.of(document, partial(repository.select, document))


def entry_at(repository: Repository, document: Document, seq: int) -> Entry:
    if not (found := repository.select(document, Query.at(seq))):
        raise no_such_message(repository.label, seq)
    return found[0]


def no_such_message(label: str, seq: int) -> InputError:
    return InputError(f"{label} has no message {seq}. messages() gives the seq of each.")


def reentered(label: str) -> Reentered:
    return Reentered(
        f"A tool of {label} cannot start a turn on it or change its history: the turn that "
        "called the tool is still running."
    )
