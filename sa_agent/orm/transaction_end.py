"""Acting on how a session's transaction ends: committed, rolled back, or just dropped."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from ..errors import UncommittedTurnWarning
from ..sql import compat

log = logging.getLogger("sa_agent")

_KEY = "sa_agent.outcomes"


@dataclass(frozen=True)
class _Expected:
    transaction: SessionTransaction | None
    lost: str | None
    committing: Callable[[], object] | None
    committed: Callable[[], object] | None
    undone: Callable[[], object] | None
    reverted: Callable[[], object] | None
    is_rolled_back: bool = False


def on_transaction_end(
    session: Session,
    *,
    lost: str | None = None,
    committing: Callable[[], object] | None = None,
    committed: Callable[[], object] | None = None,
    undone: Callable[[], object] | None = None,
    reverted: Callable[[], object] | None = None,
) -> None:
    """Call ``committed`` after the commit. If the session closes instead, warn of ``lost``.

    ``committing`` comes just before the commit, where even an async session can run statements.
    A rollback, of the transaction or of the savepoint that is open now, cancels all three. Unless
    the transaction commits, ``undone`` is called when it ends. ``reverted`` is called then after
    either kind of rollback.
    """
    if not session.in_transaction():
        compat.autobegin(session)
    if _KEY not in session.info:
        watch = session.info[_KEY] = _Watch()
        event.listen(session, "before_commit", watch.committing)
        event.listen(session, "after_commit", watch.committed)
        event.listen(session, "after_rollback", watch.rolled_back)
        event.listen(session, "after_transaction_end", watch.ended)
    expected = _Expected(_innermost(session), lost, committing, committed, undone, reverted)
    session.info[_KEY].expected.append(expected)


def report_lost(message: str) -> None:
    """A warning shows once for each place, and seldom reaches a server's logs."""
    log.error("%s", message)
    warnings.warn(message, UncommittedTurnWarning, stacklevel=3)


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _inside(transaction: SessionTransaction | None, outer: SessionTransaction | None) -> bool:
    while transaction is not None and transaction is not outer:
        transaction = transaction.parent
    return transaction is outer


class _Watch:
    def __init__(self) -> None:
        self.expected: list[_Expected] = []
        self._committed = False

    def committing(self, session: Session) -> None:
        if session.in_nested_transaction():
            return
        for at, item in enumerate(self.expected):  # which reaches those that these add
            if item.committing and not item.is_rolled_back:
                item.committing()
                self.expected[at] = replace(item, committing=None)

    def committed(self, session: Session) -> None:
        self._committed = not session.in_nested_transaction()  # it fires for savepoints too

    def rolled_back(self, session: Session) -> None:
        undone = _innermost(session)
        self.expected = [
            replace(item, is_rolled_back=True) if _inside(item.transaction, undone) else item
            for item in self.expected
        ]

    def ended(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is not None:
            return
        expected, committed = self.expected, self._committed
        self.expected, self._committed = [], False
        kept = [item for item in expected if not item.is_rolled_back]
        if committed:
            calls = [item.committed for item in kept]
        else:
            calls = [item.undone for item in expected]
            calls += [partial(_report_first_lost, kept)]
        calls += [item.reverted for item in expected if item.is_rolled_back]
        _call_all([call for call in calls if call])

    def __del__(self) -> None:
        """A session that is dropped unclosed fires no event."""
        _report_first_lost([item for item in self.expected if not item.is_rolled_back])


def _report_first_lost(expected: list[_Expected]) -> None:
    if lost := next((item.lost for item in expected if item.lost), None):
        report_lost(
            f"{lost} is lost: it was part of your transaction, and the session closed "
            "without session.commit()."
        )


def _call_all(functions: list[Callable[[], object]]) -> None:
    errors = []
    for function in functions:
        try:
            function()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
