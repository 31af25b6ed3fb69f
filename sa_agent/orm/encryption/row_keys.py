"""Asking for a row's keys, with the row as the database has it. The app's copy may be stale."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from sqlalchemy import Row, Select, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ...encryption.asking import keys_of
from ...encryption.keys import KeyedCipher, Keyring, Keys
from ...errors import ConfigError
from ...sql import compat
from ...sql.dialects.base import RowMissing
from ...sql.tables import Key
from ...state.encoding import as_utc
from ..binding import ATTRIBUTE, Binding
from ..keys import text_for
from ..transactions import Transactions
from .stand_ins import Values, discriminator, is_fresh, stand_in

#: Runs a query on the row's table, with the row's key.
Reader = Callable[[Select[Any]], Row[Any] | None]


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
        return key_as_text(binding, stored), keys_for(binding, row, session(), stored)

    return cipher_with(binding, Keyring(answer), lambda: binding.label(inspect(row)))


def cipher_with(binding: Binding, keyring: Keyring, label: Callable[[], str]) -> KeyedCipher:
    table = binding.spec.config.encrypted_as or str(binding.schema.table.name)
    return KeyedCipher(label, keyring, table, _text_for)


def ask(binding: Binding, subject: Any, session: Session, label: str) -> Keys:
    """``subject`` is one of the session's rows, or a stand-in."""
    wait_for = compat.await_only if compat.in_greenlet() else None
    with ExitStack() as stack:
        stack.enter_context(session.no_autoflush)
        if (state := inspect(subject)).session is None:
            stack.enter_context(compat.reading_through(session, state))
        spec = getattr(type(subject), ATTRIBUTE, binding).spec
        return keys_of(spec, subject, label, wait_for, (DBAPIError,))


def keys_for(binding: Binding, row: Any, session: Session, values: Values) -> Keys:
    state = inspect(row)
    is_fixed = not (callable(binding.spec.config.encryption_keys) or discriminator(state.mapper))
    if is_fixed:
        return keys_of(binding.spec, row, "")
    if not (state.session is session and is_fresh(row, values)):
        row = stand_in(state.mapper, values, like=row)
    return ask(binding, row, session, binding.label(state))


def key_as_text(binding: Binding, values: Values) -> list[str]:
    return [_text_for(values[name]) for name in binding.key_names]


def _text_for(value: Any) -> str:
    """The same for one key in every process, or what it is part of would never open again."""
    if str(value) == object.__repr__(value):
        raise ConfigError(
            f"With encryption_keys, a key or an owner of type {type(value).__name__} needs a "
            "__str__ that gives its value."
        )
    return text_for(as_utc(value) if isinstance(value, datetime) else value)
