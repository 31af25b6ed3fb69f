"""The facts that an owner's rows share."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, update

from ...sql.dialects import required_support
from ...sql.expressions import same
from ...state.cipher import CLEAR, Cipher, key_id_of
from ...state.encoding import digest, dumps, now, pack, reading, unpack
from ...state.fact import Fact, is_live
from .owner import Owner

_UPDATED = ("name", "value", "metadata", "updated_at", "expires_at")
_TIMES = ("created_at", "updated_at", "expires_at")
_AGE = attrgetter("updated_at", "digest")


class OwnersFacts:
    """Those of a row's owner, whoever that is by now."""

    def __init__(self, table: Table, owner: Owner) -> None:
        self._table = table
        self._owner = owner
        self._transactions = owner.transactions

    def _held(self) -> FactsTable | None:
        if (owner := self._owner.value()) is None:
            return None
        return FactsTable(self._table, self._transactions.connection(), owner, self._owner.cipher)

    def newest_first(self, likely: int | None) -> Iterator[Fact]:
        return held.newest_first(likely) if (held := self._held()) else iter(())

    def put(self, fact: Fact) -> bool:
        if held := self._held():
            held.put(fact)
            self._transactions.wrote = True
        return held is not None

    def remove(self, key: str) -> bool:
        removed = held.remove(key) if (held := self._held()) else []
        self._transactions.wrote |= bool(removed)
        return any(map(is_live, removed))


class FactsTable:
    """One owner's. A fact has another digest under each key, and may be under any of them."""

    def __init__(self, table: Table, connection: Connection, owner: Any, cipher: Cipher) -> None:
        self._table = table
        self._connection = connection
        self._owner = owner
        self._cipher = cipher.of_owner(owner)

    def select(self, *conditions: Any) -> dict[str, Fact]:
        """By digest."""
        return {row.digest: self._fact(row) for row in self._rows(*conditions)}

    def newest_first(self, likely: int | None) -> Iterator[Fact]:
        """Only times are sorted in SQL, since MySQL runs out of memory on sorting long texts."""
        if likely:
            at = self._table.c.updated_at
            times = select(at).where(same(self._table.c.owner, self._owner))
            newest = times.order_by(at.desc()).limit(likely).subquery()
            rows = self._rows(at >= select(func.min(newest.c.updated_at)).scalar_subquery())
            yield from map(self._fact, sorted(rows, key=_AGE, reverse=True))
            if len(rows) < likely:  # those were all
                return
        yield from map(self._fact, sorted(self._rows(), key=_AGE, reverse=True))

    def _rows(self, *conditions: Any) -> list[Any]:
        query = select(self._table).where(same(self._table.c.owner, self._owner), *conditions)
        return list(self._connection.execute(query))

    def _fact(self, row: Any) -> Fact:
        times = (getattr(row, name) for name in _TIMES)
        with reading(self._cipher.label()):
            if key_id_of(row.name) == CLEAR:
                name, value = json.loads(row.name), json.loads(row.value)
                return Fact(name, value, unpack(row.metadata) or {}, *times)
            held = self._cipher.unseal(row.name, "fact", row.digest)
            if row.value or row.metadata:
                raise self._cipher.altered()
            return Fact(held["name"], held["value"], held["metadata"], *times)

    def _named(self, key: str) -> dict[str, Fact]:
        """With keys it reads all, since one that is under a missing key could be this one."""
        by_digest = [] if self._cipher.has_keys else [self._table.c.digest == self._digest(key)]
        return {at: fact for at, fact in self.select(*by_digest).items() if fact.key == key}

    def put(self, fact: Fact) -> None:
        is_expired = self._table.c.expires_at <= now()
        # Found first and deleted by key: a ranged DELETE deadlocks with a rival's insert on InnoDB.
        for expired in self._rows(is_expired):
            self._delete(expired.digest, is_expired)
        for at, earlier in self._named(fact.key).items() if self._cipher.has_keys else ():
            if at != self._digest(fact.key):
                fact = replace(fact, created_at=earlier.created_at)
                self._delete(at)
        upsert = required_support(self._connection.dialect).upsert(self._table, _UPDATED)
        times = {name: getattr(fact, name) for name in _TIMES}
        self._connection.execute(upsert, {"owner": self._owner, **self._values(fact), **times})

    def remove(self, key: str) -> list[Fact]:
        if found := self._named(key):
            # Those that were found come first: a rekey() that moves one is then waited for.
            others = (self._digest(key, key_id) for key_id in sorted(self._cipher.key_ids))
            for at in dict.fromkeys([*found, *others]):
                self._delete(at)
        return list(found.values())

    def rewrite(self) -> int:
        """All as the cipher would write them now, while others may write them too. How many."""
        c, key_id = self._table.c, self._cipher.key_id
        rows = sorted(self._rows(), key=lambda row: row.updated_at)
        facts = [(row, self._fact(row)) for row in rows]
        latest = {fact.key: row for row, fact in facts}
        for row, fact in facts:
            if latest[fact.key] is not row:  # written at once by two that had different first keys
                self._delete(row.digest, c.updated_at == row.updated_at)
        outdated = [pair for pair in facts if key_id_of(pair[0].name) != key_id]
        for row, fact in outdated:
            is_unchanged = *self._at(row.digest), c.updated_at == row.updated_at
            change = update(self._table).where(*is_unchanged).values(self._values(fact))
            self._connection.execute(change)
        return len(outdated)

    def _values(self, fact: Fact) -> dict[str, Any]:
        at = self._digest(fact.key)
        if self._cipher.encrypts:
            held = {"name": fact.key, "value": fact.value, "metadata": fact.metadata}
            name = self._cipher.seal(held, "fact", at)
            return {"digest": at, "name": name, "value": "", "metadata": None}
        return {
            "digest": at,
            "name": dumps(fact.key),
            "value": dumps(fact.value),
            "metadata": pack(fact.metadata, ordered=False) or None,
        }

    def _at(self, digest: str) -> tuple[Any, Any]:
        return self._table.c.owner == self._owner, self._table.c.digest == digest

    def _delete(self, digest: str, *conditions: Any) -> None:
        self._connection.execute(delete(self._table).where(*self._at(digest), *conditions))

    def _digest(self, key: str, key_id: str | None = None) -> str:
        """Has a string owner in it, since MySQL's keys take "Ana" and "ana" to be one."""
        if (key_id := key_id or self._cipher.key_id) == CLEAR:
            return digest(self._owner if isinstance(self._owner, str) else None, key)
        return self._cipher.digest(dumps([str(self._owner), key]), key_id).hex()[:32]
