"""Refusing a flush that would leave a row with no key for what is stored for it."""

from __future__ import annotations

from functools import cache
from typing import Any

from sqlalchemy import Connection, event, inspect
from sqlalchemy.orm import InstanceState, Mapper, Session

from ...encryption.sql.usage import Usage
from ...errors import ConfigError, StateError
from ...sql.dialects import support_for
from ...sql.dialects.base import RowMissing
from ...state.cipher import CLEAR
from ..binding import Binding, binding_of
from .row_keys import keys_for, reader, stored_values

#: In ``session.info`` during a flush: each row, its connection and the ids of its keys until now.
_BEFORE = "sa_agent.keys_before"


def install(mapper: Mapper[Any]) -> None:
    if not event.contains(mapper, "before_update", _note_keys):
        event.listen(mapper, "before_update", _note_keys)
    _install_shared()


@cache
def _install_shared() -> None:
    event.listen(Session, "before_flush", _forget)
    # By then a tenant that came in the same flush is in the session, and an error still undoes it.
    event.listen(Session, "after_flush_postexec", _check_keys)


def _forget(session: Session, *_: object) -> None:
    session.info.pop(_BEFORE, None)


def _note_keys(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    binding, state = binding_of(mapper.class_), inspect(row)
    names = binding.own_values.selected_columns.keys()
    changed = [name for name in names if state.attrs[name].history.has_changes()]
    if _has_new_key(binding, state) and _in_use(binding, state, connection, facts=False):
        raise StateError(
            f"The primary key of {binding.label(state)} cannot change, since its conversation is "
            "encrypted for that key. fork() it onto a new row, or decrypt it first."
        )
    if changed and callable(binding.spec.config.encryption_keys):
        before = _key_ids(row, state.session, connection)
        state.session.info.setdefault(_BEFORE, []).append((row, connection, before))


def _has_new_key(binding: Binding, state: InstanceState[Any]) -> bool:
    stored = zip(binding.key_names, binding.key_of(state).values(), strict=True)
    return any(new != old for name, old in stored for new in state.attrs[name].history.added)


def _check_keys(session: Session, *_: object) -> None:
    for row, connection, before in session.info.pop(_BEFORE, ()):
        binding, state = binding_of(type(row)), inspect(row)
        after = _key_ids(row, session, connection)
        # A row that has no key as it is must still be the app's to update.
        if after == before or (before is not None and before <= {CLEAR, *(after or ())}):
            continue
        lost = _in_use(binding, state, connection, facts=True).difference(after or ())
        if lost if before is None else lost & before:
            raise StateError(
                f"This change would leave {binding.label(state)} without the key that its "
                "conversation is encrypted with. Have encryption_keys give the old keys after the "
                "new ones, until rekey() has run."
            )


def _key_ids(row: Any, session: Session, connection: Connection) -> set[str] | None:
    """None if they cannot be had."""
    binding = binding_of(type(row))
    read = reader(connection, binding.key_of(inspect(row)))
    try:
        values = stored_values(binding, lambda query: read(query.with_for_update(key_share=True)))
        return set(keys_for(binding, row, session, values))
    except (ConfigError, StateError, RowMissing):
        return None


def _in_use(
    binding: Binding, state: InstanceState[Any], connection: Connection, *, facts: bool
) -> set[str]:
    key, lags = binding.key_of(state), support_for(connection.dialect).reads_lag_locks
    # An UPDATE's own lock would not wait for a later().
    connection.execute(binding.statements.peek.with_for_update(), key).all()
    usage = Usage(binding.tables, connection, key, binding.label(state), lock=lags)
    return {*usage.of_row(), *(usage.of_facts() if facts else ())} - {CLEAR}
