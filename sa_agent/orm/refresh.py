"""Reading a session's objects afresh.

Expiring them is not enough: an expired attribute cannot load in async code, nor once its
session has closed. So whatever was loaded is loaded again, in one query for each class.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from sqlalchemy import inspect, select, tuple_
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import InstanceState, Mapper, Session, selectinload, undefer

from .schema import private_attributes

_BATCH = 500


class LoadedAttributes:
    """Which attributes of which objects are loaded now. Of ``row``, all its usual columns."""

    def __init__(self, session: Session, objects: Iterable[Any], row: Any) -> None:
        self._session = session
        self._objects = (
            [*objects] if row is None else [row, *objects]
        )  # the session refers to them only weakly
        self._names: dict[InstanceState[Any], set[str]] = {}
        for item in self._objects:
            state = inspect(item)
            names = state.dict.keys() & state.mapper.attrs.keys()
            if item is row:
                names |= {prop.key for prop in state.mapper.column_attrs if not prop.deferred}
            if names := names - private_attributes(state.mapper):
                self._names[state] = names

    def including(self, earlier: LoadedAttributes | None) -> Self:
        if earlier:
            self._objects += earlier._objects
            for state, names in earlier._names.items():
                self._names[state] = self._names.get(state, set()) | names
        return self

    def expire(self) -> None:
        for state, names in self._names.items():
            if state.session is self._session and state.persistent:
                self._session.expire(state.obj(), names)

    def restore(self, *, lock: bool = False) -> None:
        """Load again whatever has been expired since."""
        for relationships in (False, True):
            missing: dict[Mapper[Any], list[InstanceState[Any]]] = defaultdict(list)
            names: dict[Mapper[Any], set[str]] = defaultdict(set)
            for state, wanted in self._names.items():
                mapper = state.mapper
                of_kind = mapper.relationships if relationships else mapper.column_attrs
                lacking = (wanted - state.dict.keys()) & set(of_kind.keys())
                if lacking and state.session is self._session and state.persistent:
                    missing[mapper].append(state)
                    names[mapper] |= lacking
            for mapper, states in missing.items():
                loader: Any = selectinload if relationships else undefer
                options = [loader(getattr(mapper.class_, name)) for name in sorted(names[mapper])]
                self._load(mapper, states, options, lock and not relationships)
                for state in states:
                    self._load_hidden(state, names[mapper], lock and not relationships)

    def _load_hidden(self, state: InstanceState[Any], names: set[str], lock: bool) -> None:
        """The app's ``with_loader_criteria``, as for soft deletion, apply to all but this."""
        if lacking := (names & self._names[state]) - state.dict.keys():
            with suppress(InvalidRequestError):  # it was deleted
                self._session.refresh(state.obj(), lacking, with_for_update=lock or None)

    def _load(
        self, mapper: Mapper[Any], states: list[InstanceState[Any]], options: list[Any], lock: bool
    ) -> None:
        key = mapper.primary_key
        for start in range(0, len(states), _BATCH):
            keys: list[Any] = [state.identity for state in states[start : start + _BATCH]]
            among = tuple_(*key).in_(keys) if len(key) > 1 else key[0].in_([k for (k,) in keys])
            query = select(mapper).where(among).options(*options)
            self._session.scalars(query.with_for_update() if lock else query).unique().all()
