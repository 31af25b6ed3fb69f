"""SQL expressions that each database spells its own way. The spellings are in `dialects`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    ColumnElement,
    Enum,
    Integer,
    Numeric,
    String,
    bindparam,
    case,
    func,
    literal_column,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from ..state.cipher import CLEAR, ID_LENGTH, PREFIX
from ..state.message import COST_PLACES
from . import compat
from .dialects import support_for
from .dialects.sqlite import SQLite
from .sorting import Unsorted
from .types import UtcDateTime


class _Spelled(FunctionElement[Any]):
    inherit_cache = True
    #: A field of `Spellings`.
    spelling: str


@compiles(_Spelled)
def _spell(element: _Spelled, compiler: SQLCompiler, **kw: Any) -> str:
    # str(statement) compiles for no database at all.
    spellings = getattr(support_for(compiler.dialect), "spellings", SQLite.spellings)
    arguments = [compiler.process(clause, **kw) for clause in element.clauses]
    return compat.escape_percents(compiler, getattr(spellings, element.spelling)).format(*arguments)


class DatabaseNow(_Spelled):
    """The database's clock as it runs, not as it stood when the transaction began."""

    inherit_cache = True
    type = UtcDateTime()
    spelling = "now"


class StatementTime(_Spelled):
    """The same as the statement began, which an index can be searched by."""

    inherit_cache = True
    type = UtcDateTime()
    spelling = "statement_time"


class StartOfHour(_Spelled):
    inherit_cache = True
    type = UtcDateTime()
    spelling = "start_of_hour"


class StartOfDay(_Spelled):
    inherit_cache = True
    type = UtcDateTime()
    spelling = "start_of_day"


class _Position(_Spelled):
    inherit_cache = True
    type = Integer()
    spelling = "position"


class _SameLetters(_Spelled):
    inherit_cache = True
    type = Boolean()
    spelling = "same_letters"


class _JsonNumber(_Spelled):
    inherit_cache = True
    type = Numeric(30, COST_PLACES)
    spelling = "number_in_json"


class _TextNumber(_JsonNumber):
    inherit_cache = True
    spelling = "number_in_text"


def contains(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """Python's ``in``: no wildcards, and no collation's idea of equal letters."""
    return _Position(column, text) > 0


def among(column: ColumnElement[int], ids: Iterable[int]) -> ColumnElement[bool]:
    """Written into the statement, since there may be more than a driver takes parameters."""
    return column.in_(bindparam(None, sorted(ids), Integer, expanding=True, literal_execute=True))


def same(column: Any, value: Any) -> ColumnElement[bool]:
    """Equality under which "Ana" is not "ana", whatever MySQL's collation says."""
    equal: ColumnElement[bool] = column == value
    plain_text = isinstance(column.type, String) and not isinstance(column.type, Enum)
    return equal & _SameLetters(column, value) if plain_text and isinstance(value, str) else equal


def key_id_in(column: ColumnElement[Any], before: str = "") -> ColumnElement[str]:
    """Of the envelope that comes after the text ``before``. It has no parameters, to group by."""
    head = before + PREFIX

    def part(start: int, length: int) -> ColumnElement[str]:
        return func.substr(column, literal_column(f"{start + 1}, {length}"), type_=String)

    is_sealed = part(0, len(head)) == literal_column(f"'{head}'")
    return case((is_sealed, part(len(head), ID_LENGTH)), else_=literal_column(f"'{CLEAR}'"))


def has_document(data: Any) -> ColumnElement[bool]:
    return Unsorted(data).is_not(None)


def number_in(column: ColumnElement[Any], *path: str) -> ColumnElement[Any]:
    """A number in the stored document, or NULL. One damaged row does not fail the query."""
    kind = _JsonNumber if isinstance(column.type, JSON) else _TextNumber
    return kind(Unsorted(column), literal_column(".".join(path)), literal_column(",".join(path)))
