"""``rekey()``: all that is held for a conversation, brought under its first key."""

from __future__ import annotations

import asyncio
from typing import Literal, Protocol, TypeAlias

from ..core.lease import Lease
from ..errors import ConfigError
from ..state.cipher import CLEAR, Cipher
from ..state.turn_state import TurnState

#: In seconds. A turn that waits for the row looks more often than this, and so gets it.
BETWEEN_PAGES = 0.35
#: How a stored value is, if it is not under the first key.
Lag: TypeAlias = Literal["clear", "older_key"] | None


def lag_of(key_id: str, cipher: Cipher) -> Lag:
    """``StateError`` if it cannot be read."""
    cipher.require(key_id)
    return "clear" if key_id == CLEAR else None if key_id == cipher.key_id else "older_key"


class Rekeying(Protocol):
    """What a repository has if it has tables. Only `some` is for use within a change."""

    def lag(self) -> set[Lag]:
        """Of the row's own values."""

    def is_needed(self) -> bool:
        """Whether any of the row's own values is otherwise than it would be written now."""

    def some(self, state: TurnState) -> bool:
        """Rewrite a page of the tables' values. True if none is left."""

    def facts(self) -> bool:
        """Rewrite the owner's. True if any needed it."""


async def rekey(lease: Lease, *, decrypt: bool) -> bool:
    if not lease.spec.is_encrypted:
        raise ConfigError(
            f"{lease.spec.name} has no encryption_keys, which rekey() needs even to decrypt."
        )
    codec = lease.repository.codec
    if decrypt:
        codec.cipher.write_clear()
    tables = _tables_of(lease)

    def page(state: TurnState) -> bool:
        is_done = tables is None or tables.some(state)
        if is_done:
            codec.note_rekeyed()
        state.document.changes.rekeyed = True
        return is_done

    if is_needed := tables is None or await lease.with_retries(tables.is_needed):
        while not await lease.edit(page):
            await asyncio.sleep(BETWEEN_PAGES)
    has_facts = tables is not None and await lease.with_retries(tables.facts, claiming=True)
    return is_needed or has_facts


async def lag(lease: Lease) -> set[Lag]:
    return await lease.with_retries(tables.lag) if (tables := _tables_of(lease)) else set()


def _tables_of(lease: Lease) -> Rekeying | None:
    tables: Rekeying | None = getattr(lease.repository, "rekeying", None)
    return tables
