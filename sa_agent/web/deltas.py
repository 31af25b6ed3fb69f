"""From one reading of an exchange to the next: what a client has not been sent yet; no I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..queue.replay import rest_of
from .exchanges import Call, Exchange, Step


@dataclass(frozen=True)
class NewStep:
    """Another response begins."""


@dataclass(frozen=True)
class Text:
    seq: int
    kind: Literal["text", "reasoning"]
    text: str


@dataclass(frozen=True)
class CallNews:
    seq: int
    call: Call
    #: Whether the client has yet to hear of it.
    is_new: bool


@dataclass(frozen=True)
class Discard:
    """The latest step's text was not kept."""


Delta: TypeAlias = NewStep | Text | CallNews | Discard


class Sent:
    """What one client has of one exchange. It came with the steps up to ``known``."""

    def __init__(self, known: int, answered: Collection[str] = ()) -> None:
        self._known = known
        self._answered = answered
        #: The last step whose text is all sent, and of the next what is.
        self._whole = known
        self._begun = 0
        self._given: dict[str, str] = {}
        self._calls: dict[str, object] = {}

    def deltas(self, exchange: Exchange) -> Iterator[Delta]:
        for step in exchange.steps:
            if step.seq > self._whole:
                yield from self._text(step)
            for call in step.calls:
                state, is_first = (call.state, call.approval_id), call.id not in self._calls
                # Of the calls that it came with, only the last step's can have changed. To tell
                # it again of one that is its own to run would have it run that twice.
                is_its_own = is_first and call.state == "client" and call.id not in self._answered
                is_old = step.seq < self._known or (step.seq == self._known and is_its_own)
                if not is_old and self._calls.get(call.id) != state:
                    yield CallNews(step.seq, call, is_first and step.seq > self._known)
                self._calls[call.id] = state
        is_gone = not any(step.seq == self._begun for step in exchange.steps)
        if self._given and is_gone and exchange.status != "running":
            yield from self._discard()

    def _text(self, step: Step) -> Iterator[Delta]:
        is_same = step.seq == self._begun
        rest = rest_of(step.pieces, self._given, is_whole=step.is_stored) if is_same else None
        if rest is None:
            yield from self._discard()
        if not self._begun:
            yield NewStep()
        self._begun = step.seq
        for kind, text in step.pieces if rest is None else rest:
            self._given[kind] = self._given.get(kind, "") + text
            yield Text(step.seq, kind, text)
        if step.is_stored:
            self._whole, self._begun, self._given = step.seq, 0, {}

    def _discard(self) -> Iterator[Delta]:
        if self._given:
            self._given = {}
            yield Discard()
