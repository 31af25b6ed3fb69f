"""The turns that a row took before it had a session, which come in with its INSERT."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, inspect, update
from sqlalchemy.orm import InstanceState, Mapper, Session
from sqlalchemy.orm.attributes import set_attribute, set_committed_value

from ..core.outbox import records_of, remembered, stamp
from ..errors import ConfigError, StateError
from ..formats import open_column
from ..sql.tables import by_key
from ..state.cipher import Cipher
from ..state.codec import Codec
from ..state.document import Document
from ..state.encoding import dumps
from . import kept
from .binding import ATTRIBUTE, Binding, binding_of
from .transaction_end import on_transaction_end

_first_data: WeakKeyDictionary[InstanceState[Any], Any] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class NotEncryptedUntilFlushed:
    """An encrypted model's first data. No driver takes it, so no bulk save can store it clear."""

    data: object

    def __str__(self) -> str:
        raise ConfigError("A new row's turns are encrypted by a flush. Use session.add().")


def unwrapped(value: object) -> object:
    return value.data if isinstance(value, NotEncryptedUntilFlushed) else value


def hold_back(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    """From the INSERT of an encrypted model's row, which has no key to seal it for until then."""
    binding, state = binding_of(mapper.class_), inspect(row)
    name = binding.schema.attributes[0]
    if (data := state.dict.get(name)) is not None:
        _first_data[state] = data
        state.dict[name] = _as_value(binding, Document().dump())


def store(mapper: Mapper[Any], connection: Connection, state: InstanceState[Any]) -> None:
    """After the INSERT."""
    binding, row = binding_of(mapper.class_), state.obj()
    schema, spec = binding.schema, binding.spec
    if (data := state.dict.get(schema.attributes[0])) is None:
        return
    if not (spec.is_encrypted and state in _first_data):
        _first_data[state] = data
    if not (schema.history or spec.sink or spec.is_encrypted):
        return
    key, label = binding.key_of(state), binding.label(state)
    codec = Codec(_cipher(binding, connection, row))
    document = open_column(unwrapped(_first_data[state]), label)
    if document.in_table and schema.history:
        raise StateError(
            f"The {schema.attributes[0]} of {label} was copied from a row whose messages are in "
            "the history table. Use fork() to copy a conversation."
        )
    document = codec.opened(document)
    if sink := spec.sink:
        owner = spec.config.owner and state.dict.get(spec.config.owner)
        conversation = binding.conversation_id(key, binding.tenant(connection), owner)
        facts = map(remembered, document.facts.values())
        records = records_of(conversation, document.messages, facts, 0)
        assert state.session is not None
        on_transaction_end(state.session, committed=partial(sink.write, records, stamp()))
    if schema.history and document.messages:
        schema.history.insert(connection, schema.message_rows(key, document.messages, codec))
        if schema.passages:
            schema.passages.add(connection, key, codec.cipher, document.messages)
        document.messages, document.in_table = [], True
    elif not spec.is_encrypted or document == Document():
        return
    value = _as_value(binding, codec.stored(document))
    connection.execute(
        update(schema.table).where(by_key(schema.key)).values({schema.data: value}), key
    )
    set_committed_value(row, schema.attributes[0], value)


def _as_value(binding: Binding, stored: dict[str, Any]) -> Any:
    return stored if binding.schema.holds_json else dumps(stored)


def _cipher(binding: Binding, connection: Connection, row: Any) -> Cipher:
    state = inspect(row)
    if not binding.spec.is_encrypted:
        return Cipher(partial(binding.label, state))
    from .encryption.row_keys import cipher_for, reader, stored_values

    values = partial(stored_values, binding, reader(connection, binding.key_of(state)))
    return cipher_for(binding, row, lambda: state.session, values)


def keep(session: Session, state: InstanceState[Any]) -> None:
    """It had to be in ``vars(row)`` for the INSERT."""
    if state in _first_data:
        name = binding_of(state.class_).schema.attributes[0]
        kept.keep(state.obj(), {name: state.dict[name]} if name in state.dict else {})


def restore(session: Session, row: Any) -> None:
    """A rollback has made the row new again, so it has just the turns that it came with."""
    if binding := getattr(type(row), ATTRIBUTE, None):
        values = _first_data.pop(inspect(row), None), None, None
        for name, value in zip(binding.schema.attributes, values, strict=True):
            kept.keep(row, {name: None})
            if value is not None:
                set_attribute(row, name, value)


def restore_if_taken(session: Session, row: Any) -> None:
    """The same after a flush that failed."""
    if inspect(row) in _first_data:
        restore(session, row)
