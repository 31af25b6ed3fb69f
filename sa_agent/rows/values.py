"""A column's value as JSON data."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic_core import to_json

from ..errors import ConfigError
from ..state.encoding import clean_text, dumps, too_deep
from ..state.scrubbing import scrub

#: The most characters of one value that are shown or recorded.
LONGEST = 1000
CUT = "… [cut]"
_LONGEST_BYTES = 32
_DEEPEST = 20


def plain(value: Any) -> Any:
    """All of it."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, str):
        return clean_text(str(value))
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    if isinstance(value, set | frozenset):  # whose order differs from one process to the next
        return sorted(map(plain, value), key=dumps)
    try:
        text = to_json(scrub(value), fallback=_unknown, bytes_mode="hex", inf_nan_mode="strings")
    except ValueError:  # too deep, or a circle
        return clean_text(repr(value))
    return json.loads(text)


def _unknown(value: Any) -> Any:
    """Python's own text for an object has its address, which says nothing and always differs."""
    if hasattr(value, "tolist"):  # an array's text leaves out the middle
        return value.tolist()
    if (text := str(value)) != object.__repr__(value):
        return text
    return getattr(value, "__dict__", type(value).__name__)


def shown(value: Any) -> Any:
    """With a mark in place of what is too long."""
    if isinstance(value, bytes | bytearray | memoryview) and len(value) > _LONGEST_BYTES:
        return f"[{len(value):,} bytes]"
    data = plain(value)
    text = data if isinstance(data, str) else dumps(data)
    if len(text) > LONGEST:
        return text[:LONGEST] + CUT
    return text if too_deep(data, _DEEPEST) else data


def seen(name: str, value: Any, of: str = "a new row") -> Any:
    """`shown`, for one that the app's own code may have given."""
    with suppress(ValueError):  # too deep, which `plain` copes with
        value = scrub(value)  # to read its iterators
    if row := next(_rows_in(value, _DEEPEST), None):
        raise ConfigError(
            f"The sees of {of} has {name!r}, which gives a {row.__name__} with all its columns. "
            "Return plain values, or list the columns in sees= or reads=."
        )
    return shown(value)


def _rows_in(value: Any, depth: int) -> Iterator[type]:
    if hasattr(value, "_sa_instance_state"):
        yield type(value)
    elif depth and not isinstance(value, str | bytes | Enum | type):
        items = value.values() if isinstance(value, Mapping) else value
        if not isinstance(items, Collection):
            items = getattr(value, "__dict__", {}).values()
        for item in items:
            yield from _rows_in(item, depth - 1)
