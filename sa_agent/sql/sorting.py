"""Keeping a stored document out of MySQL's sorts.

MySQL copies each JSON column that a SELECT reads, even if only in its WHERE, into the sort buffer.
That holds 256 KB by default, so one longer conversation would fail every sorted query.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import JSON, Alias, Table, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from . import compat


class Unsorted(FunctionElement[Any]):
    """A column's value. In a sorted SELECT on MySQL, a subquery reads it by the row's key."""

    inherit_cache = True


@compiles(Unsorted)
def _in_place(element: Unsorted, compiler: SQLCompiler, **kw: Any) -> str:
    return compiler.process(element.clauses, **kw)


@compiles(Unsorted, "mysql")
def _by_subquery(element: Unsorted, compiler: SQLCompiler, **kw: Any) -> str:
    column: Any = element.clauses.clauses[0]
    rows: Any = getattr(column, "table", None)
    table = rows.element if isinstance(rows, Alias) else rows
    at_risk = isinstance(column.type, JSON) and not getattr(compiler.dialect, "is_mariadb", False)
    has_key = isinstance(table, Table) and len(table.primary_key) > 0
    # A subquery is not locked with its statement, nor seen to match a GROUP BY or a DISTINCT.
    if not (at_risk and has_key and compat.only_sorts(compiler)):
        return _in_place(element, compiler, **kw)
    again = table.alias("sa_agent_row")
    same_row = (again.c[part.key] == rows.c[part.key] for part in table.primary_key)
    [same_column] = (each for each in again.c if each.name == column.name)
    value = select(same_column).where(*same_row)
    return compiler.process(value.correlate_except(again).scalar_subquery(), **kw)
