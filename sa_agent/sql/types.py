"""The column types of the agent's columns and tables."""

from __future__ import annotations

import base64
import struct
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Integer, String, Text, TypeDecorator
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.types import NullType, TypeEngine, UserDefinedType

from ..config import Format
from ..state.encoding import as_utc

MYSQL = ("mysql", "mariadb")


class UtcDateTime(TypeDecorator[datetime]):
    """Aware UTC in Python, to the microsecond, whatever the database's or the app's zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return mysql.DATETIME(fsp=6) if dialect.name in MYSQL else DateTime(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return as_utc(value) if dialect.name == "postgresql" else as_utc(value).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and as_utc(value)


class UnlessNull(TypeDecorator[Any]):
    """Another type, spared the NULL of an outer join, which its own column may never hold."""

    impl = NullType
    cache_ok = True

    def __init__(self, inner: TypeEngine[Any]) -> None:
        self.inner = self.impl = inner  # type: ignore[assignment]

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any] | None:
        process = super().result_processor(dialect, coltype)
        return process and (lambda value: None if value is None else process(value))


def long_text() -> TypeEngine[Any]:
    """MySQL's TEXT ends at 64 KB, and its default character set may lack emoji."""
    return Text().with_variant(mysql.LONGTEXT(charset="utf8mb4"), *MYSQL)


def short_text(length: int) -> TypeEngine[Any]:
    return String(length).with_variant(mysql.VARCHAR(length, charset="utf8mb4"), *MYSQL)


def big_id() -> TypeEngine[Any]:
    """SQLite numbers only a key of type INTEGER."""
    return BigInteger().with_variant(Integer(), "sqlite")


def data_type(format: Format) -> TypeEngine[Any]:
    if format == "string":
        return long_text()
    plain = JSON(none_as_null=True)
    if format == "json":
        return plain
    return plain.with_variant(postgresql.JSONB(none_as_null=True), "postgresql")


def python_type_of(kind: TypeEngine[Any]) -> type[Any]:
    """``object`` where the type does not say."""
    if type(kind).__name__ == "AutoString":  # SQLModel's
        return str
    try:
        return kind.python_type
    except NotImplementedError:
        return object


def terms_type() -> TypeEngine[Any]:
    return long_text().with_variant(postgresql.TSVECTOR(), "postgresql")


class PgVector(UserDefinedType[str]):
    """pgvector's types. They travel as text, so no driver needs a codec."""

    cache_ok = True

    def __init__(self, name: str = "vector") -> None:
        self.name = name if isinstance(name, str) else f"vector({name})"  # as reflection calls it

    def get_col_spec(self, **_: Any) -> str:
        return self.name


class Embedding(TypeDecorator[Any]):
    """A ``vector`` of any length on PostgreSQL, and elsewhere float32 in base64."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return PgVector() if dialect.name == "postgresql" else Text()

    def process_bind_param(self, value: Sequence[float] | None, dialect: Dialect) -> Any:
        assert value is not None
        if dialect.name == "postgresql":
            return f"[{','.join(f'{number:.7f}' for number in value)}]"
        # Text, since some releases of the MySQL drivers cannot bind bytes.
        return base64.b64encode(struct.pack(f"<{len(value)}f", *value)).decode()
