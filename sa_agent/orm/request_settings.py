"""Settings that the app made for one request, which a turn's own commit would drop unseen."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import Connection

from ..errors import ConfigError
from ..sql.dialects import DialectSupport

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
        dropped = [name for name, value in self._values.items() if now[name] != value]
        # The app's own settings choose rows only through a policy.
        if dropped and set(dropped) <= set(self._names):
            dropped = dropped if self._dialect.has_policies(connection) else []
        if dropped:
            raise ConfigError(
                f"{label} commits each step, and that drops the {' and '.join(dropped)} that you "
                "set with set_config or SET. Set it in an after_begin hook, which runs for each "
                "transaction, or pass commit=False to keep the turn in yours."
            )
