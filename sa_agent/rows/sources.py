"""What ``reads=`` lets the model ask for, and one call's arguments once they are checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Kind: TypeAlias = Literal[
    "integer", "decimal", "float", "text", "boolean", "date", "datetime", "time", "uuid", "enum",
    "other",
]  # fmt: skip
Operator: TypeAlias = Literal["=", "!=", "<", "<=", ">", ">=", "in", "contains"]

PAGE = 20
LARGEST_PAGE = 100
#: A page ends early, after one row at least, rather than pass this many characters.
LONGEST_PAGE = 20_000


class UnfitValue(Exception):
    """A column's own type, or the database, would not take a filter's value."""


@dataclass(frozen=True)
class Field:
    kind: Kind
    #: Of an enum: its members, by each name that they go by.
    members: Mapping[str, Any] = field(default_factory=dict)
    #: The names that results have.
    choices: Sequence[str] = ()
    about: str | None = None

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "decimal", "float")


@dataclass(frozen=True)
class Source:
    tool: str
    path: str
    fields: Mapping[str, Field]


@dataclass(frozen=True)
class Condition:
    column: str
    operator: Operator
    #: Of the column's kind, or a list of those for ``in``. For a datetime it may be a date.
    value: Any


@dataclass(frozen=True)
class Reading:
    where: Sequence[Condition] = ()
    order_by: str | None = None
    descending: bool = False
    limit: int = PAGE
    offset: int = 0
    count: bool = False
    sum: Sequence[str] = ()
