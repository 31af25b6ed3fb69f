"""A correction goes above what it corrects."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..text.question import Word
from ..text.terms import pieces_of, spellings, words_of
from .matches import Matches
from .reading import READ, Text

#: Only so many of the best can be corrected.
_BEST = 10
#: How much of the query the older text must account for.
_ABOUT = 0.5
#: In standard deviations: how much less alike to the query a correction may be.
_SLACK = 1.0
_SENTENCE = re.compile(r"(?<=[.!?])\s+")


def corrections_first(
    texts: Sequence[Text], matches: Matches, relevance: Mapping[Text, float]
) -> list[Text]:
    ordered = list(texts)
    answers = [text for text in texts[:_BEST] if relevance[text] >= _ABOUT and not text.asks]
    # Oldest first, so that the correction of a correction ends above both.
    pending = sorted(answers, key=lambda text: text.when)
    while pending:
        old = pending.pop(0)
        below = ordered[ordered.index(old) + 1 :]
        if later := [new for new in below if _corrects(new, old, matches)]:
            new = max(later, key=lambda text: text.when)
            ordered.remove(new)
            ordered.insert(ordered.index(old), new)
            pending = sorted({*pending, new}, key=lambda text: text.when)
    return ordered


def _corrects(new: Text, old: Text, matches: Matches) -> bool:
    if not (new.when > old.when and _supersedes(new, old, matches) and _may_overrule(new, old)):
        return False
    fits_as_well = matches.days.get(new.day, 0) >= matches.days.get(old.day, 0)
    is_of_the_same = matches.identified.get(new.spot, set()) >= matches.identified.get(
        old.spot, set()
    )
    return fits_as_well and is_of_the_same and not new.asks


def _supersedes(new: Text, old: Text, matches: Matches) -> bool:
    if 0 < new.spot - old.spot <= 2 and new.spot > 0 and _retracts(new):
        return True
    held, meaning = matches.words.held, matches.meaning
    if (subject := held.get(old.spot)) and new.spot in held and subject <= held[new.spot]:
        return _tells_of_a_change(new, subject) or _restates(new, old, subject)
    if not meaning or meaning.of(new.spot) < max(meaning.of(old.spot) - _SLACK, _SLACK):
        return False
    return _tells_of_a_change(new, None)


def _retracts(text: Text) -> bool:
    """As "Sorry, I meant 1243" does."""
    return not text.lists.retractions.isdisjoint(text.words[:4])


def _may_overrule(new: Text, old: Text) -> bool:
    """An assistant that repeats a user's old address does not make it the new one."""
    if new.kind == old.kind:
        return new.name == old.name
    is_told = new.kind == "user" or (new.spot < 0 and new.kind != "summary")
    return is_told and not (new.name and old.name and old.kind != "tool")


def _tells_of_a_change(text: Text, subject: set[Word] | None) -> bool:
    """In the sentence that has the subject, or at the start: "Correction. It is 98"."""
    if _retracts(text):
        return True
    if text.lists.changes.isdisjoint(text.words):
        return False
    sentences = (words_of(each) for each in _SENTENCE.split(text.text[:READ].lower()))
    return any(
        not text.lists.changes.isdisjoint(words)
        and (subject is None or any(_is_of(subject, word, text) for word in words))
        for words in sentences
    )


def _restates(new: Text, old: Text, subject: set[Word]) -> bool:
    """Whether both have three words around the subject: "My address is", "I live in"."""
    return any(_is_of(subject, middle, new) for _, middle, _ in new.phrases & old.phrases)


def _is_of(subject: set[Word], word: str, text: Text) -> bool:
    terms = {term for piece in pieces_of(word) for term in spellings(piece, text.languages)}
    return any(not terms.isdisjoint(each) for each in subject)
