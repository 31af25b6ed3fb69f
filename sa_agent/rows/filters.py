"""Checking a filter from the model against its column's type."""

from __future__ import annotations

import re
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Annotated, Any
from uuid import UUID

import pydantic

from ..state.encoding import as_utc, clean_text
from .sources import Condition, Field, Kind, Operator
from .values import LONGEST

MOST_VALUES = 100

# Within what all the databases can compare.
_TYPES: dict[Kind, Any] = {
    "integer": Annotated[int, pydantic.Field(gt=-(2**63), lt=2**63)],
    "decimal": Annotated[Decimal, pydantic.Field(max_digits=60)],
    "float": Annotated[float, pydantic.Field(gt=-1e300, lt=1e300)],
    "boolean": bool,
    "date": date,
    "datetime": datetime,
    "time": time,
    "uuid": UUID,
}
_UNORDERED: tuple[Kind, ...] = ("boolean", "uuid", "enum")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def checked(column: str, field: Field, operator: Operator, value: Any) -> Condition:
    """Raises a ``ValueError`` that tells the model what to send instead."""
    if value is None and operator in ("=", "!="):
        return Condition(column, operator, None)
    if field.kind == "other":
        raise ValueError(f"{column} can only be compared with null, by = or !=")
    if operator == "contains" and field.kind != "text":
        raise ValueError(f"contains is for text, and {column} is of type {field.kind}")
    if operator[0] in "<>" and field.kind in _UNORDERED:
        raise ValueError(f"{column} has no order: use =, != or in")
    if isinstance(value, list) != (operator == "in"):
        raise ValueError("in takes a list of values, and the other operators take one value")
    if operator != "in":
        return Condition(column, operator, _typed(column, field, value))
    if len(value) > MOST_VALUES:
        raise ValueError(f"in takes up to {MOST_VALUES} values")
    return Condition(column, operator, [_typed(column, field, item) for item in value])


def _typed(column: str, field: Field, value: Any) -> Any:
    if value is None:
        raise ValueError("null goes only with = and !=")
    if len(text := clean_text(str(value))) > LONGEST or "\x00" in text:
        raise ValueError(f"a value has up to {LONGEST:,} characters, and no NUL")
    if field.kind == "text":
        return text
    if field.kind == "enum":
        if text not in field.members:
            raise ValueError(f"{column} is one of: {', '.join(field.choices)}")
        return field.members[text]
    is_moment = field.kind in ("date", "datetime", "time")
    if is_moment and not re.match(r"\d+[-:]", text):  # 2024 would be read as Unix seconds
        raise ValueError(f"{column} takes a {field.kind} in ISO 8601")
    kind = "date" if field.kind == "datetime" and _DAY.fullmatch(text) else field.kind
    try:
        typed = _adapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        raise ValueError(f"{column} is of type {field.kind}: {error.errors()[0]['msg']}") from None
    if isinstance(typed, date) and not date.min.year < typed.year < date.max.year:
        raise ValueError(f"the year {typed.year} is out of range")
    return as_utc(typed) if isinstance(typed, datetime) else typed


@cache
def _adapter(kind: Kind) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(_TYPES[kind])
