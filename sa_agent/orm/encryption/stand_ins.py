"""Objects that show a row as the database has it, for ``encryption_keys`` to be called with."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from sqlalchemy import Column, inspect
from sqlalchemy.orm import MANYTOONE, Mapper, RelationshipProperty, make_transient_to_detached
from sqlalchemy.orm.exc import UnmappedColumnError

from ...sql import compat
from ..schema import private_attributes

#: A row's stored values, by attribute.
Values = Mapping[str, Any]


def discriminator(mapper: Mapper[Any]) -> str | None:
    column = mapper.polymorphic_on
    return mapper.get_property_by_column(column).key if isinstance(column, Column) else None


def mapper_for(mapper: Mapper[Any], values: Values) -> Mapper[Any]:
    """That of the class which would load the row."""
    name = discriminator(mapper)
    return mapper.polymorphic_map.get(values.get(name), mapper) if name else mapper


def is_fresh(row: Any, values: Values) -> bool:
    """Whether the app's own object shows these values, and nothing that they cannot vouch for."""
    state = inspect(row)
    mapper, loaded = state.mapper, state.dict
    columns = (loaded.keys() & mapper.column_attrs.keys()) - private_attributes(mapper)
    return (
        mapper_for(mapper, values) is mapper
        and columns == values.keys()
        and all((loaded[name] == value) is True for name, value in values.items())
        and not _stale_links(row, values)
    )


def stand_in(mapper: Mapper[Any], values: Values, like: Any = None) -> Any:
    """Only what has been read of its columns is in its ``vars()``, besides its key.

    From ``like`` it has plain attributes, and relationships, which may load in no other way.
    """
    mapper = mapper_for(mapper, values)
    made = mapper.class_manager.new_instance()
    if like is not None:
        stored = {*mapper.column_attrs.keys(), *mapper.composites.keys()}
        for name in vars(like).keys() - stored - _stale_links(like, values):
            if not isinstance(getattr(type(like), name, None), cached_property):
                vars(made).setdefault(name, vars(like)[name])
    key = {mapper.get_property_by_column(column).key for column in mapper.primary_key}
    vars(made).update({name: values[name] for name in key & values.keys()})
    make_transient_to_detached(made)
    for name in values.keys() - key:
        compat.set_loader(inspect(made), name, partial(_given, values[name]))
    return made


def _given(value: Any, *_: object) -> Any:
    return value


def foreign_keys(link: RelationshipProperty[Any]) -> set[str]:
    """The attributes that say which object a many-to-one leads to."""
    columns = link.local_columns if link.direction is MANYTOONE else ()
    return {prop.key for prop in link.parent.column_attrs if set(prop.columns) & set(columns)}


def _stale_links(row: Any, values: Values) -> set[str]:
    loaded, links = vars(row), inspect(row).mapper.relationships
    return {
        link.key
        for link in links
        if link.key in loaded
        and link.direction is MANYTOONE
        and not _is_named(link, loaded[link.key], values)
    }


def _is_named(link: RelationshipProperty[Any], target: Any, values: Values) -> bool:
    """Whether it is known to be the object that the stored foreign key names."""
    mapper, held = link.mapper, {}
    if target is not None:  # it may be expired, and in no state to load
        names = (mapper.get_property_by_column(column).key for column in mapper.primary_key)
        held = dict(zip(names, inspect(target).identity or (), strict=False)) | vars(target)
    with suppress(UnmappedColumnError):
        return all(
            values.get(link.parent.get_property_by_column(ours).key)
            == held.get(mapper.get_property_by_column(theirs).key)
            for ours, theirs in link.local_remote_pairs or ()
        )
    return False
