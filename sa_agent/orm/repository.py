"""A persistent row as the home of a conversation."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Executable, Row, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value
from sqlalchemy.orm.exc import ObjectDeletedError

from ..config import Commit
from ..core.outbox import ConversationId
from ..errors import Busy, ConfigError, LeaseLost, StateError
from ..memory.sql.facts import Owner, OwnersFacts
from ..memory.sql.search import RowIndex
from ..sql.dialects.base import LockAttempt, RowMissing, WouldBlockHolder
from ..state.document import Document
from ..state.encoding import now
from ..state.entry import Entry
from ..state.query import Query
from . import callers_work
from .binding import Binding
from .listeners import lacks_schema
from .shelf import Shelf
from .transaction_end import on_transaction_end
from .transactions import Transactions

T = TypeVar("T")

_REPOSITORIES = "sa_agent.homes"


@dataclass(frozen=True)
class _Fence:
    """What the two small columns hold for as long as the row is ours."""

    revision: int
    lease: datetime | None


class RowRepository:
    def __init__(
        self,
        binding: Binding,
        row: Any,
        session: Session,
        commit: Commit,
        wait_for: Callable[[Awaitable[Any]], Any] | None,
    ) -> None:
        self.holding = False
        self.cancel_requested = False
        self.wait_for = wait_for
        self._binding = binding
        self._row = row
        self._state = inspect(row)
        self._transactions = Transactions(session, binding.mapper, row, commit)
        self._key: dict[str, Any] = {}
        self._shelf = Shelf(binding.schema, self._transactions)
        self._fence = _Fence(0, None)
        #: The database's time at the claim, and this process's clock then.
        self._clocks = (now(), time.monotonic())
        self._claimed: Row[Any] | None = None
        self._tenant: Any = None

    @cached_property
    def _owner(self) -> Owner:
        return Owner(self._binding, self._transactions, lambda: self._key)

    @cached_property
    def facts(self) -> OwnersFacts | None:
        table = self._binding.schema.facts
        return None if table is None else OwnersFacts(table, self._owner, self._transactions)

    @cached_property
    def index(self) -> RowIndex | None:
        passages = self._binding.schema.passages
        return RowIndex(passages, self._owner, self._transactions) if passages else None

    @property
    def label(self) -> str:
        return self._binding.label(self._state)

    @property
    def address(self) -> str:
        schema = self._binding.schema
        return f"{self._tenant}/{schema.table.fullname}/{list(map(str, self._key.values()))}"

    @property
    def identity(self) -> Hashable:
        return self._transactions.bind.engine.pool, self.address

    def transaction(self, work: Callable[[], T], *, write: bool = True) -> T:
        def located() -> T:
            if not self._key:
                self._locate()
            return work()

        before = self._fence, self.holding
        try:
            was_own = self.holding and not self._transactions.joined
            result = self._transactions.run(located, write=write, label=self.label)
            if was_own and write and self._transactions.joined:
                on_transaction_end(
                    self._transactions.session, undone=partial(self._free, before[0])
                )
            return result
        except BaseException as error:
            self._fence, self.holding = before
            if isinstance(error, RowMissing | ObjectDeletedError):
                raise StateError(f"{self.label} is no longer in the database.") from None
            if isinstance(error, DBAPIError) and lacks_schema(error, self._binding.schema):
                raise ConfigError(self._binding.migration_advice) from error
            raise

    def _free(self, fence: _Fence) -> None:
        """The turn joined the caller's work midway, so the rollback left its first lease behind."""
        if isinstance(bind := self._transactions.bind, Engine):
            had = {"had_revision": fence.revision, "had_lease": fence.lease}
            new = {"new_revision": fence.revision, "new_lease": None}
            with suppress(DBAPIError), bind.begin() as connection:  # else it ends by itself
                connection.execute(self._binding.statements.move_lease, {**self._key, **had, **new})

    def _locate(self) -> None:
        if self._state.pending:
            self._transactions.session.flush()
        self._key = self._binding.key_of(self._state)
        self._tenant = self._binding.tenant(self._transactions.connection())

    def after_commit(self, action: Callable[[], object]) -> None:
        on_transaction_end(self._transactions.session, committed=action)

    def source(self) -> ConversationId:
        return self._binding.source(self._key, self._tenant, self._owner.value())

    def can_retry(self, error: Exception) -> bool:
        return self._transactions.can_retry(error)

    def is_contention(self, error: Exception) -> bool:
        return self._transactions.is_contention(error)

    def load(self) -> Document:
        found = (
            self._transactions.connection()
            .execute(self._binding.statements.load, self._key)
            .first()
        )
        if found is None:
            raise RowMissing
        return self._shelf.open(found.text, self.label)

    def select(self, document: Document, query: Query) -> list[Entry]:
        return self._shelf.select(self._key, document, query, self.label)

    def count(self, document: Document, query: Query) -> int:
        return self._shelf.count(self._key, document, query)

    def claim(self, *, read: bool = True) -> Document | None:
        transactions, binding = self._transactions, self._binding
        transactions.forget_snapshot()
        connection = transactions.connection()
        if transactions.dialect.autocommits(connection):
            raise ConfigError(
                f"{self.label} is on an AUTOCOMMIT connection, where a tool's writes could not "
                "commit together with its result. Use an engine with transactions."
            )
        repositories = transactions.session.info.setdefault(_REPOSITORIES, WeakSet())
        repositories.add(self)
        attempt = LockAttempt(
            connection,
            self._key,
            binding.statements.peek,
            binding.claim,
            binding.locking_claim,
            binding.statements.take,
            transactions.joined,
            lambda: callers_work.has_run_writes(transactions.session),
            lambda: any(
                repository.holding and repository.identity == self.identity
                for repository in repositories
            ),
        )
        try:
            row = self._claimed = transactions.dialect.lock(attempt)
        except WouldBlockHolder:
            raise Busy(
                f"{self.label} is busy with another turn, which your open transaction would "
                "hold up or never see end. Commit or roll back, then try again."
            ) from None
        if row is None:
            return None
        self._fence = _Fence(row.revision, row.lease)
        self._clocks = (row.now, time.monotonic())
        if row.lease is not None:  # a dead worker's, and this claim may have nothing to save
            self._writer(False, step=0)(binding.statements.move_lease, {})
        if (
            transactions.joined
        ):  # only now, so that the caller's changes do not block the last holder
            transactions.session.flush()
            self._locate()
        return self._shelf.open(row.text, self.label) if read else Document()

    def save(self, document: Document, *, hold: bool) -> None:
        transactions, binding = self._transactions, self._binding
        if transactions.joined:
            transactions.session.flush()
        stored, text = self._shelf.save(
            self._key, document, self.label, binding.statements, self._writer(hold, step=1)
        )
        value = stored if binding.schema.holds_json else text
        set_committed_value(self._row, binding.schema.attributes[0], value)
        if not hold and binding.statements.on_update and self._row in transactions.session:
            names = [
                binding.mapper.get_property_by_column(c).key for c in binding.statements.on_update
            ]
            transactions.session.refresh(self._row, names)

    def renew(self) -> None:
        self._writer(True, step=0)(self._binding.statements.move_lease, {})

    def release(self) -> None:
        try:
            self._writer(False, step=0)(self._binding.statements.move_lease, {})
        except (LeaseLost, RowMissing):
            self.holding = False

    def _writer(self, hold: bool, step: int) -> Callable[[Executable, dict[str, Any]], None]:
        """Runs a statement that takes effect only if the row is still ours."""

        def write(statement: Executable, values: dict[str, Any]) -> None:
            connection, had = self._transactions.connection(), self._fence
            lease = self._expiry() if hold else None
            # cancel() negates the revision, and that is no reason to stop saving.
            for revision in dict.fromkeys((had.revision, -abs(had.revision))):
                cancelled = hold and revision < 0 and self.holding
                new = (abs(revision) + step) * (-1 if cancelled else 1)
                fence = {"had_revision": revision, "had_lease": had.lease}
                moved = {"new_revision": new, "new_lease": lease}
                if connection.execute(
                    statement, {**self._key, **fence, **moved, **values}
                ).rowcount:
                    self.cancel_requested |= cancelled
                    return self._moved(_Fence(new, lease))
            return self._lost(connection)

        return write

    def _expiry(self) -> datetime:
        at, then = self._clocks
        return at + timedelta(seconds=time.monotonic() - then + self._binding.spec.config.lease)

    def _moved(self, fence: _Fence) -> None:
        self._fence, self.holding, self._transactions.wrote = fence, fence.lease is not None, True
        _, revision, lease = self._binding.schema.attributes
        set_committed_value(self._row, revision, fence.revision)
        set_committed_value(self._row, lease, fence.lease)

    def _lost(self, connection: Connection) -> None:
        if connection.execute(self._binding.statements.peek, self._key).first() is None:
            raise RowMissing
        raise LeaseLost(
            f"{self.label} was taken over or changed while this turn ran, so its last step was "
            "not saved. The steps before it are kept."
        )

    def request_cancel(self) -> bool:
        statement = self._binding.statements.request_cancel
        self._transactions.wrote = (
            self._transactions.connection().execute(statement, self._key).rowcount > 0
        )
        return self._transactions.wrote

    def refresh(self, *, everything: bool) -> None:
        if not self._claim_shows_row_is_fresh(everything):
            self._transactions.refresh(everything=everything)

    def _claim_shows_row_is_fresh(self, everything: bool) -> bool:
        columns, loaded = self._binding.usual_columns, self._state.dict
        if columns is None or self._claimed is None:
            return False
        if everything:
            mapped = loaded.keys() & self._binding.mapper.attrs.keys()
            others = mapped - {*columns, *self._binding.schema.attributes}
            if others or len(self._transactions.session.identity_map) > 1:
                return False
        stored = zip(columns, self._claimed[-len(columns) :], strict=True)
        return all(name in loaded and (loaded[name] == value) is True for name, value in stored)

    def run_tool(self, tool: Callable[[], T]) -> T | Exception:
        # Writing first fences and locks the row, and opens SQLite's transaction.
        self.renew()
        return self._transactions.run_tool(tool, self.label)

    def leave_session(self) -> None:
        self._transactions.leave_session()
