"""A whole conversation as JSON text or a file."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from ..errors import InputError, StateError
from ..files import decode, replace_file
from ..formats import shapes
from ..state.codec import is_sealed
from ..state.document import Document
from ..state.encoding import MAX_DOCUMENT, now, reading

StrPath = str | os.PathLike[str]

log = logging.getLogger("sa_agent")

#: How many of a file's first bytes tell what kind it is.
_OPENING = 4096
_ZIP = "PK\x03\x04"


def write(path: StrPath, text: str) -> None:
    """Replace the file in one step, so that a crash leaves the old one or the new, whole."""
    try:
        replace_file(Path(path), text.encode())
    except OSError as error:
        raise InputError(f"Cannot save to {str(path)!r}: {error.strerror}.") from error


def read(path: StrPath | None, string: str | bytes | None, data: Any) -> Document:
    """The one conversation in a file, text or data, whichever tool saved it."""
    if sum(source is not None for source in (path, string, data)) != 1:
        raise InputError("restore() takes exactly one of path=, string= and data=.")
    label = "the given data" if path is None else label_of(path)
    if path is not None:
        string = read_file(path, label)
    if string is not None:
        data = parse_whole(string, label)
    with reading(label):
        conversations = shapes.split(data)
    if len(conversations) > 1:
        raise InputError(
            f"There are {len(conversations):,} conversations in {label}, and restore() takes "
            "one. Use sa_agent.importers.import_conversations()."
        )
    document, warnings = to_document(conversations[0][1], label)
    for warning in warnings:
        log.warning("Restoring %s: %s", label, warning)
    return document


def label_of(path: StrPath) -> str:
    return repr(str(path)[:200])


def parse_whole(text: str | bytes, label: str) -> Any:
    """All of a file. One that never was JSON is in another format, and is not damaged."""
    try:
        return parse(text, label)
    except StateError as error:
        if not isinstance(error.__cause__, ValueError):
            raise
        if not isinstance(text, str):
            text = decode(text[:_OPENING], errors="replace")
        if shapes.opens_as_json(text):
            raise
        cause = "it is not JSON or JSON Lines"
        if text.startswith(_ZIP):
            cause = "it is a ZIP archive. Unpack it, and name its conversations.json or the like"
        raise StateError(
            f"There is no saved conversation in {label} in a format that sa_agent reads: {cause}. "
            "Nothing was changed."
        ) from error


def parse(text: str | bytes, label: str) -> Any:
    """JSON or JSON Lines, in any encoding that JSON allows."""
    with reading(label):
        size = len(text)
    if size > MAX_DOCUMENT:
        raise InputError(f"The size of {label} is past the limit of {MAX_DOCUMENT:,}.")
    with reading(label):
        if not isinstance(text, str):
            text = decode(text, errors="surrogatepass")
        return shapes.parse(text)


def to_document(data: Any, label: str) -> tuple[Document, list[str]]:
    """One conversation, and what of it did not come over as it was."""
    if not data or not isinstance(data, dict | list):
        raise StateError(f"There is no saved conversation in {label}. Nothing was changed.")
    warnings: list[str] = []
    if shapes.is_ours(data):
        with reading(label):
            document = Document.load(shapes.storable(data), label)
    else:
        from ..formats.readers import convert

        converted = convert(data, label, now())
        document, warnings = converted.document, converted.warnings
    if document.encrypted or any(map(is_sealed, document.messages)):
        raise StateError(
            f"The conversation in {label} is encrypted for its row. Restore from that row's save()."
        )
    if document.in_table:
        raise StateError(
            f"The messages of {label} are in a history table. Restore from the row's save()."
        )
    from ..state import model_messages

    with reading(label):
        model_messages.to_messages(document.messages)
    return document, warnings


def read_file(path: StrPath, label: str) -> bytes:
    try:
        with open(os.fspath(path), "rb") as file:
            return file.read(MAX_DOCUMENT + 1)
    except (OSError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        hint = " For JSON text, pass string=." if str(path).lstrip().startswith(("{", "[")) else ""
        raise InputError(f"Cannot restore from {label}: {cause}.{hint}") from None
