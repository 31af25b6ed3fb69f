"""What a tool wrote, and what an approval has promised that it will write, as they are stored."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..change import Change
from .encoding import expect, without_empty


def dump_changes(changes: Iterable[Change]) -> list[list[Any]]:
    return [[getattr(change, name) for name in change.__slots__] for change in changes]


def load_changes(stored: Any) -> list[Change]:
    return [Change(*expect(item, list, "a change")) for item in expect(stored, list, "changes")]


@dataclass(frozen=True, slots=True)
class Preview:
    """What a person is shown, and the fingerprints that the call is held to."""

    changes: list[Change]
    #: Of the run that ``changes`` are from.
    promised: dict[str, Any]
    #: Of a preview, if that run was a real one, which had written something else and was undone.
    rehearsed: dict[str, Any] | None = None

    def dump(self) -> dict[str, Any]:
        fields = {"changes": dump_changes(self.changes), "rehearsed": self.rehearsed}
        return {**without_empty(fields), "promised": self.promised}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Preview:
        return cls(
            load_changes(stored.get("changes", [])),
            expect(stored["promised"], dict, "promised"),
            expect(stored.get("rehearsed"), dict | None, "rehearsed"),
        )
