"""The data column's type: text, JSON or JSONB."""

from __future__ import annotations

import re
from typing import Any

from alembic.operations.ops import AlterColumnOp
from sqlalchemy import JSON, Column, String, text
from sqlalchemy.dialects import mysql, postgresql

from ...sql.types import MYSQL, data_type, long_text
from ..notes import POSTGRESQL, kind_of
from ..ops import OperationGroup, Templated
from ..plan import Plan


def compare(plan: Plan) -> None:
    new = plan.schema.data
    if new.name not in plan.stored or not plan.includes(new, "column"):
        return

    def alters_it(op: Any) -> bool:
        return isinstance(op, AlterColumnOp) and op.column_name == new.name

    old = _stored_column(plan)
    alter = next(filter(alters_it, plan.found(plan.table.name)), None)
    if _needs_converting(plan, old, retyped=bool(alter and alter.modify_type is not None)):
        plan.take(plan.table.name, alters_it)
        plan.steps.append(
            OperationGroup([_convert(plan, old, new)], undo=[_convert(plan, new, old)])
        )
    elif alter:
        alter.modify_type, alter.existing_type = None, new.type
        plan.take(plan.table.name, lambda op: op is alter and not alter.has_changes())


def stored_kind(plan: Plan) -> str:
    """What the column is, or would be, on PostgreSQL."""
    stored = plan.stored[plan.schema.data.name]["type"]
    if not (isinstance(stored, JSON) or _is_mariadb_json(plan)):
        return "TEXT"
    if plan.context.dialect.name == "postgresql":
        return "JSONB" if isinstance(stored, postgresql.JSONB) else "JSON"
    guesses = [*(plan.noted or ()), kind_of(plan.schema.data, POSTGRESQL), "JSONB"]
    return next(guess for guess in guesses if guess in ("JSON", "JSONB"))


def _is_mariadb_json(plan: Plan) -> bool:
    """MariaDB's JSON is LONGTEXT with a check, which reflection does not report."""
    connection = plan.context.connection
    if connection is None or connection.dialect.name not in MYSQL:
        return False
    table = connection.dialect.identifier_preparer.format_table(plan.table)
    definition = connection.execute(text(f"SHOW CREATE TABLE {table}")).one()[1]
    return bool(re.search(rf"json_valid\(.{re.escape(plan.schema.data.name)}.\)", definition))


def _stored_column(plan: Plan) -> Column[Any]:
    """The column as it is, in terms that every database understands."""
    stored = plan.stored[plan.schema.data.name]
    kind, length = stored_kind(plan), getattr(stored["type"], "length", None)
    if kind == "TEXT":
        type_ = String(length) if length else long_text()
    else:
        type_ = data_type("jsonb" if kind == "JSONB" else "json")
    default = None
    if stored["default"] not in (None, "NULL"):
        quoted = re.search("'(.*)'", str(stored["default"]))
        default = quoted[1].replace("''", "'") if quoted else "{}"
    return Column(
        stored["name"],
        type_,
        nullable=stored["nullable"],
        server_default=default,
        comment=stored.get("comment"),
    )


def _needs_converting(plan: Plan, old: Column[Any], *, retyped: bool) -> bool:
    new, dialect = plan.schema.data, plan.context.dialect
    if kind_of(old, dialect) != kind_of(new, dialect):
        return True
    if kind_of(new, dialect) != "TEXT":
        return kind_of(old, POSTGRESQL) != kind_of(new, POSTGRESQL)
    # From one text type to another, except from the widest: a conversation may not fit the rest.
    return retyped and not isinstance(plan.stored[new.name]["type"], mysql.LONGTEXT)


def _convert(plan: Plan, old: Column[Any], new: Column[Any]) -> Templated:
    was, becomes = kind_of(old, POSTGRESQL), kind_of(new, POSTGRESQL)
    source = POSTGRESQL.identifier_preparer.quote(new.name)
    if was == "TEXT" and becomes != "TEXT":  # an UPDATE would miss the rows that a policy hides
        source = f"(CASE WHEN trim({source}) = '' THEN '{{}}' ELSE {source} END)"
    return Templated(
        "convert_column",
        plan.subject,
        table=plan.table,
        old=old,
        new=new,
        was=was,
        becomes=becomes,
        using=f"{source}::{becomes.lower()}",
        only_postgresql="TEXT" not in (was, becomes) and old.nullable == new.nullable,
    )
