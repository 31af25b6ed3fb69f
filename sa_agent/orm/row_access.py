"""``sees``, ``reads``, ``audit`` and ``preview``, in the transactions of a row's turn."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import inspect
from sqlalchemy.orm import Session

from ..rows.protocols import Run
from ..rows.sources import Reading, Source
from ..rows.sql.net import Rules
from ..rows.sql.recorder import Recorder
from . import callers_work, plain_state, tool_step
from .binding import Binding
from .schema import private_columns
from .transactions import Transactions

T = TypeVar("T")

_MOST_FLUSHES = 100


class _Undo(Exception):
    """Ends a run that has not failed, and is not to be kept."""


class SessionAccess:
    _recorder: Recorder

    def __init__(self, binding: Binding, transactions: Transactions, row: Any) -> None:
        self._options = binding.row_options
        self._transactions = transactions
        self._row = row

    def seen(self) -> dict[str, Any]:
        seen = self._options.seen
        return self._query(lambda session: seen.read(session, self._row), seen.runs_app_code)

    def read(self, source: Source, reading: Reading) -> dict[str, Any]:
        reader, identity = self._options.readers[source.tool], inspect(self._row).identity
        return self._query(lambda session: reader.read(session, identity, reading), False)

    def _query(self, function: Callable[[Session], T], refresh: bool) -> T:
        """In a savepoint, so that an error leaves a transaction of the caller's usable."""
        transactions = self._transactions
        with transactions.run():
            transactions.forget_snapshot()
            transactions.connection()
            if refresh:
                transactions.refresh()
            found = tool_step.attempt(transactions, partial(function, transactions.session))
        if isinstance(found, Exception):
            raise found
        return found

    def record(self, method: Callable[[], T], generated: Sequence[Any] = ()) -> Run[T]:
        session, options, began = self._transactions.session, self._options, time.time()
        rules = Rules(
            options.masked, options.generated(generated), private_columns, options.versions
        )
        self._recorder = Recorder(session, callers_work.connections(session), rules)
        with self._recorder:
            value = method()
            for _ in range(_MOST_FLUSHES):  # as a commit does, since a flush's hooks may add more
                session.flush()
                if not (session.new or session.dirty or session.deleted):
                    break
        return Run(value, self._recorder.writes(), began, time.time())

    def try_out(
        self, method: Callable[[], T], generated: Sequence[Any], keep: Callable[[Run[T]], bool]
    ) -> Run[T]:
        runs: list[Run[T]] = []

        def run() -> None:
            runs.append(self.record(method, generated))
            if not keep(runs[0]):
                raise _Undo

        restore = plain_state.snapshot(self._transactions.session)
        if (error := tool_step.run_tool(self._transactions, self._row, run)) is not None:
            restore.close()
            if not isinstance(error, _Undo):
                raise error
        return runs[0]

    def lock_tried(self) -> bool:
        return self._recorder.lock_unchanged()
