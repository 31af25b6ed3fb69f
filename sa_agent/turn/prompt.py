"""A prompt's attachments, checked and made into its entry before the row is touched."""

from __future__ import annotations

import mimetypes
import os
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic_ai.messages import (
    AudioUrl,
    BinaryContent,
    CachePoint,
    DocumentUrl,
    FileUrl,
    ImageUrl,
    UploadedFile,
    UserPromptPart,
    VideoUrl,
)

from ..errors import InputError
from ..files import decode
from ..state import model_messages
from ..state.encoding import clean_text, dumps, pack, unpack
from ..state.entry import Entry

MAX_ATTACHED = 32_000_000
_LONGEST_NAME = 255

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
    b"ID3": "audio/mpeg",
}
_RIFF = {b"WEBP": "image/webp", b"WAVE": "audio/wav"}
_URL_KINDS: dict[str, Any] = {"image": ImageUrl, "audio": AudioUrl, "video": VideoUrl}
_BY_HAND = "If not, name its type with pydantic_ai.BinaryContent(data, media_type=...)."


def with_attachments(text: str, attachments: Any) -> Entry:
    given = attachments if isinstance(attachments, list | tuple) else [attachments]
    items, size = [], 0
    for attachment in given:
        items.append(item := _attachment(attachment))
        size += len(item.data) if isinstance(item, BinaryContent) else 0
        _check_size(size)
    entry = model_messages.from_parts("user", [UserPromptPart([text, *items] if items else text)])
    names = [_name(attachment) for attachment in given]
    return entry.marked(names=pack(names)) if any(names) else entry


def uploaded(data: bytes, name: str | None, media_type: str | None) -> BinaryContent:
    """A file from a browser, whose content says more of its type than ``media_type`` does."""
    file = _binary(data, media_type, "The file")
    named = BinaryContent(file.data, media_type=file.media_type, identifier=name)
    return BinaryContent.narrow_type(named)


def with_names(entry: Entry) -> Entry:
    """The prompt as it is sent, with each file's name before it: few APIs have a field for it."""
    if "names" not in entry.marks:
        return entry
    [part] = entry.body["parts"]
    text, *attached = part["ref"]
    refs = [text]
    for name, ref in zip(unpack(entry.marks["names"]), attached, strict=True):
        label = {"kind": "text-content", "content": f"[Attached file: {dumps(name)}]"}
        refs += [{"value": pack(label)}, ref] if name else [ref]
    return replace(entry, body={**entry.body, "parts": [{**part, "ref": refs}]})


def with_speaker(entry: Entry) -> Entry:
    """The message as it is sent, with its speaker's name before it, for the same reason."""
    if not entry.name or entry.role not in ("user", "assistant"):
        return entry
    label = f"[From {dumps(entry.name)}]"
    if "parts" not in entry.body:
        return replace(entry, text=f"{label} {entry.text}")
    if entry.role == "user":
        part = {"part_kind": "user-prompt", "ref": {"value": pack(label)}}
    else:
        part = {"part_kind": "text", "ref": {"value": pack(f"{label} ")}}
    return replace(entry, body={**entry.body, "parts": [part, *entry.body["parts"]]})


def _name(item: Any) -> str | None:
    if isinstance(item, BinaryContent):
        unnamed = BinaryContent(item.data, media_type=item.media_type)
        name = None if item.identifier == unnamed.identifier else item.identifier
    elif isinstance(item, FileUrl) or _is_url(item):
        name = unquote(PurePosixPath(urlsplit(getattr(item, "url", item)).path).name)
    else:
        name = Path(item).name if isinstance(item, str | os.PathLike) else None
    return clean_text(name)[:_LONGEST_NAME] if name else None


def _is_url(item: Any) -> bool:
    return isinstance(item, str) and item.lower().startswith(("http://", "https://"))


def _attachment(item: Any) -> Any:
    if isinstance(item, BinaryContent | FileUrl | UploadedFile | CachePoint):
        return item
    if isinstance(item, bytes | bytearray | memoryview):
        return _binary(bytes(item), None, "The attached bytes")
    if _is_url(item):
        return _url(item)
    if isinstance(item, str | os.PathLike):
        return _file(Path(item))
    raise InputError(f"An attachment must be a path, a URL or bytes, not {type(item).__name__}.")


def _url(url: str) -> Any:
    media_type, _ = mimetypes.guess_type(urlsplit(url).path)
    if media_type is None:
        raise InputError(
            f"The attachment {url!r} has no known extension. Pass pydantic_ai.ImageUrl(url) "
            "or DocumentUrl(url, media_type=...)."
        )
    return _URL_KINDS.get(media_type.split("/")[0], DocumentUrl)(url, media_type=media_type)


def _file(path: Path) -> BinaryContent:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_ATTACHED + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The attachment {str(path)[:200]!r} cannot be read: {cause}.") from None
    return _binary(data, mimetypes.guess_type(path.name)[0], f"The attachment {str(path)!r}")


def _binary(data: bytes, by_name: str | None, what: str) -> BinaryContent:
    _check_size(len(data))
    if not data:
        raise InputError(f"{what}: there is nothing in it.")
    by_content = next((kind for head, kind in _SIGNATURES.items() if data.startswith(head)), None)
    if data.startswith(b"RIFF"):
        by_content = _RIFF.get(data[8:12])
    is_binary = by_content is not None and not (by_name or "").startswith("text/")
    if not is_binary and (text := _decoded(data)) is not None:
        # The one text type, in the one encoding, that every provider takes.
        return BinaryContent(text.encode(), media_type="text/plain")
    media_type = by_content or by_name
    if media_type is None or media_type.startswith("text/"):
        raise InputError(f"{what}: if this is text, save it as UTF-8. {_BY_HAND}")
    return BinaryContent.narrow_type(BinaryContent(data, media_type=media_type))


def _decoded(data: bytes) -> str | None:
    try:
        text = decode(data, "utf-8")
    except UnicodeDecodeError:
        return None
    return None if "\x00" in text else text.replace("\r\n", "\n")


def _check_size(size: int) -> None:
    if size > MAX_ATTACHED:
        raise InputError(f"The attachments of one prompt can hold up to {MAX_ATTACHED:,} bytes.")
