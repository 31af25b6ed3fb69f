"""Notes, searches and embedding for one row. The embedder only ever runs between transactions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ..config import Recall
from ..core.lease import Lease, log
from ..core.protocols import Repository
from ..core.spec import Spec
from ..errors import ConfigError, InputError
from ..state.encoding import checked_metadata, checked_text, clean_text
from ..state.fact import Note
from ..state.query import Moment, count, moment
from ..state.record import LogItem
from ..state.turn_state import TurnState
from . import embedders
from .protocols import Index, index_of
from .search import MESSAGE, SUMMARY, Hit, Search

#: After a turn, how far back to look for what an outage left without a vector.
_CATCH_UP = 100
_PAGE = 256
_LONGEST_KIND = 50
_MOST_HITS = 1000


def require(spec: Spec) -> Recall:
    if spec.config.recall is None:
        raise ConfigError(
            f'{spec.name} has no recall. It takes history="table" and recall=Recall() on a '
            "mapped class."
        )
    return spec.config.recall


def new_note(text: str, kind: str, metadata: dict[str, Any] | None) -> Note:
    kind = checked_text(kind, "kind")
    if kind in (MESSAGE, SUMMARY) or len(kind) > _LONGEST_KIND or "\x00" in kind:
        raise InputError(f"A note's kind is a short name other than {MESSAGE} or {SUMMARY}.")
    return Note(checked_text(text, "The note"), kind, checked_metadata(metadata))


def add_note(note: Note, repository: Repository, state: TurnState) -> None:
    if index_of(repository) is None:
        raise ConfigError(f"{repository.label} cannot keep notes until it is in a session.")
    changes = state.document.changes
    changes.notes.append(note)
    changes.log.append(LogItem("context", "note", note.text, {**note.metadata, "kind": note.kind}))


def new_search(
    query: str,
    k: int,
    scope: str,
    kinds: str | Iterable[str] | None,
    since: Moment | None,
    until: Moment | None,
    min_score: float | None,
) -> Search:
    if not isinstance(query, str) or scope not in ("owner", "row"):
        raise InputError('recall() takes a string, and a scope of "owner" or "row".')
    if (count(k, "k") or 0) > _MOST_HITS or not isinstance(min_score, float | int | None):
        raise InputError(f"k can be up to {_MOST_HITS:,}, and min_score must be a number.")
    names = [kinds] if isinstance(kinds, str) else kinds
    return Search(
        text=clean_text(query),
        k=k,
        whole_owner=scope == "owner",
        kinds=None if names is None else frozenset(names),
        since=moment(since, "since"),
        until=moment(until, "until"),
        min_score=min_score,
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
        done, after = await self._lease.edit(_move_inline_messages), 0

        def index_page(state: TurnState) -> tuple[int, int] | None:
            return index.index_missing(after, _PAGE)

        while page := await self._lease.edit(index_page):
            done, after = done + page[0], page[1]
        if self._recall.embedder is None:
            return done
        # No vector has 0 dimensions, so with that every text counts as lacking one.
        dimensions = 0 if everything else await embedders.dimensions(self._recall)
        return max(done, await self._embed(dimensions=dimensions, latest=None))

    async def _embed(self, *, dimensions: int | None, latest: int | None) -> int:
        recall, index, call = self._recall, self._index, self._lease.with_retries
        name, after, done = embedders.name_of(recall), 0, 0
        lacking = partial(index.unembedded, name, dimensions=dimensions, latest=latest, limit=_PAGE)
        while page := await call(partial(lacking, after=after)):
            pieces = {id: embedders.chunks(text, recall.chunk) for id, text in page}
            made = iter(await embedders.embed(recall, [p for ps in pieces.values() for p in ps]))
            vectors = {id: [next(made) for _ in chunks] for id, chunks in pieces.items()}
            await call(partial(index.put_vectors, vectors))
            after, done = page[-1][0], done + len(page)
            if len(page) < _PAGE:
                break
        return done


def _move_inline_messages(state: TurnState) -> int:
    """Messages that no migration has moved to the table are moved, and indexed, by any save."""
    state.document.changes.forced = bool(state.document.messages)
    return len(state.document.messages)
