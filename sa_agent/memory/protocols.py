"""What a repository has if it can keep facts for an owner, or search. Only a row's does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from ..core.protocols import Repository
from ..state.fact import Fact
from .search import Found, Search, Vector


class Index(Protocol):
    """A row's searchable text. Each method is a whole transaction, as a repository's are."""

    def search(self, search: Search) -> list[Found]: ...

    def unembedded(
        self,
        embedders: list[str],
        *,
        dimensions: int | None,
        after: int,
        latest: int | None,
        limit: int,
    ) -> list[tuple[int, str]]:
        """Ids and texts that lack vectors by these names, of all or of the ``latest`` few."""

    def put_vectors(self, vectors: dict[int, list[Vector]]) -> None: ...

    def is_behind(self) -> bool:
        """Whether it lacks a message that it should have."""

    def index_missing(self, after: int, limit: int) -> tuple[int, int] | None:
        """Within a change, index the next that lack it: how many, and the last ``seq``, if any."""

    def index_outdated(self, after: int, limit: int) -> tuple[int, int] | None:
        """The same for passages whose terms other rules or languages made, by their ids."""

    def link_quotes(self, *, whole_owner: bool) -> None:
        """Within a change. See `sql.quotes.link`."""

    def has_note(self, key: str) -> bool:
        """Within a change."""


class SharedFacts(Protocol):
    """The facts of a row's owner. Used within a reader or a change."""

    def newest_first(self, likely: int | None) -> Iterator[Fact]:
        """The others are read only if more than the ``likely`` are asked for. Some come twice."""

    def put(self, fact: Fact) -> bool:
        """False if the row has no owner to share with."""

    def remove(self, key: str) -> bool: ...


def index_of(repository: Repository) -> Index | None:
    index: Index | None = getattr(repository, "index", None)
    return index


def shared_facts_of(repository: Repository) -> SharedFacts | None:
    facts: SharedFacts | None = getattr(repository, "facts", None)
    return facts
