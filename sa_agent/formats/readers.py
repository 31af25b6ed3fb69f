"""One conversation of another tool, given to the reader that its shape calls for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..errors import StateError
from ..state.document import Document
from ..state.encoding import MAX_DEPTH, expect, reading, too_deep
from . import (
    chat,
    content,
    from_chatgpt,
    from_langchain,
    from_llmrb,
    from_openai,
    from_pydantic_ai,
    from_sharegpt,
    from_vercel,
    shapes,
)
from .assembly import assemble, place
from .source_message import NotRead, SourceMessage, kind_of, time

#: The more particular come first, since the last two take anything with a role or a type.
_READERS = (from_pydantic_ai, from_langchain, from_vercel, from_sharegpt, chat, from_openai)
#: Fields in which some source keeps what the model saw or said, and which no reader takes.
_CONTENT_FIELDS = (
    *("attachments", "audio", "blocks", "files", "images", "parts", "text"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"),
    *("function_call", "tool_calls", "toolCalls", "tool_outputs", "tool_results"),
)


@dataclass(frozen=True, slots=True)
class Converted:
    document: Document
    #: What did not come over as it was, as sentences.
    warnings: list[str]


def convert(data: Any, label: str, untimed: datetime) -> Converted:
    warnings: list[str] = []
    read = _read_llmrb if shapes.is_llmrb(data) else _read_list
    with reading(label):
        messages = (_read_chatgpt if shapes.is_chatgpt(data) else read)(data, label, warnings)
    document = assemble(messages, label, untimed)
    if any(said.unconverted for said in messages) and not document.messages:
        raise _unrecognised(label)
    return Converted(document, [*warnings, *_not_sent(document)])


def _not_sent(document: Document) -> Iterator[str]:
    found = [entry.metadata for entry in document.messages]
    kinds = Counter(kind_of(item) for one in found for item in _listed(one.get("unconverted")))
    if kinds:
        counts = ", ".join(f"{count} of {kind!r}" for kind, count in kinds.items())
        yield f'Kept in metadata["unconverted"], and not sent to the model: {counts}.'
    if names := [repr(key) for key in _CONTENT_FIELDS if any(one.get(key) for one in found)]:
        yield f"Fields kept as metadata, and not sent to the model: {', '.join(names)}."
    if names := [repr(e.name) for e in document.messages if e.metadata.get("unanswered")]:
        yield f"Calls without a result were closed, not run: {', '.join(names)}."
    if count := sum(e.role == "tool" and not e.tool_call_id for e in document.messages):
        yield f"Results without a call are sent as plain text: {count:,}."


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _each(
    items: Iterable[Any], label: str, read: Callable[[Any], list[SourceMessage]]
) -> list[SourceMessage]:
    messages = []
    for position, item in enumerate(items, 1):
        try:
            with reading(place(label, position)):
                found = read(item)
        except NotRead as cause:
            raise _unrecognised(label, f"at message {position}, {cause}") from None
        for said in found:
            said.position = position
        messages += found
    return messages


def _read_llmrb(state: dict[str, Any], label: str, warnings: list[str]) -> list[SourceMessage]:
    if state["schema_version"] != from_llmrb.SCHEMA_VERSION:
        raise StateError(
            f"The saved state of {label} is llm.rb's, with schema_version "
            f"{state['schema_version']!r:.20}, and sa_agent reads only "
            f"{from_llmrb.SCHEMA_VERSION}. Nothing was changed."
        )
    state = shapes.storable(state)
    warnings += _left_out(state, shapes.LLMRB_FIELDS)
    items, model = expect(state["messages"], list, "messages"), state.get("model")
    return _each(items, label, lambda item: from_llmrb.read(expect(item, dict, "a message"), model))


def _read_chatgpt(data: dict[str, Any], label: str, warnings: list[str]) -> list[SourceMessage]:
    data = shapes.storable(data)
    messages = _each(from_chatgpt.branch(data, warnings), label, from_chatgpt.read)
    return from_chatgpt.joined(data, messages)


def _read_list(data: Any, label: str, warnings: list[str]) -> list[SourceMessage]:
    opening = []
    if key := shapes.list_key(data):
        # Read as OpenAI's, llm.rb's calls would be lost.
        if "schema_version" in data or not isinstance(data[key], list):
            raise _unrecognised(label)
        used = {key, "id"} if key == "messages" else {key, "id", "conversation_id"}
        if isinstance(data.get("system"), str | list):
            opening, used = [content.system(shapes.storable(data["system"]))], {*used, "system"}
        warnings += _left_out(data, used)
        data = data[key]
    items = data if isinstance(data, list) and not shapes.is_pair(data) else [data]
    # A dump need not be in order, and both tools read their tables by id.
    if all(shapes.is_row(row) and isinstance(row.get("id"), int) for row in items):
        items = sorted(items, key=lambda row: row["id"])
    return [*opening, *_each(items, label, lambda item: _read_item(item, warnings))]


def _left_out(fields: dict[str, Any], used: set[str]) -> list[str]:
    names = ", ".join(repr(key) for key, value in fields.items() if value and key not in used)
    return [f"Fields beside the messages were left out: {names}."] if names else []


def _read_item(item: Any, warnings: list[str]) -> list[SourceMessage]:
    message, at = _from_row(item) if shapes.is_row(item) else (item, None)
    if shapes.is_pair(message):
        message = {"role": message[0], "content": message[1]}
    readers = _READERS if isinstance(message, dict) else ()
    if (reader := next((one for one in readers if one.recognises(message)), None)) is None:
        if too_deep(message, MAX_DEPTH):  # whether the parser has said so depends on the Python
            raise RecursionError
        raise NotRead("there is no role")
    found: list[SourceMessage] = reader.read(shapes.storable(message))
    advice = "Its instructions were left out. Give them in the instructions option."
    if reader is from_pydantic_ai and message.get("instructions") and advice not in warnings:
        warnings.append(advice)
    for said in found:
        said.at = said.at or at
    return found


def _from_row(row: dict[str, Any]) -> tuple[Any, datetime | None]:
    message = next(row[name] for name in shapes.PAYLOADS if name in row)
    if isinstance(message, str) and shapes.opens_as_json(message):
        message = shapes.parse(message)
    return message, time(row.get("created_at"))


def _unrecognised(label: str, cause: str = "") -> StateError:
    return StateError(
        f"There is no saved conversation in {label.rstrip(',')} in a format that sa_agent reads"
        f"{cause and f' ({cause})'}: it is not sa_agent's, llm.rb's, Pydantic AI's, OpenAI's, "
        "Anthropic's, LangChain's, Vercel AI's, ChatGPT's or ShareGPT's. Nothing was changed."
    )
