"""The operations that exist for the further stores, or that must reach them."""

from __future__ import annotations

from ..config import Commit
from ..core import outbox
from ..core.outbox import Outcomes
from ..errors import ConfigError, StoreError
from ..memory import facts
from ..state.document import Document
from ..state.encoding import checked_text
from ..state.query import Query
from ..state.record import Erasure, LogItem, Record
from ..state.turn_state import TurnState
from . import edits
from .access import Access

_PAGE = 2000


class StoreOperations(Access):
    async def log_command(self, text: str, *, commit: Commit | None = None) -> None:
        """Record one of the app's own commands in the further stores, if there are any."""
        command = LogItem("command", "app", checked_text(text, "The command"))
        lease = self._lease(commit)

        def record() -> None:
            lease.record(Document(log_items=[command], last_turn=lease.repository.load().last_turn))

        if lease.storage is not None:
            await lease.with_retries(lambda: lease.repository.transaction(record))

    async def sync(self) -> int:
        """Send the further stores all messages and facts again. Returns how many records."""
        lease = self._lease()
        repository, storage = lease.repository, lease.storage
        if storage is None:
            raise ConfigError(f"{self._backend.spec.name} has no further stores. Give it storage=.")
        after = sent = 0

        def next_page(document: Document) -> list[Record]:
            if (source := repository.source()) is None:
                raise ConfigError(f"{repository.label} reaches the stores once it is in a session.")
            query = Query(after=after, limit=_PAGE, oldest=True, with_files=False)
            known = () if after else facts.live(repository, document).values()
            entries = repository.select(document, query)
            return outbox.records_of(source, entries, map(outbox.remembered, known), 0)

        while records := await lease.read(next_page):
            if failed := await outbox.await_problems(storage._write(records)):
                name, cause = next(iter(failed.items()))
                raise StoreError(f"The store {name!r} did not take {repository.label}: {cause}")
            after, sent = max(record.seq for record in records), sent + len(records)
            if not after:
                break
        return sent

    async def erase(self, *, commit: Commit | None = None, wait: float | None = None) -> Erasure:
        """Remove everything held for this conversation, even if it cannot be read."""
        lease = self._lease(commit, wait)
        repository, storage = lease.repository, lease.storage
        outcomes: Outcomes = {}

        def change(state: TurnState) -> bool:
            edits.erase(state)
            if storage is None or (source := repository.source()) is None:
                return False
            where = source.agent, source.conversation, None
            repository.after_commit(lambda: outcomes.update(storage._erase(*where)))
            return True

        if await lease.edit(change, read=False) and not outcomes:
            return Erasure(1, {"all": "they are erased when you commit"})
        return Erasure(1, await outbox.await_problems(outcomes))
