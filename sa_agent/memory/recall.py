"""Searching and embedding for one row. The embedder only ever runs between transactions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..config import Recall
from ..core.lease import Lease, log
from ..errors import ConfigError
from ..state.turn_state import TurnState
from . import embedders
from .search import Hit, Index, Search

T = TypeVar("T")

#: After a turn, how far back to look for what an outage left without a vector.
_CATCH_UP = 100
_PAGE = 256


class Recaller:
    def __init__(self, lease: Lease, recall: Recall) -> None:
        self._lease = lease
        self._recall = recall

    @property
    def _index(self) -> Index:
        repository = self._lease.repository
        if repository.index is None:
            raise ConfigError(
                f"{repository.label} has no index to search until it is in a session."
            )
        return repository.index

    async def _with_index(self, work: Callable[[Index], T], *, write: bool = False) -> T:
        repository, index = self._lease.repository, self._index
        return await self._lease.with_retries(
            lambda: repository.transaction(lambda: work(index), write=write)
        )

    async def search(self, search: Search, *, strict: bool = False) -> list[Hit]:
        """With ``strict``, an embedder that is set up wrongly raises. Else words alone are used."""
        if not search.k or not search.text.strip():
            return []
        if self._recall.embedder is not None:
            try:
                text = search.text[-self._recall.chunk :]
                [vector] = await embedders.embed(self._recall, [text], query=True)
                search = replace(search, vector=vector)
            except Exception as error:
                if strict and isinstance(error, ConfigError):
                    raise
                log.warning("The embedder failed, so recall uses words alone.", exc_info=True)
        return await self._with_index(lambda index: index.search(search))

    async def catch_up(self, added: int = 0) -> None:
        """Embed what was just written. It is safely stored already, so this never raises."""
        if self._recall.embedder is not None and self._lease.repository.index is not None:
            try:
                await self._embed(dimensions=None, latest=added + _CATCH_UP)
            except Exception:
                label = self._lease.repository.label
                advice = "A later turn, or `sa-agent reindex`, will embed them."
                log.warning("Some texts of %s have no vector. %s", label, advice, exc_info=True)

    async def rebuild(self, *, everything: bool) -> int:
        """Index and embed whatever lacks it. Returns how many texts that took."""
        index = self._index
        done = await self._lease.edit(_move_inline_messages)
        while (count := await self._lease.edit(lambda _: index.index_missing(_PAGE))) is not None:
            done += count
        if self._recall.embedder is None:
            return done
        # No vector has 0 dimensions, so with that every text counts as lacking one.
        dimensions = 0 if everything else await embedders.dimensions(self._recall)
        return max(done, await self._embed(dimensions=dimensions, latest=None))

    async def _embed(self, *, dimensions: int | None, latest: int | None) -> int:
        recall, name = self._recall, embedders.name_of(self._recall)
        after = done = 0

        def next_page(index: Index) -> list[tuple[int, str]]:
            return index.unembedded(
                name, dimensions=dimensions, after=after, latest=latest, limit=_PAGE
            )

        while page := await self._with_index(next_page):
            pieces = {id: embedders.chunks(text, recall.chunk) for id, text in page}
            made = iter(await embedders.embed(recall, [p for ps in pieces.values() for p in ps]))
            vectors = {id: [next(made) for _ in chunks] for id, chunks in pieces.items()}
            await self._with_index(lambda index: index.put_vectors(vectors), write=True)  # noqa: B023
            after, done = page[-1][0], done + len(page)
            if len(page) < _PAGE:
                break
        return done


def _move_inline_messages(state: TurnState) -> int:
    """Messages that no migration has moved to the table are moved, and indexed, by any save."""
    document = state.document
    document.dropped += [(0, 0)] if document.messages else []  # no message, but a reason to save
    return len(document.messages)
