"""A conversation as one line of JSON Lines, in the shape of OpenAI's chat messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    FilePart,
    FileUrl,
    ImageUrl,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    ThinkingPart,
    ToolReturnPart,
    UserPromptPart,
)

from ..state import model_messages
from ..state.encoding import dumps, without_empty
from ..state.entry import Entry
from .controls import spell_out

_AUDIO = {"audio/mpeg": "mp3", "audio/wav": "wav"}
_URLS = {"audio-url": "audio_url", "video-url": "video_url"}

Json = dict[str, Any]


def write(entries: Sequence[Entry]) -> str:
    messages: list[Json] = []
    #: What a tool sent with its result, which must wait for the other calls' results.
    later: list[Json] = []
    for entry in entries:
        found = list(_messages(entry))
        if entry.tool_call_id is None:
            messages += later + found
            later = []
        else:
            messages.append(found[0])
            later += found[1:]
    return spell_out(dumps({"messages": messages + later})) + "\n"


def _messages(entry: Entry) -> Iterator[Json]:
    [message] = model_messages.to_messages([entry])
    name = without_empty({"name": entry.name})
    if isinstance(message, ModelResponse):
        yield {"role": "assistant", **name, **_response(message, entry.text)}
        return
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            text = part.model_response_str()
            output = _content([text, *part.files]) if part.files else text
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": output}
        elif isinstance(part, SystemPromptPart):
            yield {"role": "system", **name, "content": part.content}
        elif isinstance(part, UserPromptPart):
            yield {"role": "user", **name, "content": _content(part.content)}
        else:
            text = entry.text or str(getattr(part, "content", None) or _left_out(part.part_kind))
            yield {"role": "user", "content": text}


def _response(response: ModelResponse, text: str) -> Json:
    calls = [
        {
            "id": part.tool_call_id,
            "type": "function",
            "function": {"name": part.tool_name, "arguments": part.args_as_json_str()},
        }
        for part in response.tool_calls
    ]
    thoughts = [p.content for p in response.parts if isinstance(p, ThinkingPart) and p.content]
    files = [part.content for part in response.parts if isinstance(part, FilePart)]
    content = _content([text, *files]) if files else text or (None if calls else "")
    optional = {"reasoning_content": "\n\n".join(thoughts), "tool_calls": calls}
    return {"content": content, **without_empty(optional)}


def _content(content: str | Sequence[Any]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [_block(item) for item in content if item != "" and not isinstance(item, CachePoint)]


def _block(item: Any) -> Json:
    if isinstance(item, str | TextContent):
        return {"type": "text", "text": item if isinstance(item, str) else item.content}
    if isinstance(item, ImageUrl) or (isinstance(item, BinaryContent) and item.is_image):
        url = item.url if isinstance(item, ImageUrl) else item.data_uri
        detail = without_empty({"detail": (item.vendor_metadata or {}).get("detail")})
        return {"type": "image_url", "image_url": {"url": url, **detail}}
    if isinstance(item, BinaryContent):
        if format := _AUDIO.get(item.media_type):
            return {"type": "input_audio", "input_audio": {"data": item.base64, "format": format}}
        return {"type": "file", "file": {"file_data": item.data_uri}}
    if isinstance(item, FileUrl):
        kind = _URLS.get(getattr(item, "kind", ""))
        key = "url" if kind else "file_url"
        return {"type": kind or "file", kind or "file": {key: item.url}}
    if item.kind == "uploaded-file":
        return {"type": "file", "file": {"file_id": item.file_id}}
    return {"type": "text", "text": _left_out(item.kind)}


def _left_out(kind: str) -> str:
    return f"[{kind} not exported]"
