"""A store in one JSON, JSON Lines or YAML file."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from ..errors import ConfigError, StateError
from ..files import decode, replace_file
from ..state.encoding import MAX_DEPTH, MAX_DOCUMENT, digest, expect, reading, too_deep
from ..state.record import Record
from . import yaml_text
from .locked_file import LockedFile
from .protocol import Selection, latest

_BY_EXTENSION = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".yaml": "yaml"}
_BY_EXTENSION[".yml"] = "yaml"


class FileStore:
    def __init__(
        self,
        path: str | os.PathLike[str],
        format: Literal["json", "jsonl", "yaml"] | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self._file = LockedFile(path, encoding)
        self._format = format or _BY_EXTENSION.get(self._file.path.suffix.lower())
        if self._format is None:
            raise ConfigError("needs a path that ends in .json, .jsonl or .yaml, or a format")
        if self._format == "yaml":
            yaml_text.library()

    def write(self, records: Sequence[Record]) -> None:
        with self._file.locked():
            if self._format == "jsonl":  # a repeated id is settled when the file is read
                self._file.append(self._text(records), _is_json)
            else:
                self._replace(latest([*self._all(), *records]))

    def erase(self, selection: Selection) -> None:
        with self._file.locked():
            held = self._all()
            if any(map(selection.matches, held)):
                # Settled first, or a line that an erased one had superseded would count again.
                self._replace([r for r in latest(held) if not selection.matches(r)])
            self._state(selection.agent, selection.conversation).unlink(missing_ok=True)
            for draft in self._file.folder.glob(".sa_agent-*"):  # left by a killed writer
                draft.unlink()

    def read(self, selection: Selection) -> list[Record]:
        with self._file.locked():
            return latest(self._all())

    def load(self, agent: str, conversation: str) -> str | None:
        path = self._state(agent, conversation)
        try:
            return self._read(path, "utf-8") or ""
        except FileNotFoundError:
            return None

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        with self._file.locked():
            if unchanged := self.load(agent, conversation) == old:
                replace_file(self._state(agent, conversation), new.encode())
            return unchanged

    def _state(self, agent: str | None, conversation: str | None) -> Path:
        return self._file.folder / f"{digest(agent, conversation)}.json"

    def _read(self, path: Path, encoding: str) -> str:
        if self._format != "jsonl" and path.stat().st_size > MAX_DOCUMENT:
            raise StateError(f"{path} is past the limit of {MAX_DOCUMENT:,} bytes.")
        data = path.read_bytes()
        with reading(str(path)):
            # A writer may have been killed in mid-character.
            return decode(data, encoding, cut=self._format == "jsonl")

    def _all(self) -> list[Record]:
        path = self._file.path
        text = self._read(path, self._file.encoding) if path.exists() else ""
        if self._format != "jsonl":
            with reading(str(path)):
                parse = yaml_text.parse if self._format == "yaml" else json.loads
                items = expect(parse(text) if text.strip() else [], list, "the file's content")
                return [_record(item) for item in items]
        *lines, last = text.split("\n")
        records = []
        # A last line with no end is what a killed writer left.
        for number, line in enumerate([*lines, last] if _is_json(last) else lines, 1):
            if line.strip():
                with reading(f"{path}, line {number},"):
                    records.append(_record(json.loads(line)))
        return records

    def _replace(self, records: Sequence[Record]) -> None:
        replace_file(self._file.path, self._file.encode(self._text(records)), self._file.folder)

    def _text(self, records: Sequence[Record]) -> str:
        items = [record.to_dict() for record in records]
        escaped = not self._file.encoding.startswith("utf")
        if self._format == "yaml":
            return yaml_text.dump(items, escaped=escaped)
        if self._format == "json":
            return json.dumps(items, ensure_ascii=escaped, indent=2) + "\n"
        return "".join(json.dumps(item, ensure_ascii=escaped) + "\n" for item in items)


def _record(item: Any) -> Record:
    if too_deep(item, MAX_DEPTH + 10):
        raise RecursionError
    return Record.from_dict(item)


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return not line.lstrip().startswith("{") and bool(line.strip())  # not ours to cut off
    return True
