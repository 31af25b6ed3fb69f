"""A correction goes above what it corrects."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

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
    texts: Sequence[Text], matches: Matches, relevance: Callable[[Text], float]
) -> list[Text]:
    ordered = list(texts)
    answers = [text for text in texts[:_BEST] if not text.asks and relevance(text) >= _ABOUT]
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
    if new.when <= old.when or not _may_overrule(new, old) or new.asks:
        return False
    fits = [matches.days.get(text.created_at.date(), 0) for text in (new, old)]
    if fits[0] < fits[1] or any(old.spot in has and new.spot not in has for has in matches.wholes):
        return False
    row, seq = new.spot
    follows_it = row is not None and row == old.spot[0] and seq - old.spot[1] <= 2
    if follows_it and not new.lists.retractions.isdisjoint(new.words[:5]):
        return True  # "Sorry, I meant 1243"
    subject = [word for word, counts in matches.counts.items() if old.spot in counts]
    if subject and all(new.spot in matches.counts[word] for word in subject):
        return _tells_of_a_change(new, subject) or _restates(new, old, subject)
    is_as_near = matches.cosine(new.spot) > max(matches.cosine(old.spot) - _SLACK, _SLACK)
    return is_as_near and _tells_of_a_change(new, None)


def _may_overrule(new: Text, old: Text) -> bool:
    """An assistant that repeats a user's old address does not make it the new one."""
    if new.kind == old.kind:
        return new.name == old.name
    is_told = new.kind == "user" or (new.spot[0] is None and new.kind != "summary")
    return is_told and not (new.name and old.name and old.kind != "tool")


def _tells_of_a_change(text: Text, subject: list[Word] | None) -> bool:
    """In the sentence that has the subject, or at the start: "Correction. It is 98"."""
    if not text.lists.retractions.isdisjoint(text.words[:3]):
        return True
    if text.lists.changes.isdisjoint(text.words):
        return False
    sentences = (words_of(each) for each in _SENTENCE.split(text.text[:READ].lower()))
    return any(
        not text.lists.changes.isdisjoint(words)
        and (subject is None or any(_is_of(subject, word, text) for word in words))
        for words in sentences
    )


def _restates(new: Text, old: Text, subject: list[Word]) -> bool:
    """Whether both begin a sentence about the subject alike: "My address is", "I live in"."""
    return not _openings(new, subject).isdisjoint(_openings(old, subject))


def _openings(text: Text, subject: list[Word]) -> set[tuple[str, ...]]:
    runs = zip(text.words, text.words[1:], text.words[2:], strict=False)
    return {run for run in runs if _is_of(subject, run[1], text)}


def _is_of(subject: list[Word], word: str, text: Text) -> bool:
    terms = {term for piece in pieces_of(word) for term in spellings(piece, text.languages)}
    return any(not terms.isdisjoint(each) for each in subject)
