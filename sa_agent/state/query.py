"""Which messages to read. A history table answers this in SQL, a document in Python."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypedDict, Unpack, cast

from ..config import check_count, period
from ..errors import InputError
from .encoding import as_utc, clean_text, now, read_time
from .entry import Entry
from .message import ROLES

#: A time, or how long ago: ``"90s"``, ``"15m"``, ``"1h"``, ``"7d"``, ``"2w"``.
Moment = datetime | timedelta | str
LAST_SEQ = 2**31 - 1


class Filters(TypedDict, total=False):
    roles: str | Iterable[str] | None
    since: Moment | None
    until: Moment | None
    contains: str | None
    limit: int | None
    offset: int
    superseded: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    roles: frozenset[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    contains: str | None = None
    key: str | None = None
    #: What a history table has in place of that, if the message is encrypted.
    stored_key: str | None = None
    turn: int | None = None
    #: Bounds on ``seq``, both exclusive.
    after: int = 0
    before: int | None = None
    #: ``limit`` and ``offset`` count from the newest message, or with ``oldest`` from the oldest.
    limit: int | None = None
    offset: int = 0
    oldest: bool = False
    with_files: bool = True
    #: Whether to include what ``regenerate()`` and ``edit()`` have replaced.
    superseded: bool = False

    @classmethod
    def of(cls, **filters: Unpack[Filters]) -> Query:
        """Check a caller's filters."""
        if unknown := filters.keys() - Filters.__annotations__.keys():
            known = ", ".join(Filters.__annotations__)
            raise InputError(f"There is no filter {min(unknown)!r}; there are {known}.")
        roles, contains = filters.get("roles"), filters.get("contains")
        wanted = None if roles is None else frozenset([roles] if isinstance(roles, str) else roles)
        if wanted and not wanted <= set(ROLES):
            raise InputError(f"roles can hold {', '.join(ROLES)}; got {roles!r}.")
        if not isinstance(contains, str | None):
            raise InputError(f"contains must be a string, not {contains!r}.")
        return cls(
            roles=wanted,
            since=moment(filters.get("since"), "since"),
            until=moment(filters.get("until"), "until"),
            contains=contains and clean_text(contains),
            limit=count(filters.get("limit"), "limit"),
            offset=count(filters.get("offset"), "offset") or 0,
            with_files=False,
            superseded=bool(filters.get("superseded")),
        )

    @classmethod
    def at(cls, seq: int, *, with_files: bool = True) -> Query:
        """One message, superseded or not."""
        return cls(after=seq - 1, before=seq + 1, with_files=with_files, superseded=True)

    @classmethod
    def keyed(cls, key: str) -> Query:
        """All that have had this key, superseded or not."""
        return cls(key=key, with_files=False, superseded=True)

    def matches(self, entry: Entry) -> bool:
        return (
            entry.seq > self.after
            and (self.superseded or not entry.superseded)
            and (self.before is None or entry.seq < self.before)
            and (self.key is None or entry.key == self.key)
            and (self.turn is None or entry.turn == self.turn)
            and (self.roles is None or entry.role in self.roles)
            and (self.since is None or entry.created_at >= self.since)
            and (self.until is None or entry.created_at < self.until)
            and (not self.contains or self.contains in entry.text)
        )

    def apply(self, entries: Sequence[Entry]) -> list[Entry]:
        """The matching entries, oldest first."""
        found = [entry for entry in entries if self.matches(entry)]
        page = slice(self.offset, None if self.limit is None else self.offset + self.limit)
        return found[page] if self.oldest else found[::-1][page][::-1]


def moment(value: Moment | None, name: str, *, ahead: bool = False) -> datetime | None:
    """A period counts back from now, or with ``ahead`` forward."""
    sign = 1 if ahead else -1
    if value is None:
        return None
    try:
        if isinstance(value, datetime):
            return as_utc(value)
        if (length := period(value)) is not None:
            return now() + sign * length
        return read_time(cast(str, value).strip())
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise InputError(
            f'{name} must be a datetime, a timedelta or a period such as "1h", not {value!r}.'
        ) from None


def count(value: int | None, name: str) -> int | None:
    check_count(name, value, least=0, below=2**62, error=InputError)  # what SQL can take
    return value


def checked_seq(value: object) -> int:
    if type(value) is not int or not 0 < value <= LAST_SEQ:
        raise InputError(f"seq must be the number of a message, not {repr(value)[:100]}.")
    return value
