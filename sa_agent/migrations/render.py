"""From our operations and column types to Python that needs only SQLAlchemy and Alembic."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import indent
from typing import Any, Literal

from alembic.autogenerate import render_op_text, renderers
from alembic.autogenerate.api import AutogenContext
from sqlalchemy import Column, DateTime, Enum, Table, TypeDecorator
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.types import TypeEngine

from ..sql.names import FACTS, MESSAGES, PASSAGES, QUEUE, child_name
from ..sql.types import MYSQL, Embedding, UtcDateTime
from .compat import render_default, render_op, render_type, variants_of, without_variants
from .ops import KeepingIds, OnDialect, OperationGroup, Templated
from .templates import fill


@renderers.dispatch_for(OperationGroup)
def _steps(context: AutogenContext, steps: OperationGroup) -> list[str]:
    return [line for op in steps.ops for line in render_op(context, op)]


@renderers.dispatch_for(OnDialect)
def _on_dialect(context: AutogenContext, guarded: OnDialect) -> str:
    body = "\n".join(render_op_text(context, op) for op in guarded.ops)
    test = f"{_prefix(context, 'alembic')}get_context().dialect.name == {guarded.dialect!r}"
    return f"if {test}:\n{indent(body, '    ')}"


@renderers.dispatch_for(KeepingIds)
def _keeping_ids(context: AutogenContext, batch: KeepingIds) -> list[str]:
    opening, *body = (line for op in batch.ops for line in render_op(context, op))
    call, _, rest = opening.rpartition(")")
    return [f"{call}, table_kwargs={{'sqlite_autoincrement': True}}){rest}", *body]


@renderers.dispatch_for(Templated)
def _templated(context: AutogenContext, op: Templated) -> str:
    return fill(
        f"operations/{op.name}.py",
        op=_prefix(context, "alembic"),
        sa=_prefix(context, "sqlalchemy"),
        imports=context.imports,
        render_type=lambda type_: render_type(type_, context),
        render_default=lambda default: render_default(default, context),
        render_op=lambda inner: render_op_text(context, inner),
        subject=op.subject,
        **op.values,
    ).removesuffix("\n")


def _prefix(context: AutogenContext, library: str) -> str:
    return context.opts[f"{library}_module_prefix"] or ""


class TypeRenderer:
    """A ``render_item`` around the app's own, for types that Alembic writes as undefined names."""

    def __init__(self, theirs: Any, tables: Sequence[Table]) -> None:
        self._theirs: Any = theirs._theirs if isinstance(theirs, TypeRenderer) else theirs
        self._used = {type(column.type) for table in tables for column in table.columns}
        self._children = {
            child_name(table, suffix)
            for table in tables
            for suffix in (MESSAGES, FACTS, PASSAGES, QUEUE)
        }

    def __call__(self, kind: str, item: Any, context: AutogenContext) -> Any:
        # Ahead of the app's hook: one that unwraps every TypeDecorator would lose the
        # microseconds on MySQL, and a lease is matched by them.
        if kind == "type" and isinstance(item, UtcDateTime):
            item = DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *MYSQL)
            return self._type(item, context)
        if kind == "type" and isinstance(item, Embedding):  # the file defines Vector
            return f"{_prefix(context, 'sqlalchemy')}Text().with_variant(Vector(), 'postgresql')"
        if kind == "column" and item.table is not None and item.table.name in self._children:
            _share_enum(item)
        rendered = self._theirs(kind, item, context) if self._theirs else False
        if rendered is False and kind == "type":
            return self._type(item, context)
        return rendered

    def _type(self, type_: TypeEngine[Any], context: AutogenContext) -> str | Literal[False]:
        if variants_of(type_) and not isinstance(type_, TypeDecorator):
            return _with_variants(type_, context)
        if type(type_) in (postgresql.JSON, postgresql.JSONB):
            context.imports.add("from sqlalchemy.dialects import postgresql")
            options = "none_as_null=True" if getattr(type_, "none_as_null", False) else ""
            return f"postgresql.{type(type_).__name__}({options})"
        if isinstance(type_, postgresql.ENUM) and not type_.create_type:
            context.imports.add("from sqlalchemy.dialects import postgresql")
            schema = f", schema={type_.schema!r}" if type_.schema else ""
            labels = ", ".join(map(repr, type_.enums))
            return f"postgresql.ENUM({labels}, name={type_.name!r}{schema}, create_type=False)"
        # Alembic names an app's own type by its module, and leaves the import to the reader.
        module = type(type_).__module__
        foreign = type(type_) in self._used and not module.startswith("sqlalchemy.")
        if foreign and context.opts.get("user_module_prefix") is None:
            context.imports.add(f"import {module}")
        return False


def _share_enum(column: Column[Any]) -> None:
    """The app's column has made the type on PostgreSQL. Alembic renders a copy of the column."""
    enum = column.type
    if type(enum) is Enum and enum.native_enum and not variants_of(enum):
        made = postgresql.ENUM(*enum.enums, name=enum.name, schema=enum.schema, create_type=False)
        column.type = enum.with_variant(made, "postgresql")


def _with_variants(type_: TypeEngine[Any], context: AutogenContext) -> str:
    """Names each variant once, however many dialects share it."""
    dialects: dict[str, list[str]] = {}
    for dialect, variant in variants_of(type_).items():
        dialects.setdefault(render_type(variant, context), []).append(repr(dialect))
    calls = (f".with_variant({text}, {', '.join(names)})" for text, names in dialects.items())
    return render_type(without_variants(type_), context) + "".join(calls)
