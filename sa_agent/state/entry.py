"""One stored message: what users read of it, and what rebuilds it for the model."""

from __future__ import annotations

import base64
import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ..change import Change
from ..errors import InputError
from .audit import dump_changes, load_changes
from .encoding import (
    as_utc,
    checked_actor,
    checked_json,
    checked_metadata,
    checked_text,
    dumps,
    expect,
    now,
    pack,
    read_time,
    unpack,
    without_empty,
)
from .message import (
    ROLES,
    Attachment,
    Extent,
    Message,
    Role,
    ToolCall,
    Usage,
    dump_usage,
    load_usage,
    load_withheld,
)
from .record import SUPERSEDED

EVERY_MODEL = "*"
#: The keys of a message's metadata that we write, and ``annotate()`` does not.
OWN_METADATA = ("approval", "deferred", "interrupted", SUPERSEDED)
_ADDED_KEYS = ("role", "text", "name", "created_at", "metadata", "actor")


@dataclass(frozen=True, slots=True)
class Entry:
    role: Role
    text: str
    seq: int = 0
    #: The ``seq`` that began this entry's turn. History is only ever cut where the two are equal.
    turn: int = 0
    created_at: datetime = field(default_factory=now)
    name: str | None = None
    model: str | None = None
    usage: Usage | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    #: Finds this turn again: the digest of a caller's ``key=``, or the id of an approval.
    key: str | None = None
    #: Pydantic AI's dump of the message, less what the other fields hold. See `model_messages`.
    body: dict[str, Any] = field(default_factory=dict)
    #: Binary content, apart from the body so that a reader of text need not load it.
    files: list[Any] = field(default_factory=list)
    #: Marks of our own: ``final`` and ``output`` on a turn's last entry, ``prompt`` on a keyed
    #: one, ``names`` and ``types`` on one with attachments, and others that docs/format.md lists.
    marks: dict[str, Any] = field(default_factory=dict)
    #: Stored as a negative ``turn``, which a history table can test with no further column.
    superseded: bool = False

    def _parts(self, kind: str) -> list[dict[str, Any]]:
        return [part for part in self.body.get("parts", ()) if part["part_kind"] == kind]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [
            ToolCall(unpack(part["tool_call_id"]), unpack(part["tool_name"]), _arguments(part))
            for part in self._parts("tool-call")
        ]

    @property
    def function_calls(self) -> list[ToolCall]:
        """The tool calls, less the one that only delivers typed output."""
        kinds = (part.get("tool_kind") for part in self._parts("tool-call"))
        return [call for call, kind in zip(self.tool_calls, kinds, strict=True) if kind != "output"]

    @property
    def has_attachments(self) -> bool:
        return bool(self.files) or any(
            isinstance(part.get("ref"), list) or part.get("content_file_digests")
            for part in self.body.get("parts", ())
        )

    @property
    def has_spans(self) -> bool:
        """Whether its body refers to places in its text, which must then stay as it is."""
        return any("ref" in part for part in self.body.get("parts", ()))

    @property
    def media_types(self) -> list[str]:
        """Of its files and links. A link that states none gives its kind, as in ``image/``."""
        refs = [part.get("ref") for part in self.body.get("parts", ())]
        values = [item.get("value") for ref in refs if isinstance(ref, list) for item in ref]
        return [
            str(item.get("media_type") or f"{item.get('kind')}/".replace("-url", ""))
            for item in (*self.files, *map(unpack, values))
            if isinstance(item, dict)
        ]

    def attachments(self, *, with_data: bool) -> list[Attachment]:
        refs = [part.get("ref") for part in self.body.get("parts", ())]
        items = [item for ref in refs for item in (ref if isinstance(ref, list) else [ref]) if item]
        # A prompt has a name for each item but its text.
        names = dict(enumerate(unpack(self.marks.get("names", [])), 1))
        types = [file.get("media_type") for file in self.files] or self.marks.get("types", [])
        found = []
        for at, item in enumerate(items):
            link = unpack(item.get("value"))
            if (index := item.get("file")) is not None:
                data = base64.urlsafe_b64decode(self.files[index]["data"]) if with_data else None
                found.append(Attachment(names.get(at), types[index] if types else None, data=data))
            elif isinstance(link, dict) and str(link.get("kind")).endswith(("-url", "-file")):
                found.append(Attachment(names.get(at), link.get("media_type"), link.get("url")))
        return found

    @property
    def reasoning(self) -> str:
        thoughts = (unpack(part.get("content")) for part in self._parts("thinking"))
        return "\n\n".join(filter(None, thoughts))

    @property
    def actor(self) -> Any:
        return copy.deepcopy(unpack(self.marks.get("actor")))

    def asked_by(self, actor: Any) -> Entry:
        return self if actor is None else self.marked(actor=pack(actor, ordered=False))

    @property
    def changes(self) -> list[Change]:
        stored = self.marks.get("changes")
        return load_changes(copy.deepcopy(unpack(stored))) if stored else []

    def having_written(self, changes: Sequence[Change]) -> Entry:
        all_of_them = dump_changes([*self.changes, *changes])
        return self.marked(changes=pack(all_of_them)) if changes else self

    def marked(self, **marks: Any) -> Entry:
        return replace(self, marks={**self.marks, **marks})

    def unmarked(self, *names: str) -> Entry:
        return replace(self, marks={k: v for k, v in self.marks.items() if k not in names})

    def annotated(self, metadata: Mapping[str, Any]) -> Entry:
        theirs = {key: value for key, value in metadata.items() if key not in OWN_METADATA}
        return replace(self, metadata={**self.metadata, **theirs})

    @property
    def record(self) -> dict[str, Any] | None:
        """Of the call that waited, if this is its outcome: for a person, or else for its result."""
        return self.metadata.get("approval") or self.metadata.get("deferred")

    @property
    def stored_turn(self) -> int:
        return -self.turn if self.superseded else self.turn

    @property
    def withheld(self) -> dict[str, Extent]:
        by_model = load_withheld(self.marks.get("refused", {}))
        if mark := self.marks.get("withheld"):
            # Without ``blocked``, "all" leaves the beginning of a result or a note.
            whole = "blocked" in self.marks or self.role in ("user", "assistant")
            by_model[EVERY_MODEL] = "files" if mark != "all" else "all" if whole else "end"
        return by_model

    @property
    def truncated(self) -> bool:
        return self.body.get("finish_reason") == "length"

    @property
    def tool_call_id(self) -> str | None:
        """The call that this entry answers."""
        return next((unpack(part["tool_call_id"]) for part in self._parts("tool-return")), None)

    @property
    def outcome(self) -> str | None:
        """Of a tool's result, in Pydantic AI's words."""
        return next((part.get("outcome", "success") for part in self._parts("tool-return")), None)

    @property
    def succeeded(self) -> bool:
        return any("outcome" not in part for part in self._parts("tool-return"))

    @property
    def tokens(self) -> int:
        """A rough size for windows and summaries: four bytes a token, 1,000 a file."""
        parts = len(json.dumps(self.body["parts"])) if "parts" in self.body else 0
        return 4 + (len(self.text.encode()) + parts) // 4 + 1000 * len(self.files)

    def message(self, *, files: bool = False) -> Message:
        return Message(
            seq=self.seq,
            role=self.role,
            text=self.text,
            name=self.name,
            tool_calls=self.tool_calls,
            tool_call_id=self.tool_call_id,
            metadata=copy.deepcopy(self.metadata),
            model=self.model,
            usage=self.usage,
            created_at=self.created_at,
            withheld=self.withheld,
            truncated=self.truncated,
            actor=self.actor,
            attachments=self.attachments(with_data=files),
            reasoning=self.reasoning,
            superseded=self.superseded,
            redacted="redacted" in self.marks,
            changes=self.changes,
        )

    def dump(self) -> dict[str, Any]:
        optional = {
            "name": pack(self.name),
            "model": pack(self.model),
            "usage": self.usage and dump_usage(self.usage),
            "metadata": pack(self.metadata, ordered=False),
            "key": self.key,
            "body": self.body,
            "files": self.files,
            "marks": self.marks,
        }
        return {
            "seq": self.seq,
            "turn": self.stored_turn,
            "role": self.role,
            "text": pack(self.text),
            "created_at": self.created_at.isoformat(),
            **without_empty(optional),
        }

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Entry:
        if stored["role"] not in ROLES:
            raise ValueError(f"{stored['role']!r} is not a role")
        return cls(
            role=stored["role"],
            text=expect(unpack(stored["text"]), str, "text"),
            seq=expect(stored["seq"], int, "seq"),
            turn=abs(expect(stored["turn"], int, "turn")),
            superseded=stored["turn"] < 0,
            created_at=read_time(stored["created_at"]),
            name=expect(unpack(stored.get("name")), str | None, "name"),
            model=expect(unpack(stored.get("model")), str | None, "model"),
            usage=load_usage(stored["usage"]) if "usage" in stored else None,
            metadata=expect(unpack(stored.get("metadata", {})), dict, "metadata"),
            key=expect(stored.get("key"), str | None, "key"),
            body=expect(stored.get("body", {}), dict, "body"),
            files=expect(stored.get("files", []), list, "files"),
            marks=expect(stored.get("marks", {}), dict, "marks"),
        ).checked()

    def checked(self) -> Entry:
        """Read the body, so that damage shows on loading and not in the middle of a turn."""
        if "parts" in self.body:
            _ = self.tool_calls, self.tool_call_id, self.reasoning
        if self.marks:
            _ = self.withheld, unpack(self.marks.get("actor")), self.changes
        return self


