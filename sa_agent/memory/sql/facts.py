"""The facts that an owner's rows share."""

from __future__ import annotations

import json
from typing import Any

from sqlalchemy import Table, delete, select

from ...sql.expressions import same
from ...state.encoding import digest, dumps, now, pack, unpack
from ...state.fact import Fact, is_live
from .owner import Owner

_UPDATED = ("value", "metadata", "updated_at", "expires_at")


class OwnersFacts:
    def __init__(self, table: Table, owner: Owner) -> None:
        self._table = table
        self._owner = owner
        self._transactions = owner.transactions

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
