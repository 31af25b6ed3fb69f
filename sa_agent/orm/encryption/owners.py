"""An owner's keys, which are those of its rows, and its facts, which may outlast those."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from sqlalchemy import ColumnElement, Connection, inspect, select
from sqlalchemy.orm import Mapper, Session

from ...encryption.keys import Keyring, Keys
from ...errors import StateError
from ...memory.sql.facts import FactsTable
from ...sql import compat
from ...sql.expressions import key_id_in, same
from ...state.cipher import Cipher
from .. import hidden_rows
from ..binding import ATTRIBUTE, Binding
from .row_keys import ask, cipher_with
from .stand_ins import stand_in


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
    cipher = cipher_of(session, binding, owner)
    if decrypt:
        cipher.write_clear()
    connection = hidden_rows.past_hooks(session, binding.mapper)
    return FactsTable(binding.schema.facts, connection, owner, cipher).rewrite()


def cipher_of(session: Session, binding: Binding, owner: Any) -> Cipher:
    def answer() -> tuple[list[str], Keys]:
        connection = hidden_rows.past_hooks(session, binding.mapper)
        for row in rows_of(connection, binding, owner):
            return [], ask(binding, row, session, f"the owner {owner!r}")
        return [], _keys_with_no_row(session, binding, owner)

    return cipher_with(binding, Keyring(answer), lambda: binding.spec.name)


def rows_of(
    connection: Connection, binding: Binding, owner: Any, *where: ColumnElement[bool]
) -> Iterator[Any]:
    """Stand-ins for an owner's rows, hidden or not, of every class that shares the columns."""
    top = _sharing(binding, binding.mapper.iterate_to_root())[-1]
    column = binding.mapper.columns[binding.spec.config.owner or ""]
    query = top.all_values.where(same(column, owner), *where)
    for found in connection.execute(query).all():
        row = stand_in(top.mapper, found._asdict())
        if hasattr(type(row), ATTRIBUTE):
            yield row


def _sharing(binding: Binding, mappers: Iterable[Mapper[Any]]) -> list[Binding]:
    found = (getattr(mapper.class_, ATTRIBUTE, None) for mapper in mappers)
    return [each for each in found if each and each.schema is binding.schema]


def _keys_with_no_row(session: Session, binding: Binding, owner: Any) -> Keys:
    """The function is given a row that has only the owner, and must need no more."""
    mapper, config = binding.mapper, binding.spec.config
    problem = StateError(
        f"{config.owner} {owner!r} has facts, but no {binding.spec.name} to ask for its keys "
        "with. Add one, or erase that owner."
    )
    others = _sharing(binding, mapper.base_mapper.self_and_descendants)
    if any(each.spec.config.encryption_keys is not config.encryption_keys for each in others):
        raise problem
    row = stand_in(mapper, {config.owner or "": owner})
    for other in mapper.column_attrs:
        if other.key != config.owner:
            compat.set_loader(inspect(row), other.key, _unknown)
    try:
        return ask(binding, row, session, f"the owner {owner!r}")
    except StateError as error:
        raise problem from error


def _unknown(*_: object) -> NoReturn:
    raise LookupError("Only the owner is known.")
