"""Rows that the app's ``do_orm_execute`` hooks hide from its queries, as for soft deletion."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, select
from sqlalchemy.orm import Mapper, Session, make_transient_to_detached

from ..sql import compat
from ..sql.expressions import same
from . import primary
from .binding import ATTRIBUTE, Binding


def past_hooks(session: Session, mapper: Mapper[Any]) -> Connection:
    """What runs on this sees every row, on the primary."""
    return session.connection(bind_arguments={"bind": primary.primary_of(session, mapper)})


@contextmanager
def reached(
    session: Session, binding: Binding, identity: Sequence[Any], *where: ColumnElement[bool]
) -> Iterator[Any]:
    """The row with this primary key, hidden or not, and None if there is none."""
    mapper, names = binding.mapper, binding.identity_names
    key = [getattr(mapper.class_, name) for name in names]
    kind = key[0] if mapper.polymorphic_on is None else mapper.polymorphic_on
    is_it = and_(*(column == value for column, value in zip(key, identity, strict=True)))
    query = select(kind, *key).select_from(mapper).where(is_it, *where)
    if (found := past_hooks(session, mapper).execute(query).first()) is None:
        yield None
        return
    known = session.identity_map.get(mapper.identity_key_from_primary_key(tuple(identity)))
    if known is not None:
        yield known
        return
    if mapper.polymorphic_on is not None:
        mapper = mapper.polymorphic_map.get(found[0], mapper)
    row = mapper.class_manager.new_instance()
    vars(row).update(zip(names, found[1:], strict=True))
    make_transient_to_detached(row)  # its other attributes load when they are read
    session.add(row)
    try:
        yield row
    finally:
        if row in session:  # or session.get() would show it
            session.expunge(row)


def of_owner(session: Session, binding: Binding, owner: Any) -> set[tuple[Any, ...]]:
    """The keys of the owner's hidden rows that have a conversation."""
    if not compat.has_execute_hooks(session):
        return set()
    hidden: set[tuple[Any, ...]] = set()
    connection = past_hooks(session, binding.mapper)
    for mapper in binding.mapper.base_mapper.self_and_descendants:
        other = getattr(mapper.class_, ATTRIBUTE, None)
        if other and other.schema is binding.schema and other.spec.config.owner:
            column = getattr(mapper.class_, other.spec.config.owner)
            rows: Select[Any] = select(*other.key_attributes).where(
                same(column, owner), binding.schema.data.is_not(None)
            )
            every = set(map(tuple, connection.execute(rows)))
            shown = session.execute(rows.execution_options(autoflush=False))
            hidden |= every - set(map(tuple, shown))
    return hidden
