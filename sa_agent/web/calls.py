"""What has become of a tool call, wherever the conversation keeps that; no I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Protocol

from ..state import notices
from ..state.approval import StoredApproval, same_call
from ..state.document import Document
from ..state.encoding import checked_json
from ..state.entry import Entry
from ..state.message import ToolCall
from . import problems
from .exchanges import Call, call_id
from .options import Options


class Outcomes(Protocol):
    def outcome(self, id: str) -> Entry | None:
        """The message that ended the wait with this id."""

    def notices_after(self, seq: int) -> Sequence[Entry]: ...

    def is_unsure(self, result: Entry) -> bool:
        """Whether a guard may yet change it."""


@dataclass(frozen=True)
class Calls:
    document: Document
    now: datetime
    options: Options
    outcomes: Outcomes

    def of(self, response: Entry, results: Sequence[Entry], *, is_open: bool) -> Iterator[Call]:
        """``is_open`` is whether the calls that have no result may yet get one in this turn."""
        by_id = {result.tool_call_id: result for result in results}
        for position, asked in enumerate(response.function_calls):
            call = Call(call_id(response.seq, position), asked.name, asked.args)
            result = by_id.get(asked.id)
            call.is_late = result is not None and notices.promises_outcome(result)
            if result and not call.is_late:
                self._end(call, result)
            elif id := self._awaited(asked, response, result):
                self._follow(call, id)
            elif result or not is_open:
                call.state, call.output = "failed", problems.NOT_RUN
            if self.options.hides(call.name):
                call.args, call.output = {}, None if call.state == "done" else call.output
            yield call

    def _awaited(self, asked: ToolCall, response: Entry, promise: Entry | None) -> str | None:
        """The id of its approval or deferral. A ``promise`` closed its turn while it waited."""
        if promise and "awaits" in promise.marks:
            return str(promise.marks["awaits"])
        if promise:  # of an approval, from a release that left no mark
            for later in self.outcomes.notices_after(promise.seq):
                if (record := _approval_in(later)) and _is_for(record, asked):
                    return later.key
        for held in self.document.deferred:
            if (held.seq, held.call.id) == (response.seq, asked.id):
                return held.id
        # An expired one may be there beside a new one for the same call.
        return next((r.id for r in reversed(self.document.approvals) if r.covers(asked)), None)

    def _follow(self, call: Call, id: str) -> None:
        if request := next((r for r in self.document.approvals if r.id == id), None):
            self._wait(call, request)
        elif held := next((d for d in self.document.deferred if d.id == id), None):
            is_clients = call.name in self.options.client_tools
            call.state, call.deferred_id = "client" if is_clients else "deferred", held.id
            if held.approval:
                call.approval_id, call.approved = held.approval["id"], True
                call.args = held.deferred.args
        elif outcome := self.outcomes.outcome(id):
            self._end(call, outcome)
        else:  # it was withdrawn, or its outcome has been removed
            call.state, call.output = "failed", problems.UNKNOWN

    def _wait(self, call: Call, request: StoredApproval) -> None:
        call.approval_id, call.args = request.approval.id, request.args
        if request.is_expired(self.now):
            call.state, call.output = "failed", problems.EXPIRED
        elif request.decision:
            call.approved = request.is_approved
        else:
            call.state, call.approval = "approval", request.approval

    def _end(self, call: Call, result: Entry) -> None:
        approval = _approval_in(result)
        outcome, status = result.marks.get("outcome", result.outcome), approval.get("status")
        # What was decided, which with `unique_by` or an edit is not what this call asked.
        call.approval_id, call.args = approval.get("id"), approval.get("args", call.args)
        call.approved = {"approved": True, "denied": False}.get(status or "")
        if self.outcomes.is_unsure(result):
            return
        if outcome == "success":
            call.state, call.output = "done", _value(result)
        elif status == "denied":
            call.state = "denied"
        else:
            why = {"skipped": problems.NOT_RUN, "interrupted": problems.UNKNOWN}
            call.state, call.output = "failed", why.get(str(outcome), problems.CALL_FAILED)
            if status == "expired":
                call.output = problems.EXPIRED
            elif "deferred" in result.metadata and call.name in self.options.client_tools:
                call.output = _value(result) if outcome == "failed" else call.output


def _approval_in(entry: Entry) -> dict[str, Any]:
    """``add()`` lets an app write anything in metadata, but gives no key."""
    record = entry.metadata.get("approval")
    return record if entry.key and isinstance(record, dict) else {}


def _is_for(record: dict[str, Any], call: ToolCall) -> bool:
    return same_call(replace(call, name=record["name"], args=record.get("args", {})), call)


def _value(result: Entry) -> Any:
    if result.role == "tool":
        ref = result.body["parts"][0].get("ref")
        text, is_json = result.text, isinstance(ref, dict) and "json" in ref
    else:
        text = notices.result_in(result)
        is_json = text.startswith(("{", "["))
    with suppress(ValueError, RecursionError):
        return checked_json(json.loads(text), "The result") if is_json else text
    return text
