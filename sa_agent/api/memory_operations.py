"""The operations on facts, notes and recall."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from ..config import Commit, Recall
from ..core.lease import own_turn
from ..core.protocols import Repository
from ..errors import ConfigError, InputError
from ..memory import facts
from ..memory.recall import Recaller
from ..memory.search import MESSAGE, SUMMARY, Hit, Search
from ..state.document import Document
from ..state.encoding import checked_text, clean_text
from ..state.fact import Fact, Note
from ..state.query import Moment, count, moment
from ..state.record import LogItem
from .access import Access

T = TypeVar("T")

_LONGEST_KIND = 50
_MOST_HITS = 1000


class MemoryOperations(Access):
    def _need_facts(self) -> None:
        if not self._backend.spec.config.facts:
            raise ConfigError(f"{self._backend.spec.name} keeps no facts. Give it facts=True.")

    def _need_recall(self) -> Recall:
        if (recall := self._backend.spec.config.recall) is None:
            raise ConfigError(
                f'{self._backend.spec.name} has no recall. It takes history="table" and '
                "recall=Recall() on a mapped class."
            )
        return recall

    async def _write(
        self, change: Callable[[Repository, Document], T], commit: Commit | None, wait: float | None
    ) -> T:
        """From one of the row's own tools, as part of that turn."""
        if turn := own_turn(self._backend.row):
            return await turn.amend(lambda t: change(turn.repository, t.document), self._bridge)
        lease = self._lease(commit, wait)
        return await lease.edit(lambda state: change(lease.repository, state.document))

    async def _facts(self) -> dict[str, Fact]:
        self._need_facts()
        lease = self._lease()
        if turn := own_turn(self._backend.row):  # a running method's changes are not saved yet
            return await lease.read(lambda _: facts.live(lease.repository, turn.latest.document))
        return await lease.read(lambda document: facts.live(lease.repository, document))

    async def remember(
        self,
        key: str,
        value: Any,
        *,
        metadata: dict[str, Any] | None = None,
        expires: Moment | None = None,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> None:
        """Keep a JSON value by name. ``expires`` is a time, or a period such as ``"30d"``."""
        self._need_facts()
        fact = facts.new_fact(key, value, metadata, expires)
        await self._write(
            lambda repository, document: facts.remember(repository, document, fact), commit, wait
        )

    async def forget(
        self, key: str, *, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Drop a fact. False if there was none."""
        self._need_facts()
        key = checked_text(key, "A fact's key")
        return await self._write(
            lambda repository, document: facts.forget(repository, document, key), commit, wait
        )

    async def facts(self) -> dict[str, Any]:
        """The value of every fact that has not expired, by key."""
        return {key: fact.value for key, fact in (await self._facts()).items()}

    async def fact(self, key: str) -> Fact | None:
        """One fact, with its metadata and times."""
        return (await self._facts()).get(checked_text(key, "A fact's key"))

    async def note(
        self,
        text: str,
        kind: str = "note",
        *,
        metadata: dict[str, Any] | None = None,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> None:
        """Keep free text for ``recall`` to find. It is not a message of the conversation."""
        recall, kind = self._need_recall(), checked_text(kind, "kind")
        if kind in (MESSAGE, SUMMARY) or len(kind) > _LONGEST_KIND or "\x00" in kind:
            raise InputError(f"A note's kind is a short name other than {MESSAGE} or {SUMMARY}.")
        note = Note(checked_text(text, "The note"), kind, facts.checked_metadata(metadata))

        def change(repository: Repository, document: Document) -> None:
            if repository.index is None:
                raise ConfigError(f"{repository.label} cannot keep notes until it is in a session.")
            document.notes.append(note)
            document.log_items.append(
                LogItem("context", "note", note.text, {**note.metadata, "kind": kind})
            )

        await self._write(change, commit, wait)
        if not own_turn(self._backend.row):
            await Recaller(self._lease(commit, wait), recall).catch_up()

    async def recall(
        self,
        query: str,
        k: int = 10,
        *,
        scope: Literal["owner", "row"] = "owner",
        kinds: str | Iterable[str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        min_score: float | None = None,
    ) -> list[Hit]:
        """The best ``k`` messages, summaries and notes of the row's owner, or of the row."""
        recall = self._need_recall()
        if not isinstance(query, str) or scope not in ("owner", "row"):
            raise InputError('recall() takes a string, and a scope of "owner" or "row".')
        if (count(k, "k") or 0) > _MOST_HITS or not isinstance(min_score, float | int | None):
            raise InputError(f"k can be up to {_MOST_HITS:,}, and min_score must be a number.")
        names = [kinds] if isinstance(kinds, str) else kinds
        search = Search(
            text=clean_text(query),
            k=k,
            whole_owner=scope == "owner",
            kinds=None if names is None else frozenset(names),
            since=moment(since, "since"),
            until=moment(until, "until"),
            min_score=min_score,
        )
        return await Recaller(self._lease(), recall).search(search, strict=True)

    async def recall_earlier(self, query: str, k: int) -> list[Hit]:
        """For the model's own search, whose turn must not find itself."""
        turn = own_turn(self._backend.row)
        search = Search(text=query, k=k, shown_from=turn.latest.turn.seq if turn else None)
        return await Recaller(self._lease(), self._need_recall()).search(search)

    async def reindex(
        self, *, everything: bool = False, commit: Commit | None = None, wait: float | None = None
    ) -> int:
        """Index and embed the texts that lack it, or embed ``everything`` again."""
        recaller = Recaller(self._lease(commit, wait), self._need_recall())
        return await recaller.rebuild(everything=everything)
