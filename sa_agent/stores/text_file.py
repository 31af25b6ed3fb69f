"""A log for people to read. It cannot be queried."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from ..errors import ConfigError
from ..files import decode, replace_file
from ..formats.controls import CONTROLS
from ..state.encoding import digest
from ..state.record import Record
from .file import FileStore
from .locked_file import LockedFile
from .protocol import Selection, in_order

_CONTROL = re.compile(f"[{CONTROLS}]")
_JINJA = re.compile(r"\{[{%]")
_LARGEST_TEMPLATE = 1_000_000


class TextFileStore:
    """``template`` is Jinja2 for one record, whose fields are its variables, or a file of that."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: Literal["chronological", "conversations"] = "chronological",
        template: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self._file = LockedFile(path, encoding)
        grouped = format == "conversations"
        self._render: Callable[[Record], str] = _line if grouped else _line_with_source
        if template is not None:
            self._render = _compile(template, self._file.path)
        self._beside = FileStore(self._file.folder / "records.jsonl")
        # Grouping rewrites the file, so the records are kept beside it.
        self._kept = self._beside if grouped else None

    def write(self, records: Sequence[Record]) -> None:
        with self._file.locked():
            if self._kept:
                self._kept.write(records)
                return self._regroup(self._kept)
            seen = self._seen(records[0].agent, records[0].conversation)
            known = set(seen.read_text("ascii").split()) if seen.exists() else set()
            new = {digest(r.id, r.text)[:16]: r for r in records}
            if new := {mark: record for mark, record in new.items() if mark not in known}:
                self._file.append("".join(self._render(r) + "\n" for r in new.values()))
                with seen.open("a", encoding="ascii") as file:
                    file.write(" " + " ".join(new))
        return None

    def erase(self, selection: Selection) -> str | None:
        with self._file.locked():
            if self._kept is None:
                self._seen(selection.agent, selection.conversation).unlink(missing_ok=True)
                return f"a text log is never rewritten; see {self._file.path}"
            self._kept.erase(selection)
            self._regroup(self._kept)
        return None

    def load(self, agent: str, conversation: str) -> str | None:
        """With ``swap``, for the marks of erasures."""
        return self._beside.load(agent, conversation)

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        return self._beside.swap(agent, conversation, old, new)

    def _seen(self, agent: str | None, conversation: str | None) -> Path:
        """Marks of a conversation's records that are in the log, so that none comes twice."""
        return self._file.folder / f"{digest(agent, conversation)}.seen"

    def _regroup(self, kept: FileStore) -> None:
        records = sorted(in_order(kept.read(Selection())), key=_source)
        text = "\n".join(
            "".join([f"== {source} ==\n", *(self._render(record) + "\n" for record in group)])
            for source, group in groupby(records, _source)
        )
        replace_file(self._file.path, self._file.encode(text), self._file.folder)


def _plain(text: str) -> str:
    """No escape reaches a terminal, and no stored line can pose as the start of a record."""
    shown = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return shown.replace("\n", "\n    ")


def _source(record: Record) -> str:
    return _plain(f"{record.agent} {record.conversation}")


def _said(record: Record) -> str:
    who = record.role if record.kind == "message" else record.kind.replace("_", " ")
    return _plain(f"{who}{f' {record.name}' if record.name else ''}: {record.text}".rstrip(": "))


def _line(record: Record) -> str:
    return f"{record.created_at:%Y-%m-%d %H:%M:%SZ} {_said(record)}"


def _line_with_source(record: Record) -> str:
    return f"{record.created_at:%Y-%m-%d %H:%M:%SZ} [{_source(record)}] {_said(record)}"


def _template_text(template: str) -> str:
    path = os.path.expanduser(template)
    if not os.path.isfile(path):
        if _JINJA.search(template):
            return template
        raise ConfigError(
            "has a template that is neither Jinja2, such as '{{ text }}', nor a file: there is "
            f"none at {os.path.abspath(path)!r}"
        )
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_TEMPLATE + 1)
        if len(data) > _LARGEST_TEMPLATE:
            problem = f"it is past the limit of {_LARGEST_TEMPLATE:,} bytes"
        elif _JINJA.search(text := decode(data, "utf-8")):
            return text
        else:
            problem = "it shows nothing of a record. Add a field, such as {{ text }}"
    except UnicodeDecodeError:
        problem = "it is in an unknown encoding. Save it as UTF-8"
    except OSError as error:
        problem = str(error.strerror)
    raise ConfigError(f"cannot use the template {path!r}: {problem}")


def _compile(given: str, path: Path) -> Callable[[Record], str]:
    try:
        import jinja2
        from jinja2 import meta
    except ImportError as error:
        raise ConfigError('needs an extra for a template: pip install "sa-agent[jinja]"') from error

    def finish(value: Any) -> Any:
        return (
            "" if value is None else type(value)(_plain(value)) if isinstance(value, str) else value
        )

    source = _template_text(given)
    markup = path.suffix.lower() in (".html", ".htm", ".xml")
    environment = jinja2.Environment(autoescape=markup, finalize=finish)
    names = {field.name for field in fields(Record)}
    try:
        template = environment.from_string(source)
        parsed = environment.parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(f"has a template error at line {error.lineno}: {error.message}") from None
    if list(meta.find_referenced_templates(parsed)):
        raise ConfigError("has a template that includes, imports or extends another. Make it one")
    if unknown := meta.find_undeclared_variables(parsed) - names:
        raise ConfigError(
            f"has a template with {min(unknown)!r}; there are {', '.join(sorted(names))}"
        )
    return lambda record: template.render({name: getattr(record, name) for name in names})
