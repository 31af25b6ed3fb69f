"""The protocol of Vercel's AI SDK, versions 6 and 7: useChat's requests, messages and chunks."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field
from pydantic_ai.ui.vercel_ai import VercelAIEventStream
from pydantic_ai.ui.vercel_ai import response_types as chunks
from pydantic_ai.ui.vercel_ai.response_types import BaseChunk
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from ..state.encoding import dumps
from . import asks, problems
from .asks import Ask, Id, Said, Shape, Upload, Verdict, few, shaped
from .chat import Chat
from .deltas import CallNews, Delta, NewStep, Sent, Text
from .exchanges import Call, Exchange, Prompt, name_in
from .protocol import encoded, media_type_of
from .watching import Wanted, watch


class Vercel:
    def __init__(self, sdk_version: Literal[6, 7]) -> None:
        self._sdk_version = sdk_version

    def parse(self, body: Any) -> Ask:
        return _parse(shaped(_Body, body))

    def messages(self, exchanges: Sequence[Exchange]) -> list[Any]:
        return [message for exchange in exchanges for message in _messages(exchange)]

    def stream(
        self, chat: Chat, wanted: Sequence[Wanted], ask: Ask | None, *, rejoins: bool
    ) -> StreamingResponse:
        encoder: Any = VercelAIEventStream(sdk_version=self._sdk_version)
        stream = _Stream(can_discard=self._sdk_version >= 7, rejoins=rejoins)
        response: StreamingResponse = encoder.streaming_response(stream.chunks(chat, wanted))
        return response


# Requests.


class _Body(Shape):
    id: Id | int
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Id | None = None
    messages: list[Any] = Field(default_factory=list)
    #: In place of ``messages``, as the SDK's own guide has it.
    message: Any = None


class _Message(Shape):
    id: Id
    role: Literal["user", "assistant"]
    parts: list[dict[str, Any]] = Field(max_length=10_000)
    metadata: Any = None


class _Text(Shape):
    text: str


class _File(Shape):
    url: str
    media_type: str | None = None
    filename: str | None = None


class _Approval(Shape):
    id: Id
    approved: bool
    reason: str | None = None


class _Output(Shape):
    tool_call_id: Id
    output: Any = None
    error_text: str = ""


def _parse(body: _Body) -> Ask:
    chat_id, named = str(body.id), body.message_id
    listed = body.messages if body.message is None else [body.message]
    regenerates = body.trigger == "regenerate-message"
    if named and not regenerates:
        listed = [each for each in listed if isinstance(each, dict) and each.get("id") == named]
    if not listed and not regenerates:
        raise asks.invalid("The request has no message, or not the one that it names.")
    last = shaped(_Message, listed[-1], "message") if listed else None
    if last and last.role == "user":
        said = _said(last, "regenerate" if regenerates else "edit" if named else "send")
        reply = name_in(named or "") if regenerates else None
        if reply in (None, said.name):
            return Ask(chat_id, replace(said, was_stored=said.was_stored or reply is not None))
    if regenerates or last is None:
        return Ask(chat_id, within=name_in(named or ""), regenerates=True)
    return _answers(chat_id, last)


def _said(message: _Message, action: Literal["send", "edit", "regenerate"]) -> Said:
    texts, files = ([p for p in message.parts if p.get("type") == k] for k in ("text", "file"))
    given = [shaped(_File, part, "file") for part in few(files, asks.MOST_FILES, "files")]
    return Said(
        message.id,
        "\n\n".join(shaped(_Text, part, "message").text for part in texts),
        [Upload(file.url, file.media_type, file.filename) for file in given],
        action,
        asks.was_stored(message.metadata),
    )


def _answers(chat_id: str, message: _Message) -> Ask:
    """What we have sent of a call that has ended says ``providerExecuted``, and is no answer."""
    verdicts, results = [], []
    ended = [p for p in message.parts if p.get("state") in ("output-available", "output-error")]
    decided = [p for p in message.parts if p.get("state") == "approval-responded"]
    for part in few(decided, asks.MOST_ANSWERS, "decisions"):
        given = shaped(_Approval, part.get("approval"), "approval")
        verdicts.append(Verdict(given.id, given.approved, asks.reason(given.reason)))
    for part in few(
        [p for p in ended if not p.get("providerExecuted")], asks.MOST_ANSWERS, "results"
    ):
        call = shaped(_Output, part, "tool")
        error = call.error_text if part["state"] == "output-error" else None
        results.append(asks.result(call.tool_call_id, call.output, error))
    return Ask(chat_id, verdicts=verdicts, results=results, within=name_in(message.id))


# Stored messages.


def _messages(exchange: Exchange) -> Iterator[dict[str, Any]]:
    if prompt := exchange.prompt:
        parts = [*_prompt_parts(prompt)]
        yield {"id": prompt.id, "role": "user", "metadata": prompt.about, "parts": parts}
    # One that is still empty says why, and keeps its place for the stream.
    if exchange.steps or exchange.status != "done":
        parts = [*_reply_parts(exchange)]
        metadata = _metadata(exchange)
        yield {"id": exchange.reply_id, "role": "assistant", "metadata": metadata, "parts": parts}


def _metadata(exchange: Exchange) -> dict[str, Any]:
    permitted = [call.approval_id for call in exchange.calls if call.may_approve]
    return {**exchange.about, "status": exchange.status, "mayApprove": permitted}


def _prompt_parts(prompt: Prompt) -> Iterator[dict[str, Any]]:
    for file in prompt.files:
        kind = media_type_of(file)
        url = file.url or f"data:{kind};base64,{encoded(file)}"
        name = {"filename": file.name} if file.name else {}
        yield {"type": "file", "mediaType": kind, "url": url, **name}
    if prompt.text or not prompt.files:
        yield {"type": "text", "text": prompt.text}


def _reply_parts(exchange: Exchange) -> Iterator[dict[str, Any]]:
    for step in exchange.steps:
        yield {"type": "step-start"}
        yield from ({"type": kind, "text": text, "state": "done"} for kind, text in step.pieces)
        yield from map(_call_part, step.calls)


def _call_part(call: Call) -> dict[str, Any]:
    part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.args}
    approval = {"approval": {"id": call.approval_id, "approved": call.approved}}
    approved = approval if call.approved else {}
    by_state: dict[str, dict[str, Any]] = {
        "approval": {"state": "approval-requested", "approval": {"id": call.approval_id}},
        "done": {"state": "output-available", "output": call.output, **approved},
        "failed": {"state": "output-error", "errorText": str(call.output), **approved},
        "denied": {"state": "output-denied", **approval},
    }
    state = by_state.get(call.state, {"state": "input-available"})
    return {**part, "providerExecuted": call.state != "client", **state}


# Streams.


class _ResetStep(BaseChunk):
    type: Literal["reset-step"] = "reset-step"


class _OutputChunk(chunks.ToolOutputAvailableChunk):
    """Its ``output`` is there even if it is null."""

    def encode(self, sdk_version: int) -> str:
        return dumps({**self.model_dump(by_alias=True, exclude_none=True), "output": self.output})


class _Stream:
    """The chunks of one response. Unless it ``rejoins``, its client puts them in one message."""

    def __init__(self, *, can_discard: bool, rejoins: bool) -> None:
        self._can_discard = can_discard
        self._rejoins = rejoins
        self._ids = map(str, itertools.count())
        #: The kind and the id of the text that is open.
        self._open: tuple[str, str] | None = None
        self._in_step = False
        #: The id of the message that is being written, and of the calls that we have put there.
        self._message: str | None = None
        self._calls: set[str] = set()

    async def chunks(self, chat: Chat, wanted: Sequence[Wanted]) -> AsyncIterator[BaseChunk]:
        exchange: Exchange | None = None
        try:
            for each in wanted:
                sent, told = Sent(each.known, each.answered), None
                async with aclosing(watch(chat, each)) as readings:
                    async for exchange in readings:
                        for chunk in self._news(exchange, sent, told):
                            yield chunk
                        told = _metadata(exchange)
                for chunk in self._end_step():
                    yield chunk
            if exchange and exchange.status == "failed":
                raise HTTPException(502, problems.FAILED)
            yield chunks.FinishChunk(finish_reason=_finish_reason(exchange))
        except Exception as error:
            for chunk in self._end_step():
                yield chunk
            yield chunks.ErrorChunk(error_text=str(problems.as_refusal(error, chat.label).detail))
        yield chunks.DoneChunk()

    def _news(self, exchange: Exchange, sent: Sent, told: Any) -> Iterator[BaseChunk]:
        metadata = _metadata(exchange)
        if told is None and (self._rejoins or not self._message):
            self._message, told = exchange.reply_id, metadata
            yield chunks.StartChunk(message_id=exchange.reply_id, message_metadata=metadata)
        for delta in sent.deltas(exchange):
            yield from self._of(delta, exchange)
        if metadata != told:
            yield chunks.MessageMetadataChunk(message_metadata=metadata)

    def _of(self, delta: Delta, exchange: Exchange) -> Iterator[BaseChunk]:
        if isinstance(delta, Text):
            yield from self._text(delta)
            return
        yield from self._end_text()
        if isinstance(delta, NewStep):
            yield from self._end_step()
            self._in_step = True
            yield chunks.StartStepChunk()
        elif isinstance(delta, CallNews):
            self._calls |= {delta.call.id} if delta.is_new else set()
            if delta.call.id in self._calls or exchange.reply_id == self._message:  # else another's
                yield from _call_chunks(delta, is_ours=delta.call.id in self._calls)
        elif self._can_discard:
            yield _ResetStep()
        elif exchange.status not in ("stopped", "failed"):  # to go on would show both tries as one
            raise HTTPException(409, problems.RESTARTED)

    def _text(self, delta: Text) -> Iterator[BaseChunk]:
        is_text = delta.kind == "text"
        if self._open is None or self._open[0] != delta.kind:
            yield from self._end_text()
            self._open = delta.kind, next(self._ids)
            yield (chunks.TextStartChunk if is_text else chunks.ReasoningStartChunk)(
                id=self._open[1]
            )
        kind = chunks.TextDeltaChunk if is_text else chunks.ReasoningDeltaChunk
        yield kind(id=self._open[1], delta=delta.text)

    def _end_text(self) -> Iterator[BaseChunk]:
        if self._open:
            (kind, id), self._open = self._open, None
            yield (chunks.TextEndChunk if kind == "text" else chunks.ReasoningEndChunk)(id=id)

    def _end_step(self) -> Iterator[BaseChunk]:
        yield from self._end_text()
        if self._in_step:
            self._in_step = False
            yield chunks.FinishStepChunk()


def _call_chunks(news: CallNews, *, is_ours: bool) -> Iterator[BaseChunk]:
    """``providerExecuted`` keeps ``onToolCall`` from running any call but one that waits for it."""
    call, id = news.call, news.call.id
    # The client looks for an input only in its last step, and shows the call twice if it is not.
    if news.is_new or call.state in ("client", "deferred") or (is_ours and call.approval):
        yield chunks.ToolInputAvailableChunk(
            tool_call_id=id,
            tool_name=call.name,
            input=call.args,
            provider_executed=call.state != "client",
        )
    if call.approval_id and (call.state == "approval" or (news.is_new and call.state == "denied")):
        yield chunks.ToolApprovalRequestChunk(approval_id=call.approval_id, tool_call_id=id)
    if call.state == "done":
        yield _OutputChunk(tool_call_id=id, output=call.output, provider_executed=True)
    elif call.state == "failed":
        error = str(call.output)
        yield chunks.ToolOutputErrorChunk(tool_call_id=id, error_text=error, provider_executed=True)
    elif call.state == "denied":
        yield chunks.ToolOutputDeniedChunk(tool_call_id=id)


def _finish_reason(exchange: Exchange | None) -> chunks.FinishReason:
    if exchange is None or exchange.status == "stopped":
        return "other"
    return (
        "tool-calls" if exchange.status == "paused" else "length" if exchange.truncated else "stop"
    )
