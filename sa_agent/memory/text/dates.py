"""The days and months that a query names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache

from .terms import Languages
from .vocabulary import vocabulary

_YEAR = r"(?:19|20)\d\d"
_DAY = r"[0-3]?\d"
_NUMERIC = re.compile(
    rf"(?<![\w./-])(?:(?P<y>{_YEAR})[-/.](?P<m>[01]?\d)(?:[-/.](?P<d>{_DAY}))?"
    rf"|(?P<a>{_DAY})(?P<between>[./-])(?P<b>{_DAY})(?P=between)(?P<year>{_YEAR}))(?![\w/-])"
)
_YEAR_ALONE = re.compile(rf"(?<![\w./#$-]){_YEAR}(?![\w/-]|\.\d)")
# A month with no number may be a name or a verb: "Ask April", "May I?".
_BEFORE_A_MONTH = (
    r"in|during|of|from|since|after|before|until|last|this|early|late|mid|im|en|em|de|a|в"
)


@dataclass(frozen=True)
class Period:
    """What is None was not named, and may be any."""

    year: int | None
    month: int | None = None
    day: int | None = None

    def has(self, day: date) -> bool:
        pairs = (self.year, day.year), (self.month, day.month), (self.day, day.day)
        return all(named in (None, actual) for named, actual in pairs)


def periods_in(text: str, languages: Languages) -> tuple[list[Period], str]:
    """Of a text in lower case. With them comes the text less their words."""
    found, months, text = [], vocabulary(languages).months, " ".join(text.split())

    def in_words(match: re.Match[str]) -> str:
        day, year = match["before"] or match["after"], match["year"]
        is_alone = match["month"] == text.strip(" ?.") and match["month"] != "may"
        if not (day or year or match["lead"] or is_alone):
            return match[0]
        found.append(Period(year and int(year), months[match["month"]], day and int(day)))  # type: ignore[arg-type]
        return " "

    found += [period for match in _NUMERIC.finditer(text) for period in _numeric(match)]
    rest = _written(languages).sub(in_words, _NUMERIC.sub(" ", text))
    found += [Period(int(year)) for year in _YEAR_ALONE.findall(rest)]
    return found, _YEAR_ALONE.sub(" ", rest)


def _numeric(match: re.Match[str]) -> Iterator[Period]:
    if match["y"]:
        yield Period(int(match["y"]), int(match["m"]), int(match["d"] or 0) or None)
        return
    year, first, second = (int(match[name]) for name in ("year", "a", "b"))
    yield Period(year, second, first)
    if match["between"] != ".":  # 3/4/2024 is one day in London and another in New York
        yield Period(year, first, second)


@cache
def _written(languages: Languages) -> re.Pattern[str]:
    names, ordinal = "|".join(vocabulary(languages).months), r"(?:st|nd|rd|th|er|\.)?"
    return re.compile(
        rf"\b(?:(?P<before>{_DAY}){ordinal} (?:of |de )?|(?P<lead>{_BEFORE_A_MONTH})[ -])?"
        rf"(?P<month>{names})\b(?!'s)(?:\.? (?P<after>{_DAY}){ordinal}\b)?"
        rf"(?:(?:, ?| (?:of |de )?)(?P<year>{_YEAR})\b)?"
    )