def _arguments(part: dict[str, Any]) -> dict[str, Any]:
    args = unpack(part.get("args"))
    try:
        args = checked_json(json.loads(args) if isinstance(args, str) else args, "arguments")
    except (ValueError, RecursionError):
        return {}
    return args if isinstance(args, dict) else {}


def answer(call: ToolCall, text: str, outcome: str) -> Entry:
    """Our own answer to a call that gave no result."""
    part = {
        "part_kind": "tool-return",
        "tool_name": pack(call.name),
        "tool_call_id": pack(call.id),
        "outcome": outcome,
    }
    return Entry("tool", text, name=call.name, body={"parts": [part]})


def result(call: ToolCall, value: Any) -> Entry:
    """JSON data as the result of a call."""
    entry = answer(call, value if isinstance(value, str) else dumps(value), "success")
    [part] = entry.body["parts"]
    del part["outcome"]
    if not isinstance(value, str):
        part["ref"] = {"json": [0, len(entry.text)]}
    return entry


def note(text: str) -> Entry:
    """Something the model must respond to that no user said."""
    return Entry("system", text, body={"parts": [{"part_kind": "user-prompt"}]})


def checked_annotation(metadata: object) -> dict[str, Any]:
    checked = checked_metadata(metadata)
    if ours := [key for key in checked if key in OWN_METADATA]:
        raise InputError(f"The metadata key {ours[0]!r} is sa_agent's own. Use another.")
    return checked


def added(item: object, position: int) -> Entry:
    """One item of ``add()``."""
    where = f"add() item {position}"
    if not isinstance(item, Mapping):
        raise InputError(f"{where} must be a dict with role and text, not {type(item).__name__}.")
    if unknown := [key for key in item if key not in _ADDED_KEYS]:
        raise InputError(f"{where} has the key {unknown[0]!r}; it takes {', '.join(_ADDED_KEYS)}.")
    role, name = item.get("role"), item.get("name")
    if role not in ROLES:
        raise InputError(f"{where} has the role {role!r}; use one of {', '.join(ROLES)}.")
    return Entry(
        role,
        checked_text(item.get("text"), f"The text of {where}"),
        created_at=_added_time(item.get("created_at"), where),
        name=None if name is None else checked_text(name, f"The name of {where}"),
        metadata=checked_metadata(item.get("metadata"), f"The metadata of {where}"),
    ).asked_by(checked_actor(item.get("actor"), f"The actor of {where}"))


def _added_time(value: Any, where: str) -> datetime:
    if value is None:
        return now()
    try:
        return as_utc(value) if isinstance(value, datetime) else read_time(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"The created_at of {where} must be a datetime or ISO 8601 text, not {value!r}."
        ) from None
