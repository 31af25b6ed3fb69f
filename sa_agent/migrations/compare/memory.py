"""The tables of facts, recall and the queue that an agent has: new ones, and changes to the rest.

New ones come last in a revision, when whatever they refer to exists in its final form.
"""

from __future__ import annotations

from alembic.operations.ops import CreateTableOp
from sqlalchemy import Table

from ...memory.sql.tables import RecallTables, owner_column
from ..memory import operations
from ..notes import noted_owner
from ..ops import OperationGroup
from ..plan import Plan
from .removed import former_facts, stored_sizes


def compare(plan: Plan) -> None:
    if (facts := plan.schema.facts) is not None and not _adds(plan, facts):
        _compare_owner(plan, facts)
    if plan.schema.passages:
        _compare_recall(plan, plan.schema.passages.tables)
    if plan.schema.queue:
        _adds(plan, plan.schema.queue.table)


def _adds(plan: Plan, table: Table, sizes: list[int] | None = None) -> bool:
    if not any(isinstance(op, CreateTableOp) for op in plan.found(table.name)):
        if plan.exists(table.name):
            plan.lasting.append(table)
        return False
    plan.take(table.name)
    _end_with(
        plan, OperationGroup(operations.create(table, sizes or ()), undo=operations.drop(table))
    )
    return True


def _end_with(plan: Plan, steps: OperationGroup) -> None:
    plan.ops.append(steps)
    plan.changes_tables = True


def _is_ours_to_change(plan: Plan, table: Table) -> bool:
    return table in plan.lasting and plan.includes(table, "table")


def _compare_owner(plan: Plan, facts: Table) -> None:
    """Kept under another column's values, the facts of customer 7 would be those of team 7."""
    was = noted_owner(plan.context.migration_context.script, plan.table, facts.name)
    others = {column.name for column in plan.table.columns} - {owner_column(facts).name}
    if was in others and _is_ours_to_change(plan, facts):
        plan.take(facts.name)
        plan.lasting.remove(facts)
        old = former_facts(plan, facts.name)
        why = operations.comment(facts, f"The owner is no longer {was}.")
        plan.ops.insert(
            0, OperationGroup([why, *operations.drop(old)], undo=operations.create(old))
        )
        _end_with(plan, OperationGroup(operations.create(facts), undo=operations.drop(facts)))


def _compare_recall(plan: Plan, tables: RecallTables) -> None:
    sizes, vectors = tables.indexed_sizes, tables.vectors
    lacking = [table for table in tables.tables if _adds(plan, table, sizes)]
    if vectors is not None and _is_ours_to_change(plan, vectors):
        old = stored_sizes(plan, vectors.name)
        if old is not None and old != sizes:
            up, down = (operations.resize(vectors, *way) for way in ((old, sizes), (sizes, old)))
            _end_with(plan, OperationGroup(up, undo=down))
            lacking += [vectors] if {*sizes} - {*old} else []
    if lacking and plan.schema.data.name in plan.stored:
        last = plan.ops[-1]
        assert isinstance(last, OperationGroup)
        last.ops.append(operations.reindex_advice(lacking[0], _model(plan)))


def _model(plan: Plan) -> str:
    assert plan.schema.history is not None
    message = plan.schema.history.mapped  # named after the class that made the columns
    return f"{message.__module__}:{message.__name__.removesuffix('AgentMessage')}"
