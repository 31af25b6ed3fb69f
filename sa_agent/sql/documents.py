"""SQL on the parts of a stored document, so that the rest of it can stay in the database.

The first argument of each is the data column. The spellings are in `dialects`.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import Boolean, Integer, Text, TypeDecorator
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from . import compat
from .dialects import support_for


class _OfDocument(FunctionElement[Any]):
    """NULL where the database cannot look into a column of this type."""

    inherit_cache = True
    #: A field of `DocumentSpellings`.
    spelling: str


@compiles(_OfDocument)
def _spell(element: _OfDocument, compiler: SQLCompiler, **kw: Any) -> str:
    column, *_ = element.clauses
    stored_as = column.type.dialect_impl(compiler.dialect)
    if isinstance(stored_as, TypeDecorator):
        stored_as = stored_as.impl_instance
    if (spellings := support_for(compiler.dialect).document_spellings(stored_as)) is None:
        return "(NULL + 0)"  # a number, to a database that wants to know
    arguments = [compiler.process(clause, **kw) for clause in element.clauses]
    sql = compat.escape_percents(compiler, getattr(spellings, element.spelling))
    return f"({sql.format(*arguments)})"


class Size(_OfDocument):
    """In bytes, roughly, and before any compression."""

    inherit_cache = True
    type = Integer()
    spelling = "size"


class Head(_OfDocument):
    """All but its messages, as JSON text. NULL if it has no list of those."""

    inherit_cache = True
    type = Text()
    spelling = "head"


class LastMessages(_OfDocument):
    """Up to so many, as JSON text."""

    inherit_cache = True
    type = Text()
    spelling = "last_messages"


class Mentions(_OfDocument):
    """False only if none of its messages has this key."""

    inherit_cache = True
    type = Boolean()
    spelling = "mentions"


class Appended(_OfDocument):
    """With another `Head`, which must end in a string, and more messages, each after a comma."""

    inherit_cache = True
    spelling = "appended"
