"""A store whose answer the caller waits for, so that its failures are the caller's to see."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import AgentError, StoreError
from ..state.record import Record
from .delivery import cause_of
from .protocol import QueryableStore, Selection


class StoreReader:
    def __init__(self, name: str, store: QueryableStore) -> None:
        self._name = name
        self._store = store

    def read(self, selection: Selection) -> Iterator[Record]:
        with self._named():
            yield from filter(selection.matches, self._store.read(selection))

    def search(self, text: str, selection: Selection, k: int) -> list[Record] | None:
        """None if the store has no search of its own."""
        if not hasattr(self._store, "search"):
            return None
        with self._named():
            return list(filter(selection.matches, self._store.search(text, selection, k)))[:k]

    def load(self, agent: str, conversation: str) -> str | None:
        with self._named():
            return self._store.load(agent, conversation)

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        with self._named():
            return self._store.swap(agent, conversation, old, new)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except AgentError:
            raise
        except Exception as error:
            raise StoreError(f"The store {self._name!r} failed. {cause_of(error)}") from error
