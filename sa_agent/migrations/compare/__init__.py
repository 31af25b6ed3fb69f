"""Revises Alembic's findings about each agent. A comparator is a function of one `Plan`."""

from __future__ import annotations

from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import MigrateOperation, UpgradeOps

from ...orm.schema import AgentSchema
from ..notes import note
from ..plan import Plan, columns_of, tables_of
from ..render import TypeRenderer
from . import columns, formats, gin, history, memory, names, rebuilds, removed, row_security

#: The option in Alembic's context that limits a revision to one `AgentSchema`.
ONLY = "sa_agent_only"

COMPARATORS = (columns.compare, formats.compare, gin.compare, history.compare, rebuilds.compare)


def revise(context: AutogenContext, upgrade: UpgradeOps, schemas: list[AgentSchema]) -> None:
    plans = [Plan(context, upgrade, schema) for schema in schemas]
    if only := context.opts.get(ONLY):
        plans = [plan for plan in plans if plan.schema is only or plan.is_new]
        _drop_others(Plan(context, upgrade, only))
    for plan in plans:
        names.compare(plan)
    losing = removed.revise(context, upgrade)
    tables = [*losing, *(table for plan in plans for table in tables_of(plan.schema))]
    context.opts["render_item"] = TypeRenderer(context.opts.get("render_item"), tables)
    plans = [p for p in plans if p.is_new or (p.stored and p.includes(p.table, "table"))]
    # For all agents first, since a move of messages must then get ahead of it in both directions.
    for plan in plans:
        memory.compare(plan)
    for plan in plans:
        for compare in COMPARATORS:
            compare(plan)
        if plan.is_new or plan.steps or plan.changes_tables or plan.table in losing:
            plan.steps.insert(0, note(plan.schema))
        plan.place_steps()
    row_security.revise(context, upgrade, plans)


def _drop_others(plan: Plan) -> None:
    def is_ours(op: MigrateOperation) -> bool:
        column = getattr(op, "column", None)
        name = getattr(op, "column_name", None) if column is None else column.name
        return name in columns_of(plan.schema)

    if not plan.is_new:
        plan.take(plan.table.name, lambda op: not is_ours(op))
