"""Tables and indexes that a database has in full, where the models have a shortened name."""

from __future__ import annotations

from typing import Any

from alembic.operations.ops import CreateIndexOp, DropIndexOp
from alembic.util import CommandError
from sqlalchemy import Table

from ...sql.names import (
    FACTS,
    FULL_NAMES,
    MESSAGES,
    PASSAGES,
    QUEUE,
    VECTORS,
    as_postgresql_cuts,
    child_name,
)
from ..plan import Plan


def compare(plan: Plan) -> None:
    for suffix in (MESSAGES, PASSAGES, VECTORS, FACTS, QUEUE):
        _refuse_dropping(plan, plan.table.name + suffix, child_name(plan.table, suffix))
    for table in plan.schema.own_tables:
        _keep_indexes(plan, table)


def _refuse_dropping(plan: Plan, full: str, name: str) -> None:
    """Alembic would take the table with the data for a stranger's."""
    if full == name:
        return
    parent = plan.table
    stored = as_postgresql_cuts(full) if plan.context.dialect.name == "postgresql" else full
    names = plan.context.inspector.get_table_names(parent.schema)
    is_kept = stored in names and name not in names
    if is_kept and all(table.name != stored for table in parent.metadata.tables.values()):
        raise CommandError(
            f"The database has {stored}, but the agent on {parent.fullname} looks for "
            f"{name}, which fits every database. To keep the table and what it holds, "
            f'give the model __table_args__ = {{"info": {{"{FULL_NAMES}": True}}}}.'
        )


def _keep_indexes(plan: Plan, table: Table) -> None:
    """One serves under either name, and MariaDB would not drop one that a foreign key uses."""

    def columns(op: Any) -> list[str]:
        return [column.name for column in op.to_index().columns]

    found = list(plan.found(table.name))
    ours = {index.name for index in table.indexes if table.name not in str(index.name)}
    for new in (op for op in found if isinstance(op, CreateIndexOp) and op.index_name in ours):
        for old in (op for op in found if isinstance(op, DropIndexOp)):
            if columns(old) == columns(new):
                plan.take(table.name, [old, new].__contains__)
