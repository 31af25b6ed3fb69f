"""How a call meets the stored state: as a new turn, a continued one, or one already answered.

Each opening runs in the transaction that claims the conversation. It returns the reply if there
is nothing to run, and otherwise leaves the transcript with an open turn.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..core.protocols import Home
from ..errors import Cancelled, InputError
from ..state.approval import Decision, Request
from ..state.encoding import digest
from ..state.entry import Entry
from ..state.query import Query
from ..state.reply import Reply, reply_from
from ..state.turn_state import Transcript


class Opening(Protocol):
    def __call__(self, home: Home, transcript: Transcript, schema: Any) -> Reply[Any] | bool:
        """A reply; or True to run the open turn; or False if there is none to run."""


@dataclass(frozen=True)
class Prompted:
    entry: Entry
    key: str | None

    def __call__(self, home: Home, transcript: Transcript, schema: Any) -> Reply[Any] | bool:
        entry, turn = self.entry, transcript.document.turn
        prompt = digest(entry.text, entry.body, entry.files)
        if self.key is not None:
            found = home.select(transcript.document, Query(key=self.key, with_files=False))
            if any(seen.marks.get("prompt", prompt) != prompt for seen in found):
                raise InputError(
                    f"{home.label} has already used this key= for a different prompt. "
                    "Give each request a key of its own."
                )
            if turn and turn.key == self.key:
                return _continue(transcript, schema)
            if found and (outcome := self._again(home, transcript, found[-1].turn, schema)):
                return outcome
            entry = replace(entry, key=self.key, marks={"prompt": prompt})
        elif turn and turn.prompt == prompt:
            return _continue(transcript, schema)
        transcript.begin(prompt=prompt, key=self.key)
        transcript.add(entry)
        return True

    def _again(
        self, home: Home, transcript: Transcript, turn: int, schema: Any
    ) -> Reply[Any] | bool:
        """What became of the closed turn with this key. False if it is safe to start over."""
        entries = _turn_entries(home, transcript, turn)
        requests = [held for held in transcript.document.approvals if held.key == self.key]
        if decided := next((held for held in requests if held.decision), None):
            return _bring_outcome(transcript, decided)
        if requests or any("final" in entry.marks for entry in entries):
            return reply_from(entries, [held.approval for held in requests], schema)
        if any(entry.tool_calls for entry in entries):
            raise Cancelled(
                f"The turn of {home.label} with this key= was closed after it called tools and "
                "before it answered. Read messages(), then ask again with a new key."
            )
        return False


def resumed(home: Home, transcript: Transcript, schema: Any) -> Reply[Any] | bool:
    turn = transcript.document.turn
    if turn and not turn.paused:
        return True
    if decided := next((held for held in transcript.document.approvals if held.decision), None):
        return _bring_outcome(transcript, decided)
    return _continue(transcript, schema) if turn else False


@dataclass(frozen=True)
class Decided:
    id: str
    decision: Decision

    def __call__(self, home: Home, transcript: Transcript, schema: Any) -> Reply[Any] | bool:
        document = transcript.document
        request = next((held for held in document.approvals if held.approval.id == self.id), None)
        if request is not None:
            if request.decision is None:
                transcript.update(request := replace(request, decision=self.decision))
                name = "approve" if self.decision.status == "approved" else "deny"
                document.log("command", name, request.approval.name, approval=request.record())
            self._check_agrees(home, request.record())
            return _bring_outcome(transcript, request)
        found = home.select(document, Query(key=self.id)) if self.id.isalnum() else []
        if not found or "approval" not in found[-1].metadata:
            raise InputError(f"{home.label} has no approval {self.id!r}. See pending().")
        self._check_agrees(home, found[-1].metadata["approval"])
        turn = found[-1].turn
        if document.turn and document.turn.seq == turn:
            return _continue(transcript, schema)
        return reply_from(_turn_entries(home, transcript, turn), transcript.pending(turn), schema)

    def _check_agrees(self, home: Home, record: dict[str, Any]) -> None:
        if record["status"] != self.decision.status:
            by = f" by {record['by']}" if record["by"] else ""
            raise InputError(
                f"The call {record['name']} of {home.label} was already {record['status']}{by} "
                f"at {record['decided_at']}."
            )


def _continue(transcript: Transcript, schema: Any) -> Reply[Any] | bool:
    if transcript.turn.paused:
        return reply_from(transcript.entries, transcript.pending(transcript.turn.seq), schema)
    return True


def _bring_outcome(transcript: Transcript, request: Request) -> bool:
    """Run a decided call where it was asked, or in a turn of its own if that one is closed."""
    turn = transcript.document.turn
    if turn and any(request.covers(call) for call in transcript.unanswered()):
        transcript.document.turn = replace(turn, paused=False)
    elif not (turn and turn.approval == request.approval.id):
        transcript.begin(key=request.key, approval=request.approval.id)
    return True


def _turn_entries(home: Home, transcript: Transcript, turn: int) -> list[Entry]:
    return home.select(transcript.document, Query(turn=turn, after=turn - 1, with_files=False))
