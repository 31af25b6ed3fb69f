"""One conversation of another tool, given to the reader that its shape calls for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..errors import StateError
from ..state.document import Document, reading
from ..state.encoding import MAX_DEPTH, expect, too_deep
from . import content, from_langchain, from_llmrb, from_openai, from_pydantic_ai, shapes
from .assembly import assemble
from .source_message import SourceMessage, time


@dataclass(frozen=True, slots=True)
class Converted:
    document: Document
    #: What did not come over as it was, as sentences.
    warnings: list[str]


def convert(data: Any, label: str, untimed: datetime) -> Converted:
    warnings: list[str] = []
    read = _read_llmrb if shapes.is_llmrb(data) else _read_list
    with reading(label):
        messages = list(read(data, label, warnings))
    document = assemble(messages, label, untimed)
    if messages and not document.messages:
        raise _unrecognised(label)
    kinds = Counter(
        content.kind_of(item)
        for entry in document.messages
        for item in _listed(entry.metadata.get("unconverted"))
    )
    if kinds:
        counts = ", ".join(f"{count} of {kind!r}" for kind, count in kinds.items())
        warnings.append(f'Kept in metadata["unconverted"], and not sent to the model: {counts}.')
    if names := [repr(e.name) for e in document.messages if e.metadata.get("unanswered")]:
        warnings.append(f"Calls without a result were closed, not run: {', '.join(names)}.")
    return Converted(document, warnings)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _read_llmrb(state: dict[str, Any], label: str, warnings: list[str]) -> Iterator[SourceMessage]:
    if state["schema_version"] != from_llmrb.SCHEMA_VERSION:
        raise StateError(
            f"The saved state of {label} is llm.rb's, with schema_version "
            f"{state['schema_version']!r:.20}, and sa_agent reads only "
            f"{from_llmrb.SCHEMA_VERSION}. Nothing was changed."
        )
    state = shapes.storable(state)
    warnings += _left_out(state, shapes.LLMRB_FIELDS)
    for position, message in enumerate(expect(state["messages"], list, "messages"), 1):
        with reading(f"{label}, message {position},"):
            found = from_llmrb.read(expect(message, dict, "a message"), state.get("model"))
        for said in found:
            said.position = position
            yield said


def _read_list(data: Any, label: str, warnings: list[str]) -> Iterator[SourceMessage]:
    if isinstance(data, dict) and "messages" in data:
        if "schema_version" in data:  # read as OpenAI's, llm.rb's calls would be lost
            raise _unrecognised(label)
        warnings += _left_out(data, {"messages", "id"})
        data = expect(data["messages"], list, "messages")
    items = data if isinstance(data, list) else [data]
    if items and not (shapes.is_row(items[0]) or _is_message(items[0])):
        if too_deep(data, MAX_DEPTH):  # whether the parser has said so depends on the Python
            raise RecursionError
        raise _unrecognised(label)
    # A dump need not be in order, and both tools read their tables by id.
    if all(shapes.is_row(row) and isinstance(row.get("id"), int) for row in items):
        items = sorted(items, key=lambda row: row["id"])
    instructed = False
    for position, item in enumerate(items, 1):
        with reading(f"{label}, message {position},"):
            message, at = _from_row(item) if shapes.is_row(item) else (item, None)
            message = shapes.storable(expect(message, dict, "a message"))
            found = _read(message)
        instructed |= from_pydantic_ai.recognises(message) and bool(message.get("instructions"))
        for said in found:
            said.position, said.at = position, said.at or at
            yield said
    if instructed:
        warnings.append("Its instructions were left out. Give them in the instructions option.")


def _left_out(fields: dict[str, Any], used: set[str]) -> list[str]:
    names = ", ".join(repr(key) for key, value in fields.items() if value and key not in used)
    return [f"Fields beside the messages were left out: {names}."] if names else []


def _from_row(row: dict[str, Any]) -> tuple[Any, datetime | None]:
    payload = next(row[name] for name in shapes.PAYLOADS if name in row)
    message = shapes.parse(payload) if isinstance(payload, str) else payload
    return message, time(row.get("created_at"))


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and (
        "role" in item or "type" in item or from_pydantic_ai.recognises(item)
    )


def _read(message: dict[str, Any]) -> list[SourceMessage]:
    if from_pydantic_ai.recognises(message):
        return from_pydantic_ai.read(message)
    if from_langchain.recognises(message):
        return from_langchain.read(message)
    if not _is_message(message):
        raise KeyError("role")
    return from_openai.read(message)


def _unrecognised(label: str) -> StateError:
    return StateError(
        f"There is no saved conversation in {label}: it is not sa_agent's, llm.rb's, Pydantic "
        "AI's, OpenAI's or LangChain's. Nothing was changed."
    )
