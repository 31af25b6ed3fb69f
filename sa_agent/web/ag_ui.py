"""The AG-UI protocol, version 1: a run's input, its messages and its events."""

from __future__ import annotations

import json
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, Literal

from ag_ui import core
from ag_ui.core import BaseEvent
from pydantic import Field
from pydantic_ai.ui.ag_ui import AGUIEventStream
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from ..state.encoding import digest, dumps
from ..state.message import Attachment
from . import asks, problems
from .asks import Ask, Id, Result, Said, Shape, Upload, Verdict, few, shaped
from .chat import Chat
from .deltas import CallNews, Delta, Discard, Sent, Text
from .exchanges import PREFIX, Call, Exchange
from .protocol import encoded, media_type_of
from .watching import Wanted, watch


class AgUi:
    def parse(self, body: Any) -> Ask:
        return _parse(shaped(_Body, body))

    def messages(self, exchanges: Sequence[Exchange]) -> list[Any]:
        messages = [message for exchange in exchanges for message in _messages(exchange)]
        if messages and messages[-1]["role"] == "user":  # or the next run would regenerate it
            messages.append({"id": exchanges[-1].reply_id, "role": "assistant", "content": ""})
        return messages

    def stream(
        self, chat: Chat, wanted: Sequence[Wanted], ask: Ask | None, *, rejoins: bool
    ) -> StreamingResponse:
        encoder: Any = AGUIEventStream()
        run = _Run(chat, ask or Ask(chat.id))
        response: StreamingResponse = encoder.streaming_response(run.events(wanted, rejoins))
        return response


# Requests.


class _Resume(Shape):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Payload(Shape):
    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str | None = None


class _Body(Shape):
    thread_id: Id
    run_id: Id
    messages: list[dict[str, Any]]
    resume: list[_Resume] | None = Field(default=None, max_length=asks.MOST_ANSWERS)


class _Source(Shape):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _Part(Shape):
    type: Literal["text", "image", "audio", "video", "document"]
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


class _Parts(Shape):
    content: list[_Part] = Field(max_length=1000)


class _User(Shape):
    id: Id
    content: Any
    metadata: Any = None


class _Tool(Shape):
    tool_call_id: Id
    content: Any = ""
    error: str | None = None


def _parse(body: _Body) -> Ask:
    spoken = [each for each in body.messages if each.get("role") in ("user", "assistant", "tool")]
    said = None
    if spoken and spoken[-1]["role"] == "user":
        said = _said(shaped(_User, spoken[-1], "message"), digest(body.run_id))
    # The client keeps a result beside its call, wherever that is. Those of ours have our ids.
    results = [m for m in spoken if m["role"] == "tool" and not str(m.get("id")).startswith(PREFIX)]
    return Ask(
        body.thread_id,
        said,
        [*map(_verdict, body.resume or ())],
        [*map(_result, results[-asks.MOST_ANSWERS :])],
        may_rejoin=True,
        run_id=body.run_id,
    )


def _said(user: _User, run: str) -> Said:
    text, files = user.content, []
    if not isinstance(text, str):
        parts = shaped(_Parts, {"content": user.content}, "message").content
        files = few([part for part in parts if part.type != "text"], asks.MOST_FILES, "files")
        text = "\n\n".join(part.text for part in parts if part.type == "text")
    return Said(user.id, text, [*map(_upload, files)], "guess", asks.was_stored(user.metadata), run)


