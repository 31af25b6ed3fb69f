"""One file for each database. Outside ``sql`` and ``migrations``, nothing asks which it is."""

from __future__ import annotations

from sqlalchemy import Dialect

from ...errors import ConfigError
from ..types import MYSQL
from .base import DialectSupport
from .mysql import MySQL
from .postgresql import PostgreSQL
from .sqlite import SQLite

__all__ = ["DialectSupport", "cascades", "required_support", "support_for"]

_BY_NAME: dict[str, type[DialectSupport]] = {
    "postgresql": PostgreSQL,
    "sqlite": SQLite,
    **dict.fromkeys(MYSQL, MySQL),
}


def support_for(dialect: Dialect) -> DialectSupport:
    """An app may have other databases too. Those get the defaults."""
    return _BY_NAME.get(dialect.name, DialectSupport)(dialect)


def cascades(dialect: Dialect) -> bool:
    """`DialectSupport.cascades`, for what runs with each of the app's inserts."""
    return _BY_NAME.get(dialect.name, DialectSupport).cascades


def required_support(dialect: Dialect) -> DialectSupport:
    if dialect.name not in _BY_NAME:
        raise ConfigError(
            f"sa_agent runs on PostgreSQL, SQLite, MariaDB and MySQL, not on {dialect.name}."
        )
    return support_for(dialect)
