"""Recognises recall's search indexes in a database."""

from __future__ import annotations

import re

from sqlalchemy import Inspector

from ...sql.dialects import required_support
from ...sql.dialects.postgresql import PgVectorSupport
from ...sql.names import PASSAGES, VECTORS

_FTS5 = re.compile(f".+{PASSAGES}_fts(_data|_idx|_config)?")


def is_search_index(
    inspector: Inspector, kind: str, name: str, table: str, schema: str | None
) -> bool:
    dialect = inspector.dialect
    if kind == "table":
        return dialect.name == "sqlite" and _FTS5.fullmatch(name) is not None
    if kind == "index" and table.endswith(PASSAGES):
        return name == required_support(dialect).terms_index(table, schema).name
    return kind == "index" and table.endswith(VECTORS) and name in hnsw(inspector, table, schema)


def hnsw(inspector: Inspector, table: str, schema: str | None) -> dict[str, int]:
    """The size of vector that each index is for. A long name is cut short, and may not tell."""
    found = {}
    for index in inspector.get_indexes(table, schema):
        where = index.get("dialect_options", {}).get("postgresql_where", "")
        if size := re.search(r"dimensions = (\d+)", str(where)):
            name = PgVectorSupport(inspector.dialect).index(table, schema, int(size[1])).name
            if index["name"] == name:
                found[name] = int(size[1])
    return found
