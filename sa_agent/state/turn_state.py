"""The rules of an open turn: which calls lack answers, what they wait for, and how it closes."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from ..approval import Approval, Deferred
from ..change import Change
from . import notices
from .approval import StoredApproval, UniqueBy, same_call
from .audit import Preview
from .deferred import StoredDeferred
from .document import Document
from .encoding import digest, now
from .entry import Entry, answer
from .message import Summary, ToolCall
from .open_turn import OpenTurn
from .query import Query


@dataclass(slots=True)
class TurnState:
    """A document, with the entries of its open turn at hand."""

    document: Document
    entries: list[Entry]
    #: Those of the open turn that this one is to replace.
    displaced: list[Entry] = field(default_factory=list)
    #: An approval that had not expired by now is not treated as expired halfway through a turn.
    claimed_at: datetime = field(default_factory=now)
    #: By the id of a call of the latest response, until the pause files its approval.
    previews: dict[str, Preview] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Document, select: Callable[[Query], list[Entry]]) -> TurnState:
        def entries(turn: OpenTurn | None) -> list[Entry]:
            if turn is None:
                return []
            replacing = turn.replacing
            found = select(Query(turn=turn.seq, after=turn.seq - 1, superseded=bool(replacing)))
            return replacing.of_new_turn(found) if replacing else found

        replacing = document.turn.replacing if document.turn else None
        displaced = replacing.displaced if replacing else None
        return cls(document, entries(document.turn), entries(displaced))

    def copy(self) -> TurnState:
        return replace(self, document=self.document.copy(), entries=list(self.entries))

    def revert(self, earlier: TurnState) -> None:
        self.document, self.entries = earlier.document, earlier.entries

    @property
    def turn(self) -> OpenTurn:
        assert self.document.turn is not None
        return self.document.turn

    @property
    def actor(self) -> Any:
        """Who asked for the open turn."""
        if late := self._late:
            return (late.approval if isinstance(late, StoredApproval) else late.deferred).actor
        return self.entries[0].actor if self.entries else None

    @property
    def begins_at(self) -> int:
        return self.turn.begins_at

    @property
    def staged(self) -> list[Entry]:
        """The entries of a replacement, which are stored as superseded until it is adopted."""
        replacing = self.turn.replacing
        return [entry for entry in self.entries if replacing and entry.seq >= replacing.first]

    @property
    def summary(self) -> Summary | None:
        """The document's, unless it covers what the open turn is to replace."""
        summary = self.document.summary
        return summary if summary and summary.last_seq < self.begins_at else None

    def begin(
        self, *, prompt: str | None = None, key: str | None = None, approval: str | None = None
    ) -> None:
        self.close()
        document = self.document
        for request in [held for held in document.approvals if held.is_expired(self.claimed_at)]:
            document.approvals.remove(request)
            record = request.expired().record()
            notice = notices.late_expiry(request).marked(asked=request.asked)
            document.append(replace(notice, key=request.id, metadata={"approval": record}))
        self.entries = []
        document.turn = OpenTurn(document.seq + 1, prompt=prompt, key=key, approval=approval)

    def add(self, entry: Entry) -> Entry:
        if entry.role == "assistant":
            self.document.turn = replace(self.turn, started=(), refused=False, early={})
            self.previews = {}
        # A prompt may have waited for its turn.
        entry = replace(entry, created_at=now(), superseded=self.turn.replacing is not None)
        stored = self.document.append(entry, self.turn.seq)
        if stored.superseded:  # the further stores hear of it only if it is kept
            self.document.changes.written.pop()
            stored = replace(stored, superseded=False)
        self.entries.append(stored)
        return stored

    def rewrite(self, entry: Entry) -> None:
        self.entries = [entry if held.seq == entry.seq else held for held in self.entries]
        replacing = self.document.turn and self.document.turn.replacing
        if replacing and entry.seq >= replacing.first:
            self.document.rewrite(replace(entry, superseded=True))
            self.document.changes.written.pop()
        else:
            self.document.rewrite(entry)

    # The calls of the latest response.

    def since_response(self) -> list[Entry]:
        """The entries that the model has not responded to."""
        responses = [at for at, entry in enumerate(self.entries) if entry.role == "assistant"]
        return self.entries[responses[-1] + 1 if responses else 0 :]

    @property
    def response(self) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.role == "assistant"), None)

    def calls(self) -> list[ToolCall]:
        return response.tool_calls if (response := self.response) else []

    def unanswered(self) -> list[ToolCall]:
        answered = {entry.tool_call_id for entry in self.since_response()}
        return [call for call in self.calls() if call.id not in answered]

    @property
    def _late(self) -> StoredApproval | StoredDeferred | None:
        """The call that was approved after its own turn had closed, if this turn is to run it."""
        waiting: list[StoredApproval | StoredDeferred]
        waiting = [*self.document.approvals, *self.document.deferred]
        return next((held for held in waiting if held.id == self.turn.approval), None)

    def open_calls(self) -> dict[str, ToolCall]:
        """The calls now being answered, by id: one whose approval came late, or the unanswered."""
        calls = [late.call] if (late := self._late) else self.unanswered()
        return {call.id: call for call in calls}

    def start(self, call: ToolCall) -> None:
        self.document.turn = replace(self.turn, started=(*self.turn.started, call.id))

    def unstart(self, call_id: str) -> None:
        """It began only to find that it needs approval."""
        started = tuple(id for id in self.turn.started if id != call_id)
        self.document.turn = replace(self.turn, started=started)

    def repeats_earlier(self, call: ToolCall) -> bool:
        """Whether the latest response already made this very call."""
        return next((c.id for c in self.calls() if same_call(c, call)), call.id) != call.id

    def idempotency_key(self, call: ToolCall, address: str) -> str:
        """The same for every attempt at one effect, even when the model is asked again."""
        if request := self.request_for(call) or self._late:
            return digest(request.id)
        repeats = 0
        asked: list[ToolCall] = []
        for entry in self.entries[: -len(self.since_response()) or None]:
            if entry.role == "assistant":
                asked = entry.tool_calls
            elif entry.succeeded or "deferred" in entry.metadata or "ran" in entry.marks:
                repeats += any(a.id == entry.tool_call_id and same_call(a, call) for a in asked)
        twins = [other.id for other in asked if same_call(other, call)]
        repeats += twins.index(call.id) if call.id in twins else 0
        # A turn that brings a late outcome has the key of the one that asked, and other effects.
        first, scope = self.entries[0], self.turn.key or self.turn.id
        if first.role != "user":
            scope = first.key or scope
        elif "replaces" in first.marks:  # and an edit may have the key of the prompt it replaces
            scope = digest(scope, first.marks["replaces"])
        return digest(address, scope, call.name, call.args, repeats)

    def result_id(self, call: ToolCall, idempotency_key: str) -> str:
        """What the call's id will be, if it is deferred."""
        request = self.request_for(call)
        return request.id if request else digest("result", idempotency_key)

    # Calls that wait.

    def request_for(self, call: ToolCall) -> StoredApproval | None:
        live = (held for held in self.document.approvals if not held.is_expired(self.claimed_at))
        # Those of the turns that an edit replaces are not the new turn's to take over.
        ours = (held for held in live if not self.begins_at <= held.asked < self.turn.seq)
        return next((held for held in ours if held.covers(call)), None)

    def deferred_for(self, call: ToolCall) -> StoredDeferred | None:
        late, response = self.turn.approval, self.response
        for held in self.document.deferred:
            is_ours = held.id == late or (response is not None and held.seq == response.seq)
            if is_ours and held.call.id == call.id:
                return held
        return None

    def actor_for(self, call: ToolCall) -> Any:
        """A call that repeats a waiting one is still for whoever asked first."""
        request = self.request_for(call)
        return request.approval.actor if request else self.actor

    def ask_approval(self, call: ToolCall, lifetime: timedelta | None, unique_by: UniqueBy) -> None:
        """File a request, or tie the one already filed for this call to this turn."""
        turn, response = self.turn, self.response
        if request := self.request_for(call):
            approval = replace(request.approval, call_id=call.id)
            request = replace(request, approval=approval, first_turn=request.asked)
            self.update(replace(request, turn=turn.seq, key=turn.key))
            return
        assert response is not None
        id, at = uuid.uuid4().hex, now()
        expires_at = at + lifetime if lifetime else None
        approval = Approval(id, call.name, call.args, at, call.id, self.actor, expires_at)
        if preview := self.previews.get(call.id):
            approval = replace(approval, changes=preview.changes)
        request = StoredApproval(approval, turn.seq, turn.key, response.seq, unique_by=unique_by)
        self.document.approvals.append(replace(request, preview=preview))

    def update(self, request: StoredApproval) -> None:
        self.document.approvals = [
            request if held.id == request.id else held for held in self.document.approvals
        ]

    def defer(self, call: ToolCall, id: str, wrote: Sequence[Change] = ()) -> Entry | None:
        """Its body has run, which spends its approval. Gives its result if that came first."""
        request, turn = self.request_for(call), self.turn
        args, actor = request.args if request else call.args, self.actor_for(call)
        seq = self.response.seq if self.response else request.seq if request else 0
        held = StoredDeferred(
            Deferred(id, call.name, args, now(), call.id, actor),
            request.asked if request and turn.approval else turn.seq,
            turn.key,
            seq,
            request.record() if request else None,
            list(wrote),
        )
        if request:
            self.document.approvals.remove(request)
        self.document.deferred.append(held)
        return self.settle(call, turn.early[id].entry(call)) if id in turn.early else None

    def settle(self, call: ToolCall, result: Entry) -> Entry:
        """Add the result of a call, which ends whatever it was waiting for."""
        if held := self.deferred_for(call):
            return self.deliver(held, result, None if self.turn.approval else call)
        request = self.request_for(call)
        if request is None or request.decision is None:
            return self.add(result)
        self.document.approvals.remove(request)
        record = {**request.record(), "outcome": result.outcome}
        if request.asked != self.turn.seq:
            result = result.marked(asked=request.asked)
        if self.turn.approval != request.id:
            return self._add_outcome(result, request.id, {"approval": record}, call)
        notice = notices.late_outcome(record, result).asked_by(request.approval.actor)
        return self._add_outcome(notice, request.id, {"approval": record})

    def deliver(self, held: StoredDeferred, result: Entry, call: ToolCall | None) -> Entry:
        """Add a deferred call's result: as the answer to ``call``, or else to begin this turn."""
        self.document.deferred.remove(held)
        metadata, result = held.metadata(str(result.outcome)), result.having_written(held.changes)
        if call is None:
            result = notices.late_result(held.call, result).asked_by(held.deferred.actor)
            result = result.marked(asked=held.turn)
        return self._add_outcome(result, held.id, metadata, call)

    def _add_outcome(
        self, entry: Entry, id: str, metadata: dict[str, Any], call: ToolCall | None = None
    ) -> Entry:
        if self.turn.approval == id:
            self.document.turn = replace(self.turn, approval=None)
        added = self.add(replace(entry, key=id, metadata=metadata))
        record = metadata.get("approval")
        ran_with = record.get("args") if record and record["status"] == "approved" else None
        if call and ran_with is not None and not same_call(call, replace(call, args=ran_with)):
            self.add(notices.other_arguments(call, ran_with))
        return added

    def settle_expired(self) -> None:
        """Answer the calls of this turn whose approvals have expired."""
        for request in list(self.document.approvals):
            is_due = request.turn == self.turn.seq and request.is_expired(self.claimed_at)
            calls = (
                c for c in self.unanswered() if not (self.request_for(c) or self.deferred_for(c))
            )
            if is_due and (call := next(filter(request.covers, calls), None)):
                self.document.approvals.remove(request)
                metadata = {"approval": request.expired().record()}
                self._add_outcome(notices.expiry(request, call), request.id, metadata)

    def waiting(self, turn: int) -> tuple[list[Approval], list[Deferred]]:
        """What the turn with this ``seq`` has asked for, and not got."""
        document = self.document
        requests = (held for held in document.approvals if held.is_pending(self.claimed_at))
        return (
            [held.approval for held in requests if held.turn == turn],
            [held.deferred for held in document.deferred if held.turn == turn],
        )

    # Ending without an answer.

    def close(self) -> None:
        """End the open turn, if there is one, so that what follows is a valid request."""
        self.abandon_replacement()
        if self.document.turn is not None:
            self._answer_all()
            self.document.turn = None

    def give_up(self) -> None:
        """`close`, but a replacement only makes way for the turn that it displaced."""
        if not self.abandon_replacement():
            self.document.changes.ended = self.turn.key if self.document.turn else None
            self.close()

    def cancel(self) -> None:
        """`give_up`, and expect no result for the turn's deferred calls."""
        for call in self.open_calls().values():
            if self.deferred_for(call):
                self.settle(call, answer(call, notices.CANCELLED, "interrupted"))
        self.give_up()

    def _answer_all(self) -> None:
        self.settle_expired()
        for call in self.unanswered():
            if held := self.deferred_for(call):
                self.add(notices.started(call, held.id))
            elif request := self.request_for(call):
                self.add(notices.waiting(request, call))
            elif call.id in self.turn.started:
                self.add(answer(call, notices.UNKNOWN, "interrupted"))
            else:
                self.add(answer(call, notices.NOT_RUN, "skipped"))

    def abandon_replacement(self) -> bool:
        """Go back to before ``regenerate()`` or ``edit()``, but for what their tools have done."""
        document = self.document
        if document.turn is None or (replacing := document.turn.replacing) is None:
            return False
        self._answer_all()
        new = self.staged
        effects = effects_of(new)
        document.turn, document.last_turn = replacing.displaced, replacing.last_turn
        self.entries, self.displaced = self.displaced, []
        if not effects:
            document.drop(replacing.first, max(document.seq, replacing.first))
            return True
        document.has_superseded = True
        document.changes.written += [replace(entry, superseded=True) for entry in new]
        self.close()
        for call, result in effects:
            document.append(notices.ran_anyway(call, result), document.last_turn or None)
        return True


def effects_of(entries: list[Entry]) -> list[tuple[ToolCall, Entry]]:
    """The calls that have run, or may have, each with its result."""
    effects, calls = [], dict[str | None, ToolCall]()
    for entry in entries:
        if entry.role == "assistant":
            calls = {call.id: call for call in entry.function_calls}
        elif entry.tool_call_id in calls and has_run(entry):
            effects.append((calls[entry.tool_call_id], entry))
    return effects


def has_run(entry: Entry) -> bool:
    """Whether this result or notice is of a tool that may have had an effect."""
    outcome = entry.marks.get("outcome", entry.outcome)
    return (
        outcome in ("success", "interrupted")
        or "deferred" in entry.metadata
        or "ran" in entry.marks
    )
