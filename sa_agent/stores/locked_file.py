"""A text file that several processes append to."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from ..errors import ConfigError
from ..files import codec_of

_LOCK_SECONDS = 30
_BLOCK = 1 << 16


class LockedFile:
    """What goes with the file, its lock included, is in the folder ``<name>.sa_agent``."""

    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise ConfigError(f"has the unknown encoding {encoding!r}") from None
        self.path = Path(path).expanduser().absolute()
        self.folder = self.path.with_name(f"{self.path.name}.sa_agent")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock", timeout=_LOCK_SECONDS):
            yield

    def encode(self, text: str, encoding: str | None = None) -> bytes:
        return text.encode(encoding or self.encoding, "backslashreplace")

    def append(self, text: str, is_whole: Callable[[str], bool] = bool) -> None:
        """Under the lock. A last line with no end is ended if it ``is_whole``, or else cut off."""
        with open(self.path, "a+b", opener=_private) as file:
            size = file.seek(0, os.SEEK_END)
            if size:
                file.seek(0)
                encoding, start = codec_of(file.read(4), self.encoding)
                end = _last_line_start(file, start, size, "\n".encode(encoding))
                file.seek(end)
                if (rest := file.read()) and is_whole(rest.decode(encoding, "replace")):
                    text = "\n" + text
                elif rest:
                    file.truncate(end)
            file.write(self.encode(text, encoding if size else None))
            file.flush()
            os.fsync(file.fileno())


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _last_line_start(file: BinaryIO, start: int, size: int, newline: bytes) -> int:
    """Reads back only as far as the last line goes."""
    width = len(newline)
    end = size - (size - start) % width
    while end > start:
        begin = max(start, end - _BLOCK)
        file.seek(begin)
        block = file.read(end - begin)
        at = block.rfind(newline)
        while at > 0 and at % width:  # the two halves of two other characters
            at = block.rfind(newline, 0, at + width - 1)
        if at >= 0:
            return begin + at + width
        end = begin
    return start