def _upload(part: _Part) -> Upload:
    if (source := part.source) is None:
        raise asks.invalid("A file has no source.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    url = f"data:;base64,{source.value}" if source.type == "data" else source.value
    return Upload(url, source.mime_type, name if isinstance(name, str) else None)


def _verdict(resume: _Resume) -> Verdict:
    if resume.status == "cancelled":
        return Verdict(resume.interrupt_id, None)
    given = shaped(_Payload, resume.payload, "resume.payload")
    args = asks.data(given.edited_args, "editedArgs")
    return Verdict(resume.interrupt_id, given.approved, asks.reason(given.reason), args)


def _result(message: dict[str, Any]) -> Result:
    tool = shaped(_Tool, message, "tool")
    value = tool.content
    if isinstance(value, str) and value.startswith(("{", "[")):  # the protocol has only text
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return asks.result(tool.tool_call_id, value, tool.error or None)


# Stored messages.


def _messages(exchange: Exchange) -> Iterator[dict[str, Any]]:
    if prompt := exchange.prompt:
        text = [{"type": "text", "text": prompt.text}] if prompt.text else []
        content = [*text, *map(_file_part, prompt.files)] if prompt.files else prompt.text
        metadata = {**prompt.about, "status": exchange.status}
        yield {"id": prompt.id, "role": "user", "content": content, "metadata": metadata}
    for step in exchange.steps:
        thought, said = (
            "".join(text for kind, text in step.pieces if kind == wanted)
            for wanted in ("reasoning", "text")
        )
        if thought:
            yield {"id": _id(step.seq, "reasoning"), "role": "reasoning", "content": thought}
        fields = {
            "content": said,
            "toolCalls": [*map(_call, step.calls)],
            "metadata": exchange.about if exchange.about.get("seq") == step.seq else None,
        }
        if said or step.calls:
            given = {name: value for name, value in fields.items() if value}
            yield {"id": _id(step.seq, "text"), "role": "assistant", **given}
        yield from (_tool_message(call) for call in step.calls if call.has_ended)


def _id(seq: int, kind: str) -> str:
    return f"{PREFIX}{seq}-{kind}"


def _file_part(file: Attachment) -> dict[str, Any]:
    media_type = media_type_of(file)
    kind = media_type.partition("/")[0]
    source = (
        {"type": "url", "value": file.url} if file.url else {"type": "data", "value": encoded(file)}
    )
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {**source, "mimeType": media_type},
        **({"metadata": {"filename": file.name}} if file.name else {}),
    }


