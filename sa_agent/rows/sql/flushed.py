"""Which rows a statement of a flush writes, and what they held. None if that cannot be told."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    BinaryExpression,
    BindParameter,
    BooleanClauseList,
    Column,
    CursorResult,
    Delete,
    Insert,
    Table,
    Update,
)
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.sql import operators

from ...change import Action
from ...sql import compat
from .images import Source, Values, name_of

Parameters = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Touch:
    """One statement's write to one row."""

    source: Source
    action: Action
    key: Values
    old: Values = field(default_factory=dict)
    #: The columns that the tool chose values for. SQL expressions have None here.
    given: Values = field(default_factory=dict)


def inserted(
    source: Source, statement: Insert, parameters: Parameters, result: CursorResult[Any]
) -> list[Touch] | None:
    table = source.table
    if not compat.is_plain_insert(statement):
        return None
    # A flush sends NULL for the columns that were not set.
    sent = ({key: value for key, value in each.items() if value is not None} for each in parameters)
    given = [_given(table, statement, each) for each in sent]
    if not table.primary_key:
        links = {column.name for column in table.c if column.foreign_keys}
        is_link = all(each and each.keys() <= links and None not in each.values() for each in given)
        return [Touch(source, "insert", each, given=each) for each in given] if is_link else None
    try:
        keys: Any = result.inserted_primary_key_rows
    except InvalidRequestError:  # it has a RETURNING of its own
        return None
    if len(keys) != len(given) or any(part is None for key in keys for part in key):
        return None
    names = [column.name for column in table.primary_key]
    return [
        Touch(source, "insert", dict(zip(names, key, strict=True)), given=each)
        for key, each in zip(keys, given, strict=True)
    ]


def about_to_change(
    source: Source, statement: Update | Delete, parameters: Parameters, columns: Sequence[Any]
) -> list[Touch] | None:
    """Locks the rows. ``columns`` are those of the table that may be recorded."""
    if (tests := _equalities(source.table, statement.whereclause)) is None:
        return None
    links = [c.name for c in source.table.c if c.foreign_keys or c.name in tests]
    key = [column.name for column in source.table.primary_key] or links
    wheres = [
        {name: each.get(bind.key, bind.effective_value) for name, bind in tests.items()}
        for each in parameters
    ]
    if isinstance(statement, Delete):
        names = [*key, *(column.name for column in columns)]
        rows = source.read(wheres, names, lock=source.can_lock(wheres))
        gone = [Touch(source, "delete", {name: row[name] for name in key}, row) for row in rows]
        return gone if len({name_of(touch.key) for touch in gone}) == len(gone) else None

    binds = {bind.key for bind in tests.values()}
    given = [
        _given(source.table, statement, {k: v for k, v in each.items() if k not in binds})
        for each in parameters
    ]
    names = [c.name for c in columns if c.name in given[0] or is_set_on_update(c)]
    if tests.keys() >= set(key):
        pairs = zip(source.each(wheres, [*key, *names], lock=True), given, strict=True)
        found = [(row, each) for row, each in pairs if row]
    elif len(given) == 1:
        found = [(row, given[0]) for row in source.read(wheres, [*key, *names], lock=True)]
    else:
        return None
    return [
        Touch(source, "update", {n: row[n] for n in key}, {n: row[n] for n in names}, each)
        for row, each in found
    ]


def is_set_on_update(column: Column[Any]) -> bool:
    return column.onupdate is not None or column.server_onupdate is not None


def _given(table: Table, statement: Any, parameters: Mapping[str, Any]) -> Values:
    values = {**dict.fromkeys(compat.keys_of_values(statement)), **parameters}
    return {column.name: values[column.key] for column in table.c if column.key in values}


def _equalities(table: Table, where: Any) -> dict[str, BindParameter[Any]] | None:
    """By column name, of a clause such as ``id = ? AND version = ?``."""
    is_and = isinstance(where, BooleanClauseList) and where.operator is operators.and_
    found = {}
    for test in where.clauses if is_and else [where]:
        if not (isinstance(test, BinaryExpression) and test.operator is operators.eq):
            return None
        column, bind = test.left, test.right
        if not (isinstance(column, Column) and isinstance(bind, BindParameter)):
            return None
        if column.table.key != table.key:
            return None
        found[column.name] = bind
    return found
