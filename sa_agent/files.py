"""The one place where bytes become text, and files replaced without leaving half of one."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MARK = "\ufeff"
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


def encoding_of(head: bytes, unmarked: str | None = None) -> str:
    """From a file's first four bytes, as JSON is told. Without a byte order mark, ``unmarked``."""
    found = json.detect_encoding(head)
    return found if unmarked is None or found in _MARKED else unmarked


def decode(
    data: bytes, unmarked: str | None = None, errors: str = "strict", *, cut: bool = False
) -> str:
    """With ``cut``, half a character at the end is left out."""
    codec, start = codec_of(data, unmarked)
    try:
        return data[start:].decode(codec, errors)
    except UnicodeDecodeError as error:
        if not cut or start + error.end < len(data):
            raise
        return data[start : start + error.start].decode(codec, errors)


def codec_of(head: bytes, unmarked: str | None = None) -> tuple[str, int]:
    """The codec of the text after any mark, which writes no second one, and where that begins."""
    codec = encoding_of(head, unmarked).removesuffix("-sig")
    if codec in _MARKED:
        codec += "-be" if head.startswith(_MARK.encode(f"{codec}-be")) else "-le"
    mark = _MARK.encode(codec, "ignore")
    return codec, len(mark) if head.startswith(mark) else 0


def is_sqlite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\x00"
    return False


def replace_file(path: Path, data: bytes, drafts: Path | None = None) -> None:
    with replacing(path, drafts) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, drafts: Path | None = None) -> Iterator[BinaryIO]:
    """A crash leaves the old file or the new, whole. ``drafts`` is where the new is written."""
    target = path.resolve()
    handle, draft = tempfile.mkstemp(dir=drafts or target.parent, prefix=".sa_agent-")
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
