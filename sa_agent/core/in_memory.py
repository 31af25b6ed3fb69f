"""A conversation kept in memory: a plain ``Agent``, or a row that is in no session yet."""

from __future__ import annotations

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeVar

from ..errors import is_interruption
from ..formats import open_column
from ..state.cipher import Cipher
from ..state.codec import Codec
from ..state.document import Changes, Document, to_text
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.query import Query
from ..state.record import LogItem
from ..state.turn_state import TurnState
from .outbox import Outbox
from .protocols import Address, Change, Hook, TryAgain, reentered, turn_state
from .time_limit import TimeLimit

T = TypeVar("T")

_turnstile = threading.Lock()


class DocumentRepository(ABC):
    """What is the same for every repository that has one document and no database."""

    joined = False

    def __init__(
        self, label: str, address: str, outbox: Outbox | None, cipher: Cipher | None
    ) -> None:
        self.codec = Codec(cipher or Cipher(lambda: label))
        self.label = label
        self.address = Address(address)
        self.outbox = outbox
        self.holding = False
        self.cancel_requested = False

    @abstractmethod
    def _get(self) -> Any:
        """The document, as JSON data or text."""

    @abstractmethod
    def _is_held(self) -> bool: ...

    @abstractmethod
    def _take(self, *, read: bool) -> Any:
        """The same, for a claim. Raises `TryAgain` if a turn is running."""

    @abstractmethod
    def _put(self, stored: dict[str, Any], *, hold: bool) -> None: ...

    @abstractmethod
    def _finish(self) -> None:
        """A claim or a save has ended, however."""

    def select(self, document: Document, query: Query) -> list[Entry]:
        return query.apply(document.messages)

    def count(self, document: Document, query: Query) -> int:
        return len(self.select(document, query))

    def load(self, reader: Callable[[Document], T]) -> T:
        return reader(self._open(self._get()))

    def peek(self) -> tuple[Hashable, bool]:
        is_running = self._is_held()
        return digest(self._get()), is_running

    def claim(
        self,
        change: Change[tuple[T, bool]],
        *,
        read: bool,
        refresh: bool,
        enclosing: Collection[Address],
    ) -> tuple[TurnState, T]:
        if self.address in enclosing:
            raise reentered(self.label)
        try:
            state = turn_state(self, self._open(self._take(read=read)))
            before = state.document.copy()
            result, hold = change(state)
            if hold or state.document != before:
                self._write(state.document, hold=hold)
        finally:
            self._finish()
        return state, result

    def consult(self, function: Callable[[], T]) -> T:
        return function()

    def attempt(self, function: Callable[[], T]) -> T | Exception:
        try:
            return function()
        except Exception as error:
            if is_interruption(error):
                raise
            return error

    def save(
        self, state: TurnState, change: Change[T], *, hold: bool, first: Hook | None = None
    ) -> T:
        try:
            result = change(state)
            if first:  # only now, since nothing here could undo it if the change failed
                first(None)
            self._write(state.document, hold=hold)
        finally:
            self._finish()
        return result

    def run_tool(
        self, state: TurnState, change: Change[T], limit: TimeLimit | None
    ) -> T | Exception:
        before = state.copy()
        if limit:
            limit.start()
        outcome: T | Exception
        try:
            outcome = change(state)
        except Exception as error:
            if is_interruption(error):
                raise
            outcome = error
            state.revert(before)
        self._write(state.document, hold=True)
        return outcome

    @abstractmethod
    def renew(self) -> None: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def request_cancel(self, wait: float) -> bool: ...

    def annotate(self, seq: int, metadata: Mapping[str, Any]) -> bool:
        return False

    def log(self, item: LogItem) -> None:
        self._send(Changes(log=[item]), self.load(lambda document: document.last_turn))

    def leave_session(self) -> None:  # noqa: B027
        """There is no session."""

    def _open(self, stored: Any) -> Document:
        return self.codec.opened(open_column(stored, self.label))

    def _write(self, document: Document, *, hold: bool) -> None:
        self._put(self.codec.stored(document, erased=document.changes.erased), hold=hold)
        self._send(document.take_changes(), document.last_turn)

    def _send(self, changes: Changes, turn: int) -> None:
        if self.outbox:
            self.outbox.prepare(changes, turn)()


class DocumentCell:
    """Where the document lies, and who has it."""

    def __init__(self) -> None:
        self.address = uuid.uuid4().hex
        self.holder: InMemoryRepository | None = None
        self._text: str | None = None

    def get(self) -> Any:
        return self._text

    def put(self, stored: dict[str, Any], text: str) -> None:
        self._text = text


class InMemoryRepository(DocumentRepository):
    def __init__(
        self,
        cell: DocumentCell,
        label: str,
        outbox: Outbox | None = None,
        cipher: Cipher | None = None,
    ) -> None:
        super().__init__(label, cell.address, outbox, cipher)
        self._cell = cell

    def _get(self) -> Any:
        return self._cell.get()

    def _is_held(self) -> bool:
        return self._cell.holder is not None

    def _take(self, *, read: bool) -> Any:
        with _turnstile:
            if self._cell.holder is not None:
                raise TryAgain
            self._cell.holder = self
        return self._get() if read else None

    def _put(self, stored: dict[str, Any], *, hold: bool) -> None:
        self._cell.put(stored, to_text(stored, self.label))
        self.holding = hold

    def _finish(self) -> None:
        if not self.holding and self._cell.holder is self:
            self._cell.holder = None

    def renew(self) -> None:
        """Nothing expires here: the holder cannot die while the conversation lives."""

    def release(self) -> None:
        self.holding = False
        self._finish()

    def request_cancel(self, wait: float) -> bool:
        if holder := self._cell.holder:
            holder.cancel_requested = True
        return holder is not None
