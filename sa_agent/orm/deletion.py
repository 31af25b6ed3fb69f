"""What the further stores must erase when an owner is deleted, and its rows with it."""

from __future__ import annotations

from functools import partial
from typing import Any

from sqlalchemy import Connection, ForeignKey, inspect, select
from sqlalchemy.orm import Mapper

from ..memory.sql.tables import stands_alone
from ..sql.tables import key_parameters
from .binding import Binding
from .transaction_end import on_transaction_end


def erase_with_owner(
    binding: Binding, key: ForeignKey, mapper: Mapper[Any], connection: Connection, deleted: Any
) -> None:
    """``deleted`` is about to go, and ``key`` refers to it from the owner's column."""
    sink = binding.spec.sink
    if sink is None or key.constraint is None or not _rows_go_too(key, mapper):
        return
    values = {
        part.parent: getattr(deleted, mapper.get_property_by_column(part.column).key)
        for part in key.constraint.elements
    }
    if None in values.values():  # no row can refer to it
        return
    tenant = binding.tenant(connection)
    erase = partial(sink.erase, binding.agent_name(tenant))
    at_commit = partial(on_transaction_end, inspect(deleted).session)
    if stands_alone(key):  # else other owners may have the same value
        at_commit(committed=partial(erase, None, str(values[key.parent])))
    # A row's earlier records name another owner or none. The statement is Core, so no loader
    # criteria hide a row, and it locks, so no snapshot does.
    rows = (
        select(*binding.schema.key)
        .select_from(binding.mapper.persist_selectable)
        .where(*(column == value for column, value in values.items()))
        .with_for_update()
    )
    for row in connection.execute(rows).all():
        conversation = binding.conversation_id(key_parameters(row), tenant, None).conversation
        at_commit(committed=partial(erase, conversation, None))


def _rows_go_too(key: ForeignKey, owners: Mapper[Any]) -> bool:
    action = (key.ondelete or "").upper()
    if action == "CASCADE" or action.startswith("SET"):
        return action == "CASCADE"
    # With passive_deletes, the database may have a cascade that the model does not declare.
    return any(
        relationship.cascade.delete and key.parent in relationship.remote_side
        for relationship in owners.relationships
    )
