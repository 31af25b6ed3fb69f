"""Stored steps and text in flight as the events that ``stream()`` gave of them; no I/O."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeAlias

from ..events import Event, ReasoningEvent, ResetEvent, TextEvent
from ..state import notices
from ..state.document import Document
from ..state.encoding import pack, unpack
from ..state.entry import Entry
from ..state.query import Query
from ..state.reply import Reply, reply_from
from ..state.turn_state import TurnState
from ..turn.reporter import Steps, closing_events
from .protocols import InFlight, Piece

Followed: TypeAlias = Event | ResetEvent
Select: TypeAlias = Callable[[Query], list[Entry]]

_PAGE = 500
_EVENTS = {"text": TextEvent, "reasoning": ReasoningEvent}


class Replay:
    """How far one follower has got."""

    def __init__(self, after: int, schema: Any) -> None:
        self._schema = schema
        self._steps = Steps()
        #: The last stored message that was given, and the last answer that had its ``done``.
        self._seq = self._done = after
        #: The turn whose end is still to be told.
        self._turn: int | None = None
        #: Where the replacement began that is being given, which may yet be abandoned.
        self._staged: int | None = None
        self._document_seq = 0
        #: Of a response that is not stored yet: its ``seq``, and what was given of each kind.
        self._flying = 0
        self._given: dict[str, str] = {}
        #: Whether the last `stored` left messages for the next.
        self.has_more = False

    def stored(self, document: Document, select: Select, sure_before: float) -> Iterator[Followed]:
        """The open turn's latest results may yet be changed, unless they are ``sure_before``."""
        if self._seq and not self._document_seq:  # its calls say which results only carry output
            for entry in select(Query.at(self._seq, with_files=False)):
                list(self._steps.events(entry))
        if document.seq < self._document_seq:  # erased, so its numbers begin again
            self._seq = self._done = 0
        self._document_seq, turn = document.seq, document.turn
        replacing = turn.replacing if turn else None
        if (staged := self._staged) and not (replacing and replacing.first == staged):
            self._staged = None
            if not any(e.role == "assistant" for e in select(self._of_turn(after=staged - 1))):
                yield self._reset(staged)
        entries = select(Query(after=self._seq, limit=_PAGE, oldest=True, with_files=False))
        self.has_more = len(entries) == _PAGE
        if replacing and not self.has_more:
            new = [e for e in TurnState.of(document, select).staged if e.seq > self._seq]
            entries += new
            self._staged = replacing.first if new else self._staged
        while turn and entries and may_change(entries[-1], turn.seq, sure_before):
            self.has_more = False
            entries.pop()
        by_turn: dict[int, list[Entry]] = {}
        for entry in entries:
            by_turn.setdefault(entry.turn, []).append(entry)

        def move_to(next_turn: int | None) -> Iterator[Followed]:
            if self._turn is not None and self._turn != next_turn:
                held = by_turn.get(self._turn)
                whole = held if held and held[0].seq == self._turn else select(self._of_turn())
                yield from self._ending(whole, document)
            self._turn = next_turn

        for entry in entries:
            yield from move_to(entry.turn)
            yield from self._step(entry)
        if not self.has_more:
            yield from move_to(turn.seq if turn and not turn.paused else None)

    def in_flight(self, response: InFlight) -> Iterator[Followed]:
        if response.seq > self._seq:
            yield from self._pieces(*response, is_whole=False)

    def end(self) -> Iterator[Followed]:
        """Take back text that was never stored."""
        if self._given:
            yield self._reset(self._flying)

    def _of_turn(self, after: int = 0) -> Query:
        turn = self._turn or 0
        return Query(turn=turn, after=max(after, turn - 1), with_files=False)

    def _reset(self, seq: int) -> ResetEvent:
        self._given = {}
        return ResetEvent(seq=seq)

    def _step(self, entry: Entry) -> Iterator[Followed]:
        self._seq = entry.seq
        if entry.role == "assistant":
            yield from self._pieces(entry.seq, pieces_of(entry), is_whole=True)
            self._given = {}
        elif entry.seq >= self._flying:
            yield from self.end()
        if not notices.only_closes(entry):
            yield from self._steps.events(entry)

    def _pieces(self, seq: int, pieces: Sequence[Piece], *, is_whole: bool) -> Iterator[Followed]:
        rest = rest_of(pieces, self._given, is_whole=is_whole) if seq == self._flying else None
        if rest is None:
            yield from self.end()
        self._flying = seq
        for kind, text in pieces if rest is None else rest:
            if text:
                self._given = {**self._given, kind: self._given.get(kind, "") + text}
                yield _EVENTS[kind](text, seq=seq)

    def _ending(self, entries: list[Entry], document: Document) -> Iterator[Followed]:
        """Nothing, for a turn that failed or was cancelled."""
        pending, deferred = TurnState(document, []).waiting(self._turn or 0)
        response = next((e for e in reversed(entries) if e.role == "assistant"), None)
        reply: Reply[Any]
        if response and is_answer(response, entries):
            if response.seq <= self._done:
                return
            reply = reply_from(_with_output(entries, response, self._schema), self._schema)
            reply, self._done = replace(reply, deferred=deferred), response.seq
        elif pending or deferred:
            reply = reply_from(entries, None, pending, deferred)
        else:
            return
        yield from closing_events(reply)


