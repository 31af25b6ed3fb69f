"""A message's content: text, or the blocks that OpenAI's APIs and LangChain write."""

from __future__ import annotations

import base64
import mimetypes
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.messages import (
    AudioUrl,
    BinaryContent,
    DocumentUrl,
    FilePart,
    ImageUrl,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    UserPromptPart,
    VideoUrl,
)

from ..state.encoding import expect
from .source_message import SourceMessage, optional_text

_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA: dict[str, Any] = {
    **dict.fromkeys(("image", "image_url", "input_image"), ImageUrl),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), AudioUrl),
    **dict.fromkeys(("video", "video_url"), VideoUrl),
    **dict.fromkeys(("file", "input_file", "document"), DocumentUrl),
}
_PLACES = ("url", "image_url", "file_url", "file_data", "base64", "data")
_AUDIO = {"mp3": "audio/mpeg", "wav": "audio/wav"}


def blocks(content: Any) -> list[Any]:
    if content is None:
        return []
    if isinstance(content, list):
        return [expect(block, str | dict, "a part of the content") for block in content]
    return [expect(content, str | dict, "the content")]


def kind_of(block: Any) -> str:
    """What the source calls a block or an item."""
    keys = ("type", "part_kind", "__llm_kind__") if isinstance(block, dict) else ()
    return next((str(block[key])[:40] for key in keys if block.get(key)), "content")


def prompt(content: Any) -> SourceMessage:
    said = SourceMessage("user")
    said.parts = [UserPromptPart(items(content, said))]
    return said


def system(content: Any) -> SourceMessage:
    said = SourceMessage("system")
    texts = []
    for block in blocks(content):
        if (text := _text(block, said)) is None:
            said.unconverted.append(block)
        elif text.strip():
            texts.append(text)
    said.parts = [SystemPromptPart("\n\n".join(texts))] if texts else []
    return said


def items(content: Any, said: SourceMessage) -> Any:
    """What a user or a tool gave: text, or a list of texts and attachments."""
    if isinstance(content, str):
        return content
    found: list[Any] = []
    for block in blocks(content):
        if (text := _text(block, said)) is not None:
            found += [text] if text.strip() else []
        elif attachment := _attachment(block):
            found.append(attachment)
        else:
            said.unconverted.append(block)
            found.append(f"[{kind_of(block)} not imported]")
    return "\n\n".join(found) if all(isinstance(item, str) for item in found) else found


def is_blocks(value: Any) -> bool:
    """Whether a tool's result is content, as opposed to data that happens to be a list."""
    return (
        isinstance(value, list)
        and any(isinstance(block, dict) for block in value)
        and all(isinstance(b, str) or kind_of(b) in _TEXTS.keys() | _MEDIA for b in value)
        and all(isinstance(b, str) or kind_of(b) != "text" or "text" in b for b in value)
    )


def reply(content: Any, reasoning: Any = None) -> SourceMessage:
    said = SourceMessage("assistant")
    if thought := optional_text(reasoning, "the reasoning"):
        said.parts.append(ThinkingPart(thought))
    for block in blocks(content):
        if (text := _text(block, said)) is not None:
            _add_text(text, said)
        elif kind_of(block) in ("reasoning", "thinking"):
            said.parts += map(ThinkingPart, _thoughts(block))
            if block.get("encrypted_content"):
                said.unconverted.append(block)
        elif isinstance(file := _attachment(block), BinaryContent):
            said.parts.append(FilePart(file))
        else:
            said.unconverted.append(block)
    return said


def _add_text(text: str, said: SourceMessage) -> None:
    if said.parts and isinstance(said.parts[-1], TextPart):
        said.parts[-1].content += text
    elif text.strip():  # providers refuse a blank part
        said.parts.append(TextPart(text))


def _text(block: Any, said: SourceMessage) -> str | None:
    if isinstance(block, str):
        return block
    if (key := _TEXTS.get(kind_of(block))) is None:
        return None
    for name in ("annotations", "citations"):
        if block.get(name):
            said.metadata.setdefault(name, []).extend(expect(block[name], list, name))
    text: str = expect(block[key], str, key)
    return text


def _thoughts(block: dict[str, Any]) -> list[str]:
    pieces = [*blocks(block.get("summary")), *blocks(block.get("content"))]
    texts = [piece if isinstance(piece, str) else piece["text"] for piece in pieces]
    texts += [block.get("reasoning"), block.get("thinking")]
    return [text for text in texts if optional_text(text, "the reasoning")]


def _attachment(block: dict[str, Any]) -> Any:
    """None for what a provider could not be given: a local path, or another account's file id."""
    kind = kind_of(block)
    if kind not in _MEDIA:
        return None
    inner = block.get(kind, block.get("source"))
    fields = {**block, **(inner if isinstance(inner, dict) else {"url": inner} if inner else {})}
    key = next((key for key in _PLACES if isinstance(fields.get(key), str)), None)
    if key is None:
        return None
    place = fields[key]
    media_type = optional_text(fields.get("mime_type") or fields.get("media_type"), "a media type")
    detail = {"detail": fields["detail"]} if fields.get("detail", "auto") != "auto" else None
    if place.lower().startswith(("http://", "https://")):
        media_type = media_type or mimetypes.guess_type(urlsplit(place).path)[0]
        if media_type is None and _MEDIA[kind] is not ImageUrl:
            return None
        return _MEDIA[kind](place, media_type=media_type, vendor_metadata=detail)
    if place.startswith("data:"):
        header, _, place = place.removeprefix("data:").partition(",")
        media_type = header.partition(";")[0]
    elif key.endswith("url"):
        return None
    media_type = media_type or _AUDIO.get(str(fields.get("format")))
    media_type = media_type or mimetypes.guess_type(str(fields.get("filename")))[0]
    try:
        data = base64.b64decode("".join(place.split()), validate=True)
    except ValueError:
        return None
    if not (data and media_type):
        return None
    file = BinaryContent(data, media_type=media_type, vendor_metadata=detail)
    return BinaryContent.narrow_type(file)
