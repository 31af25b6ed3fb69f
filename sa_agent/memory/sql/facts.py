"""Who owns a row, and the facts that the owner's rows share."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Select, Table, delete, select
from sqlalchemy.orm import Session

from ...config import Commit, check_commit
from ...core.outbox import Outcomes, problems
from ...orm.binding import Binding, binding_of
from ...orm.transaction_end import on_transaction_end
from ...orm.transactions import Transactions
from ...sql.compat import await_only
from ...sql.expressions import same
from ...sql.tables import Key, by_key
from ...state.encoding import digest, dumps, now, pack, unpack
from ...state.fact import Fact, is_live

_UPDATED = ("value", "metadata", "updated_at", "expires_at")


class Owner:
    """Read from the database each time: the row's attribute may be stale."""

    def __init__(
        self, binding: Binding, transactions: Transactions, key: Callable[[], Key]
    ) -> None:
        name = binding.spec.config.owner
        self.column = None if name is None else binding.mapper.columns[name]
        self.key = key
        self._binding = binding
        self._transactions = transactions

    def value(self) -> Any:
        if self.column is None:
            return None
        query = self._rows(self.column).where(by_key(self._binding.schema.key))
        return self._transactions.connection().scalar(self._transactions.fresh(query), self.key())

    def rows(self, owner: Any) -> Select[Any]:
        """The keys of the owner's rows that have a conversation."""
        schema = self._binding.schema
        return self._rows(*schema.key).where(same(self.column, owner), schema.data.is_not(None))

    def this_row(self) -> Select[Any]:
        """The same for this row alone."""
        schema = self._binding.schema
        is_it = (
            column == value for column, value in zip(schema.key, self.key().values(), strict=True)
        )
        return select(*schema.key).where(*is_it, schema.data.is_not(None))

    def _rows(self, *columns: Any) -> Select[Any]:
        return select(*columns).select_from(self._binding.mapper.persist_selectable)


class OwnersFacts:
    def __init__(self, table: Table, owner: Owner, transactions: Transactions) -> None:
        self._table = table
        self._owner = owner
        self._transactions = transactions

    def all(self) -> list[Fact]:
        return self._select(self._owner.value())

    def _select(self, owner: Any, *conditions: Any) -> list[Fact]:
        if owner is None:
            return []
        query = select(self._table).where(same(self._table.c.owner, owner), *conditions)
        return [
            Fact(
                json.loads(row["name"]),
                json.loads(row["value"]),
                unpack(row["metadata"]) or {},
                *(row[name] for name in ("created_at", "updated_at", "expires_at")),
            )
            for row in self._transactions.connection().execute(query).mappings()
        ]

    def put(self, fact: Fact) -> bool:
        if (owner := self._owner.value()) is None:
            return False
        table, connection = self._table, self._transactions.connection()
        # Found first and deleted by key: a ranged DELETE deadlocks with a rival's insert on InnoDB.
        for expired in self._select(owner, table.c.expires_at <= now()):
            self._delete(owner, expired.key, table.c.expires_at <= now())
        values = {
            "owner": owner,
            "digest": _digest(owner, fact.key),
            "name": dumps(fact.key),
            "value": dumps(fact.value),
            "metadata": pack(fact.metadata, ordered=False) or None,
            "created_at": fact.created_at,
            "updated_at": fact.updated_at,
            "expires_at": fact.expires_at,
        }
        connection.execute(self._transactions.dialect.upsert(table, _UPDATED), values)
        self._transactions.wrote = True
        return True

    def remove(self, key: str) -> bool:
        owner = self._owner.value()
        found = self._select(owner, self._table.c.digest == _digest(owner, key))
        if found:
            self._delete(owner, key)
        return any(map(is_live, found))

    def _delete(self, owner: Any, key: str, *conditions: Any) -> None:
        c = self._table.c
        this = (c.owner == owner, c.digest == _digest(owner, key))
        self._transactions.connection().execute(delete(self._table).where(*this, *conditions))
        self._transactions.wrote = True


def _digest(owner: Any, key: str) -> str:
    """Has a string owner in it, since MySQL's keys take "Ana" and "ana" to be one."""
    return digest(owner if isinstance(owner, str) else None, key)


def erase_shared(
    binding: Binding, session: Session, owner: Any, commit: Commit | None
) -> dict[str, str]:
    """Erase what an owner has apart from its rows: facts, and records of rows long deleted."""
    commit = binding.spec.config.commit if commit is None else commit
    check_commit(commit)
    transactions = Transactions(session, binding.mapper, None, commit)
    erasing: list[Outcomes] = []

    def in_stores(tenant: str | None) -> None:
        for mapper in binding.mapper.self_and_descendants:
            kind = binding_of(mapper.class_)
            if storage := kind.spec.config.storage:
                erasing.append(storage._erase(kind.agent_name(tenant), None, str(owner)))

    def work() -> None:
        connection = transactions.connection()
        if (facts := binding.schema.facts) is not None:
            connection.execute(delete(facts).where(same(facts.c.owner, owner)))
            transactions.wrote = True
        on_transaction_end(session, committed=partial(in_stores, binding.tenant(connection)))

    def wait() -> dict[str, str]:
        return {name: why for each in erasing for name, why in problems(each).items()}

    transactions.run(work, write=True, label=f"The erasure of {owner!r}")
    return await_only(asyncio.to_thread(wait)) if transactions.bind.dialect.is_async else wait()
