"""JSON that reads back exactly from every database.

JSONB refuses NUL, reorders keys and rewrites numbers, MariaDB refuses deep nesting, and MySQL
misreads the last digit of a long float. A value that would suffer is stored as
``{"$json": "<its JSON text>"}``. Everything else stays as it is, so that SQL can read it.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ..errors import InputError, StateError

MAX_DEPTH = 100
MAX_TEXT = 4_000_000
MAX_ACTOR = 10_000
MAX_DOCUMENT = 200_000_000

_TAG = "$json"
_PLAIN_DEPTH = 12
_PLAIN_DIGITS = 15
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_SURROGATE = re.compile("[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace lone surrogates, which no provider request can carry, with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def checked_text(text: object, what: str) -> str:
    """A caller's text, fit to store and send."""
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, not {type(text).__name__}.")
    if not text.strip():
        raise InputError(f"{what} is empty.")
    if len(text) > MAX_TEXT:
        raise InputError(f"{what} has {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    return clean_text(text)


def checked_json(value: object, what: str) -> Any:
    """A copy of a caller's value as plain JSON data."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON data: {error}.") from None
    if len(text) > MAX_TEXT:
        raise InputError(f"{what} has {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    copy = json.loads(clean_text(text))
    if too_deep(copy):
        raise InputError(f"{what} is nested more than {MAX_DEPTH} levels deep.")
    return copy


def checked_metadata(metadata: object, what: str = "metadata") -> dict[str, Any]:
    if not isinstance(metadata, dict | None):
        raise InputError(f"{what} must be a dict, not {type(metadata).__name__}.")
    checked: dict[str, Any] = checked_json(metadata or {}, what)
    return checked


def checked_actor(actor: object, what: str = "The actor") -> Any:
    checked = checked_json(actor, what)
    if (size := len(dumps(checked))) > MAX_ACTOR:
        raise InputError(f"{what} has {size:,} characters as JSON; the limit is {MAX_ACTOR:,}.")
    if checked != actor:  # a tool would be given someone slightly different
        raise InputError(f"{what} changes when it is stored as JSON. Use lists and string keys.")
    return checked


def too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True


def pack(value: Any, *, ordered: bool = True) -> Any:
    """A free-form JSON value in a shape that every database keeps exactly.

    Key order matters only in what is sent to a provider, whose prompt cache compares bytes.
    What is not ``ordered`` is metadata, which apps query by SQL, so a long float stays plain there.
    """
    return value if _survives(value, _PLAIN_DEPTH, ordered) else {_TAG: json.dumps(value)}


def unpack(value: Any) -> Any:
    if isinstance(value, dict) and _TAG in value:
        text, value = value[_TAG], json.loads(value[_TAG])
        if "\\ud" in text.lower():  # perhaps half a surrogate pair
            return json.loads(clean_text(json.dumps(value, ensure_ascii=False)))
    return value


def _survives(value: Any, depth: int, ordered: bool) -> bool:
    if isinstance(value, str):
        return "\x00" not in value
    if isinstance(value, float):
        if ordered and len(repr(value).replace(".", "").lstrip("-0")) > _PLAIN_DIGITS:
            return False
        return "e" not in repr(value) and repr(value) != "-0.0"
    if isinstance(value, int):
        return abs(value) < 2**53
    if isinstance(value, list):
        return depth > 0 and all(_survives(item, depth - 1, ordered) for item in value)
    if isinstance(value, dict):
        keys = list(value)
        if ordered and keys != sorted(keys, key=lambda key: (len(key.encode()), key)):
            return False
        return _TAG not in value and _survives([*keys, *value.values()], depth, ordered)
    return True


def dumps(value: Any) -> str:
    return _COMPACT.encode(value)


def digest(*values: Any) -> str:
    """A short stable name for some JSON values, safe in any column, collation or header."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def now() -> datetime:
    return datetime.now(UTC)


def as_utc(moment: datetime) -> datetime:
    """A time without a zone is taken to be UTC."""
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def read_time(text: str) -> datetime:
    return as_utc(datetime.fromisoformat(text))


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Report whatever damaged JSON makes a reader raise as one error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:300]
        raise StateError(
            f"The saved state of {label} is damaged ({cause}). Nothing was changed."
        ) from error
    except RecursionError:
        raise StateError(f"The saved state of {label} is nested too deeply to read.") from None


def expect(value: Any, kind: Any, name: str) -> Any:
    """One field of stored JSON, checked for its type."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} cannot be {type(value).__name__}")
    return value


def without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """Stored objects leave out what a reader would assume."""
    return {name: value for name, value in fields.items() if value}
