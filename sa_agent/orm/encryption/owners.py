"""The facts of all of a model's owners, some of whom may have no row left to ask for keys with."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from sqlalchemy import inspect, select
from sqlalchemy.orm import Session, make_transient_to_detached

from ...encryption.keys import Keyring, Keys
from ...errors import StateError
from ...memory.sql.facts import FactsTable
from ...sql import compat
from ...sql.expressions import key_id_in, same
from ...state.cipher import Cipher
from .. import hidden_rows
from ..binding import Binding, binding_of
from .row_keys import ask, cipher_for, cipher_with, reader, stored_values


def key_ids(session: Session, binding: Binding) -> dict[Any, Counter[str]]:
    """By owner, how many facts are under each key."""
    found: dict[Any, Counter[str]] = defaultdict(Counter)
    if (facts := binding.schema.facts) is not None:
        # Not grouped in SQL, where MySQL would take "Ana" and "ana" to be one.
        query = select(facts.c.owner, key_id_in(facts.c.name)).order_by(facts.c.owner)
        for owner, key_id in hidden_rows.past_hooks(session, binding.mapper).execute(query):
            found[owner][key_id] += 1
    return found


def rewrite(session: Session, binding: Binding, owner: Any, *, decrypt: bool) -> int:
    assert binding.schema.facts is not None
    with cipher_of(session, binding, owner) as cipher:
        if decrypt:
            cipher.write_clear()
        connection = hidden_rows.past_hooks(session, binding.mapper)
        return FactsTable(binding.schema.facts, connection, owner, cipher).rewrite()


@contextmanager
def cipher_of(session: Session, binding: Binding, owner: Any) -> Iterator[Cipher]:
    cls, connection = binding.mapper.class_, hidden_rows.past_hooks(session, binding.mapper)
    column = getattr(cls, binding.spec.config.owner or "")
    key = (getattr(cls, name) for name in binding.identity_names)
    identity = connection.execute(select(*key).where(same(column, owner)).limit(1)).first()
    if identity is None:
        keyring = Keyring(lambda: ((), _keys_with_no_row(session, binding, column.key, owner)))
        yield cipher_with(binding, keyring, lambda: binding.spec.name)
        return
    with hidden_rows.reached(session, binding, identity) as row:
        if row is None:
            raise StateError(f"The rows of the owner {owner!r} changed meanwhile. Try again.")
        its = binding_of(type(row))
        values = partial(stored_values, its, reader(connection, its.key_of(inspect(row))))
        yield cipher_for(its, row, lambda: session, values)


def _keys_with_no_row(session: Session, binding: Binding, name: str, owner: Any) -> Keys:
    """The function is given a row that has only the owner, and must need no more."""
    row = binding.mapper.class_manager.new_instance()
    vars(row)[name] = owner
    make_transient_to_detached(row)
    for other in binding.mapper.column_attrs:
        if other.key != name:
            compat.set_loader(inspect(row), other.key, _unknown)
    try:
        with compat.reading_through(session, inspect(row)):
            return ask(binding, row, f"the owner {owner!r}")
    except StateError as error:
        raise StateError(
            f"{name} {owner!r} has facts, but no {binding.spec.name} to ask for its keys with. "
            "Add one, or erase that owner."
        ) from error


def _unknown(*_: object) -> NoReturn:
    raise LookupError("Only the owner is known.")
