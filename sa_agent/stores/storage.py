"""Several stores behind one set of rules and queries."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack

from sqlalchemy import inspect
from sqlalchemy.orm import InstanceState

from ..errors import ConfigError, InputError
from ..state.query import Filters, Query, count
from ..state.record import KINDS, Kind, Record
from . import settings
from .delivery import DeliveryQueue, drain
from .protocol import QueryableStore, Selection, Store, in_order
from .reader import StoreReader
from .search import by_shared_words
from .settings import Rules
from .sink import Provider, StoreSink
from .statistics import Statistics, totals

P = ParamSpec("P")
T = TypeVar("T")

_SECONDS_BEFORE_READING = 10


class StoreFilters(Filters, total=False):
    agent: str | None
    conversation: object
    owner: object
    #: The name of the store to ask, in place of ``default_provider``.
    provider: str | None


@dataclass(frozen=True, kw_only=True)
class _Settings(Rules):
    filter_mode: Literal["and", "override"] = "and"
    default_provider: str | None = None


class Storage:
    """``providers`` are settings such as ``{"type": "redis", "url": ...}``, or stores of your own.

    With none, there is one ``sql`` store in a SQLite file.
    """

    def __init__(self, providers: Sequence[Mapping[str, Any] | Store] = (), **options: Any) -> None:
        shared = self._settings = _Settings(
            **settings.checked(_Settings, options, "storage", ["providers"])
        )
        if not isinstance(providers, list | tuple):
            raise ConfigError("storage.providers must be a list.")
        self._providers: dict[str, Provider] = {}
        for at, given in enumerate(providers or [{"type": "sql"}]):
            name, store, own = settings.provider(given, f"storage.providers[{at}]")
            if shared.filter_mode == "and" and None not in (shared.agents, own.get("agents")):
                own["agents"] = [agent for agent in own["agents"] if agent in (shared.agents or ())]
            if own.get("agents") is None:
                own["agents"] = shared.agents
            name = f"{name}_{at + 1}" if name in self._providers else name
            self._providers[name] = Provider(
                name, store, replace(shared, **own), DeliveryQueue(name)
            )
        self._sink = StoreSink(self._providers, shared.default_provider)
        if shared.default_provider is not None:
            self._queryable(shared.default_provider)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Storage:
        """From the ``storage`` table of a YAML or TOML file."""
        options = settings.read(path)
        try:
            return cls(options.pop("providers", None) or (), **options)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from error.__cause__

    def __getitem__(self, name: str) -> Any:
        """A store by its name, which is its type unless it was given one."""
        if name not in self._providers:
            raise ConfigError(
                f"There is no store {name!r}; there are {', '.join(self._providers)}."
            )
        return self._providers[name].store

    @property
    def aio(self) -> AsyncStorage:
        """The same queries, to await."""
        return AsyncStorage(self)

    def flush(self, timeout: float | None = 60) -> bool:
        """Wait until this process's records have been delivered. False if the time ran out."""
        return drain([provider.queue for provider in self._providers.values()], timeout)

    def messages(self, **filters: Unpack[StoreFilters]) -> list[Record]:
        """Oldest first. ``limit`` and ``offset`` count from the newest."""
        return self.records("message", **filters)

    def records(self, kind: Kind | None = None, **filters: Unpack[StoreFilters]) -> list[Record]:
        """The same for records of any kind."""
        store, selection, query = self._prepare(kind, filters)
        end = None if query.limit is None else query.limit + query.offset
        found = in_order(store.read(replace(selection, newest=end, superseded=True)))
        if not all(map(selection.matches, found)):  # older ones take the places of the superseded
            found = in_order(found if end is None else store.read(selection))
            found = list(filter(selection.matches, found))
        return found[::-1][query.offset : end][::-1]

    def stats(
        self, by: str | Sequence[str] = (), **filters: Unpack[StoreFilters]
    ) -> list[Statistics]:
        """Totals of messages, ``by`` any of agent, conversation, owner, model, hour and day."""
        store, selection, query = self._prepare("message", filters)
        messages = store.read(replace(selection, superseded=True))
        return totals(messages, by)[query.offset :][: query.limit]

    def search(self, text: str, k: int = 10, **filters: Unpack[StoreFilters]) -> list[Record]:
        """The best ``k`` records: by meaning if the store can, else by the words they share."""
        if not isinstance(text, str):
            raise InputError(f"The query must be a string, not {type(text).__name__}.")
        store, selection, _ = self._prepare(None, filters)
        k = count(k, "k") or 0
        if (found := store.search(text, selection, k)) is not None:
            return found
        return by_shared_words(text, store.read(selection))[:k]

    def _prepare(
        self, kind: Kind | None, filters: Mapping[str, Any]
    ) -> tuple[StoreReader, Selection, Query]:
        if kind not in (None, *KINDS):
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        rest = dict(filters)
        name = self._queryable(rest.pop("provider", None) or self._settings.default_provider)
        where: dict[str, Any] = {}
        for field in ("agent", "conversation", "owner"):
            if field in rest and (value := rest.pop(field)) is None:
                raise InputError(f"{field} cannot be None. Leave it out to select all.")
            if field in filters:
                if isinstance(value, type) or isinstance(
                    inspect(value, raiseerr=False), InstanceState
                ):
                    raise InputError(f"{field} is a name or a key, not a class or a row.")
                where[field] = str(value)
        query = Query.of(**rest)
        for field in ("roles", "since", "until", "contains", "superseded"):
            where[field] = getattr(query, field)
        drain([self._providers[name].queue], _SECONDS_BEFORE_READING)
        return StoreReader(name, self[name]), Selection(kind=kind, **where), query

    def _queryable(self, name: str | None) -> str:
        names = list(self._providers) if name is None else [name]
        if found := [name for name in names if isinstance(self[name], QueryableStore)]:
            return found[0]
        raise ConfigError(f"The store {names[0]!r} is output only. Ask one such as sql or file.")


def _in_thread(
    method: Callable[Concatenate[Storage, P], T],
) -> Callable[Concatenate[AsyncStorage, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def twin(self: AsyncStorage, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._storage, *args, **kwargs)

    return twin


class AsyncStorage:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    flush = _in_thread(Storage.flush)
    messages = _in_thread(Storage.messages)
    records = _in_thread(Storage.records)
    stats = _in_thread(Storage.stats)
    search = _in_thread(Storage.search)
