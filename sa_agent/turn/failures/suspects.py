"""The parts of a request that may be why it failed, each list with the newest first."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import takewhile

from ...state import withholding
from ...state.entry import Entry
from .. import summaries
from ..history import CHAIN, FACTS, RECALLED, SEEN, SUMMARY, History, Part


class _Doubt(IntEnum):
    NONE = auto()
    FILE = auto()
    UNANSWERED = auto()
    SUSPECT = auto()
    REFUSED_ELSEWHERE = auto()


class Suspects:
    """The prompt that is being answered is never among them: its caller gets the error."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._earlier = [e for e in reversed(history.shown) if history.extent(e) != "all"]
        self._turn = [e for e in reversed(history.turn) if history.extent(e) != "all"]
        self._answered = any(entry.role == "assistant" for entry in history.turn)
        self._by_seq = {entry.seq: entry for entry in self._earlier}
        trailing = takewhile(lambda entry: entry.role != "assistant", self._earlier)
        self._unanswered = set() if self._answered else {entry.seq for entry in trailing}

    def likely(self) -> list[Part]:
        """What this model has not been seen to take."""
        parts = [part for part in self.of_earlier_turns() if self._doubt(part) > _Doubt.FILE]
        return self.by_doubt(parts)

    def by_doubt(self, parts: Iterable[Part]) -> list[Part]:
        """The least doubtful first, so that a search that is cut short has put those back."""
        return sorted(dict.fromkeys(parts), key=self._doubt)

    def _doubt(self, part: Part) -> _Doubt:
        if part in (CHAIN, RECALLED):
            return _Doubt.UNANSWERED
        if entry := self._by_seq.get(part.seq):
            if any(extent == "all" or part.extent == "files" for extent in entry.withheld.values()):
                return _Doubt.REFUSED_ELSEWHERE
            if withholding.suspicion_of(entry):
                return _Doubt.SUSPECT
            if part.seq in self._unanswered:
                return _Doubt.UNANSWERED
        return _Doubt.FILE if part.extent == "files" else _Doubt.NONE

    def failed_before(self) -> set[int]:
        """The entries of earlier requests that ended in what looked like an outage."""
        doubted = {e.seq for e in self._earlier if withholding.suspicion_of(e) == "outage"}
        return self._unanswered | doubted

    def failed_files(self) -> list[Part]:
        failed = self.failed_before()
        return [part for part in self.files() if part.seq in failed]

    def foldable(self, but: int = 0) -> list[Entry]:
        """What a summary would take the place of, oldest first."""
        return [entry for entry in summaries.foldable(self._earlier[::-1]) if entry.seq != but]

    def files(self, media: str = "") -> list[Part]:
        turn = [entry for entry in self._turn if self._answered or entry.role != "user"]
        return [
            Part(entry.seq, "files")
            for entry in [*turn, *self._earlier]
            if self._has_files(entry) and any(k.startswith(media) for k in [*entry.media_types, ""])
        ]

    def of_this_turn(self) -> list[Part]:
        """Not its responses: a model that does not see its own call makes it again."""
        prompts = {entry.seq for entry in self._turn if entry.role == "user"}
        rest = self._parts(entry for entry in self._turn if entry.role in ("tool", "system"))
        return [*rest, *(part for part in self.files() if part.seq in prompts)]

    def of_earlier_turns(self) -> list[Part]:
        return [*self._parts(self._earlier), *self._sent(SUMMARY, FACTS, SEEN, CHAIN, RECALLED)]

    def oversized(self) -> list[Part]:
        """What ended an earlier request that was too large."""
        entries = [e for e in self._earlier if withholding.suspicion_of(e) == "size"]
        prompts = self._parts(entry for entry in entries if entry.role == "user")
        return [*prompts, *self._ends(entries)]

    def long_results(self) -> list[Part]:
        """Of this turn, the shortest first."""
        return self._ends(sorted(self._turn, key=lambda entry: entry.tokens))

    def _ends(self, entries: Iterable[Entry]) -> list[Part]:
        return [
            Part(entry.seq, "end")
            for entry in entries
            if entry.role in ("tool", "system")
            and self._history.extent(entry) != "end"
            and (len(entry.text) > withholding.KEPT_CHARACTERS or self._has_files(entry))
        ]

    def _parts(self, entries: Iterable[Entry]) -> list[Part]:
        """An entry's text comes before its files, so that it can be cleared without them."""
        parts = []
        for entry in entries:
            parts.append(Part(entry.seq))
            if self._has_files(entry):
                parts.append(Part(entry.seq, "files"))
        return parts

    def _has_files(self, entry: Entry) -> bool:
        return entry.has_attachments and self._history.extent(entry) is None

    def _sent(self, *parts: Part) -> list[Part]:
        return [part for part in parts if self._history.sends(part)]
