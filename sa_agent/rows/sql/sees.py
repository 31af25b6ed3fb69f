"""The values that ``sees=`` lists, read afresh."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlalchemy import inspect as inspect_orm
from sqlalchemy.orm import Mapper, Session

from ...errors import ConfigError
from ..values import seen
from .columns import Listed, is_column, listed, no_such_column
from .paths import Path


class Seen:
    """``private`` gives a mapper's attributes that hold a conversation."""

    def __init__(
        self,
        mapper: Mapper[Any],
        names: Sequence[str],
        private: Callable[[Mapper[Any]], Collection[str]],
    ) -> None:
        self._names, self._model = names, mapper.class_.__name__
        self._columns: dict[Path, dict[str, Listed]] = {}
        self._properties: dict[Path, dict[str, str]] = {}
        for name in names:
            where = f"The sees of {self._model} has {name!r}"
            *steps, last = name.split(".")
            path = Path.of(mapper, steps, where)
            if path.is_to_many:
                raise ConfigError(f"{where}, which leads to many rows. List those in reads=.")
            if is_column(path, last) and last not in private(path.mapper):
                self._columns.setdefault(path, {})[name] = listed(path, last, where)
            elif _is_property(path.mapper, last):
                self._properties.setdefault(path, {})[name] = last
            else:
                raise no_such_column(path, last, where, private(path.mapper))

    @property
    def runs_app_code(self) -> bool:
        """Then the session's objects must be fresh."""
        return bool(self._properties)

    def read(self, session: Session, row: Any) -> dict[str, Any]:
        identity, values = inspect_orm(row).identity, dict[str, Any]()
        for path, columns in self._columns.items():
            path, start = path.narrowed(session, identity)
            query = path.select(start, *(column.selected for column in columns.values()))
            found = session.execute(query.limit(1)).first()
            # Loader criteria may hide the row itself, as they do from session.get().
            if found is None and start is identity and not path.steps:
                connection = session.connection(bind_arguments={"mapper": path.root})
                found = connection.execute(query).first()
            values |= zip(columns, found or (), strict=False)
        for path, properties in self._properties.items():
            owner = row
            if path.steps:
                path, start = path.narrowed(session, identity)
                owner = session.scalars(path.select(start, path.entity)).unique().first()
            if owner is not None:
                values |= {name: getattr(owner, last) for name, last in properties.items()}
        return {name: seen(name, values.get(name), self._model) for name in self._names}


def _is_property(mapper: Mapper[Any], name: str) -> bool:
    found = inspect.getattr_static(mapper.class_, name, None)
    is_computed = hasattr(found, "__get__") and not inspect.isfunction(found)
    return is_computed and name not in mapper.column_attrs and name not in mapper.relationships
