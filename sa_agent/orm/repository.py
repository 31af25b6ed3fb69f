"""A persistent row as the repository of its conversation. Every write here is fenced."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Engine, Executable, Row, Update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ..config import Commit
from ..core.outbox import ConversationId, Outbox
from ..core.protocols import Address, Change, Hook, reentered, turn_state
from ..core.time_limit import TimeLimit
from ..errors import LeaseLost
from ..sql.dialects.base import RowMissing
from ..state.document import Changes, Document, to_text
from ..state.encoding import dumps, now
from ..state.record import LogItem
from ..state.turn_state import TurnState
from . import announced, claiming, kept, sizes, tool_step
from .binding import Binding
from .fence import Fence
from .lost_commit import Trace
from .row_reader import RowReader
from .transaction_end import on_transaction_end

T = TypeVar("T")

#: The characters from which it matters how the database compresses a document.
_COMPRESSED = 8000


class RowRepository(RowReader):
    def __init__(self, binding: Binding, row: Any, session: Session, commit: Commit) -> None:
        super().__init__(binding, row, session, commit)
        self.holding = False
        self.cancel_requested = False
        sink = binding.spec.sink
        self.outbox = Outbox(sink, self._conversation_id) if sink else None
        self._fence = Fence()
        #: The attributes that this transaction has written, and the approvals that we found.
        self._written: dict[str, Any] = {}
        self._approvals: set[str] = set()
        #: Whether we committed the lease ourselves, so that no rollback can take it back.
        self._lease_committed = False
        #: The database's time at the claim, and this process's clock then.
        self._clocks = (now(), time.monotonic())

    @property
    def joined(self) -> bool:
        return self._transactions.joined

    @property
    def address(self) -> Address:
        transactions = self._transactions
        key = list(map(str, transactions.key.values()))
        name = f"{transactions.tenant}/{self._schema.table.fullname}/{key}"
        return Address(name, transactions.bind.engine.pool)

    def load(self, reader: Callable[[Document], T]) -> T:
        with self._transactions.run(write=False):
            return reader(self._read())

    def peek(self) -> tuple[int, bool]:
        transactions = self._transactions
        with transactions.run():
            transactions.forget_snapshot()
            found = transactions.connection().execute(self._statements.peek, transactions.key)
            if (row := found.first()) is None:
                raise RowMissing
        return abs(row.revision or 0), not row.free

    def claim(
        self,
        change: Change[tuple[T, bool]],
        *,
        read: bool,
        refresh: bool,
        enclosing: Collection[Address],
    ) -> tuple[TurnState, T]:
        with self._transactions.busy_if_callers(), self._transaction(presumes=not enclosing):
            if enclosing and self.address in enclosing:
                raise reentered(self.label)
            locked = self._lock()
            if refresh:
                self._refresh(locked)
            if self._keys and read:
                self._keys.ask_at(locked)
            state = turn_state(self, self._open_claimed(locked) if read else self._open(None))
            self._fence = replace(self._fence, receipts=state.document.receipts)
            before = state.document.copy()
            self._approvals = {request.approval.id for request in before.approvals}
            result, hold = change(state)
            if hold or state.document != before:
                self._write(state.document, hold=hold)
        return state, result

    def consult(self, function: Callable[[], T]) -> T:
        with self._transactions.run():
            self._transactions.forget_snapshot()
            self._transactions.refresh()
            return function()

    def attempt(self, function: Callable[[], T]) -> T | Exception:
        return tool_step.attempt(self._transactions, function)

    def save(
        self, state: TurnState, change: Change[T], *, hold: bool, first: Hook | None = None
    ) -> T:
        with self._transaction():
            if first:
                self._move_lease(hold=True)
                tool_step.run_hook(self._transactions, self._binding, self._row, first)
            result = change(state)
            self._write(state.document, hold=hold)
        return result

    def run_tool(
        self, state: TurnState, change: Change[T], limit: TimeLimit | None
    ) -> T | Exception:
        before, tool = state.copy(), partial(change, state)
        with self._transaction():
            # Writing first fences and locks the row, and opens SQLite's transaction.
            self._move_lease(hold=True)
            if limit:
                limit.start()
                tool = partial(tool_step.within, limit, self._transactions, tool)
            outcome = tool_step.run_tool(self._transactions, self._row, tool)
            if isinstance(outcome, Exception):
                state.revert(before)
            self._write(state.document, hold=True)
        return outcome

    def renew(self) -> None:
        with self._transaction():
            self._move_lease(hold=True)

    def release(self) -> None:
        with self._transaction():
            try:
                self._move_lease(hold=False)
            except (LeaseLost, RowMissing):
                self.holding = False

    def request_cancel(self, wait: float) -> bool:
        return claiming.request_cancel(self._transactions, self._statements, wait)

    def annotate(self, seq: int, metadata: Mapping[str, Any]) -> bool:
        if (messages := self._messages) is None:
            return False
        with (transactions := self._transactions).run():
            transactions.forget_snapshot()
            if (document := self._read()).messages or not document.in_table:
                return False
            if (entry := messages.annotate(seq, metadata)) is None:
                return False
            transactions.wrote = True
            self._send(Changes(written=[entry]), entry.turn)
        return True

    def log(self, item: LogItem) -> None:
        with self._transactions.run():
            self._send(Changes(log=[item]), self._read().last_turn)

    def leave_session(self) -> None:
        if self._lease_committed:
            self._transactions.leave_session()

    # Claiming.

    def _lock(self) -> Row[Any]:
        transactions = self._transactions
        locked = claiming.lock(self, transactions, self._binding)
        self._fence = Fence(locked.revision, locked.lease)
        self._clocks = (locked.now, time.monotonic())
        if locked.lease is not None:  # a dead worker's, and this claim may have nothing to save
            self._move_lease(hold=False)
        if transactions.joined:
            # Only now, so that the caller's changes do not block the last holder.
            transactions.session.flush()
            transactions.locate()
        return locked

    def _refresh(self, locked: Row[Any]) -> None:
        """The row, and all else that the app's code can see, unless the claim shows it is fresh."""
        everything = self._binding.spec.reads_row
        has_others = everything and len(self._transactions.session.identity_map) > 1
        if has_others or not self._binding.agrees(self._row, locked, everything):
            self._transactions.refresh(everything=everything)

    # Writing.

    def _transaction(self, *, presumes: bool = False) -> ExitStack:
        """``Transactions.run``, for a block that may move the lease."""
        with ExitStack() as stack:
            stack.push(partial(self._follow_lease, self._fence, self.holding))
            stack.enter_context(self._transactions.run(presumes=presumes))
            return stack.pop_all()

    def _follow_lease(self, fence: Fence, holding: bool, failure: object, *_: object) -> None:
        """A transaction has ended. ``fence`` and ``holding`` are from before it."""
        transactions, written, self._written = self._transactions, self._written, {}
        if failure is not None:
            self._fence, self.holding = fence, holding
            return
        kept.keep(self._row, written)
        if self._lease_committed and transactions.joined:
            on_transaction_end(transactions.session, undone=partial(self._free, fence))
        self._lease_committed = self.holding and not transactions.joined

    def _free(self, fence: Fence) -> None:
        """The turn joined the caller's work midway, so the rollback left its first lease behind."""
        if isinstance(bind := self._transactions.bind, Engine):
            had = {"had_revision": fence.revision, "had_lease": fence.lease}
            new = {"sa_agent_revision": fence.revision, "sa_agent_lease": None}
            with suppress(DBAPIError), bind.begin() as connection:  # else it ends by itself
                connection.execute(self._statements.move_lease, self._transactions.key | had | new)

    def _write(self, document: Document, *, hold: bool) -> None:
        """The document, and with it the history table, the index, the queue and the outbox."""
        transactions, history = self._transactions, self._schema.history
        if transactions.joined:
            transactions.session.flush()
        connection, key, had = transactions.connection(), transactions.key, self.holding
        if history:
            history.keep_annotations(connection, key, document, self.codec.cipher)
        if document.tail:
            self._column.prepare_save(document)
        changes, entries = document.take_changes(), document.messages
        self._prepare_index(changes)
        if document.tail:
            self._append(document, changes, hold=hold)
        else:
            self._rewrite(document, changes, hold=hold)
        if self.index:
            self.index.add(entries, changes.notes)
        if self.queue:
            self.queue.follow_save(document, changes, had=had, hold=hold)
        if transactions.joined:
            pending = [held.approval for held in document.approvals if not held.decision]
            new = [approval for approval in pending if approval.id not in self._approvals]
            announced.note(transactions.session, self.address, self.label, new, pending)
        if not hold and self._binding.on_update and self._row in transactions.session:
            transactions.session.refresh(self._row, self._binding.on_update)
        self._send(changes, document.last_turn)

    def _rewrite(self, document: Document, changes: Changes, *, hold: bool) -> None:
        """All of the column, and what is new in the history table."""
        transactions, schema, statements = self._transactions, self._schema, self._statements
        # None stands for all: rows that no document has claimed were left by a deleted row.
        spans: list[tuple[int, int] | None] = [*changes.dropped] if document.in_table else [None]
        rows = schema.message_rows(transactions.key, document.messages, self.codec)
        if schema.history:
            document.messages, document.in_table = [], True
        text = to_text(stored := self._stored(document, changes), self.label)
        sizes.check_statements(transactions, [[text], *(row.values() for row in rows)])
        self._written[schema.attributes[0]] = stored if schema.holds_json else text

        is_one_more = len(rows) == 1 and not spans and len(text) < _COMPRESSED
        with_message = statements.save_with_message if is_one_more else None
        if with_message is not None and transactions.dialect.inserts_from_update:
            message = {f"m_{name}": value for name, value in rows[0].items()}
            self._update(with_message, {"sa_agent_data": text, **message}, hold=hold)
            return
        save = statements.save_unnoticed if changes.rekeyed else statements.save
        self._update(self._for_size(save, len(text)), {"sa_agent_data": text}, hold=hold)
        if schema.history:
            connection = transactions.connection()
            for span in spans:
                schema.delete_messages(connection, transactions.key, span)
            schema.history.insert(connection, rows)

    def _append(self, document: Document, changes: Changes, *, hold: bool) -> None:
        """The new messages to those in the column, and all else that it holds."""
        stored, tail = self._stored(document, changes), document.tail
        assert tail is not None
        added = "".join(f",{dumps(message)}" for message in stored.pop("messages"))
        values = {"sa_agent_data": dumps(stored), "sa_agent_messages": added}
        size = tail.size + len(added.encode())
        sizes.check_statements(self._transactions, [values.values()])
        self._update(self._for_size(self._statements.append, size), values, hold=hold)
        document.tail = replace(tail, entries=[*tail.entries, *document.messages], size=size)
        document.messages = []
        self._written[self._schema.attributes[0]] = kept.UNKNOWN

    def _stored(self, document: Document, changes: Changes) -> dict[str, Any]:
        receipts = self._fence.receipts.with_one_for(abs(self._fence.revision) + 1)
        self._fence = replace(self._fence, receipts=receipts)
        return {**self.codec.stored(document, erased=changes.erased), "receipts": receipts.dump()}

    def _for_size(self, save: Update, size: int) -> Update:
        if size < _COMPRESSED:
            return save
        sizes.advise_table(self._schema, size, self.label)
        return self._transactions.dialect.for_large_value(self._transactions.connection(), save)

    def _move_lease(self, *, hold: bool) -> None:
        self._update(self._statements.move_lease, {}, hold=hold, revisions=0)

    def _update(
        self, statement: Executable, values: dict[str, Any], *, hold: bool, revisions: int = 1
    ) -> None:
        """The fenced UPDATE, which takes effect only if the row is still ours."""
        connection, key, had = self._transactions.connection(), self._transactions.key, self._fence
        at, then = self._clocks
        seconds = time.monotonic() - then + self._binding.spec.config.lease
        lease = at + timedelta(seconds=seconds) if hold else None
        # cancel() negates the revision, and that is no reason to stop saving.
        for revision in dict.fromkeys((had.revision, -abs(had.revision))):
            cancelled = hold and revision < 0 and self.holding
            new = (abs(revision) + revisions) * (-1 if cancelled else 1)
            fence = {"had_revision": revision, "had_lease": had.lease}
            moved = {"sa_agent_revision": new, "sa_agent_lease": lease}
            if connection.execute(statement, key | fence | moved | values).rowcount:
                self.cancel_requested |= cancelled
                self._fence, self.holding = Fence(new, lease, had.receipts), hold
                self._written |= zip(self._schema.attributes[1:], (new, lease), strict=True)
                shows = self._fence.is_saved_in if revisions else self._fence.is_lease_in
                self._transactions.wrote = True
                self._transactions.trace = Trace(self._statements.claimed, key, shows)
                return
        if connection.execute(self._statements.peek, key).first() is None:
            raise RowMissing
        raise LeaseLost(
            f"{self.label} was taken over or changed while this turn ran, so its last step was "
            "not saved. The steps before it are kept."
        )

    def _send(self, changes: Changes, turn: int) -> None:
        if self.outbox:
            send = self.outbox.prepare(changes, turn)
            on_transaction_end(self._transactions.session, committed=send)

    def _conversation_id(self) -> ConversationId:
        key, tenant = self._transactions.key, self._transactions.tenant
        return self._binding.conversation_id(key, tenant, self._owner.value())
