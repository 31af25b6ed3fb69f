"""What PostgreSQL's catalog says of a table's row-level security."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Connection, MetaData, Table, text

POLICY = "sa_agent_follows"

_DESCRIBE = """
SELECT CAST(c.oid AS BIGINT), n.nspname, c.relname, c.relrowsecurity, c.relforcerowsecurity,
  row_security_active(c.oid), pg_has_role(c.relowner, 'USAGE'),
  ARRAY(SELECT CAST(polname AS TEXT) FROM pg_policy WHERE polrelid = c.oid),
  ARRAY(
    SELECT CAST(d.refobjid AS BIGINT) FROM pg_policy p JOIN pg_depend d ON d.objid = p.oid
    WHERE d.classid = CAST('pg_policy' AS REGCLASS) AND p.polrelid = c.oid AND p.polname = :policy
  ),
  ARRAY(
    SELECT CAST(attname AS TEXT) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
  )
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:name)))
"""
# A key that refers to a partitioned table has a copy for each partition.
_REFERENCES = """
SELECT n.nspname, c.relname,
  array_agg(CAST(ours.attname AS TEXT)), array_agg(CAST(theirs.attname AS TEXT)),
  EXISTS (
    SELECT FROM pg_constraint p WHERE p.conrelid = k.conrelid AND p.contype = 'p'
    AND p.conkey @> k.conkey AND p.conkey <@ k.conkey
  )
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.confrelid JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN unnest(k.conkey, k.confkey) AS pair (here, there)
JOIN pg_attribute ours ON ours.attrelid = k.conrelid AND ours.attnum = pair.here
JOIN pg_attribute theirs ON theirs.attrelid = k.confrelid AND theirs.attnum = pair.there
WHERE CAST(k.conrelid AS BIGINT) = :oid AND k.contype = 'f' AND k.conparentid = 0
GROUP BY k.conname, k.conrelid, k.conkey, n.nspname, c.relname ORDER BY k.conname
"""


@dataclass(frozen=True)
class StoredTable:
    oid: int
    schema: str
    name: str
    enabled: bool
    forced: bool
    #: Whether policies apply to the connection's role, and whether that may alter the table.
    active: bool
    owned: bool
    policies: list[str]
    #: The tables that our policy reads.
    follows: list[int]
    columns: list[str]

    @property
    def has_apps_policy(self) -> bool:
        return any(policy != POLICY for policy in self.policies)


@dataclass(frozen=True)
class Reference:
    """A foreign key. ``columns`` maps its own to the target's."""

    target: StoredTable
    columns: dict[str, str]
    is_primary_key: bool


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.quote = connection.dialect.identifier_preparer.quote

    def find(self, name: str, schema: str | None) -> StoredTable | None:
        place = self.connection.schema_for_object(Table(name, MetaData(), schema=schema))
        return self._find(name, place)

    def _find(self, name: str, schema: str | None) -> StoredTable | None:
        values = {"name": name, "schema": schema, "policy": POLICY}
        row = self.connection.execute(text(_DESCRIBE), values).first()
        return None if row is None else StoredTable(*row)

    def references(self, table: StoredTable) -> list[Reference]:
        rows = self.connection.execute(text(_REFERENCES), {"oid": table.oid}).all()
        return [
            Reference(target, dict(zip(ours, theirs, strict=True)), is_primary_key)
            for schema, name, ours, theirs, is_primary_key in rows
            if (target := self._find(name, schema))
        ]

    def sql_name(self, table: StoredTable) -> str:
        return f"{self.quote(table.schema)}.{self.quote(table.name)}"

    def alter(self, table: StoredTable, how: str) -> None:
        """``how`` is ENABLE, DISABLE, FORCE or NO FORCE."""
        name = self.sql_name(table)
        self.connection.exec_driver_sql(f"ALTER TABLE IF EXISTS {name} {how} ROW LEVEL SECURITY")
