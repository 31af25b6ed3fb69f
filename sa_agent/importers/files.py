"""The conversations in files. JSON Lines is read a line at a time, so it may be of any size."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ..api import snapshots
from ..errors import InputError, StateError
from ..files import encoding_of, is_sqlite
from ..formats import shapes
from ..state.encoding import MAX_DOCUMENT, reading
from .source_conversation import SourceConversation

_SUFFIXES = (".json", ".jsonl", ".ndjson")
#: How many lines are tried, to tell JSON Lines from one large value.
_TRIED = 3


def listed(paths: Iterable[snapshots.StrPath]) -> list[Path]:
    """The files meant, all found before anything is imported."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            inside = (file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES)
            if not (found := sorted(file for file in inside if file.is_file())):
                raise InputError(f"There is no .json or .jsonl file in {snapshots.label_of(path)}.")
            files += found
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(f"Cannot import from {snapshots.label_of(path)}: no such file.")
    return files


def conversations(path: Path) -> Iterator[SourceConversation]:
    label = snapshots.label_of(path)
    try:
        with open(path, "rb") as raw, _reading(label):
            if is_sqlite(path):
                raise InputError(f"{label} is a SQLite database. Name it as sqlite:///{path}.")
            encoding = encoding_of(raw.peek(4)[:4])
            # A bad byte then spoils only its own line.
            errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
            with io.TextIOWrapper(raw, encoding, errors) as file:
                yield from _in(file, path, label)
    except OSError as error:
        problem = InputError(f"Cannot import from {label}: {error.strerror}.")
        yield SourceConversation.unreadable(str(path), problem)
    except (InputError, StateError) as error:
        yield SourceConversation.unreadable(str(path), error)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    """A file that is refused for its kind or its size is not damaged."""
    try:
        with reading(label):
            yield
    except StateError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise


def _in(file: TextIO, path: Path, label: str) -> Iterator[SourceConversation]:
    value = _sample_line(file, label)
    file.seek(0)
    if shapes.is_row(value):
        yield from _sessions(file, label)
    elif shapes.is_conversation(value):
        for number, (line, _, text) in enumerate(_lines(file, label), 1):
            yield _line(file, text, f"{path.stem}:{number}", f"{label}, line {line},")
    else:
        found = shapes.split(snapshots.parse_whole(snapshots.read_file(path, label), label))
        for number, (id, data) in enumerate(found, 1):
            name = path.stem if len(found) == 1 else f"{path.stem}:{number}"
            yield SourceConversation(name if id is None else id, label, partial(_itself, data))


def _sample_line(file: TextIO, label: str) -> Any:
    """The first line that is whole, if this is JSON Lines with more than one."""
    texts = [text for _, _, text in islice(_lines(file, label), _TRIED)]
    if not texts:
        raise InputError(f"There is nothing in {label}.")
    if len(texts) == 1:
        return None
    # A first line that does not parse is damaged, or else it opens an array or an object.
    opens_more = texts[0].lstrip().startswith("[") or texts[0].rstrip().endswith(("{", "[", ":"))
    for text in texts[:1] if opens_more else texts:
        with suppress(ValueError):
            return shapes.parse(text)
    return None


def _checked(file: TextIO, text: str) -> str | bytes:
    """A line as it was stored, for ``parse`` to decode strictly."""
    return text.encode(errors=file.errors) if file.errors == "surrogateescape" else text


def _itself(data: Any) -> Any:
    return data


def _line(file: TextIO, text: str, name: str, label: str) -> SourceConversation:
    try:
        data = snapshots.parse(_checked(file, text), label)
    except StateError as error:
        return SourceConversation.unreadable(name, error)
    id = shapes.id_of(data)
    return SourceConversation(name if id is None else id, label, partial(_itself, data))


def _lines(file: TextIO, label: str) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank: its number, its place and its text."""
    number = 0
    while True:
        number, place = number + 1, file.tell()
        if not (text := file.readline(MAX_DOCUMENT + 1)):
            return
        if len(text) > MAX_DOCUMENT:
            raise InputError(f"Line {number} of {label} is past the limit of {MAX_DOCUMENT:,}.")
        if not text.isspace():
            yield number, place, text


def _sessions(file: TextIO, label: str) -> Iterator[SourceConversation]:
    """Sessions are interleaved, so a first pass notes where each one's rows are. A line that it
    cannot read stops the file, since any of the conversations could be missing that message."""
    places: dict[str, list[int]] = {}
    for line, place, text in _lines(file, label):
        with reading(f"{label}, line {line},"):
            places.setdefault(shapes.session_of(shapes.parse(text)), []).append(place)
    for session, found in places.items():
        where = f"session {session[:200]!r} of {label}"
        yield SourceConversation(session, where, partial(_rows, file, found, where))


def _rows(file: TextIO, places: list[int], label: str) -> list[Any]:
    rows, size = [], 0
    for place in places:
        file.seek(place)
        size += len(text := file.readline())
        if size > MAX_DOCUMENT:
            raise InputError(f"The size of {label} is past the limit of {MAX_DOCUMENT:,}.")
        rows.append(snapshots.parse(_checked(file, text), label))
    return rows
