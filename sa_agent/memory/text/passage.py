"""What the index holds of one text.

A term's first letter says what it is of:

- ``t``, a word or an identifier, and ``s``, a word of the speaker's name;
- ``c``, or ``q`` if the text is a question: what it has in common with its copies;
- ``u``, a note's key;
- ``v``, the rules and languages that made the rest.
"""

from __future__ import annotations

import re
from collections import Counter
from datetime import datetime

from .identifiers import identifiers_within
from .question import Question, Word, only_asks, whole
from .terms import (
    LIGHT_WORDS,
    Languages,
    all_terms,
    fold,
    pieces_of,
    spellings,
    term,
    terms_of,
    with_capitals,
    words_of,
)
from .vocabulary import vocabulary

ASKS = "q"
#: The roles whose ``name`` is a speaker's. A tool's, such as "refund", is a word like any other.
SPEAKING = ("user", "assistant")
#: No word, and yet it changes what is said: "-5", "$40", "1.5", "C++".
SIGN = re.compile(r"[<>$€£¥%]|(?<!\w)[-+](?=\d)|(?<=\w)[-+#](?!\w)|(?<=\d)[-.,/:](?=\d)")

_RULES = 2
_MOST_REPEATS = 4
# PostgreSQL's tsvector ends at 1 MB.
_MOST_TERMS = 50_000
_MOST_IDENTIFIERS = 5_000
# It is written first, and it sorts first, which is how PostgreSQL gives it back.
_COPY = re.compile(r"'?([cq][a-z2-7]{8})")
_IDLE = frozenset(["the", "please", "again", "just", "really", "sorry", "oh", "um"])
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


def index_entry(
    text: str, kind: str, speaker: str | None, key: str | None, languages: Languages
) -> tuple[str, int]:
    """The terms of a passage, and how many words it has. People ask by name too.

    ``kind`` is a message's role, or the kind of any other passage.

    A term's second occurrence is that term with 2 appended, and so on, which lets an index
    that keeps only a set of terms keep their counts as well.
    """
    counts: Counter[str] = Counter()
    words, length = words_of(text), 0
    for word, count in Counter([*words_of(speaker or ""), *words]).items():
        if fold(word) in LIGHT_WORDS:
            for each in filter(None, (*spellings(word, languages), with_capitals(word))):
                counts[each] = counts[each] or 1
            continue
        for piece in pieces_of(word):
            length += count
            for each in spellings(piece, languages):
                counts[each] += count
    terms = [_copy_term(words, text, f"{kind} {speaker}", languages), version(languages)]
    terms += map(as_speaker, terms_of(speaker) if speaker and kind in SPEAKING else ())
    terms += [key_term(key)] if key else []
    wholes = (whole(found)[0] for found in sorted(identifiers_within(text))[:_MOST_IDENTIFIERS])
    terms += (each for each in wholes if each not in counts)
    for repeat in range(1, _MOST_REPEATS + 1):
        terms += (
            f"{each}{repeat if repeat > 1 else ''}" for each in counts if counts[each] >= repeat
        )
    return " ".join(terms[:_MOST_TERMS]), length


def words_in(text: str, question: Question, languages: Languages) -> set[Word]:
    """Those of the question that a text has."""
    held = {each for word in set(words_of(text)) for each in all_terms(word, languages)}
    if question.wholes:
        held.update(whole(found)[0] for found in identifiers_within(text))
    return {word for word in question.words if not held.isdisjoint(word)}


def _copy_term(words: list[str], text: str, source: str, languages: Languages) -> str:
    asks = only_asks(text)
    return term(f"{source}:{gist(words, text, languages, asks=asks)}", ASKS if asks else "c")


def gist(words: list[str], text: str, languages: Languages, *, asks: bool) -> list[str]:
    """The same for two texts that differ only in case, endings and courtesies.

    ``words`` are the text's. Questions may also differ in their common words. In a statement
    "before" is not "after".
    """
    lists, low = vocabulary(languages), [word.lower() for word in words]
    idle = lists.common_in(low) if asks else _IDLE
    kept = [word for word in low if not (word in idle or word in lists.greetings)]
    stems = [word if len(word) > 30 else spellings(word, languages)[-1] for word in kept or low]
    return [*stems, *SIGN.findall(text), "?" * asks]


def version(languages: Languages) -> str:
    return term(f"{_RULES} {' '.join(languages)}", "v")


def as_speaker(word: str) -> str:
    return f"s{word[1:]}"


def key_term(key: str) -> str:
    return term(key, "u")


def as_searched(terms: str, at: datetime) -> tuple[str, str]:
    """Stored terms less those that are no words of the text, and what its copies share.

    One with no ``c`` or ``q`` is from the first rules, which added the day, month and year.
    """
    if copy := _COPY.match(terms):
        return terms, copy[1]
    held = sorted(terms.replace("'", "").split())
    for added in terms_of(f"{at.day} {_MONTHS[at.month - 1]} {at.year}"):
        if last := next((each for each in reversed(held) if each.startswith(added)), None):
            held.remove(last)
    return (terms := " ".join(held)), terms
