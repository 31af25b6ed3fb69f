"""Lets a move of messages see every row, or it would skip some and then drop their table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

from ...errors import ConfigError
from .catalog import Catalog


@contextmanager
def seeing_all_rows(connection: Connection, tables: Sequence[Table]) -> Iterator[None]:
    """Within one transaction, so that no other ever finds a table without its FORCE."""
    if connection.dialect.name != "postgresql":
        yield
        return
    catalog = Catalog(connection)
    stored = (catalog.find(table.name, table.schema) for table in tables)
    hiding = [table for table in stored if table and table.active]
    for table in hiding:
        if not table.owned:
            raise ConfigError(
                f"Row-level security hides rows of {table.name} from this role, so their messages "
                "cannot be moved. Run this revision as the table's owner, or with BYPASSRLS."
            )
    for table in hiding:
        catalog.alter(table, "NO FORCE")
    try:
        yield
    except DBAPIError:
        hiding.clear()  # the transaction can only be rolled back, which restores it
        raise
    finally:
        for table in () if connection.invalidated else hiding:
            catalog.alter(table, "FORCE")
