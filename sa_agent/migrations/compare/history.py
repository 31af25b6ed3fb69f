"""``history="table"`` going on or off, with the messages following."""

from __future__ import annotations

from alembic.operations.ops import CreateIndexOp, CreateTableOp, MigrateOperation
from alembic.util import CommandError
from sqlalchemy import Table

from ...orm.schema import schemas_of
from ...sql.history import HistoryTable
from ...sql.names import MESSAGES, child_name
from ..conversations import COLUMNS
from ..notes import last_noted
from ..ops import OperationGroup, Templated
from ..plan import Plan, columns_of, stand_in


def compare(plan: Plan) -> None:
    name = child_name(plan.table, MESSAGES)
    if history := plan.schema.history:
        if any(isinstance(op, CreateTableOp) for op in plan.found(name)):
            _turn_on(plan, history.table)
        else:
            plan.has_history_going_up = plan.has_history_going_down = plan.exists(name)
    elif _was_on(plan, name):
        plan.take(name)
        plan.lead_with([_move(plan, "column")], [*_create(_former(plan)), _move(plan, "table")])
        plan.changes_tables = plan.has_history_going_down = True


def _turn_on(plan: Plan, table: Table) -> None:
    plan.changes_tables = True
    if plan.schema.data.name not in plan.stored:
        return  # there are no messages yet, and a downgrade removes the agent altogether
    plan.take(table.name)
    key = {column.name for column in plan.schema.key}
    key_changes = any(getattr(op, "column_name", None) in key for op in plan.found(plan.table.name))
    if key_changes or not plan.stored.keys() >= {*columns_of(plan.schema), *key}:
        # The move would have to follow steps that cannot run twice. Each row's next turn does it.
        plan.ops.append(OperationGroup(_create(table), undo=[_move(plan, "column")]))
        return
    # A move commits as it goes, so only what can run again after a kill may come before it.
    plan.lead_with([*_create(table), _move(plan, "table")], [_move(plan, "column")])
    plan.has_history_going_up = True


def _was_on(plan: Plan, name: str) -> bool:
    table = plan.table
    declared = (f"{table.schema}.{name}" if table.schema else name) in table.metadata.tables
    if declared or plan.schema.data.name not in plan.stored or not plan.exists(name):
        return False
    columns = plan.context.inspector.get_columns(name, table.schema)
    if not {column["name"] for column in columns} >= {"seq", "turn", "turn_key"}:
        return False
    agents = [schema for schema in schemas_of(table) if schema.data.name in plan.stored]
    if len(agents) > 1:
        script = plan.context.migration_context.script
        agents = [schema for schema in agents if name in (last_noted(script, schema) or ())]
    if len(agents) != 1:
        raise CommandError(
            f"{table.fullname} has several agents, and no revision says which one owns {name}. "
            "Write this revision by hand, with sa_agent.migrations.move_messages_to_column()."
        )
    return agents[0] is plan.schema


def _former(plan: Plan) -> Table:
    parent = stand_in(plan.table, plan.schema.key)
    return HistoryTable.beside(parent, list(parent.primary_key)).table


def _create(table: Table) -> list[MigrateOperation]:
    indexes = sorted(table.indexes, key=lambda index: str(index.name))
    create = CreateTableOp.from_table(table)
    plainly, unless_they_exist = ([*map(CreateIndexOp.from_index, indexes)] for _ in range(2))
    create.if_not_exists = True
    for op in unless_they_exist:
        op.if_not_exists = True
    ways = {"plainly": plainly, "unless_they_exist": unless_they_exist}
    return [create, Templated("create_indexes", table.fullname, table=table, **ways)]


def _move(plan: Plan, to: str) -> Templated:
    arguments = [repr(str(plan.table.name))]
    if plan.table.schema:
        arguments.append(f"schema={str(plan.table.schema)!r}")
    if (columns := columns_of(plan.schema)) != COLUMNS:
        arguments.append(f"columns={columns!r}")
    values = {"table": plan.table, "history": child_name(plan.table, MESSAGES)}
    return Templated(f"move_to_{to}", plan.subject, arguments=", ".join(arguments), **values)
