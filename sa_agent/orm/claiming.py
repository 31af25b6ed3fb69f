"""Locking a row whose lease is free, which is how every claim begins."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from sqlalchemy import Row

from ..core.protocols import Repository, TryAgain
from ..errors import ConfigError
from ..sql.dialects.base import LockAttempt
from .binding import Binding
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
    attempt = LockAttempt(
        connection,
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
