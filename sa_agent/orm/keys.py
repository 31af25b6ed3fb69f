"""Primary keys and other column values, as they are typed on a command line or in a URL."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any

from sqlalchemy import TypeDecorator

from ..errors import InputError
from ..sql.types import python_type_of


@dataclass(frozen=True, order=True)
class Key:
    """Several parts are written as in CSV: ``acme,42``."""

    parts: tuple[Any, ...]

    @classmethod
    def parse(cls, text: str, columns: Sequence[Any]) -> Key:
        try:
            parts = [text] if len(columns) == 1 else next(csv.reader([text]), [])
        except csv.Error:
            parts = []
        if len(parts) != len(columns):
            form = ",".join(column.key for column in columns)
            raise InputError(f"The key has {len(columns)} parts, as in {form}; got {text!r}.")
        return cls(tuple(map(value_for, columns, parts)))

    @property
    def plain(self) -> Any:
        return self.parts[0] if len(self.parts) == 1 else list(self.parts)

    def __str__(self) -> str:
        if len(self.parts) == 1:
            return text_for(self.parts[0])
        line = io.StringIO()
        csv.writer(line).writerow(map(text_for, self.parts))
        return line.getvalue().removesuffix("\r\n")


def text_for(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    if isinstance(value, bytes):
        return value.hex()
    return value.name if isinstance(value, Enum) else str(value)


def value_for(column: Any, text: str) -> Any:
    kind = python_type_of(column.type)
    if kind is object and isinstance(column.type, TypeDecorator):
        kind = python_type_of(column.type.impl_instance)
    try:
        if issubclass(kind, Enum):
            return kind[text] if text in kind.__members__ else kind(text)
        if issubclass(kind, date):
            return kind.fromisoformat(text)
        if issubclass(kind, bytes):
            return bytes.fromhex(text)
        if issubclass(kind, bool):
            return {"true": True, "false": False}[text.lower()]
        return text if kind is object else kind(text)
    except (ValueError, TypeError, ArithmeticError, KeyError):
        raise InputError(f"{column.key} is of type {kind.__name__}, and {text!r} is not.") from None
