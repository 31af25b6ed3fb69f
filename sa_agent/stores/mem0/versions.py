"""Exact values in mem0, which picks its own ids, limits metadata and may write late.

A value is compressed and spread over the metadata of as many memories as it needs. Memories are
never changed: a new version is added with a higher rank, and counts once all its parts are there.
"""

from __future__ import annotations

import base64
import json
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.backoff import backoff
from ...errors import StoreError
from ...state.encoding import clean_text
from .clients import Item, Mem0Client, Where

#: How long mem0 may take to show a change, in seconds.
PATIENCE = 30.0

_LONGEST_TEXT = 4_000


@dataclass
class Version:
    #: Which value this is a version of.
    slot: str
    rank: str
    #: How many parts it has when whole.
    size: int
    parts: dict[int, str] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return len(self.parts) == self.size

    def value(self) -> Any:
        packed = "".join(part for _, part in sorted(self.parts.items()))
        try:
            return json.loads(zlib.decompress(base64.b64decode(packed)))
        except (ValueError, zlib.error):
            raise StoreError(f"The memory {self.ids[0]} in mem0 is damaged. Delete it.") from None


def next_rank(versions: Iterable[Version]) -> str:
    """Above theirs, and equal to no other writer's."""
    highest = max((int(version.rank.partition("-")[0]) for version in versions), default=0)
    return f"{highest + 1:012}-{uuid.uuid4().hex[:16]}"


def newest(versions: Iterable[Version]) -> dict[str, Version]:
    """Of each slot, the whole version with the highest rank."""
    return {v.slot: v for v in sorted(versions, key=lambda v: v.rank) if v.whole}


def embeddable(text: str) -> str:
    return clean_text(text.strip()[:_LONGEST_TEXT]).replace("\x00", " ").strip()


class Versions:
    def __init__(self, client: Mem0Client) -> None:
        self._client = client

    def add(self, where: Where, slot: str, rank: str, value: Any, text: str = "") -> None:
        """``text`` is what a search finds it by. Each part stands for its share of that."""
        packed = base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()
        room = self._client.room
        parts = [packed[start : start + room] for start in range(0, len(packed), room)]
        share = len(text) // len(parts) + 1
        for at, part in enumerate(parts):
            own = {"slot": slot, "rank": rank, "part": f"{at}/{len(parts)}", "payload": part}
            words = embeddable(text[at * share : (at + 1) * share]) or "sa_agent"
            self._client.add(replace(where, metadata={**where.metadata, **own}), words)

    def find(self, where: Where, *, steady: bool = False) -> list[Version]:
        return _gathered(where, self._client.find(where, steady=steady))

    def search(self, where: Where, text: str, k: int) -> tuple[list[Version], bool]:
        """Those of the best ``k`` memories, and whether there may be more."""
        items = self._client.search(where, text, k)
        return _gathered(where, items), len(items) >= k

    def wait(self, where: Where, until: Callable[[list[Version]], bool]) -> list[Version]:
        """The first listing that shows a change we made."""
        deadline, tries = time.monotonic() + PATIENCE, 0
        while not until(found := self.find(where, steady=True)):
            if time.monotonic() > deadline:
                raise StoreError(f"mem0 took a change but did not show it within {PATIENCE:g} s.")
            time.sleep(backoff(tries, first=0.04, longest=2))
            tries += 1
        return found

    def delete(self, versions: Iterable[Version]) -> None:
        """Oldest first, so that stopping halfway never brings an old one back."""
        for version in sorted(versions, key=lambda v: v.rank):
            for id in version.ids:
                self._client.delete(id)

    def clear(self, where: Where) -> None:
        def gone(found: list[Version]) -> bool:
            self.delete(found)
            return not found

        if not gone(self.find(where)):
            self.wait(where, gone)


def _gathered(where: Where, items: Iterable[Item]) -> list[Version]:
    versions: dict[tuple[str, str], Version] = {}
    for item in items:
        held = item.get("metadata") or {}
        # Checked again here, since an erasure must not depend on a vector store's filters.
        if "payload" in held and where.metadata.items() <= held.items():
            at, size = map(int, held["part"].split("/"))
            key = held["slot"], held["rank"]
            version = versions.setdefault(key, Version(*key, size))
            version.parts[at] = held["payload"]
            version.ids.append(item["id"])
    return list(versions.values())
