"""Work on many of a model's conversations: reaching each row in turn, and erasing an owner."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, delete, select, tuple_
from sqlalchemy.orm import Session

from ..api.handles import Handle, backend_of
from ..config import Commit, check_commit
from ..core.outbox import Outcomes, problems
from ..core.protocols import TryAgain
from ..errors import ConfigError
from ..sql.compat import await_only
from ..sql.expressions import same
from . import hidden_rows, request_settings
from .binding import Binding, binding_of
from .transaction_end import on_transaction_end
from .transactions import Transactions

_BATCH = 200


def agents(session: Session, cls: Any, where: Sequence[ColumnElement[bool]]) -> Iterator[Handle]:
    """In batches by key, since each row's change may commit."""
    _check_sync(session)
    binding = binding_of(cls)
    key = [getattr(cls, name) for name in binding.key_names]
    rows = select(cls, *key).where(*where).order_by(*key)
    batch = session.execute(rows.limit(_BATCH)).unique().all()
    check_settings = request_settings.guard(session, binding.mapper, binding.spec.name)
    while batch:
        for found in batch:
            yield Handle(backend_of(found[0]))
            check_settings()
        following = rows.where(tuple_(*key) > tuple(batch[-1][1:])).limit(_BATCH)
        batch = session.execute(following).unique().all() if len(batch) == _BATCH else []


def all_agents(
    session: Session, cls: Any, where: Sequence[ColumnElement[bool]]
) -> Iterator[Handle]:
    """With those that the session's loader criteria hide, or that a replica lacks."""
    _check_sync(session)
    binding = binding_of(cls)
    key = [getattr(cls, name) for name in binding.identity_names]
    keys = select(*key).where(*where).order_by(*key)
    if session.autoflush:
        session.flush()
    identities = hidden_rows.past_hooks(session, binding.mapper).execute(keys).all()
    check_settings = request_settings.guard(session, binding.mapper, binding.spec.name)
    for identity in identities:
        with hidden_rows.reached(session, binding, identity, *where) as row:
            if row is not None:
                yield Handle(backend_of(row))
        check_settings()


def erase_shared(
    binding: Binding, session: Session, owner: Any, commit: Commit | None
) -> dict[str, str]:
    """Erase what an owner has apart from its rows: facts, and records of rows long deleted."""
    commit = binding.spec.config.commit if commit is None else commit
    check_commit(commit)
    transactions = Transactions(session, binding, commit, subject=f"The erasure of {owner!r}")
    erasing: list[Outcomes] = []

    def in_stores(tenant: str | None) -> None:
        for mapper in binding.mapper.self_and_descendants:
            kind = binding_of(mapper.class_)
            if sink := kind.spec.sink:
                erasing.append(sink.erase(kind.agent_name(tenant), None, str(owner)))

    def wait() -> dict[str, str]:
        return {name: why for each in erasing for name, why in problems(each).items()}

    def erase() -> Exception | None:
        try:
            with transactions.run():
                connection = transactions.connection()
                if (facts := binding.schema.facts) is not None:
                    connection.execute(delete(facts).where(same(facts.c.owner, owner)))
                    transactions.wrote = True
                tenant = binding.tenant(connection)
                on_transaction_end(session, committed=partial(in_stores, tenant))
        except TryAgain as again:
            return again.error
        return None

    # Erasing twice does no harm, so this need not know whether a lost COMMIT landed.
    if erase() and (failure := erase()):
        raise failure
    return await_only(asyncio.to_thread(wait)) if transactions.bind.dialect.is_async else wait()


def _check_sync(session: Session) -> None:
    if hasattr(session, "run_sync"):
        raise ConfigError(
            "This takes a Session. With an AsyncSession, use "
            "`await session.run_sync(Model.agent.erase, owner=...)`, and likewise for others."
        )
