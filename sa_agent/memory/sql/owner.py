"""The row whose memory is read or written, and who owns it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import (
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    FromClause,
    Select,
    bindparam,
    select,
    tuple_,
)

from ...sql.dialects import DialectSupport
from ...sql.expressions import same
from ...sql.tables import Key, by_key, has_key
from ...state.cipher import Cipher

#: Drivers take 32,766 in a statement, and a search has these keys more than once.
_MOST_PARAMETERS = 1_000


class RowTransactions(Protocol):
    """How the queries here reach the database. See ``orm.transactions``, which is passed in."""

    dialect: DialectSupport
    key: dict[str, Any]
    wrote: bool

    def run(self, *, write: bool = True) -> AbstractContextManager[None]: ...

    def connection(self) -> Connection: ...

    def fresh(self, query: Select[Any]) -> Select[Any]: ...

    def has_run_writes(self) -> bool: ...


@dataclass(frozen=True)
class Owner:
    """Read from the database each time: the row's attribute may be stale."""

    transactions: RowTransactions
    #: The model's table or join, and in it the key, the data column and the owner's, if any.
    source: FromClause
    key: Sequence[Column[Any]]
    data: Column[Any]
    column: ColumnElement[Any] | None
    #: The keys of an owner's rows that the app's own queries do not see.
    hidden: Callable[[Any], Collection[tuple[Any, ...]]]
    #: The row's, whose keys must also serve for all that it shares with its owner's other rows.
    cipher: Cipher

    def value(self) -> Any:
        if self.column is None:
            return None
        query = select(self.column).select_from(self.source).where(by_key(self.key))
        transactions = self.transactions
        return transactions.connection().scalar(transactions.fresh(query), transactions.key)

    def searched(self) -> Select[Any]:
        """The keys of the owner's rows that have a conversation: this one, and those shown."""
        if (owner := self.value()) is None:
            return self.this_row()
        keys = select(*self.key).select_from(self.source)
        this = tuple(self.transactions.key.values())
        if hidden := [key for key in self.hidden(owner) if key != this]:
            many = len(hidden) > _MOST_PARAMETERS
            listed: BindParameter[Any] = bindparam(
                None, hidden, expanding=True, literal_execute=many
            )
            keys = keys.where(tuple_(*self.key).not_in(listed))
        return keys.where(same(self.column, owner), self.data.is_not(None))

    def this_row(self) -> Select[Any]:
        """The same for this row alone."""
        is_it = has_key(self.key, self.transactions.key.values())
        return select(*self.key).where(is_it, self.data.is_not(None))


def siblings(
    connection: Connection, source: FromClause, key: Sequence[Column[Any]], owner: Any, of: Key
) -> tuple[Any, Select[Any]]:
    """A row's value in the column ``owner``, and the keys of all that have it, hidden or not."""
    this = has_key(key, of.values())
    keys = select(*key).select_from(source)
    value = None if owner is None else connection.scalar(keys.with_only_columns(owner).where(this))
    return value, keys.where(this) if value is None else keys.where(same(owner, value))
