"""Keeps the rows of our tables while a batch rebuilds a table that they refer to, on SQLite.

The rebuild drops the old table, which cascades where foreign keys are on, and they cannot be
turned off inside a transaction.
"""

from __future__ import annotations

from alembic.operations.ops import CreateIndexOp, DropIndexOp, MigrateOperation, ModifyTableOps
from sqlalchemy import Table, table
from sqlalchemy.dialects import sqlite

from ...sql.names import MESSAGES, PASSAGES, child_name
from ..memory import operations
from ..ops import KeepingIds, OperationGroup, Templated
from ..plan import Plan


def compare(plan: Plan) -> None:
    if not plan.context.opts.get("render_as_batch"):
        return
    revised: list[MigrateOperation] = []
    for op in plan.ops:
        revised += _guarded(plan, op) if isinstance(op, ModifyTableOps) else [op]
    plan.ops[:] = revised


def _guarded(plan: Plan, batch: ModifyTableOps) -> list[MigrateOperation]:
    if all(isinstance(change, CreateIndexOp | DropIndexOp) for change in batch.ops):
        return [batch]
    history = [child_name(plan.table, MESSAGES)] if plan.is_about(batch, plan.table.name) else []
    others = [table.name for table in _referring(plan, batch)]
    up = (history if plan.has_history_going_up else []) + others
    down = (history if plan.has_history_going_down else []) + others
    ops: list[MigrateOperation] = [batch]
    for passages in plan.lasting:
        if passages.name.endswith(PASSAGES) and plan.is_about(batch, passages.name):
            # It follows a change of the parent's key, and the rebuild loses its triggers.
            triggers = [operations.restore_triggers(passages)]
            ops = [
                OperationGroup([], undo=triggers),
                KeepingIds([batch]),
                OperationGroup(triggers, undo=[]),
            ]
    if not (up or down):
        return ops
    before = OperationGroup(_code(plan, "set_aside", up), undo=_code(plan, "put_back", down))
    after = OperationGroup(_code(plan, "put_back", up), undo=_code(plan, "set_aside", down))
    return [before, *ops, after]


def _referring(plan: Plan, batch: ModifyTableOps) -> list[Table]:
    """The tables of facts and recall that the cascade would reach."""
    default = plan.context.dialect.default_schema_name
    rebuilt = batch.schema or default, batch.table_name
    reached: list[Table] = []
    for ours in plan.lasting:
        targets = [key.column.table for key in ours.foreign_keys]
        if any(t in reached or (t.schema or default, t.name) == rebuilt for t in targets):
            reached.append(ours)
    return reached


def _code(plan: Plan, template: str, names: list[str]) -> list[MigrateOperation]:
    quoted = sqlite.dialect().identifier_preparer.format_table
    tables = [
        (quoted(table(name, schema=plan.table.schema)), quoted(table(f"kept_{name}")))
        for name in names
    ]
    pairs = zip(names, tables, strict=True)
    indexed = next((sql for name, (sql, _) in pairs if name.endswith(PASSAGES)), None)
    return [Templated(template, plan.subject, tables=tables, indexed=indexed)] if names else []
