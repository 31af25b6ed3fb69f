"""Order numbers, addresses and the like, which mean nothing in pieces."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .terms import fold

_LONGEST = 300
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"))
# Latin, Greek and Cyrillic. Scripts without spaces stand right beside an identifier.
_PART = "[0-9a-z\u00f8-\u052f]+"
_RUN = re.compile(rf"(?:https?://)?(?:www\.)?({_PART}(?:[-_./:@+#=?&%]{{1,2}}{_PART})*)")
_STREET = re.compile(
    r"\b(\d{1,5}[a-z]?(?: [a-z]{2,20}){1,2}) "
    r"(?:street|st|road|rd|avenue|ave|lane|drive|boulevard|blvd|square|court|terrace)\b"
    r"|\b([a-z]{2,30})(?:strasse|str\.|straat|weg|platz|allee|gasse)( \d{1,4}[a-z]?)\b"
)
_TELEPHONE = re.compile(r"(?<![\w./-])\d{1,12}(?:\)?[ -]\(?\d{2,12}){1,6}(?![\w/-]|\.\d)")
_GROUPED = re.compile(
    r"(?<![\w-])[a-z]{1,4}-?\d\w{0,9}(?:[ -]\d\w{0,9}){0,8}(?:-[a-z]{1,3})?(?![\w-])"
)
_STEP = re.compile(r"[/:=?&#]")
_EXTENSION = re.compile(r"\.[a-z]\w{1,3}$")
_AMOUNT_OR_TIME = re.compile(
    r"(19|20)\d\d(-(19|20)?\d\d|s)?"  # years
    r"|(19|20)\d\d[-/.][01]?\d[-/.][0-3]?\d|[0-3]?\d[-/.][0-3]?\d[-/.](19|20)\d\d"  # days
    r"|(\d{1,4}([.:]\d{1,2})?|\d\d?([.:]\d\d)?-\d\d?([.:]\d\d)?)"
    r"(st|nd|rd|th|[ap]m|[kmcg]?[mglbk]|h|(-[a-z]{3,})+)?"
)
_NAMES_SOMETHING = re.compile(r"\d|[@_]|\w\w\.[a-z]{2}")


def identifiers(text: str) -> list[str]:
    """Those that a query asks for, in one spelling."""
    text = fold(text).translate(_DASHES)
    found = [_spelling(run) for run in _RUN.findall(text) if _is_one(run)]
    return list(dict.fromkeys([*found, *_telephones(text), *_joined(text, " "), *_streets(text)]))


def identifiers_within(text: str) -> set[str]:
    """Those that a text holds, also as a step of a path or as a file's name."""
    text = fold(text).translate(_DASHES)
    found = set(_telephones(text))
    for run in _RUN.findall(text):
        if not run.isalnum():  # which is a word too
            steps = {run, *_STEP.split(run), run.partition("@")[2], run.partition("?")[0]}
            steps |= {_EXTENSION.sub("", step) for step in steps if "@" not in step}
            found.update(_spelling(step) for step in steps if _is_one(step))
    found.update(_joined(text), _streets(text))
    return found


def _is_one(run: str) -> bool:
    if run.isdigit():
        return 4 <= len(run) <= _LONGEST and not re.fullmatch(r"(19|20)\d\d|\d000", run)
    has_its_shape = 4 <= len(run) <= _LONGEST and _NAMES_SOMETHING.search(run)
    return bool(has_its_shape and not _AMOUNT_OR_TIME.fullmatch(run))


def _spelling(run: str) -> str:
    return run if "@" in run else re.sub("[_/]", "-", run)


def _joined(text: str, having: str = "") -> Iterator[str]:
    """An IBAN, a postcode or a reference, as it is typed without its spaces and dashes."""
    for grouped in _GROUPED.findall(text):
        if having in grouped and not grouped.isalnum():
            yield re.sub("[ -]", "", grouped)


def _streets(text: str) -> Iterator[str]:
    """The number and the name, whether the rest is "Street" or "St"."""
    return map("".join, _STREET.findall(text))


def _telephones(text: str) -> Iterator[str]:
    """However its digits are grouped."""
    for number in _TELEPHONE.findall(text):
        is_a_date = _AMOUNT_OR_TIME.fullmatch(number.replace(" ", "-"))
        if len(digits := re.sub(r"\D", "", number)) >= 7 and not is_a_date:
            yield digits
