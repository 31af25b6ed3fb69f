"""Everything a conversation can do, written once as coroutines. `handles` gives them out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

from .. import formats
from ..approval import Approval, Deferred
from ..change import Change
from ..config import Commit
from ..core.lease import Lease, own_turn
from ..core.outbox import await_problems
from ..core.protocols import Repository
from ..errors import Busy, InputError
from ..memory import facts, notes, recall
from ..memory.protocols import index_of
from ..memory.search import Hit
from ..state.document import Document
from ..state.encoding import checked_text, dumps, now, reading
from ..state.entry import Entry, added, checked_annotation
from ..state.fact import Fact
from ..state.message import Message, Summary, Usage
from ..state.query import Filters, Moment, Query, checked_seq, count, moment
from ..state.record import Erasure, LogItem
from ..state.turn_state import TurnState
from ..turn.decisions import outcome_of
from . import edits, redaction, snapshots
from .overview import Overview, overview_of
from .queueing import Queueing
from .resend import resend
from .turns import import_pydantic_ai

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage

    from ..encryption.rekey import Lag


T = TypeVar("T")


class Conversation(Queueing):
    """With the operations that run no model."""

    # Calls that run or wait.

    async def cancel(self, *, commit: Commit | None = None, wait: float | None = None) -> bool:
        """Stop the running turn, in any process, or close one that is abandoned or waits for a
        result. False if there is none."""
        lease = self._lease(commit, wait)
        if await lease.request_cancel():
            return True
        try:
            return await lease.edit(edits.close_unfinished, wait=0)
        except Busy:
            return False

    async def pending(self) -> list[Approval]:
        """The calls that wait for a decision, oldest first."""
        return await self._lease().read(lambda document: document.pending(now()))

    async def deferred(self) -> list[Deferred]:
        """The calls that wait for a result, oldest first."""
        return await self._lease().read(lambda document: [d.deferred for d in document.deferred])

    async def outcome(self, id: str) -> Message | None:
        """The message with the result or refusal of an approval or a deferred call, if any yet."""
        lease, id = self._lease(), checked_text(id, "The id")
        entry = await lease.read(lambda document: outcome_of(lease.repository, document, id))
        return entry.message() if entry else None

    # The history.

    async def messages(self, *, files: bool = False, **filters: Unpack[Filters]) -> list[Message]:
        """The conversation, oldest first. ``limit`` and ``offset`` count from the newest.

        With ``files``, each attached file has its data.
        """
        entries = await _select(replace(Query.of(**filters), with_files=files), self._lease())
        return [entry.message(files=files) for entry in entries]

    async def changes(self) -> list[Change]:
        """With ``audit=True``, all that the tools wrote, also for superseded messages."""
        lease, query = self._lease(), Query(with_files=False, superseded=True)

        def read(document: Document) -> list[Change]:
            written = [(e.seq, e.changes) for e in lease.repository.select(document, query)]
            written += [(held.seq, held.changes) for held in document.deferred]
            return [
                change for _, changes in sorted(written, key=itemgetter(0)) for change in changes
            ]

        return await lease.read(read)

    async def model_messages(self) -> list[ModelMessage]:
        """The whole conversation as Pydantic AI's messages."""
        entries = await _select(Query(), lease := self._lease())
        await import_pydantic_ai()
        from ..state import model_messages

        with reading(lease.label):
            return model_messages.to_messages(entries)

    async def usage(self) -> Usage:
        """Tokens and cost over the conversation's life, summaries and removed messages too."""
        return await self._lease().read(lambda document: document.usage)

    async def summary(self) -> Summary | None:
        """The current summary, with the range of messages that it covers."""
        return await self._lease().read(lambda document: document.summary)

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

    async def annotate(
        self,
        /,
        seq: int,
        *,
        commit: Commit | None = None,
        wait: float | None = None,
        **metadata: Any,
    ) -> None:
        """Merge into a message's metadata. With a history table, no running turn is waited for."""
        seq, checked = checked_seq(seq), checked_annotation(metadata)
        lease = self._lease(commit, wait)
        in_place = partial(lease.repository.annotate, seq, checked)
        if own_turn(self._backend.row) or not await lease.with_retries(in_place):
            await self._edit_or_amend(partial(edits.annotate, seq, checked), commit, wait)

    async def redact(
        self, seq: int, *, commit: Commit | None = None, wait: float | None = None
    ) -> Erasure:
        """Remove a message's content from the history, the index, the summary and the stores."""
        seq, lease = checked_seq(seq), self._lease(commit, wait)
        await lease.edit(partial(redaction.redact, seq, lease.repository))
        return await _erasure(lease)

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
        entries = await _select(Query(), self._lease())
        await import_pydantic_ai()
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

    async def erase(self, *, commit: Commit | None = None, wait: float | None = None) -> Erasure:
        """Remove everything held for this conversation, even if it cannot be read."""
        lease = self._lease(commit, wait)
        await lease.edit(edits.erase, read=False)
        return await _erasure(lease)

    async def rekey(
        self, *, decrypt: bool = False, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Bring all that is held, the owner's facts too, under the first of ``encryption_keys``,
        or with ``decrypt`` into the clear. False if all of a saved row's was already."""
        from ..encryption.rekey import rekey

        return await rekey(self._lease(commit, wait), decrypt=decrypt)

    async def key_lag(self) -> set[Lag]:
        from ..encryption.rekey import lag

        return await lag(self._lease())

    async def needs_reindex(self) -> bool:
        lease = self._lease()
        index = index_of(lease.repository)
        return index is not None and await lease.with_retries(index.is_behind)

    # Facts and recall, whose rules are in `memory`.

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
        facts.require(self._spec)
        fact = facts.new_fact(key, value, metadata, expires)
        await self._edit_or_amend(partial(facts.remember, fact), commit, wait)

    async def forget(
        self, key: str, *, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Drop a fact. False if there was none."""
        facts.require(self._spec)
        return await self._edit_or_amend(
            partial(facts.forget, facts.checked_key(key)), commit, wait
        )

    async def facts(self) -> dict[str, Any]:
        """The value of every fact that has not expired, by key."""
        return {key: fact.value for key, fact in (await facts.read(self._lease())).items()}

    async def fact(self, key: str) -> Fact | None:
        """One fact, with its metadata and times."""
        return (await facts.read(self._lease())).get(facts.checked_key(key))

    async def note(
        self,
        text: str,
        kind: str = "note",
        *,
        key: str | None = None,
        metadata: dict[str, Any] | None = None,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> str:
        """Keep free text for ``recall`` to find, in place of this row's note with that ``key``.

        It is not a message of the conversation. Returns its key, which is made up if none is given.
        """
        recall.require(self._spec)
        note = notes.new_note(text, kind, metadata, key)
        await self._edit_or_amend(partial(notes.add, note), commit, wait)
        if not own_turn(self._backend.row):
            await self._embed(self._lease(commit, wait), 0)
        return str(note.key)

    async def remove_note(
        self, key: str, *, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Drop one of this row's notes. False if it has none with that key."""
        recall.require(self._spec)
        return await self._edit_or_amend(
            partial(notes.remove, notes.checked_key(key)), commit, wait
        )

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
        min_relevance: float = 0,
        metadata: dict[str, Any] | None = None,
    ) -> list[Hit]:
        """The best ``k`` messages, summaries and notes of the row's owner, or of the row."""
        filters = kinds, since, until, min_score, min_relevance, metadata
        search = recall.new_search(recall.require(self._spec), query, k, scope, *filters)
        return [hit for _, hit in await recall.Recaller(self._lease()).search(search, strict=True)]

    async def reindex(
        self, *, everything: bool = False, commit: Commit | None = None, wait: float | None = None
    ) -> int:
        """Index and embed the texts that lack it, or embed ``everything`` again."""
        return await recall.Recaller(self._lease(commit, wait)).rebuild(everything=everything)

    # The further stores.

    async def log_command(self, text: str, *, commit: Commit | None = None) -> None:
        """Record one of the app's own commands in the further stores, if there are any."""
        command = LogItem("command", "app", checked_text(text, "The command"))
        lease = self._lease(commit)
        if self._spec.sink is not None:
            await lease.with_retries(partial(lease.repository.log, command))

    async def sync(self) -> int:
        """Send the further stores all messages and facts again. Returns how many records."""
        return await resend(self._lease())

    async def _edit_or_amend(
        self,
        change: Callable[[Repository, TurnState], T],
        commit: Commit | None,
        wait: float | None,
    ) -> T:
        """From one of the row's own tools, the change is part of that turn."""
        if turn := own_turn(self._backend.row):
            return await turn.amend(partial(change, turn.repository), self._bridge)
        lease = self._lease(commit, wait)
        return await lease.edit(partial(change, lease.repository))

    async def _embed(self, lease: Lease, added: int) -> None:
        if self._spec.config.recall:
            await recall.Recaller(lease).catch_up(added)


async def _select(query: Query, lease: Lease) -> list[Entry]:
    return await lease.read(lambda document: lease.repository.select(document, query))


async def _erasure(lease: Lease) -> Erasure:
    if (outbox := lease.repository.outbox) is None:
        return Erasure(1, {})
    if outbox.erasure is None:
        return Erasure(1, {"all": "they are erased when you commit"})
    return Erasure(1, await await_problems(outbox.erasure))
