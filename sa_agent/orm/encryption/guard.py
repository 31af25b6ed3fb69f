"""Refusing a flush that would leave a row with no key for what it must read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, event, inspect
from sqlalchemy.orm import InstanceState, Mapper, Session

from ...encryption.sql.usage import KeyUsage
from ...errors import ConfigError, StateError
from ...sql.dialects import support_for
from ...state.cipher import CLEAR
from ..binding import Binding, binding_of
from ..schema import private_attributes
from . import owners
from .row_keys import ask, key_as_text
from .stand_ins import Values, discriminator, foreign_keys, stand_in

#: In ``session.info`` during a flush: its `_Move` objects.
_MOVES = "sa_agent.moves"


@dataclass(frozen=True)
class _Move:
    """An update that may give a row other keys."""

    row: Any
    connection: Connection
    #: The ids of its keys until now, if they can be had, and its stored values.
    key_ids: list[str] | None
    values: Values


def install(mapper: Mapper[Any]) -> None:
    if not event.contains(mapper, "before_update", _note_move):
        event.listen(mapper, "before_update", _note_move)
    _install_shared()


@cache
def _install_shared() -> None:
    event.listen(Session, "before_flush", _forget)
    # By then a tenant that came in the same flush is in the session, and an error still undoes it.
    event.listen(Session, "after_flush_postexec", _check_moves)


def _forget(session: Session, *_: object) -> None:
    session.info.pop(_MOVES, None)


def _note_move(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    binding, state = binding_of(mapper.class_), inspect(row)
    changed, config = _changed(state), binding.spec.config
    always = {*binding.key_names, discriminator(mapper)}
    if not (changed & always or (changed and callable(config.encryption_keys))):
        return
    if (values := _stored(row, connection)) is None:
        return
    new = {**values, **{name: state.dict[name] for name in changed & {*binding.key_names}}}
    has_new_key = key_as_text(binding, new) != key_as_text(binding, values)
    if has_new_key and _usage(row, connection).of_row() - {CLEAR}:
        raise StateError(
            f"The primary key of {binding.label(state)} cannot change, since its conversation is "
            "encrypted for that key. fork() it onto a new row, or decrypt it first."
        )
    before = stand_in(mapper, values, like=row)
    key_ids = _key_ids(binding, before, state.session)
    # What the function has read of a related object is not known, so every link counts.
    links = {name for link in mapper.relationships for name in foreign_keys(link)}
    if changed & {*vars(before), *always, *links, config.owner}:
        move = _Move(row, connection, key_ids, values)
        state.session.info.setdefault(_MOVES, []).append(move)


def _changed(state: InstanceState[Any]) -> set[str]:
    """With a foreign key that ``post_update`` will set only later."""
    mapper = state.mapper
    names = set(mapper.column_attrs.keys()) - private_attributes(mapper)
    changed = {name for name in names if state.attrs[name].history.has_changes()}
    for link in mapper.relationships:
        if link.post_update and state.attrs[link.key].history.has_changes():
            changed |= foreign_keys(link)
    return changed


def _check_moves(session: Session, *_: object) -> None:
    joined = {}
    for move in session.info.pop(_MOVES, ()):
        row, before = move.row, move.key_ids
        binding, state = binding_of(type(row)), inspect(row)
        if (values := _stored(row, move.connection)) is None:
            continue
        after = _key_ids(binding, stand_in(state.mapper, values, like=row), session)
        name, schema = binding.spec.config.owner, binding.schema
        if before is None or not {*before} <= {CLEAR, *(after or ())}:
            _check_readable(move, after or [])
        shares = schema.passages or schema.facts is not None
        owner = values.get(name) if name and shares else None
        if owner is not None and (after != before or owner != move.values.get(name)):
            joined[schema, move.connection, owner] = binding
    for (_schema, connection, owner), binding in joined.items():
        _check_owner(binding, session, connection, owner)


def _check_readable(move: _Move, after: list[str]) -> None:
    """What it could not read before does not count, if that is known."""
    usage = _usage(move.row, move.connection)
    lost = {*usage.of_row(), *usage.of_facts()} - {CLEAR, *after}
    if lost if move.key_ids is None else lost & {*move.key_ids}:
        raise StateError(
            f"This change could leave {usage.label} without the key that its conversation is "
            "encrypted with. Have encryption_keys give the old keys after the new ones, until "
            "rekey() has run."
        )


def _check_owner(binding: Binding, session: Session, connection: Connection, owner: Any) -> None:
    """Each of its rows must be able to read what any other writes."""
    rows = owners.rows_of(connection, binding, owner, binding.schema.data.is_not(None))
    lists = [ids for row in rows if (ids := _key_ids(binding, row, session))]
    written = {ids[0] for ids in lists} - {CLEAR}
    if not all(written <= {*ids} for ids in lists):
        raise StateError(
            f"This change would give the rows of {binding.spec.config.owner} {owner!r} different "
            "keys, and they share facts and recall. Move them all in one flush, or give this "
            f"{binding.spec.name} another owner."
        )


def _stored(row: Any, connection: Connection) -> Values | None:
    binding = binding_of(type(row))
    query = binding.own_values.with_for_update(key_share=True)
    found = connection.execute(query, binding.key_of(inspect(row))).first()
    return None if found is None else found._asdict()


def _key_ids(binding: Binding, subject: Any, session: Session) -> list[str] | None:
    """None if they cannot be had. The row must then still be the app's to update."""
    try:
        return list(ask(binding, subject, session, binding.spec.name))
    except (ConfigError, StateError):
        return None


def _usage(row: Any, connection: Connection) -> KeyUsage:
    binding, state = binding_of(type(row)), inspect(row)
    key, lags = binding.key_of(state), support_for(connection.dialect).reads_lag_locks
    # An UPDATE's own lock would not wait for a later().
    connection.execute(binding.statements.peek.with_for_update(), key).all()
    return KeyUsage(binding.tables, connection, key, binding.label(state), lock=lags)
