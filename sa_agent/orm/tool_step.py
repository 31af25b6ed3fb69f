"""Running a ``@tool`` method inside the transaction that will save its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import event, inspect
from sqlalchemy.orm import Session

from ..core.protocols import Hook, TryAgain
from ..core.time_limit import TimeLimit
from ..errors import ConfigError, is_interruption
from . import hidden_rows
from .binding import Binding
from .refresh import LoadedAttributes
from .transactions import IN_TOOL, Transactions

T = TypeVar("T")

#: Past a tool's timeout, the seconds in which it can still end without losing its connection.
GRACE = 0.25


def run_tool(
    transactions: Transactions, row: Any, tool: Callable[[], T], what: str = "A tool"
) -> T | Exception:
    """In a savepoint, on fresh data. If it raises, its writes are undone."""
    session, label = transactions.session, f"{what} of {transactions.label}"
    loaded = transactions.refresh()
    savepoint = session.begin_nested()
    root = session.get_transaction()
    try:
        with _guarded(session, row, label):
            result = tool()
            session.flush()
            if session.get_transaction() is not root:
                raise _not_the_tools(label, "rollback")
            if row not in session:
                raise ConfigError(
                    f"{label} removed its own row, where its result must be saved. "
                    "Have it mark the row, and delete that after the turn."
                )
        savepoint.commit()
    except BaseException as error:
        if session.get_transaction() is not root:
            raise _not_the_tools(label, "rollback") from error
        if isinstance(error, TryAgain):
            raise
        if isinstance(error, Exception) and transactions.can_retry(error):
            raise
        while session.get_nested_transaction() not in (savepoint.parent, None):
            session.get_nested_transaction().rollback()  # type: ignore[union-attr]
        if not isinstance(error, Exception) or is_interruption(error):
            raise
        # The rollback leaves what was only read, though a collection may list a row that is gone.
        LoadedAttributes(session, session.identity_map.values(), row).expire()
        loaded.restore(lock=transactions.must_lock_to_read)
        return error
    loaded.restore()  # what the flush expired, such as a server's default
    return result


def run_hook(transactions: Transactions, binding: Binding, row: Any, hook: Hook) -> None:
    session, stand_in = transactions.session, None
    with ExitStack() as stack:
        if row not in session:
            identity = inspect(row).identity
            row = stand_in = stack.enter_context(hidden_rows.reached(session, binding, identity))
        error = run_tool(transactions, row, partial(hook, stand_in), "on_usage")
    if isinstance(error, Exception):
        raise error


def attempt(transactions: Transactions, function: Callable[[], T]) -> T | Exception:
    """In a savepoint, which costs a statement only if the function runs one."""
    savepoint = transactions.session.begin_nested()
    try:
        result = function()
    except Exception as error:
        if transactions.can_retry(error):
            raise
        savepoint.rollback()
        if is_interruption(error):
            raise
        return error
    savepoint.commit()
    return result


def within(limit: TimeLimit, transactions: Transactions, tool: Callable[[], T]) -> T:
    """Stop the tool at its first statement past the limit. Out of time, the whole step is undone.

    A joined transaction is not ours to end, so there only the tool's savepoint is.
    """
    connection = transactions.connection()
    try:
        with ExitStack() as stack:
            if not transactions.joined:
                stack.enter_context(
                    transactions.dialect.ending_after(connection, limit.left + GRACE)
                )
            event.listen(connection, "before_cursor_execute", limit.check)
            stack.callback(event.remove, connection, "before_cursor_execute", limit.check)
            result = tool()
            transactions.session.flush()  # which may wait for a lock
            return result
    except Exception as error:
        if limit.left <= 0 and not (transactions.joined or is_interruption(error)):
            raise TryAgain(error) from error
        raise


@contextmanager
def _guarded(session: Session, row: Any, label: str) -> Iterator[None]:
    ours = session.get_nested_transaction()

    def refuse_commit(session: Session) -> None:
        if session.get_nested_transaction() in (ours, None):
            raise _not_the_tools(label, "commit")

    nested, session.info[IN_TOOL] = session.info.get(IN_TOOL), inspect(row).key
    event.listen(session, "before_commit", refuse_commit)
    try:
        yield
    finally:
        event.remove(session, "before_commit", refuse_commit)
        session.info[IN_TOOL] = nested


def _not_the_tools(label: str, method: str) -> ConfigError:
    return ConfigError(
        f"{label} called session.{method}(). Remove that: its writes are committed with the "
        "step, and rolled back if it raises."
    )
