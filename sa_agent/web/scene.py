"""A row's history, queue and waiting calls at one moment, read as exchanges."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from ..core.lease import Lease
from ..queue.follow import first_unsure
from ..queue.protocols import Item, required_queue
from ..queue.replay import is_answer, may_change, merged, pieces_of
from ..state.encoding import dumps, now, reading, unpack
from ..state.entry import Entry
from ..state.message import Attachment
from ..state.query import Query
from ..turn.decisions import outcome_of
from . import exchanges
from .calls import Calls
from .exchanges import ONLY_FILES, PREFIX, Exchange, Progress, Prompt, Step, name_of
from .options import Options

T = TypeVar("T")

#: A page ends with the turn in which it passes so many messages, and has so many bytes of files.
PAGE, PAGE_BYTES = 500, 2_000_000
_TRIES = 5
_WAITS = {"approval", "client", "deferred"}


@dataclass(frozen=True)
class Page:
    exchanges: list[Exchange]
    #: The ``seq`` that it begins at, if there is more before that.
    first: int | None


async def read(lease: Lease, options: Options, reader: Callable[[Scene], T]) -> T:
    """Its statements need not share a snapshot, so it is read again if a save came between."""
    queue = required_queue(lease)

    def whole() -> tuple[T, bool]:
        with reading(lease.label):
            found = reader(scene := Scene(lease, options))
        return found, queue.status().revision == scene.status.revision

    for _ in range(_TRIES):
        found, is_of_one_moment = await lease.with_retries(lambda: queue.read(whole))
        if is_of_one_moment:
            break
    return found


class Scene:
    """For use inside one call."""

    def __init__(self, lease: Lease, options: Options) -> None:
        self._repository = lease.repository
        self._options = options
        self._queue = required_queue(lease)
        self.status = self._queue.status()
        self.document = self._queue.document()
        self._unsure = first_unsure(self.status, lease.spec.config)
        turn = self.document.turn
        if turn and turn.replacing and turn.id == self.status.parked:  # it has failed
            self.document.turn = turn = turn.replacing.displaced
        self._replacing = turn.replacing if turn else None
        self._calls = Calls(self.document, now(), options, self)

    def named(self, name: str) -> Exchange | None:
        key = name.rjust(32, "0")  # which an edit gives a prompt that had none
        if first := next((e for e in self._select(Query(key=key)) if e.seq == e.turn), None):
            return self._of_turn(first.turn)
        if name != key:
            return self._of_turn(int(name))
        item = self._queue.get(name)
        return self._queued(item) if item and self._is_due(item) else None

    def around(self, seq: int) -> Exchange | None:
        """The one with this message."""
        return self._of_turn(entry.turn) if (entry := self._entry_at(seq)) else None

    def actor_at(self, seq: int) -> Any:
        return entry.actor if (entry := self._entry_at(seq)) else None

    def with_approval(self, id: str) -> Exchange | None:
        """The one that last asked for it, or that has its outcome."""
        turns = {held.id: held.turn for held in self.document.approvals}
        turns |= {held.id: held.turn for held in self.document.deferred}
        if turn := turns.get(id):
            return self._of_turn(turn)
        found = self._select(Query(key=id, roles=frozenset({"tool", "system"})))
        return self._of_turn(found[-1].marks.get("asked", found[-1].turn)) if found else None

    def page(self, before: int | None = None, *, files: bool = True) -> Page:
        """The latest turns before a ``seq``. With none, also the prompts that are due."""
        latest = self._select(Query(before=before, limit=PAGE))
        turns = [[*run] for _, run in itertools.groupby(latest, attrgetter("turn"))]
        if turns and turns[0][0].seq != turns[0][0].turn:
            turns[0] = self._entries_of(turns[0][0].turn)
        found = [self._exchange(entries) for entries in turns]
        if before is None:
            names = {exchange.name for exchange in found}
            found += [self._queued(item) for item in self._due if item.id not in names]
        room = PAGE_BYTES if files else 0
        for exchange in reversed(found):
            if room > 0 and (prompt := exchange.prompt) and prompt.files:
                loaded = self.files_of(exchange)
                room -= sum(len(file.data or b"") for file in loaded)
                prompt.files = loaded if room >= 0 else prompt.files
        first = found[0].turn if found else None
        has_more = first and self._select(Query(before=first, limit=1))
        return Page(found, first if has_more else None)

    def files_of(self, exchange: Exchange) -> list[Attachment]:
        """Of its prompt, with their data."""
        if not ((prompt := exchange.prompt) and prompt.files):
            return []
        if prompt.seq:
            found = self._repository.select(self.document, Query.at(prompt.seq))
        else:
            found = [item.entry] if (item := self._queue.get(exchange.name)) and item.entry else []
        return found[0].attachments(with_data=True) if found else []

    def is_last(self, exchange: Exchange) -> bool:
        return exchange.is_open or exchange.turn in (None, self.document.last_turn)

    def _select(self, query: Query) -> list[Entry]:
        """As the conversation will read once a replacement that is under way has its answer."""
        document, replacing = self.document, self._replacing
        before = min(query.before or document.seq + 1, document.seq + 1)
        query = replace(query, before=before, with_files=False)
        if replacing is None:
            return self._repository.select(document, query)
        (edited, last), *_ = replacing.spans or [(0, 0)]
        if query.limit and edited == replacing.from_turn:  # or the page may hold only what goes
            query = replace(query, limit=query.limit + last - edited)
        staged = replace(query, after=max(query.after, replacing.first - 1), superseded=True)
        found = [self._repository.select(document, each) for each in (query, staged)]
        return replacing.of_new_turn([*itertools.chain(*found)])

    def _entry_at(self, seq: int) -> Entry | None:
        return next(iter(self._select(Query(after=seq - 1, before=seq + 1))), None)

    def _entries_of(self, turn: int) -> list[Entry]:
        return self._select(Query(turn=turn, after=turn - 1))

    def _of_turn(self, turn: int) -> Exchange | None:
        entries = self._entries_of(turn)
        return self._exchange(entries) if entries else None

    def outcome(self, id: str) -> Entry | None:
        """Also one that an edit has superseded, since that undoes no tool's work."""
        return outcome_of(self._repository, self.document, id)

    def notices_after(self, seq: int) -> list[Entry]:
        return self._select(Query(after=seq, roles=frozenset({"tool", "system"})))

    def is_unsure(self, result: Entry) -> bool:
        turn = self.document.turn
        return turn is not None and may_change(result, turn.seq, self._unsure)

    @cached_property
    def _failed(self) -> list[Item]:
        return self._queue.items("failed")

    @cached_property
    def _due(self) -> list[Item]:
        items = [*self._failed, *self._queue.items("waiting")]
        return [*filter(self._is_due, items)]

    def _is_due(self, item: Item) -> bool:
        """And not in the history yet. A timer is the app's own until its time."""
        return item.entry is not None and item.due_at <= self.status.now

    @cached_property
    def _unanswered(self) -> dict[str, Item]:
        items = [*self._failed, *self._queue.items("started")]
        return {item.id: item for item in items}

    def _queued(self, item: Item) -> Exchange:
        assert item.entry is not None
        status: Progress = "retrying" if item.error else "waiting"
        prompt = self._prompt(item.entry, item.id, item)
        return Exchange(item.id, prompt, "failed" if item.status == "failed" else status)

    def _prompt(self, entry: Entry, name: str, item: Item | None = None) -> Prompt | None:
        if entry.role != "user" or entry.metadata.get("hidden") is True:
            return None
        files = entry.attachments(with_data=False)
        return Prompt(
            unpack(entry.marks.get("ui_id")) or f"{PREFIX}{name}",
            "" if files and entry.text == ONLY_FILES else entry.text,
            files,
            exchanges.about(entry, self._options.shown_metadata, item.due_at if item else None),
            entry.actor,
            entry.seq or None,
            entry.marks.get("ui_run"),
            "redacted" in entry.marks,
        )

    def _exchange(self, entries: list[Entry]) -> Exchange:
        first, turn = entries[0], self.document.turn
        is_open, name = turn is not None and turn.seq == first.turn, name_of(first)
        responses = [entry for entry in entries if entry.role == "assistant"]
        exchange = Exchange(name, self._prompt(first, name), "done", first.turn, is_open=is_open)
        exchange.steps = [*self._steps(entries, is_open)]
        if shown := [response for response in responses if _is_shown(response)]:
            exchange.about = exchanges.about(shown[-1], self._options.shown_metadata)
            exchange.truncated = shown[-1].truncated
        is_answered = any("final" in entry.marks for entry in entries) or bool(
            responses and is_answer(responses[-1], [replace(first, key=None), *entries[1:]])
        )
        exchange.status = self._progress(exchange, first, is_answered)
        return exchange

    def _steps(self, entries: list[Entry], is_open: bool) -> Iterator[Step]:
        starts = [at for at, entry in enumerate(entries) if entry.role == "assistant"]
        for start, end in itertools.pairwise([*starts, len(entries)]):
            response, *results = entries[start:end]
            calls = self._calls.of(response, results, is_open=is_open and end == len(entries))
            step = Step(response.seq, merged(pieces_of(response)), [*calls])
            outputs = [e.marks["output"] for e in entries[start:end] if "output" in e.marks]
            if outputs and response.tool_calls != response.function_calls:
                text = value if isinstance(value := unpack(outputs[0]), str) else dumps(value)
                step.pieces = merged([*step.pieces, ("text", text)])
            if (step.pieces or step.calls) and _is_shown(response):
                yield step

    def _progress(self, exchange: Exchange, first: Entry, is_answered: bool) -> Progress:
        status, turn = self.status, self.document.turn
        states = {call.state for call in exchange.calls}
        if exchange.is_open and turn and turn.paused:
            return "paused" if states & _WAITS else "stopped"  # its approvals have expired
        if exchange.is_open or "running" in states:
            is_parked = exchange.is_open and turn is not None and turn.id == status.parked
            if status.resume_at and not is_parked:
                return "retrying" if status.retry_at else "running"
            if status.is_running and not status.has_turn:  # by code that knows of no queue
                return "running"
        elif is_answered:
            return "done"
        if item := self._unanswered.get(exchange.name):
            return "failed" if item.status == "failed" else "waiting"
        if exchange.is_open or "running" in states:
            return "failed"
        if states & _WAITS:
            return "paused"
        last = exchange.steps[-1].calls if exchange.steps else []
        is_told_later = any(call.is_late for call in last)
        # Such as a prompt from `add()`, or a notice, was never to have an answer.
        expects_none = not exchange.steps and not (first.key and first.role == "user")
        return "done" if is_told_later or expects_none else "stopped"


def _is_shown(entry: Entry) -> bool:
    return entry.metadata.get("hidden") is not True
