"""The private names of Alembic, and of SQLAlchemy's types, that writing a revision needs.

``tests/test_compat.py`` fails when one of them goes or changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from alembic.autogenerate.api import AutogenContext
from alembic.autogenerate.render import _render_server_default, _repr_type, render_op
from alembic.runtime.migration import MigrationContext
from sqlalchemy.types import TypeEngine

__all__ = [
    "add_name_filter",
    "in_external_transaction",
    "render_default",
    "render_op",
    "render_type",
    "variants_of",
    "without_variants",
]


def render_type(type_: TypeEngine[Any], context: AutogenContext) -> str:
    return _repr_type(type_, context)


def render_default(default: Any, context: AutogenContext) -> str | None:
    return _render_server_default(default, context)


def add_name_filter(context: AutogenContext, include_name: Callable[..., bool]) -> None:
    """A plugin runs after Alembic has read ``include_name``, too late to replace that option."""
    context._name_filters.append(include_name)


def in_external_transaction(context: MigrationContext) -> bool:
    """Whether ``env.py`` began the transaction, and not Alembic."""
    return context._in_external_transaction


def variants_of(type_: TypeEngine[Any]) -> Mapping[str, TypeEngine[Any]]:
    """What ``with_variant`` added, by the name of the dialect."""
    return type_._variant_mapping


def without_variants(type_: TypeEngine[Any]) -> TypeEngine[Any]:
    base = type_.copy()
    base._variant_mapping = TypeEngine._variant_mapping
    return base
