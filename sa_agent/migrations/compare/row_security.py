"""Row-level security for the tables that lack it, and for those that a downgrade makes again."""

from __future__ import annotations

from collections.abc import Sequence

from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import CreateTableOp, DropTableOp, MigrateOperation, UpgradeOps
from sqlalchemy import Table

from ...memory.sql.tables import owner_column
from ...sql.names import FACTS, child_name
from ..notes import noted_owner
from ..ops import OperationGroup, Templated
from ..plan import Findings, Plan
from ..row_security.catalog import POLICY, Catalog
from ..row_security.gaps import followed_by, gaps
from ..row_security.policies import KINDS


def revise(context: AutogenContext, upgrade: UpgradeOps, plans: Sequence[Plan]) -> None:
    if context.connection is None or context.dialect.name != "postgresql":
        return
    catalog = Catalog(context.connection)
    for plan in plans:
        _follow(plan, catalog)
    for table in context.sorted_tables:  # its agent may be gone
        _restore(Findings(context, upgrade, table), catalog)


def _follow(plan: Plan, catalog: Catalog) -> None:
    schema, made = plan.schema, _made(plan, undo=False)
    found = [gap for gap in gaps(catalog.connection, schema) if plan.includes(gap.table, "table")]
    lacking = {gap.table.name for gap in found}
    if (facts := schema.facts) is not None and "facts" in made:  # anew, if its owner changes
        lacking |= {facts.name} if followed_by(catalog, schema, facts) else set()
    kinds = _ahead_of_move(plan, _kinds(plan.table, lacking), undo=False)
    if not kinds:
        return
    owner = None if facts is None else owner_column(facts).name
    opened = _kinds(plan.table, {gap.table.name for gap in found if gap.is_open})
    everything = len(kinds) == len(schema.own_tables)
    follow = _call("follow", plan.table, None if everything else kinds, owner)
    undo = [_call("unfollow", plan.table, opened)] if opened else []
    plan.ops.append(OperationGroup([follow], undo))


def _restore(findings: Findings, catalog: Catalog) -> None:
    parent = findings.table

    def follows(kind: str) -> bool:
        stored = catalog.find(child_name(parent, KINDS[kind]), parent.schema)
        return stored is not None and POLICY in stored.policies

    if kinds := _ahead_of_move(findings, [*filter(follows, _made(findings, undo=True))], undo=True):
        script = findings.context.migration_context.script
        owner = noted_owner(script, parent, child_name(parent, FACTS))
        findings.ops.insert(0, OperationGroup([], undo=[_call("follow", parent, kinds, owner)]))


def _ahead_of_move(findings: Findings, kinds: list[str], *, undo: bool) -> list[str]:
    """A move commits as it goes, so its table follows before that. Returns the other kinds."""
    groups = [op for op in findings.ops if isinstance(op, OperationGroup)]
    for ops in (group.undo if undo else group.ops for group in groups if "messages" in kinds):
        for at, op in enumerate(ops):
            if not (isinstance(op, Templated) and op.name == "move_to_table"):
                continue
            if op.values["table"] is findings.table:
                ops.insert(at, _call("follow", findings.table, ["messages"]))
                return [kind for kind in kinds if kind != "messages"]
    return kinds


def _made(findings: Findings, *, undo: bool) -> list[str]:
    """The kinds of table that the revision creates, in one direction."""
    ops: list[MigrateOperation] = []
    for op in findings.ops:
        if isinstance(op, OperationGroup):
            ops += op.undo if undo else op.ops
        else:
            ops.append(op.reverse() if undo and isinstance(op, CreateTableOp | DropTableOp) else op)
    made = (op for op in ops if isinstance(op, CreateTableOp))
    names = {op.table_name for op in made if findings.is_about(op, op.table_name)}
    return _kinds(findings.table, names)


def _kinds(parent: Table, names: set[str]) -> list[str]:
    return [kind for kind, suffix in KINDS.items() if child_name(parent, suffix) in names]


def _call(
    verb: str, table: Table, only: list[str] | None, owner: str | None = None
) -> MigrateOperation:
    arguments = [repr(str(table.name))]
    if table.schema:
        arguments.append(f"schema={str(table.schema)!r}")
    if owner is not None and (only is None or "facts" in only):
        arguments.append(f"owner={str(owner)!r}")
    if only is not None:
        arguments.append(f"only={only!r}")
    function = f"{verb}_row_security"
    return Templated("row_security", table.fullname, function=function, arguments=arguments)