def _call(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": dumps(call.args)}
    return {"id": call.id, "type": "function", "function": function}


def _tool_message(call: Call) -> dict[str, Any]:
    output = "The tool call was denied." if call.state == "denied" else call.output
    content = output if isinstance(output, str) else dumps(output)
    message = {"id": f"{call.id}-result", "role": "tool", "toolCallId": call.id, "content": content}
    return message if call.state == "done" else {**message, "error": content}


# Streams.


class _Run:
    def __init__(self, chat: Chat, ask: Ask) -> None:
        self._chat = chat
        self._ids: dict[str, Any] = {"thread_id": chat.id, "run_id": ask.run_id or uuid.uuid4().hex}
        #: The calls for which the client has a result of its own.
        self._answered = {result.call_id for result in ask.results}
        #: Of the exchange that is being followed. None if the client may have any part of it.
        self._sent: Sent | None = None
        #: The text that is open.
        self._open: Text | None = None
        #: By name, the exchanges as the client has them.
        self._shown: dict[str, Exchange] = {}

    async def events(self, wanted: Sequence[Wanted], rejoins: bool) -> AsyncIterator[BaseEvent]:
        yield core.RunStartedEvent(**self._ids, protocol_version=core.PROTOCOL_VERSION)
        last: Exchange | None = None
        try:
            if rejoins and not wanted:
                yield await self._snapshot(None, ())
            for at, each in enumerate(wanted):
                self._sent = None if rejoins else Sent(each.known, each.answered)
                async with aclosing(watch(self._chat, each)) as readings:
                    async for last in readings:
                        for event in await self._news(last, wanted[at + 1 :]):
                            yield event
            for event in self._end_text():
                yield event
            if last and last.status == "failed":
                raise HTTPException(502, problems.FAILED)
            yield core.RunFinishedEvent(**self._ids, outcome=self._outcome(last))
        except Exception as error:
            refusal = problems.as_refusal(error, self._chat.label)
            yield core.RunErrorEvent(message=str(refusal.detail), code=str(refusal.status_code))

    async def _news(self, exchange: Exchange, later: Sequence[Wanted]) -> list[BaseEvent]:
        events: list[BaseEvent] = []
        deltas = [*self._sent.deltas(exchange)] if self._sent else [Discard()]
        if Discard() in deltas:  # only a snapshot can take text back
            stored = [step for step in exchange.steps if step.is_stored]
            events += self._end_text()
            events.append(await self._snapshot(replace(exchange, steps=stored), later))
            self._sent = Sent(stored[-1].seq if stored else 0)
            deltas = [*self._sent.deltas(exchange)]
        self._shown[exchange.name] = exchange
        return [*events, *(event for delta in deltas for event in self._of(delta))]

    async def _snapshot(self, current: Exchange | None, later: Sequence[Wanted]) -> BaseEvent:
        """Without the prompts that are still to come, since the client adds replies at the end."""
        skipped, exchanges = {each.name for each in later}, (await self._chat.page()).exchanges
        self._shown = {
            each.name: replace(current, prompt=each.prompt)
            if current and each.name == current.name
            else each
            for each in exchanges
            if each.name not in skipped
        }
        shown = [*self._shown.values()]
        messages = (
            [m for each in shown for m in _messages(each)] if current else AgUi().messages(shown)
        )
        return core.MessagesSnapshotEvent.model_validate({"messages": messages})

    def _of(self, delta: Delta) -> Iterator[BaseEvent]:
        if isinstance(delta, Text):
            yield from self._text(delta)
            return
        yield from self._end_text()
        if not isinstance(delta, CallNews):
            return
        call, id = delta.call, delta.call.id
        if delta.is_new:
            parent = _id(delta.seq, "text")
            yield core.ToolCallStartEvent(
                tool_call_id=id, tool_call_name=call.name, parent_message_id=parent
            )
            yield core.ToolCallArgsEvent(tool_call_id=id, delta=dumps(call.args))
            yield core.ToolCallEndEvent(tool_call_id=id)
        if call.has_ended and id not in self._answered:
            result = _tool_message(call)
            yield core.ToolCallResultEvent(
                message_id=result["id"], tool_call_id=id, content=result["content"], role="tool"
            )

    def _text(self, delta: Text) -> Iterator[BaseEvent]:
        id = _id(delta.seq, delta.kind)
        if self._open is None or _id(self._open.seq, self._open.kind) != id:
            yield from self._end_text()
            self._open = delta
            if delta.kind == "text":
                yield core.TextMessageStartEvent(message_id=id, role="assistant")
            else:
                yield core.ReasoningStartEvent(message_id=id)
                yield core.ReasoningMessageStartEvent(message_id=id, role="reasoning")
        if delta.kind == "text":
            yield core.TextMessageContentEvent(message_id=id, delta=delta.text)
        else:
            yield core.ReasoningMessageContentEvent(message_id=id, delta=delta.text)

    def _end_text(self) -> Iterator[BaseEvent]:
        if (text := self._open) is None:
            return
        self._open, id = None, _id(text.seq, text.kind)
        if text.kind == "text":
            yield core.TextMessageEndEvent(message_id=id)
        else:
            yield core.ReasoningMessageEndEvent(message_id=id)
            yield core.ReasoningEndEvent(message_id=id)

    def _outcome(self, last: Exchange | None) -> Any:
        """An interrupt blocks its client, so one who may not approve gets none, and can chat on."""
        calls = [call for exchange in self._shown.values() for call in exchange.calls]
        if asked := {call.approval_id: call for call in calls if call.may_approve}:
            return core.RunFinishedInterruptOutcome(interrupts=[*map(_interrupt, asked.values())])
        if last and last.status == "stopped":
            return core.RunFinishedCancelledOutcome()
        waiting = [call.id for call in calls if call.state == "client"]
        return core.RunFinishedSuccessOutcome(pending_tool_call_ids=waiting or None)


def _interrupt(call: Call) -> core.Interrupt:
    assert call.approval is not None
    expires_at = call.approval.expires_at
    return core.Interrupt(
        id=call.approval.id,
        reason="tool_call",
        message=f"Approve {call.name}?",
        tool_call_id=call.id,
        response_schema=_Payload.model_json_schema() | {"title": "Decision"},
        expires_at=expires_at.isoformat() if expires_at else None,
    )
