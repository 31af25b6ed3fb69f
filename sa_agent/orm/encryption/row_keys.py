"""Asking for a row's keys, with the row as the database has it. The app's copy may be stale."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import Row, Select, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import MANYTOONE, RelationshipProperty, Session, make_transient_to_detached

from ...encryption.asking import keys_of
from ...encryption.keys import KeyedCipher, Keyring, Keys
from ...errors import ConfigError
from ...sql import compat
from ...sql.dialects.base import RowMissing
from ...sql.tables import Key
from ...state.encoding import as_utc
from ..binding import Binding
from ..keys import text_for
from ..transactions import Transactions

#: Runs a query on the row's table, with the row's key.
Reader = Callable[[Select[Any]], Row[Any] | None]
Values = Mapping[str, Any]


def reader(connection: Any, key: Key) -> Reader:
    return lambda query: connection.execute(query, key).first()


def stored_values(binding: Binding, read: Reader) -> Values:
    """By attribute."""
    if (found := read(binding.own_values)) is None:
        raise RowMissing
    return found._asdict()


class RowKeys:
    """One operation's."""

    def __init__(self, binding: Binding, transactions: Transactions, row: Any) -> None:
        self._binding = binding
        self._transactions = transactions
        self._claimed: Values | None = None
        self.cipher = cipher_for(binding, row, lambda: transactions.session, self._values)

    def _values(self) -> Values:
        transactions = self._transactions
        read = reader(transactions.connection(), transactions.key)
        return self._claimed or stored_values(self._binding, lambda q: read(transactions.fresh(q)))

    def ask_at(self, claimed: Row[Any]) -> None:
        """Anew for each claim, and at once, so that with no key nothing is begun."""
        columns = self._binding.usual_columns
        if columns and not self._transactions.joined:  # or its changes were flushed since
            self._claimed = dict(zip(columns, claimed[-len(columns) :], strict=True))
        try:
            self.cipher.forget_keys()
            self.cipher.require(self.cipher.key_id)
        finally:
            self._claimed = None


def cipher_for(
    binding: Binding,
    row: Any,
    session: Callable[[], Session],
    values: Callable[[], Values],
) -> KeyedCipher:
    def answer() -> tuple[list[str], Keys]:
        stored = values()
        parts = [_text_for(stored[name]) for name in binding.key_names]
        return parts, keys_for(binding, row, session(), stored)

    return cipher_with(binding, Keyring(answer), lambda: binding.label(inspect(row)))


def cipher_with(binding: Binding, keyring: Keyring, label: Callable[[], str]) -> KeyedCipher:
    table = binding.spec.config.encrypted_as or str(binding.schema.table.name)
    return KeyedCipher(label, keyring, table, _text_for)


def ask(binding: Binding, row: Any, label: str) -> Keys:
    wait_for = compat.await_only if compat.in_greenlet() else None
    return keys_of(binding.spec, row, label, wait_for, (DBAPIError,))


def keys_for(binding: Binding, row: Any, session: Session, values: Values) -> Keys:
    label = binding.label(state := inspect(row))
    if not callable(binding.spec.config.encryption_keys):
        return ask(binding, row, label)
    stale = {
        link.key
        for link in state.mapper.relationships
        if link.key in state.dict and _leads_elsewhere(link, state.dict[link.key], values)
    }
    is_fresh = all(n in state.dict and (state.dict[n] == v) is True for n, v in values.items())
    with session.no_autoflush:
        if is_fresh and not stale and state.session is session:
            return ask(binding, row, label)
        stand_in = _stand_in(row, values, stale)
        with compat.reading_through(session, inspect(stand_in)):
            return ask(binding, stand_in, label)


def _leads_elsewhere(link: RelationshipProperty[Any], target: Any, values: Values) -> bool:
    """Whether a loaded relationship is not the one that the stored foreign key names."""
    if link.direction is not MANYTOONE:
        return False
    for ours, theirs in link.local_remote_pairs or ():
        stored = values.get(link.parent.get_property_by_column(ours).key)
        name = link.mapper.get_property_by_column(theirs).key
        if stored != (None if target is None else getattr(target, name)):
            return True
    return False


def _stand_in(row: Any, values: Values, stale: set[str]) -> Any:
    """It has the row's relationships, which the app may load by no other way, and its own notes."""
    state = inspect(row)
    mapper, stand_in = state.mapper, state.mapper.class_manager.new_instance()
    for name, value in state.dict.items():
        is_derived = isinstance(getattr(type(row), name, None), cached_property)
        if not (name in stale or name in mapper.column_attrs or is_derived):
            vars(stand_in).setdefault(name, value)
    vars(stand_in).update(values)
    make_transient_to_detached(stand_in)
    return stand_in


def _text_for(value: Any) -> str:
    """The same for one key in every process, or what it is part of would never open again."""
    if str(value) == object.__repr__(value):
        raise ConfigError(
            f"With encryption_keys, a key or an owner of type {type(value).__name__} needs a "
            "__str__ that gives its value."
        )
    return text_for(as_utc(value) if isinstance(value, datetime) else value)
