"""What a document records of a turn that has no answer yet, so that any process can go on."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from .deferred import Resolution
from .encoding import expect, pack, unpack, without_empty
from .entry import Entry


@dataclass(frozen=True, slots=True)
class Replacement:
    """What ``regenerate()`` or ``edit()`` will replace, once the new answer is there.

    Until then it is the new entries that are stored as superseded.
    """

    #: A digest of the call, to know the same one again.
    request: str
    #: The ranges of ``seq`` that will be superseded, and the first turn that is not sent as it is.
    spans: tuple[tuple[int, int], ...]
    from_turn: int
    #: The ``seq`` of the first new entry.
    first: int
    #: What the document goes back to if no answer comes.
    last_turn: int
    displaced: OpenTurn | None

    def of_new_turn(self, entries: list[Entry]) -> list[Entry]:
        """Those that stay and those that are new, as they will be."""
        return [
            replace(entry, superseded=False)
            for entry in entries
            if entry.seq >= self.first
            or not (entry.superseded or any(a <= entry.seq <= b for a, b in self.spans))
        ]


@dataclass(frozen=True, slots=True)
class OpenTurn:
    seq: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: Digests of the prompt and of the caller's ``key=``, to know the same call again.
    prompt: str | None = None
    key: str | None = None
    #: The approval whose late outcome this turn has yet to bring, in place of a prompt.
    approval: str | None = None
    #: Calls of the latest response that began to run.
    started: tuple[str, ...] = ()
    paused: bool = False
    #: The provider refused the latest request. For a release that reads no ``suspect`` mark.
    refused: bool = False
    replacing: Replacement | None = None
    #: The names of the tools that had run for this prompt before ``regenerate()``.
    finished: tuple[str, ...] = ()
    #: By id, results that came for calls which a crash has kept from being deferred.
    early: dict[str, Resolution] = field(default_factory=dict)

    @property
    def begins_at(self) -> int:
        """The entries before this ``seq`` are its past."""
        return self.replacing.from_turn if self.replacing else self.seq

    @property
    def needs_format_2(self) -> bool:
        return bool(self.replacing or self.finished or self.early)

    def dump(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields["started"], fields["finished"] = pack([*self.started]), pack([*self.finished])
        fields["early"] = {id: pack([r.value, r.error]) for id, r in self.early.items()}
        if replacing := self.replacing:
            fields["replacing"] = {name: getattr(replacing, name) for name in replacing.__slots__}
            fields["replacing"]["spans"] = list(map(list, replacing.spans))
            fields["replacing"]["displaced"] = replacing.displaced and replacing.displaced.dump()
        return without_empty(fields)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> OpenTurn:
        expect(stored["seq"], int, "the turn's seq")
        fields = dict(stored)
        for name in ("started", "finished"):
            fields[name] = tuple(unpack(stored.get(name, ())))
        fields["early"] = {id: Resolution(*unpack(r)) for id, r in stored.get("early", {}).items()}
        if replacing := stored.get("replacing"):
            fields["replacing"] = Replacement(
                replacing["request"],
                tuple((int(first), int(last)) for first, last in replacing["spans"]),
                expect(replacing["from_turn"], int, "from_turn"),
                expect(replacing["first"], int, "first"),
                expect(replacing["last_turn"], int, "last_turn"),
                replacing["displaced"] and cls.load(replacing["displaced"]),
            )
        return cls(**fields)
