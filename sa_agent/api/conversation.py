"""Everything a conversation can do, written once as coroutines. `handles` gives them out."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack

from .. import formats
from ..approval import Approval
from ..config import Commit, PromptOptions, TurnOptions, checked_options
from ..core.lease import Lease
from ..errors import Busy, InputError
from ..memory.recall import Recaller
from ..state.approval import Decision
from ..state.document import Document, reading
from ..state.encoding import checked_text, digest, dumps, now
from ..state.entry import added
from ..state.message import Message, Summary, Usage
from ..state.query import Filters, Moment, Query, count, moment
from ..state.reply import Reply
from ..turn import start
from . import edits, snapshots
from .memory_operations import MemoryOperations
from .overview import Overview, overview_of
from .store_operations import StoreOperations

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage

    from ..turn.turn import Turn

_imported = False


async def _import_pydantic_ai() -> None:
    """It takes seconds, so it waits for the first call and stays off the event loop."""
    global _imported
    if not _imported:
        await asyncio.to_thread(importlib.import_module, "..turn.turn", __package__)
        _imported = True


class Conversation(MemoryOperations, StoreOperations):
    async def _turn(self, options: Mapping[str, Any], *, events: bool = False) -> Turn:
        lease = self._lease(options.get("commit"), options.get("wait"))
        await _import_pydantic_ai()
        from ..turn.turn import Turn

        return Turn(self._backend, lease, options, events=events)

    async def talk(
        self, prompt: str, options: Mapping[str, Any], *, events: bool = False
    ) -> Reply[Any]:
        given = checked_options(options, PromptOptions)
        checked_text(prompt, "The prompt")
        key = digest(checked_text(given["key"], "key")) if "key" in given else None
        turn = await self._turn(given, events=events)
        from ..turn.prompt import prompt_entry

        if "attachments" in given:
            entry = await asyncio.to_thread(prompt_entry, prompt, given["attachments"])
        else:
            entry = prompt_entry(prompt, None)
        reply = await turn.take(start.Prompted(entry, key))
        assert reply is not None
        return reply

    async def resume(
        self, *, schema: Any = None, **options: Unpack[TurnOptions]
    ) -> Reply[Any] | None:
        """Continue an unfinished turn without repeating its finished steps. None if none is."""
        turn = await self._turn(checked_options({**options, "schema": schema}, TurnOptions))
        return await turn.take(start.resumed)

    async def approve(
        self, id: str, *, by: str | None = None, schema: Any = None, **options: Unpack[TurnOptions]
    ) -> Reply[Any]:
        """Run a pending call, once however often it is approved, and continue its turn."""
        return await self._decide(id, "approved", by, None, {**options, "schema": schema})

    async def deny(
        self,
        id: str,
        reason: str | None = None,
        *,
        by: str | None = None,
        schema: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Reply[Any]:
        """Continue a turn without its pending call. The model is told ``reason``."""
        return await self._decide(id, "denied", by, reason, {**options, "schema": schema})

    async def _decide(
        self,
        id: str,
        status: Literal["approved", "denied"],
        by: str | None,
        reason: str | None,
        options: Mapping[str, Any],
    ) -> Reply[Any]:
        by = checked_text(by, "by") if by else None
        decision = Decision(status, now(), by, checked_text(reason, "reason") if reason else None)
        opening = start.Decided(checked_text(id, "The approval's id"), decision)
        reply = await (await self._turn(checked_options(options, TurnOptions))).take(opening)
        assert reply is not None
        return reply

    async def cancel(self) -> bool:
        """Stop the running turn, in any process, or close an abandoned one. False if none."""
        lease = self._lease(wait=0)
        if await lease.with_retries(
            lambda: lease.repository.transaction(lease.repository.request_cancel)
        ):
            return True
        try:
            return await lease.edit(edits.close_unfinished)
        except Busy:
            return False

    async def pending(self) -> list[Approval]:
        """The calls that wait for a decision, oldest first."""
        approvals = await self._lease().read(lambda document: document.approvals)
        return [request.approval for request in approvals if request.decision is None]

    async def messages(self, **filters: Unpack[Filters]) -> list[Message]:
        """The conversation, oldest first. ``limit`` and ``offset`` count from the newest."""
        query, lease = Query.of(**filters), self._lease()
        entries = await lease.read(lambda document: lease.repository.select(document, query))
        return [entry.message() for entry in entries]

    async def model_messages(self) -> list[ModelMessage]:
        """The whole conversation as Pydantic AI's messages."""
        lease = self._lease()
        entries = await lease.read(lambda document: lease.repository.select(document, Query()))
        await _import_pydantic_ai()
        from ..state import model_messages

        with reading(lease.repository.label):
            return model_messages.to_messages(entries)

    async def usage(self) -> Usage:
        """Tokens and cost over the conversation's life, summaries and removed messages too."""
        return await self._lease().read(lambda document: document.usage)

    async def summary(self) -> Summary | None:
        """The current summary, with the range of messages that it covers."""
        return await self._lease().read(lambda document: document.summary)

    async def compact(self, *, keep: int = 0, **options: Unpack[TurnOptions]) -> Summary | None:
        """Fold all but the latest ``keep`` messages into the summary. None are deleted."""
        turn = await self._turn(checked_options(options, TurnOptions))
        return await turn.compact(count(keep, "keep") or 0)

    async def add(
        self,
        messages: Iterable[Mapping[str, Any]],
        *,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> None:
        """Append messages without calling the model: all of them, or on an error none."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise InputError('add() takes a list, as in add([{"role": "user", "text": "Hi"}]).')
        # In a call, since a generator may read from the session.
        entries = await self._bridge.call(lambda: [added(m, at) for at, m in enumerate(messages)])
        if entries:
            lease = self._lease(commit, wait)
            await lease.edit(lambda state: edits.add(state, entries))
            await self._embed(lease, len(entries))

    async def clear(self, *, commit: Commit | None = None, wait: float | None = None) -> None:
        """Remove all messages, the summary and pending approvals. Lifetime usage stays."""
        await self._lease(commit, wait).edit(edits.clear)

    async def rewind(
        self, seq: int, *, commit: Commit | None = None, wait: float | None = None
    ) -> None:
        """Remove every turn that has a message after ``seq``."""
        if count(seq, "seq") is None:
            raise InputError("rewind() needs the seq of a message.")
        lease = self._lease(commit, wait)
        await lease.edit(lambda state: edits.rewind(lease.repository, state, seq))

    async def prune(
        self,
        *,
        older_than: Moment | None = None,
        keep: int | None = None,
        dry_run: bool = False,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> int:
        """Remove the oldest whole turns, by age or down to ``keep`` messages. Returns how many
        messages went, or with ``dry_run`` would go."""
        before, keep = moment(older_than, "older_than"), count(keep, "keep")
        if before is None and keep is None:
            raise InputError("prune() needs older_than= or keep=.")
        lease = self._lease(commit, wait)
        if dry_run:
            return await lease.read(
                lambda stored: edits.prunable(lease.repository, stored, before, keep)
            )
        return await lease.edit(lambda state: edits.prune(lease.repository, state, before, keep))

    async def save(self, path: snapshots.StrPath | None = None) -> str:
        """The whole state as JSON text, also written to ``path`` if there is one."""
        text = dumps((await self.whole()).dump())
        if path is not None:
            await asyncio.to_thread(snapshots.write, path, text)
        return text

    async def export(self, format: Literal["markdown", "openai"] = "markdown") -> str:
        """The messages as Markdown, or as one line of OpenAI-style JSON Lines."""
        lease = self._lease()
        entries = await lease.read(lambda document: lease.repository.select(document, Query()))
        await _import_pydantic_ai()
        return formats.export(entries, format)

    async def restore(
        self,
        path: snapshots.StrPath | None = None,
        *,
        string: str | bytes | None = None,
        data: Any = None,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> None:
        """Replace the state with a saved one. Calls that were pending there are not run here."""
        source = await asyncio.to_thread(snapshots.read, path, string, data)
        lease = self._lease(commit, wait)
        await lease.edit(lambda state: edits.replace_with(state, source))
        await self._embed(lease, source.seq)

    async def overview(self) -> Overview:
        lease = self._lease()
        return await lease.read(lambda document: overview_of(lease.repository, document))

    async def whole(self) -> Document:
        lease = self._lease()
        return await lease.read(lambda document: edits.whole(lease.repository, document))

    async def adopt(self, source: Document, commit: Commit | None, wait: float | None) -> None:
        lease = self._lease(commit, wait)
        await lease.edit(lambda state: edits.fork_into(lease.repository, state, source))
        await self._embed(lease, source.seq)

    async def _embed(self, lease: Lease, added: int) -> None:
        if recall := self._backend.spec.config.recall:
            await Recaller(lease, recall).catch_up(added)
