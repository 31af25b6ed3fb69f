"""Which of an agent's tables are less protected than the app's tables that they belong to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, Table

from ...orm.schema import AgentSchema
from .catalog import Catalog, StoredTable


@dataclass(frozen=True)
class Gap:
    table: Table
    detail: str
    #: Whether the table is there, with no row-level security at all.
    is_open: bool = False


def gaps(connection: Connection, schema: AgentSchema) -> Iterator[Gap]:
    """A table that is yet to be made counts too."""
    if connection.dialect.name != "postgresql":
        return
    catalog = Catalog(connection)
    for table in schema.own_tables:
        if (followed := followed_by(catalog, schema, table)) is None:
            continue
        child, has = catalog.find(table.name, table.schema), f"{followed.name} has"
        if child is None or not child.enabled:
            detail = f"{has} row-level security, and {table.name} does not."
            yield Gap(table, detail, is_open=child is not None)
        elif followed.forced and not child.forced:
            yield Gap(table, f"{has} forced row-level security, and {table.name} does not.")
        elif table is schema.facts and child.follows and followed.oid not in child.follows:
            yield Gap(table, f"{has} row-level security, and {table.name} follows another.")


def followed_by(catalog: Catalog, schema: AgentSchema, table: Table) -> StoredTable | None:
    """The app's table whose row-level security one of the agent's should follow."""
    owners = [key.column.table for key in table.foreign_keys] if table is schema.facts else []
    found = (catalog.find(each.name, each.schema) for each in (*owners, schema.table))
    return next((each for each in found if each and each.enabled), None)
