"""What we tell the model, in our own words, of calls that waited or were not run."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from .approval import StoredApproval
from .encoding import dumps
from .entry import Entry, answer, note
from .message import ToolCall

NOT_RUN = "Not run: the conversation moved on first."
UNKNOWN = "Interrupted while it ran: the outcome is unknown."
WAITING = "Not run yet: it waits for a person's approval. You will be told the outcome."
REPEATED = "Not run: the same call was just made, and one approval covers it."
EXPIRED = "Not run: it needed a person's approval, and the request expired."
FORBIDDEN = "Not run: the one who asked may not use this tool."
FINISHED = "Not run again: this tool has already run for this prompt. Answer from that result."
STARTED = "Started: its result will come later, and you will be told. Do not make it again."
CANCELLED = "Started, and then cancelled: no result will come."
UNDONE = "One try of it was undone in the database, but anything else that it did may stand."

_NOTICE = "[Notice from the application]"
# The call's arguments come first, and a string among them may hold the same words.
_BEFORE_RESULT = re.compile(r'(?:[^"]|"(?:[^"\\]++|\\.)*+")*?Its (?:result|outcome), as data: ')


def waiting(request: StoredApproval, call: ToolCall) -> Entry:
    text = WAITING
    if request.unique_by is not None or request.model_args is not None:
        waits = replace(request.call, args=request.approval.args)
        text += f" What waits is {written(waits)}, and a new call does not change it."
    return answer(call, _if_tried(request, text), "skipped").marked(awaits=request.id)


def _if_tried(request: StoredApproval, text: str) -> str:
    return f"{text} {UNDONE}" if request.approval.tried else text


def started(call: ToolCall, id: str) -> Entry:
    return answer(call, STARTED, "skipped").marked(ran=1, awaits=id)


def only_closes(entry: Entry) -> bool:
    """Whether it stands in for a result, because its turn was closed without one."""
    texts = (WAITING, STARTED, UNKNOWN, NOT_RUN, CANCELLED)
    return entry.outcome in ("skipped", "interrupted") and entry.text.startswith(texts)


def promises_outcome(entry: Entry) -> bool:
    """Whether it stands in for a result that a later message is to bring."""
    is_unmarked = entry.outcome == "skipped" and entry.text.startswith(WAITING)
    return "awaits" in entry.marks or is_unmarked


def denial(request: StoredApproval, call: ToolCall) -> Entry:
    reason = request.decision and request.decision.reason
    text = f"A person denied this call: {reason}" if reason else "A person denied this call."
    return answer(call, _if_tried(request, text), "denied")


def expiry(request: StoredApproval, call: ToolCall) -> Entry:
    return answer(call, _if_tried(request, EXPIRED), "denied")


def other_arguments(call: ToolCall, args: dict[str, Any]) -> Entry:
    return note(f"{_NOTICE} The call {written(call)} was approved only {_instead(call, args)}.")


def late_outcome(record: dict[str, Any], result: Entry) -> Entry:
    """A result may only follow its call directly, and the conversation has moved on from that."""
    call = ToolCall("", record["name"], record.get("asked_args", record["args"]))
    decided = record["status"] + (
        f" {_instead(call, record['args'])}" if "asked_args" in record else ""
    )
    return _notice(call, f"waited for approval, was {decided}. {_told(result)}", result)


def late_expiry(request: StoredApproval) -> Entry:
    fate = UNDONE if request.approval.tried else "It was not run."
    return _notice(request.call, f"waited for approval until the request expired. {fate}")


def late_result(call: ToolCall, result: Entry) -> Entry:
    return _notice(call, f"you were waiting for, has ended. {_told(result)}", result)


def ran_anyway(call: ToolCall, result: Entry) -> Entry:
    why = "you made for an answer that was then discarded, was not undone"
    notice = _notice(call, f"{why}. {_told(result)}", result)
    return replace(notice, marks={**_of_a_copy(notice), "copy_of": result.seq, "ran": 1})


def told_again(outcome: Entry) -> Entry:
    """For the turn of an edit that replaces this outcome, and not its cause."""
    notice, record = outcome, outcome.metadata.get("approval", {})
    if outcome.role == "tool":
        notice = late_outcome({"args": {}, **record}, outcome)
    marks = {**_of_a_copy(notice), "copy_of": outcome.marks.get("copy_of", outcome.seq)}
    return replace(note(notice.text), name=notice.name, marks=marks)


def _of_a_copy(notice: Entry) -> dict[str, Any]:
    """The marks, less those that would count twice."""
    return notice.unmarked("changes").marks


def _notice(call: ToolCall, text: str, result: Entry | None = None) -> Entry:
    entry = replace(note(f"{_NOTICE} The call {written(call)}, which {text}"), name=call.name)
    return entry.marked(**result.marks, outcome=result.outcome) if result else entry


def _told(result: Entry) -> str:
    kind = "result" if result.succeeded else "outcome"
    return f"Do not make it again. Its {kind}, as data: {result.text}"


def result_in(notice: Entry) -> str:
    """What a notice of a late outcome quotes of the result."""
    found = _BEFORE_RESULT.match(notice.text)
    return notice.text[found.end() :] if found else notice.text


def _instead(call: ToolCall, args: dict[str, Any]) -> str:
    return f"with other arguments, as {written(replace(call, args=args))}"


def written(call: ToolCall) -> str:
    return f"{call.name}({dumps(call.args)})"
