"""Telling the values that come from the clock."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from ..state.encoding import as_utc

NOW = "[now]"

#: The seconds by which a reading may come before its run, as a transaction's start does, or after.
_BEFORE, _AFTER = 50, 5
#: The seconds that two runs may lose or gain by rounding.
_ROUNDING = 2
_TEN_YEARS = 3653 * 86400
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?"
_IN_TEXT = re.compile(rf"{_ISO}|(?<!\d)\d{{10}}(?:\d{{3}}|\.\d+)?(?!\d)")
_NAMES_A_TIME = re.compile(r"(?i:(^|_)(at|time|timestamp|until|expires|expiry))$|At$")


@dataclass(frozen=True)
class Span:
    """Of one run, in Unix seconds."""

    began: int
    ended: int

    def time_of(self, value: Any, column: str = "") -> int | None:
        """A date as its ordinal. A time as Unix seconds, and a naive one as if it were UTC."""
        if isinstance(value, str) and re.fullmatch(_ISO, value):
            with suppress(ValueError):
                value = (datetime if ":" in value else date).fromisoformat(value)
        if isinstance(value, datetime):
            with suppress(OverflowError):
                return int(as_utc(value).timestamp())
        elif isinstance(value, date):
            return value.toordinal()
        elif isinstance(value, int | float):
            reach = _TEN_YEARS if _NAMES_A_TIME.search(column) else 0
            for seconds in (value, value / 1000):
                if self.began - _BEFORE - reach <= seconds <= self.ended + _AFTER + reach:
                    return int(seconds)
        return None

    def is_now(self, time: int | None) -> bool:
        """In UTC or in local time."""
        if time is None or _is_day(time):
            return time in (self._day(UTC), self._day(None))
        local = int(as_utc(datetime.fromtimestamp(self.began)).timestamp()) - self.began
        return any(self.began - _BEFORE <= time - off <= self.ended + _AFTER for off in (0, local))

    def without_now(self, text: str) -> str:
        def named(found: re.Match[str]) -> str:
            value = found[0] if "-" in found[0] else float(found[0])
            return NOW if self.is_now(self.time_of(value)) else found[0]

        return _IN_TEXT.sub(named, text)

    def has_moved(self, time: int, later: Span, to: int) -> bool:
        """Whether a time has moved as much as the clock has, up to a later run, or not at all."""
        if _is_day(time):
            return to - time in (0, *(later._day(zone) - self._day(zone) for zone in (UTC, None)))
        least, most = later.began - self.ended, later.ended - self.began
        return to == time or least - _ROUNDING <= to - time <= most + _ROUNDING

    def _day(self, zone: Any) -> int:
        return datetime.fromtimestamp(self.began, zone).toordinal()


def _is_day(time: int) -> bool:
    """As seconds, these would be the first weeks of 1970."""
    return 0 < time <= date.max.toordinal()
