"""A transcript to read. Whatever was stored goes inside code, where nothing is markup."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    FilePart,
    FileUrl,
    ThinkingPart,
    UploadedFile,
    UserPromptPart,
)

from ..state import model_messages
from ..state.entry import Entry
from .controls import spell_out


def write(entries: Sequence[Entry]) -> str:
    return "\n".join(f"{block}\n" for entry in entries for block in _blocks(entry))


def _blocks(entry: Entry) -> Iterator[str]:
    name = f" {_span(entry.name)}" if entry.name else ""
    yield f"## {entry.role.capitalize()}{name}, {entry.created_at:%Y-%m-%d %H:%M:%S} UTC"
    parts: Sequence[Any] = model_messages.to_messages([entry])[0].parts
    for part in parts:
        if isinstance(part, ThinkingPart) and part.content:
            yield from ("Reasoning:", _fenced(part.content))
    if entry.text:
        yield _fenced(entry.text)
    for at, part in enumerate(parts):
        if isinstance(part, BaseToolCallPart):
            yield from (f"Calls {_span(part.tool_name)}:", _fenced(part.args_as_json_str()))
        elif part.part_kind == "builtin-tool-return":
            yield from (f"Result of {_span(part.tool_name)}:", _fenced(part.model_response_str()))
        elif part.part_kind == "compaction" and part.content:
            yield from ("Summary:", _fenced(part.content))
        for item in _contents(part):
            if isinstance(item, FileUrl | BinaryContent | UploadedFile):
                yield f"Attachment: {_span(_described(item))}"
            elif isinstance(item, str) and at:  # the entry's text is only its first part's
                yield _fenced(item)


def _contents(part: Any) -> Sequence[Any]:
    if isinstance(part, BaseToolReturnPart):
        return part.files
    if isinstance(part, UserPromptPart | FilePart):
        return part.content if isinstance(part.content, list) else [part.content]
    return []


def _described(item: FileUrl | BinaryContent | UploadedFile) -> str:
    if isinstance(item, BinaryContent):
        return f"{item.media_type}, {len(item.data):,} bytes"
    return item.url if isinstance(item, FileUrl) else item.file_id


def _fenced(text: str) -> str:
    text = spell_out(text).removesuffix("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _span(text: str) -> str:
    return "`{}`".format(spell_out(text, also="\t\n`<>") or " ")
