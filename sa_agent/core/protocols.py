"""What the runtime needs from whatever keeps a conversation: a row, or a plain ``Agent``."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Protocol, TypeVar

from ..config import Commit
from ..memory.search import Index, SharedFacts
from ..state.document import Document
from ..state.entry import Entry
from ..state.query import Query
from .bridge import BlockingBridge, LoopBridge
from .outbox import ConversationId
from .spec import Spec

T = TypeVar("T")


class Repository(Protocol):
    """One operation's access to a conversation. Every method runs inside ``Bridge.call``."""

    #: Whether this operation has the lease, and whether ``cancel()`` has asked it to stop.
    holding: bool
    cancel_requested: bool
    #: Waits for a coroutine from inside a call. None where that cannot be done.
    wait_for: Callable[[Awaitable[Any]], Any] | None

    @property
    def facts(self) -> SharedFacts | None:
        """Where the facts of the conversation's owner are, if they are anywhere."""

    @property
    def index(self) -> Index | None: ...

    @property
    def label(self) -> str:
        """Names the conversation in errors and logs."""

    @property
    def address(self) -> str:
        """Tells the conversation from its database's others, in every process."""

    @property
    def identity(self) -> Hashable:
        """Tells the conversation from all others in this process."""

    def transaction(self, work: Callable[[], T], *, write: bool = True) -> T:
        """Run ``work``, in which the methods below may be used, all or nothing."""

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call ``action`` once the running transaction has committed, and never if it does not."""

    def source(self) -> ConversationId | None:
        """What the further stores call the conversation. None while it has no lasting name."""

    def can_retry(self, error: Exception) -> bool:
        """Whether the transaction that raised this was undone and may pass on another try."""

    def is_contention(self, error: Exception) -> bool:
        """Whether this error only says that another transaction was in the way."""

    def load(self) -> Document: ...

    def select(self, document: Document, query: Query) -> list[Entry]: ...

    def count(self, document: Document, query: Query) -> int: ...

    def claim(self, *, read: bool = True) -> Document | None:
        """Keep rivals out until this transaction ends; None if one is in."""

    def save(self, document: Document, *, hold: bool) -> None:
        """Write, and keep or give up the lease. Raises ``LeaseLost`` if a rival took over."""

    def renew(self) -> None: ...

    def release(self) -> None: ...

    def request_cancel(self) -> bool:
        """Ask the holder of the lease to stop. False if there is none."""

    def refresh(self, *, everything: bool) -> None:
        """Read the row afresh, and with ``everything`` all else that the app's code can see."""

    def run_tool(self, tool: Callable[[], T]) -> T | Exception:
        """Run a tool method. If it raises, undo its writes and return the error."""

    def leave_session(self) -> None:
        """The caller has gone and may be using its session: finish without it."""


class Backend(Protocol):
    """Where a handle finds its conversation."""

    spec: Spec
    row: Any

    def repository(self, commit: Commit) -> Repository: ...

    def blocking_bridge(self, method: str) -> BlockingBridge:
        """Raises if ``method`` must be awaited here."""

    def loop_bridge(self, method: str) -> LoopBridge:
        """Raises if ``method`` cannot be awaited here."""
