"""What a repository has if its conversation is in a saved row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ..core.protocols import Repository
from .sources import Reading, Source
from .writes import Write

T = TypeVar("T")


@dataclass(frozen=True)
class Run(Generic[T]):
    """One run of a tool's method."""

    value: T
    writes: list[Write]
    #: In Unix seconds.
    began: float
    ended: float


class RowAccess(Protocol):
    """`seen` and `read` are whole transactions. The others are for use within a tool's step."""

    def seen(self) -> dict[str, Any]: ...

    def read(self, source: Source, reading: Reading) -> dict[str, Any]: ...

    def record(self, method: Callable[[], T]) -> Run[T]: ...

    def try_out(
        self, method: Callable[[], T], generated: Sequence[Any], keep: Callable[[Run[T]], bool]
    ) -> Run[T]:
        """Unless ``keep`` agrees, leave no trace of it in the database or the session."""

    def lock_tried(self) -> bool:
        """Lock the rows that the last try wrote to. False if one has changed since it began."""


def access_of(repository: Repository) -> RowAccess | None:
    access: RowAccess | None = getattr(repository, "access", None)
    return access
