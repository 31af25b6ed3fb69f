"""The GIN index, which only PostgreSQL gets."""

from __future__ import annotations

from alembic.operations.ops import CreateIndexOp, DropIndexOp
from sqlalchemy import Index

from ...orm.schema import gin_name
from ..notes import POSTGRESQL, kind_of
from ..ops import OnDialect, OperationGroup
from ..plan import Plan
from .formats import stored_kind


def compare(plan: Plan) -> None:
    table, data = plan.table, plan.schema.data
    name = gin_name(data)
    wanted = plan.schema.gin_index is not None
    if not wanted and any(index.name == name for index in table.indexes):
        return  # the app declares an index of that name itself
    if wanted and not plan.includes(plan.schema.gin_index, "index"):
        return
    shortened = POSTGRESQL.identifier_preparer.format_index(Index(name)).strip('"')
    plan.take(table.name, lambda op: getattr(op, "index_name", None) in (name, shortened))

    create = CreateIndexOp(
        name,
        table.name,
        [data.name],
        schema=table.schema,
        if_not_exists=True,
        postgresql_using="gin",
    )
    drop = DropIndexOp(name, table.name, schema=table.schema, if_exists=True)
    creating, dropping = [OnDialect("postgresql", create)], [OnDialect("postgresql", drop)]
    exists = _exists(plan, name, shortened)
    if wanted and exists is False:
        plan.steps.append(OperationGroup(creating, undo=dropping))
    elif exists and not wanted:
        plan.steps.insert(0, OperationGroup(dropping, undo=creating))
    elif exists is None and kind_of(data, POSTGRESQL) != "JSONB":
        # If it is there, it would stop the column from being converted.
        plan.steps.insert(0, OperationGroup(dropping, undo=[]))


def _exists(plan: Plan, name: str, shortened: str) -> bool | None:
    """None where neither the database nor an earlier revision can tell."""
    if plan.schema.data.name not in plan.stored or stored_kind(plan) != "JSONB":
        return False
    if plan.context.dialect.name == "postgresql":
        return plan.context.inspector.has_index(plan.table.name, shortened, plan.table.schema)
    return None if plan.noted is None else name in plan.noted
