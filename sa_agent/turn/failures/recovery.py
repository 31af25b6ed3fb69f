"""Running a turn to its end when the model refuses something that came before its prompt."""

from __future__ import annotations

from typing import Any

from pydantic_ai.exceptions import AgentRunError

from ...core.lease import Lease
from ...errors import AgentError
from ...state.entry import Entry
from ...state.withholding import Suspicion
from ..blame import Fault, causes, fault_of, is_plain, may_work_later
from ..history import History, Part, Proof
from ..loop import AgentLoop
from ..setup import Setup
from .search import Finding, Search
from .size import Shrinker
from .suspects import Suspects

#: How often one call changes what it sends and tries again.
MOST_RECOVERIES = 3
#: So few tokens of history are not taken for too many unless the error says so.
_FITS_ANY_MODEL = 500
_HARMLESS_PROMPT = Entry("user", "Reply with the word OK.")
_SUSPICIONS: dict[Fault, Suspicion] = {
    Fault.SIZE: "size",
    Fault.BYTES: "size",
    Fault.CONTENT: "content",
    Fault.UNEXPLAINED: "content",
}


class Recovery:
    def __init__(self, lease: Lease, setup: Setup, loop: AgentLoop, history: History) -> None:
        self._loop = loop
        self._history = history
        self._search = Search(loop, history)
        self._shrinker = Shrinker(lease, setup, history, self._search)
        #: What the end of the turn is suspected of, if the model's refusal stopped it.
        self.suspicion: Suspicion | None = None

    async def to_end(self) -> Any:
        recoveries = 0
        while True:
            try:
                return await self._loop.to_end()
            except Exception as raised:
                if (error := self._loop.model_failure(raised)) is None:
                    raise
                self.suspicion = _SUSPICIONS.get(fault_of(error))
                recoveries += 1
                if recoveries > MOST_RECOVERIES or not await self._recover(error):
                    raise
                self.suspicion = None

    async def _recover(self, error: Exception) -> bool:
        """Change what is sent, if that may help."""
        fault = self._search.fault = fault_of(error)
        proof = Proof.FULL
        # If only one of several models was down, it may yet take everything.
        if may_work_later(error):
            proof = Proof.WEAK if fault in (Fault.OUTAGE, Fault.SETTINGS) else Proof.NONE
        if fault not in (Fault.SIZE, Fault.BYTES):
            if (finding := await self._find(fault, error)) is None:
                return False
            if not finding.too_much:
                finding.apply(self._history, proof)
                return True
        return await self._shrinker.shrink(proof, by_bytes=fault is Fault.BYTES)

    async def _find(self, fault: Fault, error: Exception) -> Finding | None:
        search, suspects = self._search, Suspects(self._history)
        if fault in (Fault.OUTAGE, Fault.SETTINGS):
            # Some servers answer so to a message that they cannot take, and then do every time.
            if is_plain(error) or not suspects.failed_before():
                return await search.among(suspects.failed_files() if fault is Fault.OUTAGE else [])
            if not await self._accepts_harmless(suspects.of_earlier_turns()):
                return None
        elif not any(isinstance(cause, AgentRunError) for cause in causes(error)):
            return await search.among(suspects.by_doubt(suspects.files()))  # it was never sent
        images = suspects.files("image/") if fault is Fault.NO_VISION else []
        if images and await search.accepts(images):
            return Finding(images)
        return await self._widen(suspects, fault)

    async def _widen(self, suspects: Suspects, fault: Fault) -> Finding | None:
        """Search among the likeliest parts, then among more, then among all."""
        search, likely, files = self._search, suspects.likely(), suspects.files()
        is_long = sum(entry.tokens for entry in suspects.foldable()) > _FITS_ANY_MODEL
        may_be_size = is_long and fault in (Fault.UNEXPLAINED, Fault.OUTAGE, Fault.SETTINGS)
        first = suspects.by_doubt(files) if fault in (Fault.FILE, Fault.NO_VISION) else likely
        both = suspects.by_doubt([*likely, *files])
        for parts in [first, both] if len(both) > len(first) else [first]:
            if finding := await search.among(parts, may_be_size=may_be_size):
                return finding
        earlier, own = suspects.of_earlier_turns(), suspects.of_this_turn()
        if not earlier:
            return await search.among(own)
        if not await self._accepts_harmless([]):
            parts = suspects.by_doubt([*own, *earlier])
            if (finding := await search.among(parts, may_be_size=may_be_size)) is None:
                self.suspicion = None  # it takes neither prompt, so this one is not the reason
            return finding
        if finding := await search.among(own, may_be_size=may_be_size):
            return finding
        if may_be_size and await search.accepts(earlier):  # each is taken without the other
            return Finding([], too_much=not await search.accepts([]))
        return None

    async def _accepts_harmless(self, without: list[Part]) -> bool:
        try:
            return await self._search.accepts(without, [_HARMLESS_PROMPT])
        except (AgentError, AgentRunError):
            raise
        except Exception:  # a guard may object to a prompt that is off its topic
            return False
