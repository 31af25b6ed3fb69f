"""What one turn sends its model: the summary, earlier turns, recalled passages and itself."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from pydantic_ai.messages import ModelMessage

from ..core.lease import Lease, log
from ..state import model_messages, withholding
from ..state.entry import Entry
from ..state.message import EXTENTS, Extent, Summary
from ..state.turn_state import TurnState
from . import prompt, summaries, window


@dataclass(frozen=True)
class Part:
    """Something that a request can do without: so much of the entry with this ``seq``."""

    seq: int
    extent: Extent = "all"


SUMMARY = Part(0)
RECALLED = Part(-1)
#: The link to a response that the provider keeps, and may have forgotten.
CHAIN = Part(-2)
FACTS = Part(-3)
SEEN = Part(-4)


class Proof(Enum):
    """How surely a part that is left out is the reason for a failure."""

    NONE = auto()
    #: The error looked like a passing one, so it takes two calls to convict.
    WEAK = auto()
    FULL = auto()


class History:
    """What a failure teaches is held here, and stored only when a request has borne it out."""

    def __init__(self, lease: Lease, claimed: TurnState, model: str, earlier: list[Entry]) -> None:
        self._lease = lease
        self._turn_seq = claimed.turn.seq
        self.summary = claimed.summary
        self.model = model
        #: The turns before this one that no summary covers.
        self.earlier = earlier
        self.recalled: Entry | None = None
        #: The values of ``sees=``.
        self.seen: Entry | None = None
        self.facts: str | None = None
        #: Left out of the rest of this turn, and of them what the model is shown to refuse.
        self.left_out: set[Part] = set()
        #: Whether there are turns that neither the summary nor `earlier` has.
        self.has_gap = False
        self._accused: dict[Part, Proof] = {}
        self._summary_saved = True
        self._built: list[ModelMessage] | None = None

    @property
    def turn(self) -> list[Entry]:
        return self._lease.state.entries

    @property
    def shown(self) -> list[Entry]:
        """The earlier entries that the window has room for."""
        spec = self._lease.spec
        if spec.window and spec.config.compact:
            return window.within(self.earlier, spec.window, self.model)
        return self.earlier

    def summarized(self, summary: Summary | None, *, saved: bool) -> None:
        self.summary, self._summary_saved, self._built = summary, saved, None
        if summary:
            self.earlier = [entry for entry in self.earlier if entry.seq > summary.last_seq]

    def forget_before(self, turn: int) -> None:
        """Do without the turns before this one, for now."""
        self.earlier, self._built = [entry for entry in self.earlier if entry.turn >= turn], None
        self.has_gap = True

    def leave_out(self, parts: Collection[Part], proof: Proof = Proof.NONE) -> None:
        self.left_out |= set(parts)
        self._accused |= dict.fromkeys(parts, proof)
        self._built = None

    def extent(self, entry: Entry, without: Collection[Part] = ()) -> Extent | None:
        """How much of the entry is left out of a request."""
        if entry.seq < self._turn_seq:
            stored = withholding.extent_for(self.model, entry)
        else:  # what a capability blocked goes before it again when its turn is retried
            stored = entry.withheld.get(self.model) if entry.marks else None
        if not (without or self.left_out):
            return stored
        parts = (Part(entry.seq, extent) for extent in EXTENTS)
        return withholding.widest(
            [stored, *(p.extent for p in parts if p in without or p in self.left_out)]
        )

    def sends(self, part: Part, without: Collection[Part] = ()) -> bool:
        """Whether a request has one of the parts that are not entries."""
        if part in self.left_out or part in without:
            return False
        if part == SUMMARY:
            return self.summary is not None and self.model not in self.summary.withheld
        if part in (RECALLED, FACTS, SEEN):
            return bool({RECALLED: self.recalled, FACTS: self.facts, SEEN: self.seen}[part])
        return any("history_digest" in entry.body for entry in [*self.shown, *self.turn])

    def instructions(self, own: str | None, without: Collection[Part] = ()) -> str | None:
        facts = self.facts if self.sends(FACTS, without) else None
        return "\n\n".join(filter(None, [own, facts])) or None

    def messages(
        self, without: Collection[Part] = (), turn: Sequence[Entry] | None = None
    ) -> list[ModelMessage]:
        state = self._lease.state
        if turn is None:
            turn = state.entries
            if state.unanswered():  # `ToolCalls` knows which of the calls have their results
                turn = turn[: len(turn) - len(state.since_response())]
        # These go after the history, so that the provider's cache of it holds.
        passing = ((SEEN, self.seen), (RECALLED, self.recalled))
        quoted = [entry for part, entry in passing if entry and self.sends(part, without)]
        return [
            *self.before(without),
            *model_messages.to_messages(quoted),
            *model_messages.to_messages(self._remains(turn, without)),
        ]

    def before(self, without: Collection[Part] = ()) -> list[ModelMessage]:
        if self._built is not None and not without:
            return self._built
        summary = self.summary if self.sends(SUMMARY, without) else None
        entries = window.as_sent(summary, self._remains(self.shown, without))
        built = model_messages.to_messages(entries)
        self._built = self._built if without else built
        return built

    def _remains(self, entries: Sequence[Entry], without: Collection[Part]) -> list[Entry]:
        named = [prompt.with_names(entry) for entry in entries]
        if self._lease.spec.config.send_names:
            named = list(map(prompt.with_speaker, named))
        kept = withholding.remains(named, lambda entry: self.extent(entry, without))
        if CHAIN in without or CHAIN in self.left_out:
            kept = [replace(e, body=_unchained(e.body)) for e in kept]
        return kept

    def accepted(self, state: TurnState) -> None:
        """The model has answered: store what was withheld for that, and clear what was not."""
        self.earlier = self._judged(self.earlier, self.shown, state)
        self._judged(state.entries, state.entries, state)
        # A replacement leaves the stored summary alone, since it may yet be given up.
        summary = None if state.turn.replacing else self.summary
        if summary and not self._summary_saved:
            summaries.record(summary, state)
        if summary and self._accused.get(SUMMARY) is Proof.FULL:
            summaries.withhold(summary, self.model, state)
            log.warning("%s withholds its summary from %s.", self._lease.label, self.model)
        for part, what in ((FACTS, "its facts"), (SEEN, "the values of sees=")):
            if part in self._accused:
                log.warning("%s answers %s only without %s.", self.model, self._lease.label, what)
        self._accused, self._summary_saved = {}, True

    def _judged(self, entries: list[Entry], sent: list[Entry], state: TurnState) -> list[Entry]:
        changed = {}
        for entry in sent:
            if (entry.marks or self._accused) and (new := self._verdict(entry)) != entry:
                changed[entry.seq] = new
                state.rewrite(new)
        if changed:
            self._built = None
        return [changed.get(entry.seq, entry) for entry in entries] if changed else entries

    def _verdict(self, entry: Entry) -> Entry:
        if entry.seq >= self._turn_seq:
            entry = withholding.unblocked(entry)
        parts = [Part(entry.seq, extent) for extent in EXTENTS]
        again = withholding.suspicion_of(entry) == "outage"
        enough = (Proof.FULL, Proof.WEAK) if again else (Proof.FULL,)
        if extent := withholding.widest(p.extent for p in parts if self._accused.get(p) in enough):
            log.warning(
                "%s withholds %s message %d from %s, which answers only without it.",
                *(self._lease.label, _WORDS[extent], entry.seq, self.model),
            )
            return withholding.acquitted(withholding.refused(entry, self.model, extent))
        if any(self._accused.get(part) is Proof.WEAK for part in parts):
            return withholding.suspected(entry, "outage")
        tried = not any(part in self.left_out for part in parts)
        return withholding.acquitted(entry) if tried else entry


_WORDS = {"all": "all of", "end": "the end of", "files": "the attachments of"}


def _unchained(body: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in body.items() if name != "history_digest"}
