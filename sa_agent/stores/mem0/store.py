"""Records and states as mem0's memories."""

from __future__ import annotations

import importlib.util
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...errors import ConfigError
from ...state.encoding import digest
from ...state.record import Record
from ..protocol import Selection
from ..search import by_shared_words
from .clients import Hosted, Mem0Client, Where, open_source
from .state import Register
from .versions import Version, Versions, embeddable, newest, next_rank

_PAGE_SIZE = 100
_MOST_HITS = 1_000


class Mem0Store:
    """With a ``config``, it is mem0's open-source ``Memory``; without, the hosted service."""

    def __init__(
        self,
        api_key: str | None = None,
        host: str | None = None,
        page_size: int | None = None,
        config: dict[str, Any] | None = None,
        prefix: str = "sa_agent",
    ) -> None:
        if importlib.util.find_spec("mem0") is None:
            raise ConfigError('needs an extra: pip install "sa-agent[mem0]"')
        if not re.fullmatch(r"[\w.-]{1,100}", prefix, re.ASCII):
            raise ConfigError("needs a prefix of 1 to 100 letters, digits, dots, - and _")
        if config is not None and (api_key, host, page_size) != (None, None, None):
            raise ConfigError("takes either config, or api_key, host and page_size")
        self._client = _hosted(api_key, host, page_size) if config is None else open_source(config)
        self._versions = Versions(self._client)
        self._prefix = prefix

    def _records(self, selection: Selection) -> Where:
        """Names go in as digests, since mem0 trims them, refuses some and takes "*" for all."""
        names = {name: getattr(selection, name) for name in ("agent", "conversation", "owner")}
        labels = {label: digest(name) for label, name in names.items() if name is not None}
        source = selection.agent, selection.conversation
        run_id = None if None in source else digest(*source)
        kind = {"kind": selection.kind} if selection.kind else {}
        return Where(f"{self._prefix}:records", run_id, labels | kind)

    def _state(self, agent: str | None, conversation: str | None) -> Where:
        return Where(f"{self._prefix}:states", digest(agent, conversation))

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self._write(record)

    def _write(self, record: Record) -> None:
        source = Selection(agent=record.agent, conversation=record.conversation)
        slot = digest(record.agent, record.conversation, record.id)
        here = replace(self._records(source), metadata={"slot": slot})
        held, data = self._versions.find(here), record.to_dict()
        kept = newest(held).get(slot)
        if kept and json.dumps(kept.value()) == json.dumps(data):
            rank = kept.rank
        else:
            rank = next_rank(held)
            where = self._records(replace(source, owner=record.owner, kind=record.kind))
            self._versions.add(where, slot, rank, data, record.text)
            held = self._versions.wait(
                here, lambda seen: any(v.whole and v.rank >= rank for v in seen)
            )
        self._versions.delete(version for version in held if version.rank < rank)

    def erase(self, selection: Selection) -> str:
        if selection.conversation is not None:
            self._versions.clear(self._state(selection.agent, selection.conversation))
        self._versions.clear(self._records(selection))
        return f"mem0's history keeps the text of deleted memories, {self._client.history()}"

    def read(self, selection: Selection) -> list[Record]:
        found = newest(self._versions.find(self._records(selection)))
        return [Record.from_dict(version.value()) for version in found.values()]

    def search(self, text: str, selection: Selection, k: int) -> list[Record]:
        """The ``k`` selected records that are nearest in meaning, the nearest first."""
        if not k or not (text := embeddable(text)):
            return []
        found = self._nearest(text, selection, k)
        if len(found) < k and (selection.conversation or selection.owner):
            # An approximate index takes the nearest of everyone's, and only then filters them.
            rest = (r for r in self.read(selection) if selection.matches(r) and r not in found)
            found += by_shared_words(text, rest)
        return found[:k]

    def _nearest(self, text: str, selection: Selection, k: int) -> list[Record]:
        where, asked = self._records(selection), min(2 * k, _MOST_HITS)
        known: dict[str, Record | None] = {}
        while True:  # mem0 cannot apply every filter, so it may take more hits to find k
            hits, more = self._versions.search(where, text, asked)
            found = []
            for slot, hit in {hit.slot: hit for hit in hits}.items():
                if slot not in known:
                    known[slot] = self._whole(where, hit)
                if (record := known[slot]) and record.text.strip() and selection.matches(record):
                    found.append(record)
                    if len(found) == k:
                        return found
            if not more or asked == _MOST_HITS:
                return found
            asked = min(4 * asked, _MOST_HITS)

    def _whole(self, where: Where, hit: Version) -> Record | None:
        held = [hit]
        if not hit.whole:
            held = self._versions.find(replace(where, metadata={"slot": hit.slot}))
        version = newest(held).get(hit.slot)
        return Record.from_dict(version.value()) if version else None

    def load(self, agent: str, conversation: str) -> str | None:
        return Register(self._versions, self._state(agent, conversation)).load()

    def swap(self, agent: str, conversation: str, old: str | None, new: str) -> bool:
        return Register(self._versions, self._state(agent, conversation)).swap(old, new)


def _hosted(api_key: str | None, host: str | None, page_size: int | None) -> Mem0Client:
    if not (key := (api_key or os.environ.get("MEM0_API_KEY", "")).strip()):
        raise ConfigError("needs api_key or MEM0_API_KEY, or a config for open-source mem0")
    if not re.fullmatch("[!-~]+", key):  # the HTTP library's own refusal would quote it
        raise ConfigError("needs an api_key of ASCII characters, without spaces")
    if host is not None and not re.fullmatch(r"https?://[^@\s]+", host):
        raise ConfigError("needs a host that starts https:// or http://, without a password")
    if page_size is not None and page_size <= 0:
        raise ConfigError("needs page_size to be more than 0")
    return Hosted(key, host, page_size or _PAGE_SIZE)
