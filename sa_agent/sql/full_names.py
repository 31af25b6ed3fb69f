"""Databases that hold an agent's table under its full name, where the metadata has the short one.

SQLite and MariaDB have room for names that PostgreSQL has not. The short name holds a hash, so
nothing else in a statement can be mistaken for it.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Dialect, Engine, event, inspect

#: The full name and the schema, by short name.
_shortened: dict[str, tuple[str, str | None]] = {}
#: Each engine has a dialect of its own.
_is_full: WeakKeyDictionary[Dialect, dict[str, bool]] = WeakKeyDictionary()


def follow(short: str, full: str, schema: str | None) -> None:
    if not _shortened:  # this kind of hook slows every statement, so most apps never get it
        event.listen(Engine, "before_cursor_execute", _use_full_names, retval=True)
    _shortened[short] = full, schema


def _use_full_names(
    connection: Connection, cursor: object, statement: str, parameters: Any, *_: object
) -> tuple[str, Any]:
    for short, (full, schema) in _shortened.items():
        if short in statement and _holds_full(connection, short, full, schema):
            statement = statement.replace(short, full)
    return statement, parameters


def _holds_full(connection: Connection, short: str, full: str, schema: str | None) -> bool:
    known = _is_full.setdefault(connection.dialect, {})
    if short not in known:
        translation = connection.get_execution_options().get("schema_translate_map") or {}
        names = inspect(connection).get_table_names(translation.get(schema, schema))
        known[short] = short not in names and full in names
    return known[short]
