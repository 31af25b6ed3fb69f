"""The tables of facts, recall and the queue that no model has any more, nor perhaps the agent.

They are dropped first in a revision, so the way back creates them last.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import DropTableOp, UpgradeOps
from sqlalchemy import Column, ForeignKey, Table

from ...config import Recall
from ...memory.sql.tables import RecallTables, facts_table
from ...orm.schema import schemas_of
from ...queue.sql.table import QueueTable
from ...sql.names import FACTS, PASSAGES, QUEUE, VECTORS, child_name
from ..memory import operations
from ..memory.search_indexes import hnsw
from ..notes import noted_owner, noted_sizes
from ..ops import OperationGroup
from ..plan import Findings, stand_in

#: What tells each from a table of the app's with such a name. Each is after those it refers to.
_COLUMNS = {
    FACTS: {"owner", "digest", "expires_at"},
    PASSAGES: {"seq", "kind", "terms"},
    VECTORS: {"passage_id", "chunk", "embedding"},
    QUEUE: {"status", "wake_at", "followed_until"},
}


def revise(context: AutogenContext, upgrade: UpgradeOps) -> list[Table]:
    """Returns the app's tables that lose one."""
    parents = []
    for findings, suffix in list(_dropped(context, upgrade)):
        name = child_name(findings.table, suffix)
        findings.take(name)
        if suffix == FACTS:
            table = former_facts(findings, name)
            undo = operations.create(table)
        elif suffix == QUEUE:
            parent = _stand_in(findings.table)
            table = QueueTable(parent, list(parent.primary_key)).table
            undo = operations.create(table)
        else:
            parent = _stand_in(findings.table)
            recall = RecallTables(parent, list(parent.primary_key), Recall("any embedder"))
            [table] = (table for table in recall.tables if table.name == name)
            sizes = stored_sizes(findings, name) if suffix == VECTORS else None
            undo = operations.create(table, recall.indexed_sizes if sizes is None else sizes)
            undo.append(operations.reindex_advice(table, None))
        upgrade.ops.insert(0, OperationGroup(operations.drop(table), undo))
        parents.append(findings.table)
    return parents


def _dropped(context: AutogenContext, upgrade: UpgradeOps) -> Iterator[tuple[Findings, str]]:
    drops = [op for op in upgrade.ops if isinstance(op, DropTableOp)]
    parents = [*context.sorted_tables, *(op.to_table() for op in drops)] if drops else []
    for parent in parents:
        findings = Findings(context, upgrade, parent)
        for suffix, op in product(_COLUMNS, drops):
            if findings.is_about(op, child_name(parent, suffix)) and is_feature_table(
                op.to_table()
            ):
                yield findings, suffix


def is_feature_table(table: Table) -> bool:
    columns = {column.name for column in table.columns}
    return any(table.name.endswith(end) and ours <= columns for end, ours in _COLUMNS.items())


def _stand_in(table: Table) -> Table:
    keys = (schema.key for schema in schemas_of(table))
    return stand_in(table, next(keys, list(table.primary_key)))


def stored_sizes(findings: Findings, vectors: str) -> list[int] | None:
    """Those with an HNSW index. None where neither the database nor a revision can tell."""
    context, parent = findings.context, findings.table
    if context.dialect.name == "postgresql":
        return sorted(hnsw(context.inspector, vectors, parent.schema).values())
    return noted_sizes(context.migration_context.script, parent, vectors)


def former_facts(findings: Findings, name: str) -> Table:
    inspector, parent = findings.context.inspector, findings.table
    targets = [
        ".".join(filter(None, (k["referred_schema"], k["referred_table"], *k["referred_columns"])))
        for k in inspector.get_foreign_keys(name, parent.schema)
    ]
    owner = Column("owner", _owner_type(findings, name), *map(ForeignKey, targets))
    copy = _stand_in(parent)
    Table(f"{name}_owner", copy.metadata, owner)  # a foreign key is whole only in a table
    return facts_table(copy, owner)


def _owner_type(findings: Findings, name: str) -> Any:
    """The model's if possible: SQLite and MariaDB may show a UUID as mere characters."""
    context, parent = findings.context, findings.table
    noted = noted_owner(context.migration_context.script, parent, name)
    for column in parent.columns:
        if column.name == noted:
            return column.type
    stored = context.inspector.get_columns(name, parent.schema)
    return next(column["type"] for column in stored if column["name"] == "owner").as_generic()
