"""What the ``recall`` tool found. Its result is stored without the texts, and read with them.

So there is no copy that erasing, redacting or deleting their source could miss. The mark
``quotes`` says where each text is, for the recall index to look up.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from .encoding import dumps
from .entry import Entry

Quote = dict[str, str]

ABSENT = "[not kept here; search again]"
#: How the list begins, which ends a result or a notice of one.
#: Inside a JSON string its quotation marks would be escaped.
START = '[{"date":'
_MARK = "quotes"


class Source(NamedTuple):
    passage_id: int
    #: The passage's, since another database gives its id to another.
    created_at: str
    start: int
    end: int


def quote(created_at: datetime, speaker: str, text: str) -> Quote:
    """With the time, so that a model can tell which of two texts is the later."""
    day, time = created_at.date().isoformat(), f"{created_at:%H:%M:%S}Z"
    return {"date": day, "time": time, "from": speaker, "text": text}


class Traced(Quote):
    """As the tool returns one. A capability may then drop it, move it or change it."""

    def __init__(self, held: Quote, source: Source) -> None:
        super().__init__(held)
        self._first, self._source = held, source

    @property
    def source(self) -> Source | None:
        """None once it is changed, since looking it up would undo that."""
        return self._source if self == self._first else None


def marked(result: Entry, value: object) -> Entry:
    """The entry for any tool's ``value``."""
    if not isinstance(value, list):
        return result
    sources = [each.source if isinstance(each, Traced) else None for each in value]
    return with_sources(result, sources) if any(sources) else result


def with_sources(entry: Entry, sources: Sequence[Source | None]) -> Entry:
    return entry.marked(**{_MARK: [source and list(source) for source in sources]})


def sources_of(entry: Entry) -> list[Source | None]:
    return [source and Source(*source) for source in entry.marks.get(_MARK, ())]


def as_stored(entry: Entry) -> Entry:
    return looked_up(entry, lambda source: None)


def looked_up(entry: Entry, find: Callable[[Source], Quote | None]) -> Entry:
    if _MARK not in entry.marks:
        return entry
    before, start, rest = entry.text.rpartition(START)
    try:
        pairs = list(zip(json.loads(start + rest), sources_of(entry), strict=True))
        quotes: list[Any] = [
            (find(source) or {"date": held["date"], "text": ABSENT}) if source else held
            for held, source in pairs
        ]
    except (ValueError, TypeError, KeyError):  # it has been given another text since
        return entry
    text = before + dumps(quotes)
    parts = [
        {**part, "ref": {"json": [0, len(text)]}} if "json" in part.get("ref", ()) else part
        for part in entry.body.get("parts", ())
    ]
    return replace(entry, text=text, body={**entry.body, "parts": parts})
