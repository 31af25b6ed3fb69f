"""One agent's share of a revision: what the database has, and the operations to revise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import CreateTableOp, MigrateOperation, ModifyTableOps, UpgradeOps
from sqlalchemy import Column, MetaData, Table

from ..orm.schema import AgentSchema
from ..sql.names import FULL_NAMES
from .notes import last_noted, subject_of
from .ops import OperationGroup

if TYPE_CHECKING:
    from sqlalchemy.engine.interfaces import ReflectedColumn


def tables_of(schema: AgentSchema) -> list[Table]:
    """The app's table, then those that the agent owns outright."""
    return [schema.table, *schema.own_tables]


def columns_of(schema: AgentSchema) -> tuple[str, ...]:
    return tuple(str(column.name) for column in (schema.data, schema.revision, schema.lease))


def stand_in(table: Table, key: Sequence[Column[Any]]) -> Table:
    """A parent for tables that are going away. As reflected, they would suit only one database."""
    theirs = table.metadata
    metadata = MetaData(schema=theirs.schema, naming_convention=theirs.naming_convention)
    columns = [Column(column.name, column.type, primary_key=True) for column in key]
    info = {FULL_NAMES: table.info.get(FULL_NAMES)}
    return Table(table.name, metadata, *columns, schema=table.schema, info=info, **table.kwargs)


class Findings:
    """Alembic's operations on one of the app's tables, and on the tables beside it."""

    def __init__(self, context: AutogenContext, upgrade: UpgradeOps, table: Table) -> None:
        self.context = context
        self.table = table
        #: The whole revision, as Alembic and earlier comparators left it.
        self.ops = upgrade.ops

    def is_about(self, op: MigrateOperation, table_name: str) -> bool:
        default = self.context.dialect.default_schema_name
        place = getattr(op, "schema", None) or default, getattr(op, "table_name", None)
        return place == (self.table.schema or default, table_name)

    def found(self, table_name: str) -> Iterator[Any]:
        """Alembic's operations on a table."""
        for op in self.ops:
            if self.is_about(op, table_name):
                yield from op.ops if isinstance(op, ModifyTableOps) else [op]

    def take(self, table_name: str, wanted: Callable[[Any], bool] = lambda op: True) -> list[Any]:
        """Remove some of Alembic's operations on a table, and return them."""
        taken = [op for op in self.found(table_name) if wanted(op)]
        for group in list(self.ops):
            if isinstance(group, ModifyTableOps) and self.is_about(group, table_name):
                group.ops[:] = [op for op in group.ops if op not in taken]
                if group.is_empty():
                    self.ops.remove(group)
            elif group in taken:
                self.ops.remove(group)
        return taken


class Plan(Findings):
    def __init__(self, context: AutogenContext, upgrade: UpgradeOps, schema: AgentSchema) -> None:
        super().__init__(context, upgrade, schema.table)
        self.schema = schema
        self.subject = subject_of(schema)
        #: Changes to the agent's columns and their indexes. They stay out of any batch.
        self.steps: list[MigrateOperation] = []
        self.changes_tables = False
        #: Whether the history table exists while the app's own changes run, in each direction.
        self.has_history_going_up = self.has_history_going_down = False
        #: The tables of facts and recall that exist then, each after those it refers to.
        self.lasting: list[Table] = []
        self.is_new = any(isinstance(op, CreateTableOp) for op in self.found(self.table.name))

    @cached_property
    def stored(self) -> dict[str, ReflectedColumn]:
        """The table's columns in the database."""
        if self.is_new or not self.exists(self.table.name):
            return {}
        columns = self.context.inspector.get_columns(self.table.name, self.table.schema)
        return {column["name"]: column for column in columns}

    @cached_property
    def noted(self) -> list[str] | None:
        return last_noted(self.context.migration_context.script, self.schema)

    def exists(self, table_name: str) -> bool:
        return self.context.inspector.has_table(table_name, self.table.schema)

    def includes(self, item: Any, kind: Any) -> bool:
        """Whether the app's ``include_object`` lets autogenerate touch it."""
        return self.context.run_object_filters(item, item.name, kind, False, None)

    def lead_with(self, up: list[MigrateOperation], down: list[MigrateOperation]) -> None:
        """Put operations at the start of ``upgrade()`` and at the start of ``downgrade()``."""
        self.ops.insert(0, OperationGroup(up, undo=[]))
        self.ops.append(OperationGroup([], undo=down))

    def place_steps(self) -> None:
        """After the table is made, and before the app's changes, which may use our columns."""
        for at, op in enumerate(self.ops):
            if self.is_about(op, self.table.name):
                at += isinstance(op, CreateTableOp)
                self.ops[at:at] = self.steps
                return
        # Ahead of what must come first on the way down.
        at = len(self.ops)
        while at and isinstance(last := self.ops[at - 1], OperationGroup) and last.undo:
            at -= 1
        self.ops[at:at] = self.steps
