"""What a statement does, as far as its text shows."""

from __future__ import annotations

import re

#: What may come before a statement's first word.
START = r"(?:\s|\(|/\*.*?\*/|--.*?\n)*+"
QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`")

_NO_CODE = re.compile(rf"{QUOTED.pattern}|/\*(?!M?!).*?\*/|--[^\n]*", re.S)
_QUERY = re.compile(START + r"(SELECT|WITH|VALUES|EXPLAIN)\b", re.I | re.S)
_CONTROL = re.compile(
    START + r"(SHOW|PRAGMA|SET|RESET|BEGIN|SAVEPOINT|RELEASE|ROLLBACK|LOCK)\b", re.I | re.S
)
_LOCKING = re.compile(r"\bFOR\s+(NO\s+KEY\s+)?UPDATE\b", re.I)
_CHANGE = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE|INTO)\b", re.I)


def changes_data(sql: str) -> bool:
    """A lock is no change. What a function does in a SELECT cannot be seen."""
    return any(map(_changes_data, filter(str.strip, _NO_CODE.sub(" ", sql).split(";"))))


def _changes_data(code: str) -> bool:
    if _QUERY.match(code):
        return bool(_CHANGE.search(_LOCKING.sub("", code)))
    return not _CONTROL.match(code)
