"""Free text that a row keeps for recall. A note's key is stored among its metadata."""

from __future__ import annotations

import re
import uuid
from typing import Any

from ..core.protocols import Repository
from ..errors import ConfigError, InputError
from ..state.encoding import checked_metadata, checked_text
from ..state.fact import Note
from ..state.record import LogItem
from ..state.turn_state import TurnState
from .protocols import Index, index_of
from .search import MESSAGE, SUMMARY

_KEY = "sa_agent.key"
_LONGEST_KIND = 50
_LONGEST_KEY = 500


def new_note(text: str, kind: str, metadata: dict[str, Any] | None, key: str | None) -> Note:
    kind, metadata = checked_text(kind, "kind"), checked_metadata(metadata)
    if kind in (MESSAGE, SUMMARY) or len(kind) > _LONGEST_KIND or "\x00" in kind:
        raise InputError(f"A note's kind is a short name other than {MESSAGE} or {SUMMARY}.")
    if _KEY in metadata:
        raise InputError(f"The metadata key {_KEY!r} is sa_agent's own. Use another.")
    name = uuid.uuid4().hex if key is None else checked_key(key)
    return Note(checked_text(text, "The note"), kind, metadata, key=name, replaces=key is not None)


def checked_key(key: object) -> str:
    if len(checked := checked_text(key, "A note's key")) > _LONGEST_KEY:
        raise InputError(f"A note's key can have up to {_LONGEST_KEY} characters.")
    return checked


def add(note: Note, repository: Repository, state: TurnState) -> None:
    _index(repository)
    changes = state.document.changes
    changes.notes = [*(held for held in changes.notes if held.key != note.key), note]
    metadata = {**note.metadata, "kind": note.kind}
    changes.log.append(LogItem("context", "note", note.text, metadata, subject=note.key))


def remove(key: str, repository: Repository, state: TurnState) -> bool:
    changes = state.document.changes
    unsaved = [note for note in changes.notes if note.key == key]
    if not (unsaved[-1].text if unsaved else _index(repository).has_note(key)):
        return False
    changes.notes = [
        *(note for note in changes.notes if note.key != key),
        Note("", "", key=key, replaces=True),
    ]
    changes.log.append(LogItem("context", "remove_note", subject=key))
    return True


def _index(repository: Repository) -> Index:
    if (index := index_of(repository)) is None:
        raise ConfigError(f"{repository.label} cannot keep notes until it is in a session.")
    return index


def stored_metadata(note: Note) -> dict[str, Any]:
    return note.metadata if note.key is None else {**note.metadata, _KEY: note.key}


def key_in(stored: dict[str, Any]) -> str | None:
    return stored.get(_KEY)


def without_key(stored: dict[str, Any], id: int) -> tuple[dict[str, Any], str]:
    """The app's metadata, and the key. A note that was stored with none goes by its id."""
    return {k: v for k, v in stored.items() if k != _KEY}, stored.get(_KEY, f"#{id}")


def id_in(key: str) -> int | None:
    return int(key[1:]) if re.fullmatch("#[0-9]{1,18}", key) else None
