"""The columns that ``mask=`` or ``generated=`` names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, Table
from sqlalchemy.orm import Mapper

from ...config import did_you_mean
from ...errors import ConfigError

_NO_NAMES = r"[\"`\]\s]*(AS\s+\S+\s*)?\(?\s*(VALUES?|SELECT|WITH|TABLE|OVERRIDING)"


class NamedColumns:
    """Each is a column, ``"table.column"``, or a ``"column"`` of any table."""

    def __init__(self, mapper: Mapper[Any], items: Iterable[Any], where: str) -> None:
        self._columns: set[tuple[str, str]] = set()
        self._anywhere: set[str] = set()
        for item in items:
            found = _by_name(mapper, item, where) if isinstance(item, str) else _of(item, where)
            self._columns |= {(column.table.fullname, column.name) for column in found}
            if isinstance(item, str) and "." not in item:
                self._anywhere.add(item)

    def add_references(self, mapper: Mapper[Any]) -> None:
        """A foreign key holds the value of the column that it refers to."""
        keys = [key for table in _tables(mapper) for key in table.foreign_keys if self._columns]
        while found := {
            (key.parent.table.fullname, key.parent.name)
            for key in keys
            if tuple(key.target_fullname.rsplit(".", 1)) in self._columns
        }.difference(self._columns):
            self._columns |= found

    def has(self, table: str | None, column: str) -> bool:
        return column in self._anywhere or (table, column) in self._columns

    def may_be_in(self, sql: str) -> bool:
        """Whether it names one of them, or inserts into a table of theirs with no names."""
        words = (re.escape(column) for _, column in self._columns)
        tables = (re.escape(table.rpartition(".")[2]) for table, _ in self._columns)
        unnamed = (table + _NO_NAMES for table in tables)
        pattern = rf"(?<!\w)({'|'.join([*words, *unnamed])})(?!\w)"
        return bool(self._columns and re.search(pattern, sql, re.IGNORECASE))


def _tables(mapper: Mapper[Any]) -> set[Table]:
    mapped = {t for each in mapper.registry.mappers for t in each.tables if isinstance(t, Table)}
    return {*mapper.registry.metadata.tables.values(), *mapped}


def _by_name(mapper: Mapper[Any], name: str, where: str) -> list[Column[Any]]:
    by_name: dict[str, list[Column[Any]]] = {}
    for column in (column for table in _tables(mapper) for column in table.c):
        table = column.table
        for prefix in {"", f"{table.name}.", f"{table.fullname}."}:
            by_name.setdefault(prefix + column.name, []).append(column)
    if name not in by_name:
        alike = sorted(known for known in by_name if ("." in known) == ("." in name))
        raise ConfigError(f"{where} has {name!r}, which is no column. {did_you_mean(name, alike)}")
    return by_name[name]


def _of(item: Any, where: str) -> list[Column[Any]]:
    columns = getattr(getattr(item, "property", None), "columns", [item])
    if not all(isinstance(column, Column) and column.table is not None for column in columns):
        raise ConfigError(f'{where} has {item!r}. Give a column, or its name as "table.column".')
    return list(columns)
