"""SQL expressions that each database spells its own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    ColumnElement,
    Connection,
    Enum,
    Integer,
    Numeric,
    String,
    Table,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from ..state.message import COST_PLACES
from .types import MYSQL, UtcDateTime


class _Spelled(FunctionElement[Any]):
    inherit_cache = True
    #: Format strings for PostgreSQL, MySQL and SQLite, over the compiled arguments.
    spellings: tuple[str, str, str]


@compiles(_Spelled)
def _spell(element: _Spelled, compiler: SQLCompiler, **kw: Any) -> str:
    name = compiler.dialect.name
    spelling = element.spellings[0 if name == "postgresql" else 1 if name in MYSQL else 2]
    arguments = [compiler.process(clause, **kw) for clause in element.clauses]
    escaped: str = compiler.post_process_text(spelling)  # type: ignore[no-untyped-call]
    return escaped.format(*arguments)


class DatabaseNow(_Spelled):
    """The database's clock as it runs, not as it stood when the transaction began."""

    inherit_cache = True
    type = UtcDateTime()
    spellings = ("clock_timestamp()", "utc_timestamp(6)", "strftime('%Y-%m-%d %H:%M:%f000', 'now')")


class StartOfHour(_Spelled):
    inherit_cache = True
    type = UtcDateTime()
    spellings = (
        "date_trunc('hour', {0}, 'UTC')",
        "CAST(date_format({0}, '%Y-%m-%d %H:00:00') AS DATETIME)",
        "strftime('%Y-%m-%d %H:00:00.000000', {0})",
    )


class StartOfDay(_Spelled):
    inherit_cache = True
    type = UtcDateTime()
    spellings = (
        "date_trunc('day', {0}, 'UTC')",
        "CAST(date({0}) AS DATETIME)",
        "strftime('%Y-%m-%d 00:00:00.000000', {0})",
    )


class _Position(_Spelled):
    inherit_cache = True
    type = Integer()
    spellings = (
        "strpos({0}, {1})",
        "instr(CAST({0} AS BINARY), CAST({1} AS BINARY))",
        "instr({0}, {1})",
    )


def contains(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """Python's ``in``: no wildcards, and no collation's idea of equal letters."""
    return _Position(column, text) > 0


class HoldsTerm(_Spelled):
    """Of a passage's terms and one term; on PostgreSQL, any tsquery."""

    inherit_cache = True
    type = Boolean()
    spellings = ("({0} @@ CAST({1} AS TSQUERY))", "(instr({0}, {1}) > 0)", "(instr({0}, {1}) > 0)")


class _SameLetters(_Spelled):
    inherit_cache = True
    type = Boolean()
    spellings = (
        "({0} = {1})",
        "(CAST(CONVERT({0} USING utf8mb4) AS BINARY) = CAST({1} AS BINARY))",
        "({0} = {1})",
    )


def same(column: Any, value: Any) -> ColumnElement[bool]:
    """Equality under which "Ana" is not "ana", whatever MySQL's collation says."""
    equal: ColumnElement[bool] = column == value
    plain_text = isinstance(column.type, String) and not isinstance(column.type, Enum)
    return equal & _SameLetters(column, value) if plain_text and isinstance(value, str) else equal


class _JsonNumber(_Spelled):
    inherit_cache = True
    type = Numeric(30, COST_PLACES)
    spellings = (
        "CAST({0} #>> '{{{2}}}' AS NUMERIC)",
        "CASE WHEN json_valid({0}) THEN CAST(json_value({0}, '$.{1}') AS DECIMAL(30, 10)) END",
        "CASE WHEN json_valid({0}) THEN CAST(json_extract({0}, '$.{1}') AS NUMERIC) END",
    )


class _TextNumber(_JsonNumber):
    inherit_cache = True
    spellings = (
        "CASE WHEN strpos({0}, '\"sa_agent\"') > 0 AND right({0}, 1) = '}}' "
        "THEN CAST(CAST({0} AS JSONB) #>> '{{{2}}}' AS NUMERIC) END",
        *_JsonNumber.spellings[1:],
    )


def number_in(column: ColumnElement[Any], *path: str) -> ColumnElement[Any]:
    """A number in the stored document, or NULL. One damaged row does not fail the query."""
    kind = _JsonNumber if isinstance(column.type, JSON) else _TextNumber
    return kind(column, literal_column(".".join(path)), literal_column(",".join(path)))


def catch_up_sequence(connection: Connection, table: Table) -> None:
    """After inserts with given keys, which only PostgreSQL's numbering does not notice."""
    column = table.autoincrement_column
    if connection.dialect.name != "postgresql" or column is None:
        return
    name = connection.dialect.identifier_preparer.format_table(table)
    sequence = func.pg_get_serial_sequence(name, column.name).cast(postgresql.REGCLASS)
    highest = select(func.max(column)).scalar_subquery()
    is_behind = highest > func.coalesce(func.pg_sequence_last_value(sequence), 0)
    connection.execute(select(func.setval(sequence, highest)).where(is_behind))


def upsert(connection: Connection, table: Table, changing: Sequence[str]) -> Any:
    """An INSERT that, where the key is taken, updates the ``changing`` columns."""
    statement: Any
    if connection.dialect.name in MYSQL:
        statement = mysql.insert(table)
        return statement.on_duplicate_key_update({n: statement.inserted[n] for n in changing})
    statement = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(table)
    changes = {name: statement.excluded[name] for name in changing}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
