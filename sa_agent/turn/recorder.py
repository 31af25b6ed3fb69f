"""Turning the steps of a Pydantic AI run into stored entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
)

from ..core.lease import Lease
from ..state import model_messages
from ..state.encoding import clean_text
from ..state.entry import Entry, note
from ..state.message import Usage
from ..state.turn_state import TurnState
from . import additions, compat
from .approved_calls import settle_refused
from .repairs import clean_response
from .reporter import Reporter


class Recorder:
    """A response joins the state at once. The next save, before any tool runs, writes it."""

    def __init__(
        self,
        lease: Lease,
        reporter: Reporter,
        on_accepted: Callable[[TurnState], None],
        plain_text: bool,
    ) -> None:
        self._plain_text = plain_text
        self._lease = lease
        self._reporter = reporter
        self._on_accepted = on_accepted
        # The cost of responses that are not kept goes on the next one that is.
        self._unrecorded = Usage()
        # An answer that the app's capabilities have yet to let through.
        self._held: Entry | None = None

    def pay(self, paid: Sequence[Usage]) -> None:
        self._lease.state.document.pay(paid)
        self._unrecorded = sum(paid, self._unrecorded)

    def response(
        self,
        response: ModelResponse,
        enqueued: Sequence[ModelMessage] = (),
        records: Sequence[ModelRequestPart] = (),
    ) -> bool:
        """Take a response, with what was added to its request. False if it is blank."""
        state = self._lease.state
        self._on_accepted(state)
        self.enqueued(enqueued)
        if all(_says_nothing(part) for part in response.parts):
            return False
        self._held = model_messages.from_response(response, records)
        if self._held.function_calls or not self._lease.spec.config.capabilities:
            self._keep_held()
        return True

    def _keep_held(self) -> None:
        if self._held:
            self._lease.state.add(replace(self._held, usage=self._unrecorded))
        self._held, self._unrecorded = None, Usage()

    def partial(self, response: ModelResponse, marks: dict[str, Any]) -> bool:
        """Keep the text of a response that was cancelled; half a call or thought is no use."""
        parts = [TextPart(part.content) for part in response.parts if isinstance(part, TextPart)]
        if all(map(_says_nothing, parts)):
            return False
        cut = ModelResponse(parts, model_name=response.model_name)
        cut = replace(cut, provider_name=response.provider_name, provider_url=response.provider_url)
        entry = model_messages.from_response(clean_response(cut))
        self._held = replace(entry, metadata={"interrupted": True}, marks=marks)
        self._keep_held()
        return True

    async def request(self, request: ModelRequest, enqueued: Sequence[ModelMessage]) -> None:
        """Save what follows a response, before it is sent."""
        lease = self._lease
        if self._held:
            if any(map(_is_rejection, request.parts)):
                self._held = None
                return
            self._keep_held()
        from_queue = {id(part) for message in enqueued for part in message.parts}
        parts = [p for p in request.parts if id(p) not in from_queue and self._is_new(p)]
        if parts or lease.state.turn.approval:
            await lease.save(lambda draft: self._add_parts(parts, draft))
        state = lease.state
        if state.calls() and not any(id(part) in from_queue for part in request.parts):
            # Send the results as stored, so that this request and later ones agree to the byte.
            tail = state.entries[-len(state.since_response()) - 1 :]
            compat.send_instead(request, model_messages.to_messages(tail)[-1])
        if entries := additions.to_entries(enqueued):
            await lease.save(lambda draft: list(map(draft.add, entries)))
        await self._reporter.catch_up(lease.state.entries)

    def end(self, output: Any, last: ModelMessage | None, enqueued: Sequence[ModelMessage]) -> None:
        """The run has ended, or paused, with no objection from a capability."""
        held, state = self._held, self._lease.state
        if held and self._plain_text and isinstance(output, str) and output != held.text:
            # A capability rewrote it, perhaps to keep a secret.
            body = {name: held.body[name] for name in held.body.keys() & {"finish_reason"}}
            self._held = Entry("assistant", clean_text(output), model=held.model, body=body)
        if self._held:
            self._keep_held()
        if isinstance(last, ModelRequest):
            self._add_parts([part for part in last.parts if self._is_new(part)], state)
        self.enqueued(enqueued)

    def enqueued(self, messages: Sequence[ModelMessage]) -> None:
        state = self._lease.state
        for entry in additions.to_entries(messages):
            # Nothing but results may come between a response's calls and the next response.
            in_the_way = entry.role != "system" and state.unanswered()
            if not in_the_way or entry.text.strip():
                state.add(note(entry.text) if in_the_way else entry)

    def _is_new(self, part: ModelRequestPart) -> bool:
        if isinstance(part, ToolReturnPart):
            return part.tool_call_id in self._lease.state.open_calls()
        return not additions.is_record(part)

    def _add_parts(self, parts: Sequence[ModelRequestPart], state: TurnState) -> None:
        """Add what Pydantic AI said itself, such as what was wrong with a call's arguments."""
        calls = self._lease.state.open_calls()
        for part in parts:
            if isinstance(part, ToolReturnPart):
                settle_refused(state, calls[part.tool_call_id], part, self._lease.label)
            else:
                state.add(model_messages.from_parts("system", [part]))


def _says_nothing(part: object) -> bool:
    return isinstance(part, ThinkingPart) or (
        isinstance(part, TextPart) and not part.content.strip()
    )


def _is_rejection(part: ModelRequestPart) -> bool:
    """Whether the app's code raised ``ModelRetry``, as opposed to an answer of the wrong shape."""
    retry = getattr(part, "retry", None)
    return retry is not None and retry.cause == "model_retry"
