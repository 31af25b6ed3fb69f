"""A column's value as JSON data."""

from __future__ import annotations

import json
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic_core import to_json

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
    try:
        text = to_json(scrub(value), fallback=_unknown, bytes_mode="hex", inf_nan_mode="strings")
    except ValueError:  # too deep, or a circle
        return clean_text(repr(value))
    return json.loads(text)


def _unknown(value: Any) -> Any:
    """Python's own text for an object has its address, which says nothing and always differs."""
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
