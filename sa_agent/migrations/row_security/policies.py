"""Makes and removes the policies, from what the database has when the revision runs.

Alembic is imported inside the functions, because importing it imports this package.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...errors import ConfigError, InputError
from ...sql.names import FACTS, MESSAGES, PASSAGES, QUEUE, VECTORS
from ..conversations import stored_name
from .catalog import POLICY, Catalog, Reference, StoredTable

#: What ``only=`` calls each table. Each is after the one that it follows.
KINDS = {
    "messages": MESSAGES,
    "passages": PASSAGES,
    "vectors": VECTORS,
    "facts": FACTS,
    "queue": QUEUE,
}


def follow_row_security(
    table: str,
    *,
    schema: str | None = None,
    owner: str | None = None,
    only: Collection[str] | None = None,
) -> None:
    """Let a role reach a row of the agent's tables only if it can see that row's parent.

    Each table that the agent on ``table`` has gets row-level security, forced if the parent's is.
    Facts follow their owner's row if ``owner``, the name of the owner's column, is a foreign key
    to a table with row-level security, and otherwise any row of ``table`` with that owner.
    ``only`` picks among "messages", "passages", "vectors", "facts" and "queue".

    It may be run again, adds no policy beside one of the app's, and does nothing on a database
    other than PostgreSQL.
    """
    if (found := _agent_tables(table, schema, only)) is None:
        return
    catalog, parent, children = found
    for suffix, child in children.items():
        if suffix == FACTS:
            path = _to_owner(catalog, parent, child, owner)
        elif suffix == VECTORS:
            path = [r for r in catalog.references(child) if "passage_id" in r.columns]
        else:
            key = {c: c.removeprefix("parent_") for c in child.columns if c.startswith("parent_")}
            path = [Reference(parent, key, is_primary_key=False)]
        # A row passes if any policy lets it, so ours would widen the app's.
        if POLICY in child.policies or not child.has_apps_policy:
            _create_policy(catalog, child, path)
        catalog.alter(child, "ENABLE")
        if (path[-1].target if suffix == FACTS else parent).forced:
            catalog.alter(child, "FORCE")


def unfollow_row_security(
    table: str, *, schema: str | None = None, only: Collection[str] | None = None
) -> None:
    """Undo `follow_row_security`. A table with a policy of the app's keeps its security."""
    if (found := _agent_tables(table, schema, only)) is None:
        return
    catalog, _, children = found
    for child in children.values():
        _drop_policy(catalog, child)
        if POLICY in child.policies and not child.has_apps_policy:
            catalog.alter(child, "NO FORCE")
            catalog.alter(child, "DISABLE")


def _agent_tables(
    table: str, schema: str | None, only: Collection[str] | None
) -> tuple[Catalog, StoredTable, dict[str, StoredTable]] | None:
    from alembic import op
    from alembic.util import CommandError

    if only is not None and not set(only) <= KINDS.keys():
        raise InputError(f"only must be a list with some of {', '.join(KINDS)}, not {only!r}.")
    if op.get_context().dialect.name != "postgresql":
        return None
    if op.get_context().as_sql:
        raise CommandError(
            f"The policies for the agent on {table} depend on what the database has. Run this "
            "revision without --sql."
        )
    catalog = Catalog(op.get_bind())
    if (parent := catalog.find(table, schema)) is None:
        raise ConfigError(f"There is no table {table}. Name the model's own table and schema=.")
    children = {
        suffix: child
        for kind, suffix in KINDS.items()
        if only is None or kind in only
        if (name := stored_name(catalog.connection, table, schema, suffix))
        if (child := catalog.find(name, schema))
    }
    return catalog, parent, children


def _to_owner(
    catalog: Catalog, parent: StoredTable, facts: StoredTable, owner: str | None
) -> list[Reference]:
    """From a fact to the row whose policy decides."""
    to_owner = [r for r in catalog.references(facts) if "owner" in r.columns][:1]
    if to_owner and (to_owner[0].target.enabled or not parent.enabled):
        return to_owner
    if owner is None or (path := _from_owners_column(catalog, parent, owner)) is None:
        raise ConfigError(
            f"{facts.name} refers to no table with row-level security, so it must follow the rows "
            f"of {parent.name}. Pass owner=, the name of their owner's column"
            f"{'' if owner is None else f', which is not {owner!r}'}."
        )
    return path


def _from_owners_column(catalog: Catalog, table: StoredTable, owner: str) -> list[Reference] | None:
    """With joined inheritance, the column may be in the table of a base class."""
    if owner in table.columns:
        return [Reference(table, {"owner": owner}, is_primary_key=False)]
    for base in catalog.references(table):
        if base.is_primary_key and (path := _from_owners_column(catalog, base.target, owner)):
            back = {theirs: ours for ours, theirs in base.columns.items()}
            return [*path, Reference(table, back, is_primary_key=True)]
    return None


def _create_policy(catalog: Catalog, child: StoredTable, path: Sequence[Reference]) -> None:
    quote, previous = catalog.quote, catalog.quote(child.name)
    sources, conditions = [], []
    for at, step in enumerate(path):
        sources.append(f"{catalog.sql_name(step.target)} AS t{at}")
        conditions += [f"t{at}.{quote(b)} = {previous}.{quote(a)}" for a, b in step.columns.items()]
        previous = f"t{at}"
    _drop_policy(catalog, child)
    # The subquery is under the policies of the tables that it reads. Writes are checked by it too.
    catalog.connection.exec_driver_sql(
        f"CREATE POLICY {POLICY} ON {catalog.sql_name(child)} USING "
        f"(EXISTS (SELECT FROM {', '.join(sources)} WHERE {' AND '.join(conditions)}))"
    )


def _drop_policy(catalog: Catalog, child: StoredTable) -> None:
    if POLICY in child.policies:
        catalog.connection.exec_driver_sql(f"DROP POLICY {POLICY} ON {catalog.sql_name(child)}")
