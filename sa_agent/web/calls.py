"""What has become of a tool call, wherever the conversation keeps that; no I/O."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ..state import notices
from ..state.approval import StoredApproval, same_call
from ..state.deferred import StoredDeferred
from ..state.document import Document
from ..state.encoding import checked_json, read_time
from ..state.entry import Entry
from ..state.message import ToolCall
from . import problems
from .exchanges import Call, call_id
from .options import Options


@dataclass(frozen=True)
class Calls:
    document: Document
    now: datetime
    options: Options
    #: Gives the results and notices that come after a ``seq``.
    outcomes_after: Callable[[int], Sequence[Entry]]

    def of(self, response: Entry, results: Sequence[Entry], *, is_open: bool) -> Iterator[Call]:
        """``is_open`` is whether the calls that have no result may yet get one in this turn."""
        by_id = {result.tool_call_id: result for result in results}
        for position, asked in enumerate(response.function_calls):
            call = Call(call_id(response.seq, position), asked.name, asked.args)
            result = by_id.get(asked.id)
            call.is_late = result is not None and notices.promises_outcome(result)
            if result and not call.is_late:
                self._end(call, result)
            elif not self._wait_or_end(call, asked, response, result) and (result or not is_open):
                call.state, call.output = "failed", problems.NOT_RUN
            if self.options.hides(call.name):
                call.args, call.output = {}, None if call.state == "done" else call.output
            yield call

    def _wait_or_end(
        self, call: Call, asked: ToolCall, response: Entry, promise: Entry | None
    ) -> bool:
        """False if nothing is known of it. A ``promise`` closed its turn while it waited."""
        later = [
            (record, entry)
            for entry in (self.outcomes_after(promise.seq) if promise else ())
            if (record := _record(entry)).get("name") == asked.name
        ]
        if ended := next((entry for record, entry in later if _is_for(record, asked)), None):
            self._end(call, ended)
        elif held := self._deferred(asked, response, is_late=promise is not None):
            is_clients = call.name in self.options.client_tools
            call.state, call.deferred_id = "client" if is_clients else "deferred", held.id
            if held.approval:
                call.approval_id, call.approved = held.approval["id"], True
        elif request := next((r for r in self.document.approvals if r.covers(asked)), None):
            self._wait(call, request)
        else:  # it repeated a call that waited, with other arguments
            then = (
                entry
                for record, entry in later
                if promise and read_time(record["requested_at"]) <= promise.created_at
            )
            if (ended := next(then, None)) is None:
                return False
            self._end(call, ended)
        return True

    def _deferred(
        self, asked: ToolCall, response: Entry, *, is_late: bool
    ) -> StoredDeferred | None:
        for held in self.document.deferred:
            is_approved_late = is_late and held.approval and _is_for(held.approval, asked)
            if is_approved_late or (held.seq, held.call.id) == (response.seq, asked.id):
                return held
        return None

    def _wait(self, call: Call, request: StoredApproval) -> None:
        call.approval_id = request.approval.id
        if request.is_expired(self.now):
            call.state, call.output = "failed", problems.EXPIRED
        elif request.decision:
            call.approved = request.is_approved
        else:
            # With `unique_by`, or after a new preview, what waits may not be what this call asked.
            call.state, call.approval, call.args = "approval", request.approval, request.args

    def _end(self, call: Call, result: Entry) -> None:
        approval = _record(result, "approval")
        outcome, status = result.marks.get("outcome", result.outcome), approval.get("status")
        call.approval_id = approval.get("id")
        call.approved = {"approved": True, "denied": False}.get(status or "")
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


def _record(entry: Entry, *kinds: str) -> dict[str, Any]:
    """Of the wait that it ends. ``add()`` lets an app write anything under these keys."""
    records = (entry.metadata.get(kind) for kind in kinds or ("approval", "deferred"))
    return next((record for record in records if entry.key and isinstance(record, dict)), {})


def _is_for(record: dict[str, Any], call: ToolCall) -> bool:
    args = record.get("asked_args", record.get("args", {}))
    return same_call(replace(call, name=record["name"], args=args), call)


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
