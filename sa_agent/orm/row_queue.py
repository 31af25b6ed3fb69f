"""A row's queue, in the transactions of one operation. `queue.protocols` says what each does."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import false, or_, select

from ..core.protocols import TryAgain
from ..queue.protocols import InFlight, Item, Status
from ..queue.sql.table import OPEN, TURN, QueueTable, stored_error, to_item, to_status
from ..sql.dialects.base import OUTAGES, RowMissing
from ..sql.expressions import DatabaseNow
from ..sql.tables import key_values
from ..state.cipher import Cipher
from ..state.document import Changes, Document
from ..state.encoding import reading
from ..state.queued import QueuedStatus
from . import sizes
from .binding import Binding
from .transactions import Transactions

T = TypeVar("T")

_NOT_IN_FLIGHT = {"seq": None, "content": None}
#: The seconds that a write for a follower waits for a lock. It can always be made again.
_PATIENCE = 0.05


class RowQueue:
    def __init__(
        self,
        table: QueueTable,
        binding: Binding,
        transactions: Transactions,
        row: Any,
        read: Callable[[], Document],
        cipher: Cipher,
    ) -> None:
        self._cipher = cipher
        self.document = read
        self._table = table
        self._c = table.table.c
        self._binding = binding
        self._transactions = transactions
        self._row = row
        #: Keeps a turn that has lost its lease from writing over the next one's text.
        self._writer = uuid.uuid4().hex
        #: Until when, by this process's clock, the turn is known to be followed.
        self._followed = 0.0
        self._start: tuple[int, str | None, int | None] | None = None

    # Whole transactions.

    def change(self, function: Callable[[], T]) -> T:
        transactions = self._transactions
        with transactions.busy_if_callers(), transactions.run(joins_tools=True):
            transactions.forget_snapshot()
            if transactions.dialect.references_lock_rows:  # or two that then update it deadlock
                self._execute(self._binding.statements.peek.with_for_update()).all()
            return function()

    def read(self, function: Callable[[], T]) -> T:
        with self._transactions.run(write=False):
            return function()

    def look(self, *, with_text: bool = False) -> Status:
        with self._transactions.run():
            self._transactions.forget_snapshot()
            return self.status(with_text=with_text)

    def ask_for_text(self, until: datetime) -> None:
        with suppress(TryAgain), self._transactions.run():
            self._write_if_free(followed_until=until)

    def share(self, in_flight: InFlight) -> bool:
        transactions, c = self._transactions, self._c
        with suppress(TryAgain), transactions.run():
            if transactions.joined:  # nobody could see it
                return True
            if self._followed < time.monotonic():
                asked = select(c.followed_until, DatabaseNow()).where(self._table.this)
                until, now = self._execute(asked, item=TURN).first() or (None, None)
                if until is None or until <= now:
                    return False
                self._followed = time.monotonic() + (until - now) / timedelta(seconds=1)
            content = self._cipher.dumps(in_flight.pieces, "in flight", in_flight.seq)
            self._write_if_free(c.writer == self._writer, seq=in_flight.seq, content=content)
            return True
        return False

    def _write_if_free(self, *where: Any, **values: Any) -> None:
        transactions = self._transactions
        if transactions.dialect.locks_rows:
            self._update(TURN, *where, **values)
            return
        with transactions.dialect.waiting_at_most(transactions.connection(), _PATIENCE):
            self._update(TURN, *where, **values)

    # Prompts.

    def status(self, *, to_add: bool = False, with_text: bool = False) -> Status:
        statements = self._binding.statements
        query = statements.queue_status_to_add if to_add else statements.queue_status
        if (row := self._execute(query).first()) is None:
            raise RowMissing
        with reading(self._transactions.label):
            return to_status(row, self._cipher if with_text else None)

    def get(self, id: str, *, expected: bool = False) -> Item | None:
        query = self._table.rows(files=True).where(self._c.id == id)
        found = [] if expected else self._items(query)
        if expected or (found and self._transactions.must_lock_to_read):
            lags = self._transactions.dialect.reads_lag_locks
            found = self._items(query.with_for_update() if lags else query)
        return found[0] if found else None

    def items(self, status: QueuedStatus) -> list[Item]:
        query = self._table.rows(files=False).where(self._c.status == status)
        # Not in SQL: MySQL's sort would carry each prompt, and a long one overflows its buffer.
        return sorted(self._items(query), key=lambda item: (item.due_at, item.created_at, item.id))

    def first_due(self) -> Item | None:
        if (id := self._execute(self._transactions.fresh(self._table.first_due)).scalar()) is None:
            return None
        query = self._table.rows(files=True).where(self._c.id == id, self._c.status.in_(OPEN))
        # To wait here, with the parent locked, could deadlock the app's transaction.
        if not (found := self._items(query.with_for_update(skip_locked=True))):
            raise TryAgain
        return found[0]

    def _items(self, query: Any) -> list[Item]:
        rows = self._execute(query).all()
        with reading(self._transactions.label):
            return [to_item(row, self._cipher) for row in rows]

    def add(self, item: Item) -> None:
        transactions = self._transactions
        if callable(self._binding.spec.config.encryption_keys):
            self._hold_keys()
        if self._cipher.has_keys:
            self.document()  # a prompt under a wrong key would hold up all that follow it
        row = self._table.to_row(transactions.key, item, self._cipher)
        sizes.check_statements(transactions, [row.values()])
        self._upsert(row, ["id"])

    def _hold_keys(self) -> None:
        """Until the commit, a change that would take the row's keys away waits, and is refused."""
        self._transactions.flush_callers()
        if self._transactions.dialect.locks_rows:
            peek = self._binding.statements.peek
            self._execute(peek.with_for_update(read=True, key_share=True)).all()
        else:
            self._update(TURN, false(), attempts=0)
        self._cipher.forget_keys()

    def announce(self, seconds: float) -> None:
        if wake := self._table.waker_of(type(self._row)):
            wake(self._row, seconds)

    def remove(self, id: str, *statuses: QueuedStatus) -> bool:
        is_it = self._c.id == id
        return bool(self._ids(is_it)) and self._delete(is_it, self._c.status.in_(statuses))

    def revive(self, item: Item) -> Item:
        status: QueuedStatus = "waiting" if item.entry else "started"
        fresh: dict[str, Any] = {"status": status, "attempts": 0, "error": None}
        self._update(item.id, self._c.status == "failed", wake_at=item.due_at, **fresh)
        return replace(item, **fresh)

    def start(self, attempts: int, id: str | None = None, seq: int | None = None) -> None:
        self._start = attempts, id, seq

    def note_failure(self, id: str, error: str, attempts: int, *, is_final: bool) -> None:
        end = {"status": "failed", "wake_at": None} if is_final else {}
        error = stored_error(error, id, self._cipher)
        self._update(id, self._c.status.in_(OPEN), error=error, attempts=attempts, **end)

    # The turn's row.

    def schedule(self, resume_at: datetime, attempts: int) -> None:
        self._put_turn(wake_at=resume_at, attempts=attempts)

    def park(self, turn: str | None, *, is_due: bool) -> None:
        self._put_turn(wake_at=DatabaseNow() if is_due else None, attempts=0, parked=turn)

    def hand_over(self) -> None:
        self.park(None, is_due=True)
        self.announce(0)

    def forget_turn(self) -> None:
        self._delete(self._c.id == TURN)

    def follow_save(self, document: Document, changes: Changes, *, had: bool, hold: bool) -> None:
        """Keep up with a save. ``had`` and ``hold`` are of the lease, before and after it."""
        if changes.erased:
            self._delete()
        elif not hold:
            self._follow_release(document, changes, had=had)
        elif self._start and not had:
            attempts, id, seq = self._start
            self._put_turn(
                wake_at=DatabaseNow(), attempts=attempts, writer=self._writer, parked=None
            )
            if id is not None:
                self._update(id, status="started", seq=seq, content=None, files=None)

    def _follow_release(self, document: Document, changes: Changes, *, had: bool) -> None:
        c, spans = self._c, [] if had else changes.dropped  # as by clear() or prune()
        # A turn that took its prompt from the queue knows both its rows.
        known = {TURN, self._start[1]} if had and self._start else set()
        wanted = {TURN, changes.ended} - {None}
        if wanted <= known and not spans:
            found = wanted
        else:
            is_dropped = or_(false(), *(c.seq.between(*span) for span in spans))
            found = self._ids(c.id.in_(wanted) | (is_dropped & c.seq.not_in(changes.rewritten)))
        for id in filter(None, found):
            if id == TURN and document.unfinished:
                self._update(TURN, **_NOT_IN_FLIGHT)
            else:
                self._delete(c.id == id, c.status != "waiting")

    def _ids(self, where: Any) -> set[str | None]:
        """To write a row that is not there would lock its gap, and so other rows' queues."""
        return set(self._execute(select(self._c.id).where(self._table.mine, where)).scalars())

    def is_outage(self, error: BaseException) -> bool:
        is_contention = isinstance(error, Exception) and self._transactions.is_contention(error)
        return is_contention or isinstance(error, OUTAGES)

    def _put_turn(self, **values: Any) -> None:
        values |= _NOT_IN_FLIGHT
        key = key_values(self._table.parent_key, self._transactions.key)
        self._upsert({**key, "id": TURN, "status": TURN, **values}, list(values))

    def _execute(self, statement: Any, **parameters: Any) -> Any:
        transactions = self._transactions
        return transactions.connection().execute(statement, transactions.key | parameters)

    def _upsert(self, row: dict[str, Any], changing: list[str]) -> None:
        transactions = self._transactions
        statement = transactions.dialect.upsert(self._table.table, changing)
        transactions.connection().execute(statement.values(row))
        transactions.wrote = True

    def _update(self, id: str, *where: Any, **values: Any) -> None:
        transactions = self._transactions
        connection = transactions.connection()
        transactions.wrote |= self._table.update(connection, transactions.key, id, *where, **values)

    def _delete(self, *where: Any) -> bool:
        transactions = self._transactions
        found = self._table.delete(transactions.connection(), transactions.key, *where)
        transactions.wrote |= found
        return found
