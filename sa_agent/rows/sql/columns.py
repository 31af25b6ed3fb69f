"""The columns that ``sees=`` and ``reads=`` list: finding them, and reading and comparing them."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, TypeDecorator, cast, func, literal, or_, select, types
from sqlalchemy.ext.hybrid import HybridExtensionType

from ...config import did_you_mean
from ...errors import ConfigError
from ...sql import compat
from ..sources import Field, Kind
from ..values import LONGEST, plain
from .paths import Path

# Subclasses first.
_KINDS: tuple[tuple[type, Kind], ...] = (
    (types.Enum, "enum"),
    (types.Boolean, "boolean"),
    (types.Integer, "integer"),
    (types.Float, "float"),
    (types.Numeric, "decimal"),
    (types.DateTime, "datetime"),
    (types.Date, "date"),
    (types.Time, "time"),
    (types.Uuid, "uuid"),
    (types.String, "text"),
)
_PLAIN_TEXT = (types.String, types.Text, types.Unicode, types.UnicodeText, types.TEXT)


def is_column(path: Path, name: str) -> bool:
    """A synonym is none, since its descriptor may hide what its column holds."""
    return name in path.mapper.column_attrs


def is_hybrid(path: Path, name: str) -> bool:
    kind = getattr(path.mapper.all_orm_descriptors.get(name), "extension_type", None)
    return kind is HybridExtensionType.HYBRID_PROPERTY


def no_such_column(path: Path, name: str, where: str, private: Collection[str]) -> ConfigError:
    owner = path.mapper.class_.__name__
    if name in private:
        return ConfigError(f"{where}, but {owner}.{name} is an agent's own column.")
    if name in path.mapper.synonyms:
        return ConfigError(f"{where}, but {owner}.{name} is a synonym. Name a column or hybrid.")
    if name in path.mapper.relationships:
        return ConfigError(f"{where}, but {owner}.{name} is a relationship. Name its columns.")
    known = [each for each in path.mapper.column_attrs.keys() if each not in private]  # noqa: SIM118
    return ConfigError(f"{where}, but {owner} has no column {name!r}. {did_you_mean(name, known)}")


def listed(path: Path, name: str, where: str) -> Listed:
    try:
        column = Listed(getattr(path.entity, name))
        tables = select(*path.key, column.attribute).get_final_froms()
    except Exception as error:
        raise ConfigError(f"{where}, but its hybrid {name!r} gives no SQL: {error}") from error
    if len(tables) > 1:
        raise ConfigError(
            f"{where}, but {name!r} needs a join to another table, all of whose rows it would "
            "read. Write its expression as a correlated subquery."
        )
    return column


class Listed:
    """One listed column."""

    def __init__(self, attribute: Any) -> None:
        self.attribute = attribute
        self._type = self._stored = attribute.type
        #: Whether a type of the app's converts its values, which SQL must then leave alone.
        self._is_converted = False
        while isinstance(self._stored, TypeDecorator) and not _is_interval(self._stored):
            convert = type(self._stored).process_result_value, type(self._stored).process_bind_param
            unchanged = TypeDecorator.process_result_value, TypeDecorator.process_bind_param
            self._is_converted |= convert != unchanged
            self._stored = self._stored.impl_instance
        self.field = self._field()

    def _field(self) -> Field:
        stored, column = self._stored, self.attribute.expression
        kind: Kind = next((kind for cls, kind in _KINDS if isinstance(stored, cls)), "other")
        about = getattr(column, "doc", None) or getattr(column, "comment", None)
        if kind == "integer" and self._is_converted:  # such as an amount that is kept in cents
            kind = "decimal"
        if kind != "enum":
            return Field(kind, about=about)
        members = list(stored.enum_class or stored.enums)
        named = {str(plain(member)): member for member in members}
        aliases = {member.name: member for member in members if stored.enum_class}
        return Field(kind, aliases | named, list(named), about)

    @property
    def may_be_null(self) -> bool:
        return bool(getattr(self.attribute.expression, "nullable", True))

    @property
    def is_null(self) -> ColumnElement[bool]:
        """JSON has a null of its own, which reads the same."""
        test: ColumnElement[bool] = self.attribute.is_(None)
        if isinstance(self._stored, types.JSON):
            return or_(test, cast(self.attribute, types.Text) == "null")
        return test

    @property
    def selected(self) -> ColumnElement[Any]:
        """No more of a long text than it takes to see that it must be cut."""
        is_long = self.field.kind == "text" and not 0 < (self._stored.length or 0) <= LONGEST
        if is_long and type(self._type) in _PLAIN_TEXT and not compat.has_variants(self._type):
            return func.substr(self.attribute, 1, LONGEST + 1)
        selected: ColumnElement[Any] = self.attribute.label(None)
        return selected

    @property
    def summed(self) -> ColumnElement[Any]:
        return func.coalesce(func.sum(self.attribute), 0, type_=self._type)

    def total(self, value: Any) -> Any:
        """The servers give a sum of integers as a decimal."""
        return int(value) if self.field.kind == "integer" else value

    def bound(self, value: Any) -> ColumnElement[Any]:
        kind, stored = self.field.kind, self._stored
        if self._is_converted:
            is_whole = isinstance(stored, types.Integer) and value == int(value)
            return literal(int(value) if is_whole else value, self._type)
        # In the column's own type, PostgreSQL would round the value, or refuse a large one.
        if kind == "integer":
            return literal(value, types.BigInteger)
        if isinstance(value, Decimal):
            return literal(value, types.Numeric())
        if isinstance(value, datetime) and not stored.timezone:
            value = value.replace(tzinfo=None)
        elif kind == "uuid" and not stored.as_uuid:
            value = str(value)
        return literal(value, self._type)


def _is_interval(kind: Any) -> bool:
    """Where there is no such type, SQLAlchemy keeps it in a datetime."""
    return isinstance(kind, types.Interval)
