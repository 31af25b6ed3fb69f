"""What a row holds for as long as it is ours, and how to know a write of ours in it later."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Row

from ..errors import StateError
from ..formats import open_column
from ..state.encoding import digest
from ..state.receipts import Receipts


@dataclass(frozen=True)
class Fence:
    revision: int = 0
    lease: datetime | None = None
    receipts: Receipts = field(default_factory=Receipts)

    def is_saved_in(self, row: Row[Any]) -> bool | None:
        """Whether the save that made this fence is in the row's past. See `Trace.shows`."""
        revision = abs(self.revision)
        if abs(row.revision) < revision:
            return None
        if (receipt := open_column(row.text, "the row").receipts.of(revision)) is None:
            raise StateError("The receipt is gone.")
        return receipt == self.receipts.of(revision)

    def is_lease_in(self, row: Row[Any]) -> bool | None:
        """The same for a move of the lease alone, which does no harm if it is tried again."""
        return row.lease == self.lease or None


def is_cancelled_in(turn: str | None, row: Row[Any]) -> bool | None:
    """Or has ended, so that asking again could only stop the next one."""
    return row.revision < 0 or row.lease is None or open_turn_in(row) != turn or None


def open_turn_in(row: Row[Any]) -> str | None:
    """A digest of its id, which is what an encrypted document has in the clear."""
    document = open_column(row.text, "the row")
    return digest(document.turn.id) if document.turn else document.encrypted.get("open_turn")