def rest_of(
    pieces: Sequence[Piece], given: Mapping[str, str], *, is_whole: bool
) -> list[Piece] | None:
    """What is new in a response, or None if it contradicts what was ``given`` of each kind.

    So a second try that says the same as the first goes on from it.
    """
    for kind, old in given.items():
        new = "".join(text for other, text in pieces if other == kind)
        is_dropped = kind == "reasoning" and not new  # as from a cancelled response
        if not (new.startswith(old) or is_dropped or (not is_whole and old.startswith(new))):
            return None
    rest, skip = list[Piece](), {kind: len(given.get(kind, "")) for kind in _EVENTS}
    for kind, text in pieces:
        if new := text[skip[kind] :]:
            rest.append((kind, new))
        skip[kind] = max(skip[kind] - len(text), 0)
    return rest


def merged(pieces: Sequence[Piece]) -> list[Piece]:
    """With each run of one kind as one piece, and none that is empty."""
    runs = itertools.groupby(filter(itemgetter(1), pieces), itemgetter(0))
    return [(kind, "".join(text for _, text in run)) for kind, run in runs]


def pieces_of(response: Entry) -> list[Piece]:
    pieces: list[Piece] = []
    for part in response.body.get("parts", [{"part_kind": "text"}]):
        if part["part_kind"] == "thinking":
            pieces.append(("reasoning", unpack(part.get("content")) or ""))
        elif part["part_kind"] == "text":
            pieces.append(("text", response.text[slice(*part.get("ref", {}).get("text", [None]))]))
    return pieces


def may_change(entry: Entry, open_turn: int, sure_before: float) -> bool:
    return entry.turn == open_turn and entry.role in ("tool", "system") and entry.seq >= sure_before


def is_answer(response: Entry, entries: list[Entry]) -> bool:
    since = [entry for entry in entries if entry.seq >= response.seq]
    if entries[0].key:  # such a turn says so itself
        return any("final" in entry.marks for entry in since)
    outputs = {call.id for call in response.tool_calls if call not in response.function_calls}
    is_taken = any(entry.succeeded and entry.tool_call_id in outputs for entry in since)
    return (is_taken or not response.tool_calls) and not response.metadata.get("interrupted")


def _with_output(entries: list[Entry], response: Entry, schema: Any) -> list[Entry]:
    """Typed output is stored apart only with a key or a queue. Else it is what the model said."""
    if any("final" in entry.marks for entry in entries):
        return entries
    calls = [call for call in response.tool_calls if call not in response.function_calls]
    output = calls[0].args if calls else None
    if schema is not None and not calls:
        with suppress(ValueError):
            output = json.loads(response.text)
    if isinstance(output, dict) and list(output) == ["response"]:  # around what is no object
        output = output["response"]
    return entries if output is None else [*entries[:-1], entries[-1].marked(output=pack(output))]
