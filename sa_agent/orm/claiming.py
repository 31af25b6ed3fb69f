"""Asking for a row: locking one whose lease is free, or telling its holder to stop."""

from __future__ import annotations

from functools import partial
from typing import Any
from weakref import WeakSet

from sqlalchemy import Row

from ..core.protocols import Repository, TryAgain
from ..errors import ConfigError
from ..sql.dialects.base import LockAttempt
from .binding import Binding
from .fence import is_cancelled_in, open_turn_in
from .lost_commit import Trace
from .statements import Statements
from .transactions import Transactions

_REPOSITORIES = "sa_agent.repositories"


def lock(repository: Repository, transactions: Transactions, binding: Binding) -> Row[Any]:
    """Gives what ``binding.claim`` reads, or raises `TryAgain` if a turn has the row."""
    transactions.forget_snapshot()
    connection = transactions.connection()
    if transactions.dialect.autocommits(connection):
        raise ConfigError(
            f"{transactions.label} is on an AUTOCOMMIT connection, where a tool's writes could not "
            "commit together with its result. Use an engine with transactions."
        )
    siblings = transactions.session.info.setdefault(_REPOSITORIES, WeakSet())
    siblings.add(repository)
    if transactions.is_presumed and (locked := _lock_as_first_write(transactions, binding)):
        return locked
    attempt = LockAttempt(
        transactions.connection(),
        transactions.key,
        repository.address.name,
        binding.statements.peek,
        binding.claim,
        binding.locking_claim,
        binding.statements.touch,
        transactions.joined,
        transactions.has_run_writes,
        lambda: any(other.holding and other.address == repository.address for other in siblings),
    )
    if (locked := transactions.dialect.lock(attempt)) is None:
        raise TryAgain
    return locked


def _lock_as_first_write(transactions: Transactions, binding: Binding) -> Row[Any] | None:
    statement = transactions.dialect.as_first_write(binding.locking_claim)
    found = transactions.connection().execute(statement, transactions.key).one()
    transactions.settle(is_unwritten=found.is_first)
    return found if found.free else None


def request_cancel(transactions: Transactions, statements: Statements, wait: float) -> bool:
    with transactions.busy_if_callers(), transactions.run():
        connection, key = transactions.connection(), transactions.key
        if not (transactions.joined or transactions.dialect.locks_rows):
            wait = 0  # SQLite has no queue, and would look too seldom to get a turn
        with transactions.dialect.waiting_at_most(connection, wait):
            # A tool that has outlasted the lease renews it as it lets go of the row.
            connection.execute(statements.await_step, key).all()
            transactions.wrote = connection.execute(statements.request_cancel, key).rowcount > 0
        if transactions.wrote:
            turn = open_turn_in(connection.execute(statements.claimed, key).one())
            transactions.trace = Trace(statements.claimed, key, partial(is_cancelled_in, turn))
    return transactions.wrote
