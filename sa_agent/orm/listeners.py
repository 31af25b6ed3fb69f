"""The hooks on the app's engines, sessions and mappers. None exists until an agent is mapped.

They tell whose a transaction is, and keep the app's own flushes from harming a conversation.
"""

from __future__ import annotations

import json
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, ExceptionContext, delete, event, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Mapper, Session, SessionTransaction

from ..errors import StateError, is_interruption
from ..memory.sql.owner import siblings
from ..memory.sql.tables import stands_alone
from ..sql.dialects import cascades, postgresql
from . import callers_work, first_data, kept
from .binding import Binding, binding_of
from .deletion import erase_with_owner
from .transaction_end import on_transaction_end

_bindings: WeakSet[Binding] = WeakSet()
_unchecked: WeakSet[Binding] = WeakSet()
#: The owners that a transaction has linked the quotes of, which reads all their messages.
_linked: WeakKeyDictionary[SessionTransaction, set[object]] = WeakKeyDictionary()


def install(binding: Binding) -> None:
    mapper = binding.mapper
    _bindings.add(binding)
    _install_shared()
    if event.contains(mapper, "before_update", _keep_stored_state):
        return
    event.listen(mapper, "before_update", _keep_stored_state)
    kept.install(mapper, binding.schema.attributes)
    if binding.spec.is_encrypted:
        event.listen(mapper, "before_insert", first_data.hold_back)
    event.listen(mapper, "after_insert", first_data.store, insert=True, raw=True)
    event.listen(mapper, "before_delete", _erase_from_stores)
    has_shared = binding.schema.facts is not None or binding.spec.sink
    if has_shared and not event.contains(Mapper, "before_delete", _follow_owner):
        event.listen(Mapper, "before_delete", _follow_owner)
    if binding.schema.history or binding.schema.queue:
        # A deleted row may have had a new one's key. This comes before the app's own listeners.
        event.listen(mapper, "after_insert", _delete_children, insert=True)
        event.listen(mapper, "before_delete", _delete_children)
    if binding.schema.passages and binding.spec.config.owner:
        event.listen(mapper, "before_delete", _link_quotes, insert=True)


def check_when_configured(binding: Binding) -> None:
    """Its paths can be followed only once all mappers are, since a backref comes from another."""
    _unchecked.add(binding)
    if not event.contains(Mapper, "after_configured", _check_configured):
        event.listen(Mapper, "after_configured", _check_configured)
    _check_configured()


def _check_configured() -> None:
    ready = [binding for binding in list(_unchecked) if binding.mapper.configured]
    _unchecked.difference_update(ready)
    for binding in ready:
        binding.sources()


@cache
def _install_shared() -> None:
    event.listen(Engine, "do_execute", callers_work.note_statement)
    event.listen(Engine, "do_executemany", callers_work.note_statement)
    event.listen(Engine, "do_execute_no_params", callers_work.note_statement_without_parameters)
    event.listen(Engine, "handle_error", _explain_missing_schema)
    event.listen(Engine, "handle_error", _drop_if_interrupted)
    event.listen(Session, "after_begin", callers_work.note_begin)
    event.listen(Session, "pending_to_persistent", first_data.keep, raw=True)
    event.listen(Session, "persistent_to_transient", first_data.restore)
    event.listen(Session, "pending_to_transient", first_data.restore_if_taken)
    postgresql.reflect_vectors()


def _keep_stored_state(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    """Only a turn writes the three columns: it has the lease, and has read what is there."""
    binding, state = binding_of(mapper.class_), inspect(row)
    data, revision, _ = names = binding.schema.attributes
    if not state.dict.keys() & names:
        return
    changed = [name for name in names if state.attrs[name].history.added]
    # session.merge() copies the revision along with the data, and means no change to either.
    if data in changed and revision not in changed:
        text = connection.scalar(binding.statements.load, binding.key_of(state))
        stored = json.loads(text) if text and binding.schema.holds_json else text
        if stored != state.dict[data]:
            accessor = binding.spec.config.accessor
            raise StateError(
                f"The {data} of {binding.label(state)} cannot be assigned, since that could "
                f"overwrite a turn. Use {accessor}.restore(data=...) or {accessor}.clear()."
            )
    if changed:
        state.session.expire(row, changed)


def _erase_from_stores(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    """Or the next row with this key would share its records."""
    binding, state = binding_of(mapper.class_), inspect(row)
    if sink := binding.spec.sink:
        conversation = binding.conversation_id(
            binding.key_of(state), binding.tenant(connection), None
        )
        where = conversation.agent, conversation.conversation, None
        on_transaction_end(state.session, committed=lambda: sink.erase(*where))


def _delete_children(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    if not cascades(connection.dialect):
        binding = binding_of(mapper.class_)
        binding.schema.delete_children(connection, binding.key_of(inspect(row)))


def _link_quotes(mapper: Mapper[Any], connection: Connection, row: Any) -> None:
    """Or the row's texts would stay in those of its siblings' results that hold copies."""
    from ..memory.sql import quotes

    binding = binding_of(mapper.class_)
    schema, name, state = binding.schema, binding.spec.config.owner, inspect(row)
    if not (schema.passages and name):
        return
    owner, source = mapper.columns[name], mapper.persist_selectable
    value, rows = siblings(connection, source, schema.key, owner, binding.key_of(state))
    session = state.session
    done = _linked.setdefault(session.get_nested_transaction() or session.get_transaction(), set())
    if value is not None and (which := (schema, binding.tenant(connection), value)) not in done:
        done.add(which)
        quotes.link(connection, schema.passages, rows, rows)


def _follow_owner(mapper: Mapper[Any], connection: Connection, deleted: Any) -> None:
    """Any deleted object may be an owner, whose cascades the database runs out of our sight."""
    for binding in list(_bindings):
        config, facts = binding.spec.config, binding.schema.facts
        if config.owner is None or binding.mapper.registry is not mapper.registry:
            continue
        for key in binding.mapper.columns[config.owner].foreign_keys:
            if key.column.table not in mapper.tables:
                continue
            erase_with_owner(binding, key, mapper, connection, deleted)
            if not stands_alone(key):
                continue
            owner = getattr(deleted, mapper.get_property_by_column(key.column).key)
            # Or the next owner with this key would have the facts.
            if facts is not None and not cascades(connection.dialect):
                connection.execute(delete(facts).where(facts.c.owner == owner))


def _drop_if_interrupted(context: ExceptionContext) -> None:
    """The driver was left in mid-statement. SQLAlchemy does the same after Ctrl-C."""
    if is_interruption(context.original_exception):
        context.is_disconnect, context.invalidate_pool_on_disconnect = True, False


def _explain_missing_schema(context: ExceptionContext) -> None:
    """The app's own INSERT meets a missing column before any turn does."""
    error = context.sqlalchemy_exception
    if isinstance(error, DBAPIError) and context.execution_context is not None:
        lacking = (binding for binding in list(_bindings) if binding.schema.is_missing_in(error))
        if binding := next(lacking, None):
            error.add_detail(binding.migration_advice)
