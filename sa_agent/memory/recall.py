"""Searches and embedding for one row. The embedder only ever runs between transactions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..config import Recall, check_share
from ..core.lease import Lease, log
from ..core.spec import Spec
from ..errors import ConfigError, InputError
from ..state.encoding import checked_metadata, clean_text
from ..state.query import Moment, count, moment
from ..state.turn_state import TurnState
from .embedders import calls
from .embedders.batches import Batches
from .embedders.naming import name_of, plain_name_of
from .protocols import Index, index_of
from .search import Found, Search

#: After a turn, how far back to look for what an outage left without a vector.
_CATCH_UP = 100
_PAGE = 256
_MOST_HITS = 1000


def require(spec: Spec) -> Recall:
    if spec.config.recall is None:
        raise ConfigError(
            f'{spec.name} has no recall. It takes history="table" and recall=Recall() on a '
            "mapped class."
        )
    return spec.config.recall


def new_search(
    recall: Recall,
    query: str,
    k: int,
    scope: str,
    kinds: str | Iterable[str] | None,
    since: Moment | None,
    until: Moment | None,
    min_score: float | None,
    min_relevance: float,
    metadata: dict[str, Any] | None,
) -> Search:
    if not isinstance(query, str) or scope not in ("owner", "row"):
        raise InputError('recall() takes a string, and a scope of "owner" or "row".')
    if (count(k, "k") or 0) > _MOST_HITS or not isinstance(min_score, float | int | None):
        raise InputError(f"k can be up to {_MOST_HITS:,}, and min_score must be a number.")
    check_share("min_relevance", min_relevance, InputError)
    names = [kinds] if isinstance(kinds, str) else kinds
    return Search(
        text=clean_text(query),
        languages=tuple(recall.languages),
        k=k,
        whole_owner=scope == "owner",
        kinds=None if names is None else frozenset(names),
        since=moment(since, "since"),
        until=moment(until, "until"),
        min_score=min_score,
        min_relevance=min_relevance,
        metadata=checked_metadata(metadata),
    )


def for_prompt(recall: Recall, prompt: str, shown_from: int) -> Search:
    return Search(
        text=prompt,
        languages=tuple(recall.languages),
        k=recall.k,
        is_prompt=True,
        min_score=recall.min_score,
        min_relevance=recall.min_relevance,
        shown_from=shown_from,
    )


class Recaller:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._recall = require(lease.spec)

    @property
    def _index(self) -> Index:
        if (index := index_of(self._lease.repository)) is None:
            raise ConfigError(
                f"{self._lease.label} has no index to search until it is in a session."
            )
        return index

    async def search(self, search: Search, *, strict: bool = False) -> list[Found]:
        """With ``strict``, an embedder that is set up wrongly raises. Else words alone are used."""
        if not search.k or not (search.text.strip() if strict else search.question.words):
            return []
        if self._recall.embedder is not None:
            try:
                text = search.text[-self._recall.chunk :]
                [vector] = await calls.embed(self._recall, [text], "query")
                search.vector = vector
            except Exception as error:
                if strict and isinstance(error, ConfigError):
                    raise
                log.warning("The embedder failed, so recall uses words alone.", exc_info=True)
        if not search.question.words:  # small talk
            return []
        return await self._lease.with_retries(partial(self._index.search, search))

    async def catch_up(self, added: int = 0) -> None:
        """Embed what was just written. It is safely stored already, so this never raises."""
        if self._recall.embedder is not None and index_of(self._lease.repository):
            try:
                await self._embed(dimensions=None, latest=added + _CATCH_UP)
            except Exception:
                label = self._lease.label
                advice = "A later turn, or `sa-agent reindex`, will embed them."
                log.warning("Some texts of %s have no vector. %s", label, advice, exc_info=True)

    async def rebuild(self, *, everything: bool) -> int:
        """Index and embed whatever lacks it. Returns how many texts that took."""
        index = self._index
        done = await self._lease.edit(_move_inline_messages)
        done += await self._in_pages(index.index_missing)
        done += await self._in_pages(index.index_outdated)
        await self._lease.edit(lambda state: index.link_quotes(whole_owner=False))
        if self._recall.embedder is None:
            return done
        # No vector has -1 dimensions, so with that every text counts as lacking one.
        dimensions = -1 if everything else await calls.dimensions(self._recall)
        return max(done, await self._embed(dimensions=dimensions, latest=None))

    async def _in_pages(self, do: Callable[[int, int], tuple[int, int] | None]) -> int:
        done = after = 0

        def next_page(state: TurnState) -> tuple[int, int] | None:
            return do(after, _PAGE)

        while page := await self._lease.edit(next_page):
            done, after = done + page[0], page[1]
        return done

    async def _embed(self, *, dimensions: int | None, latest: int | None) -> int:
        recall, index, call = self._recall, self._index, self._lease.with_retries
        after = done = 0
        # Replacing vectors that still serve is for `rebuild`.
        names = [name_of(recall), *([] if latest is None else [plain_name_of(recall)])]
        batches = Batches(recall, self._lease.label)
        lacking = partial(
            index.unembedded, names, dimensions=dimensions, latest=latest, limit=_PAGE
        )
        while page := await call(partial(lacking, after=after)):
            async for vectors in batches.vectors_of(page):
                await call(partial(index.put_vectors, vectors))
                done += sum(bool(made[0].values) for made in vectors.values())
            after = page[-1][0]
            if len(page) < _PAGE:
                break
        return done


def _move_inline_messages(state: TurnState) -> int:
    """Messages that no migration has moved to the table are moved, and indexed, by any save."""
    state.document.changes.forced = bool(state.document.messages)
    return len(state.document.messages)
