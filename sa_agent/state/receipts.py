"""Who made each of a document's latest revisions, for a writer that lost its answer."""

from __future__ import annotations

import secrets
from dataclasses import dataclass

_SIZE = 4
KEPT = 32


@dataclass(frozen=True, slots=True)
class Receipts:
    """A few random characters for each revision, the last of them for ``revision``."""

    revision: int = 0
    tokens: str = ""

    @classmethod
    def load(cls, stored: object) -> Receipts:
        """They are no part of the conversation, so damaged ones count as none."""
        revision, _, tokens = str(stored).partition(":")
        return cls(int(revision), tokens) if revision.isdecimal() else cls()

    def dump(self) -> str:
        return f"{self.revision}:{self.tokens}"

    def with_one_for(self, revision: int) -> Receipts:
        earlier = self.tokens if self.revision == revision - 1 else ""
        return Receipts(revision, (earlier + secrets.token_urlsafe(3))[-_SIZE * KEPT :])

    def of(self, revision: int) -> str | None:
        end = len(self.tokens) - _SIZE * (self.revision - revision)
        return self.tokens[end - _SIZE : end] if _SIZE <= end <= len(self.tokens) else None
