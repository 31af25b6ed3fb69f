"""Tables that the agent adds beside the app's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

from sqlalchemy import (
    Column,
    ColumnElement,
    ForeignKeyConstraint,
    Table,
    and_,
    bindparam,
)

from ..errors import ConfigError
from .names import name_on

#: A parent's primary key as bind parameters: ``k0``, ``k1``, ...
Key = Mapping[str, Any]

# Not in ``Table.info``, which Alembic would write into migrations.
_children: WeakSet[Table] = WeakSet()


def by_key(columns: Sequence[Column[Any]]) -> ColumnElement[bool]:
    return and_(*(c == bindparam(f"k{at}", type_=c.type) for at, c in enumerate(columns)))


def has_key(columns: Sequence[Column[Any]], values: Iterable[Any]) -> ColumnElement[bool]:
    """`by_key` with the values in it, for a statement that is built for one row."""
    return and_(*(column == value for column, value in zip(columns, values, strict=True)))


def key_parameters(values: Sequence[Any]) -> dict[str, Any]:
    return {f"k{at}": value for at, value in enumerate(values)}


def key_values(columns: Sequence[Column[Any]], key: Key) -> dict[str, Any]:
    """The key as a child row's values."""
    return {column.name: key[f"k{at}"] for at, column in enumerate(columns)}


def parent_key(
    child: str, key: Sequence[Column[Any]], *, primary: bool = False
) -> tuple[list[Column[Any]], ForeignKeyConstraint]:
    ours = [
        Column(f"parent_{c.name}", c.type, primary_key=primary, nullable=False, autoincrement=False)
        for c in key
    ]
    name = name_on(child, "fk_")
    return ours, ForeignKeyConstraint(ours, list(key), name, ondelete="CASCADE", onupdate="CASCADE")


def child_table(parent: Table, name: str, *items: Any, **options: Any) -> Table:
    if (f"{parent.schema}.{name}" if parent.schema else name) in parent.metadata.tables:
        raise ConfigError(
            f"The agent on {parent.name} needs the table name {name}, which is taken."
        )
    # MySQL refuses a foreign key between strings of different collations.
    options |= {k: v for k, v in parent.kwargs.items() if k.endswith(("charset", "collate"))}
    table = Table(name, parent.metadata, *items, schema=parent.schema, **options)
    _children.add(table)
    return table


def is_child(table: Table) -> bool:
    return table in _children
