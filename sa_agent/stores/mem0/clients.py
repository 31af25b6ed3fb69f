"""The hosted mem0 client and the open-source ``Memory``, behind the same four verbs."""

from __future__ import annotations

import json
import os
import re
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ...errors import StoreError
from ...state.encoding import digest
from ..delivery import closers

#: A memory as mem0 returns it, with ``id`` and ``metadata``.
Item = dict[str, Any]

_TIMEOUT = 30
_SECRET = re.compile("key|password|secret|token|connection_string", re.IGNORECASE)
# Memory() builds a language model, which wants a key, though infer=False never calls it.
_NO_LLM = {"provider": "openai", "config": {"api_key": "unused"}}


@dataclass(frozen=True)
class Where:
    """Some memories. There is no ``agent_id``: the hosted service drops it beside a user's."""

    user_id: str
    run_id: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def ids(self) -> dict[str, str]:
        return {"user_id": self.user_id} | ({"run_id": self.run_id} if self.run_id else {})


@dataclass
class _Connection:
    lock: threading.Lock = field(default_factory=threading.Lock)
    mem0: Any = None


class Mem0Client(ABC):
    #: How many characters of data fit in one memory's metadata.
    room: int

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        # A forked child opens its own. It keeps its parent's, since closing that would unlock it.
        self._by_process: dict[int, _Connection] = {}

    @abstractmethod
    def add(self, where: Where, text: str) -> None:
        """The memory may take a while to appear."""

    @abstractmethod
    def find(self, where: Where, *, steady: bool = False) -> list[Item]:
        """All of them. ``steady`` asks for them as they were at one moment."""

    @abstractmethod
    def search(self, where: Where, text: str, k: int) -> list[Item]:
        """The best first."""

    @abstractmethod
    def delete(self, id: str) -> None:
        """One that has gone already is no error."""

    @abstractmethod
    def history(self) -> str:
        """Where mem0 keeps the text of deleted memories."""

    @abstractmethod
    def _open(self) -> Any: ...

    @contextmanager
    def _connected(self) -> Iterator[_Connection]:
        connection = self._by_process.setdefault(os.getpid(), _Connection())
        try:
            with connection.lock:
                if connection.mem0 is None:
                    os.environ.setdefault("MEM0_TELEMETRY", "False")  # read once, on import
                    connection.mem0 = self._open()
            yield connection
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            raise StoreError(f"mem0 failed with {cause}") from None


class Hosted(Mem0Client):
    room = 1_500  # the service refuses metadata of more than 2,000 characters

    def __init__(self, api_key: str, host: str | None, page_size: int) -> None:
        super().__init__([api_key])
        self._key, self._host, self._page_size = api_key, host, page_size

    def _open(self) -> Any:
        import httpx
        from mem0 import MemoryClient

        return MemoryClient(self._key, self._host, httpx.Client(timeout=_TIMEOUT))

    @staticmethod
    def _filters(where: Where) -> dict[str, Any]:
        ids = [{name: value} for name, value in where.ids.items()]
        return {"AND": [*ids, *({"metadata": {k: v}} for k, v in where.metadata.items())]}

    def add(self, where: Where, text: str) -> None:
        text = f"{text} [{uuid.uuid4().hex[:8]}]"  # so that it is never taken for a repeat
        with self._connected() as to:
            to.mem0.add(text, **where.ids, metadata=dict(where.metadata), infer=False)

    def find(self, where: Where, *, steady: bool = False) -> list[Item]:
        found, pages = self._pages(where)
        while steady and pages > 1:  # a change between two pages can hide a memory from both
            before, (found, pages) = found, self._pages(where)
            if before.keys() == found.keys():
                break
        return list(found.values())

    def _pages(self, where: Where) -> tuple[dict[str, Item], int]:
        found: dict[str, Item] = {}
        filters = self._filters(where)
        with self._connected() as to:
            for page in count(1):
                try:
                    answer = to.mem0.get_all(filters=filters, page=page, page_size=self._page_size)
                except _not_found():
                    if page == 1:
                        raise
                    break  # deletions have shortened the list
                found |= {item["id"]: item for item in answer["results"]}
                if not (answer["next"] and answer["results"]):
                    break
        return found, page

    def search(self, where: Where, text: str, k: int) -> list[Item]:
        with self._connected() as to:
            return list(to.mem0.search(text, filters=self._filters(where), top_k=k)["results"])

    def delete(self, id: str) -> None:
        with self._connected() as to, suppress(_not_found()):
            to.mem0.delete(id)

    def history(self) -> str:
        return "on its servers"


def _not_found() -> type[Exception]:
    from mem0.exceptions import MemoryNotFoundError

    error: type[Exception] = MemoryNotFoundError
    return error


class OpenSource(Mem0Client):
    """Calls take turns, since on-disk Qdrant is not safe among threads."""

    room = 30_000  # some vector stores limit metadata to 40 kB

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(list(_secrets(config)))
        self._config = _copied(config)

    def _open(self) -> Any:
        from mem0 import Memory
        from mem0.configs.base import MemoryConfig
        from pydantic import ValidationError

        try:  # Memory.from_config() would log the settings, keys and all
            config = MemoryConfig(**_copied({"llm": _NO_LLM, **self._config}))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ["config", *first["loc"]]))
            raise ValueError(f"{place}: {first['msg']}") from None
        memory = Memory(config)
        if config.vector_store.provider == "qdrant":  # left to __del__, it prints a traceback
            closers.append(memory.vector_store.client.close)
        return memory

    def add(self, where: Where, text: str) -> None:
        with self._connected() as to, to.lock:
            to.mem0.add(text, **where.ids, metadata=dict(where.metadata), infer=False)

    def find(self, where: Where, *, steady: bool = False) -> list[Item]:
        filters, most = {**where.ids, **where.metadata}, 1_000
        with self._connected() as to, to.lock:
            while True:  # it has no pages, only a limit
                found = to.mem0.get_all(filters=filters, top_k=most, show_expired=True)["results"]
                if len(found) < most:
                    return list(found)
                most *= 10

    def search(self, where: Where, text: str, k: int) -> list[Item]:
        filters = {**where.ids, **where.metadata}
        with self._connected() as to, to.lock:
            among = k
            if to.mem0.config.vector_store.provider == "faiss":  # it filters what it has found
                among = max(k, to.mem0.vector_store.col_info()["count"])
            return list(to.mem0.search(text, filters=filters, top_k=among)["results"][:k])

    def delete(self, id: str) -> None:
        with self._connected() as to, to.lock:
            try:
                to.mem0.delete(id)
            except ValueError:
                if to.mem0.get(id) is not None:
                    raise

    def history(self) -> str:
        with self._connected() as to:
            return f"in {to.mem0.config.history_db_path}"


_by_config: dict[str, OpenSource] = {}


def open_source(config: Mapping[str, Any]) -> OpenSource:
    """One for all equal settings, since on-disk Qdrant lets only one client into a folder."""
    key = digest(json.dumps(_copied(config), sort_keys=True, default=id))
    return _by_config.setdefault(key, OpenSource(config))


def _copied(value: Any) -> Any:
    """For mem0 to write its defaults into. Objects, such as a client, stay themselves."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, str) else value


def _secrets(config: Mapping[str, Any]) -> Iterator[str]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif value and isinstance(value, str) and _SECRET.search(str(name)):
            yield value
