"""Values that a row's attributes give without a query, though ``vars(row)`` lacks them.

Web frameworks send whatever is in ``vars(row)``, and async code cannot load what is not there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import event, inspect
from sqlalchemy.orm import InstanceState, LoaderCallableStatus, Mapper
from sqlalchemy.orm.exc import DetachedInstanceError

from ..sql import compat

#: In place of a value, for an attribute that must load its own.
UNKNOWN = object()


@dataclass(frozen=True)
class _Kept:
    """As an attribute's loader it is forgotten when that expires, and pickled with the row."""

    value: Any

    def __call__(self, state: InstanceState[Any], passive: object) -> object:
        return LoaderCallableStatus.ATTR_EMPTY  # any other result would go into vars(row)


class _NotLoaded(DetachedInstanceError, AttributeError):
    """SQLAdmin fills its forms by ``getattr(row, name, None)``, after closing the session."""


def keep(row: Any, values: Mapping[str, Any]) -> None:
    state = inspect(row)
    for name, value in values.items():
        state.dict.pop(name, None)
        compat.set_loader(state, name, None if value is UNKNOWN else _Kept(value))


def install(mapper: Mapper[Any], names: Sequence[str]) -> None:
    def on_attributes(mapper: Mapper[Any], cls: type) -> None:
        for name in names:
            event.listen(getattr(cls, name), "init_scalar", partial(_read, name), retval=True)
            compat.wrap_loader(getattr(cls, name), _load)

    event.listen(mapper, "refresh", partial(_forget, names), raw=True)
    if mapper.configured:
        on_attributes(mapper, mapper.class_)
    else:
        event.listen(mapper, "mapper_configured", on_attributes)


def _load(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except DetachedInstanceError as error:
        raise _NotLoaded(*error.args) from None


def _read(name: str, row: Any, default: Any, attributes: object) -> Any:
    loader = compat.loader_of(inspect(row), name)
    return loader.value if isinstance(loader, _Kept) else default


def _forget(
    names: Sequence[str], state: InstanceState[Any], context: object, refreshed: object
) -> None:
    if refreshed is None:  # populate_existing
        for name in names:
            if isinstance(compat.loader_of(state, name), _Kept):
                compat.set_loader(state, name, None)
