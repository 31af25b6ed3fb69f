"""Settings that the app made for one request, which a turn's own commit would drop unseen."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Mapper, Session

from ..errors import ConfigError
from ..sql.dialects import DialectSupport, support_for
from . import callers_work
from .hidden_rows import past_hooks

HIDDEN = "A setting for row-level security belongs in an after_begin hook: a commit drops it."


class RequestSettings:
    """Their values before the first commit, for each later transaction to be held against."""

    def __init__(
        self, dialect: DialectSupport, connection: Connection, names: Collection[str]
    ) -> None:
        self._dialect = dialect
        self._names = names
        self._values = dialect.settings(connection, names)

    def check(self, connection: Connection, label: str) -> None:
        now = self._dialect.settings(connection, self._names)
        dropped = []
        for name in [name for name, value in self._values.items() if now[name] != value]:
            if name not in self._names or self._dialect.chooses_rows(connection, name):
                dropped.append(name)
            else:  # such as a request's id, for an audit trigger
                del self._values[name]
        if dropped:
            raise ConfigError(
                f"{label} commits each step, and that drops the {' and '.join(dropped)} that you "
                "set with set_config or SET. Set it in an after_begin hook, which runs for each "
                "transaction, or pass commit=False to keep the turn in yours."
            )


def guard(session: Session, mapper: Mapper[Any], label: str) -> Callable[[], None]:
    """For work on many rows: a check to make after each, whose change may have committed."""
    if (names := callers_work.settings_made(session)) is None:
        return lambda: None
    connection = past_hooks(session, mapper)
    settings = RequestSettings(support_for(connection.dialect), connection, names)
    return lambda: settings.check(past_hooks(session, mapper), label)
