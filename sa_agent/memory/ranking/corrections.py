"""A correction goes above what it corrects."""

from __future__ import annotations

import re
from collections.abc import MutableMapping, Sequence

from ..search import SUMMARY
from ..text.question import Word
from ..text.terms import all_terms, words_of
from .matches import Matches
from .reading import READ, Text, expressions

#: Only so many of the best can be corrected, and they must account for so much of the query.
_BEST, _ABOUT = 8, 0.4
#: In standard deviations: how alike to the query a correction must be, and how much less than
#: the text that it corrects.
_NEAR, _SLACK = 1.0, 1.5
_SENTENCE = re.compile(r"(?<=[.!?])\s+")
_ANOTHERS = frozenset(["his", "her", "their"])


def corrections_first(
    texts: Sequence[Text], matches: Matches, relevance: MutableMapping[Text, float]
) -> list[Text]:
    """A correction also becomes as relevant as what it corrects."""
    ordered = list(texts)
    pending = {text for text in texts[:_BEST] if relevance[text] >= _ABOUT and not text.asks}
    while pending:  # oldest first, so that the correction of a correction ends above both
        pending.remove(old := min(pending, key=lambda text: text.when))
        if later := [new for new in texts if _corrects(new, old, matches)]:
            new = max(later, key=lambda text: text.when)
            relevance[new] = max(relevance[new], relevance[old])
            if ordered.index(new) > (place := ordered.index(old)):
                ordered.remove(new)
                ordered.insert(place, new)
            pending.add(new)
    return ordered


def _corrects(new: Text, old: Text, matches: Matches) -> bool:
    if not (new.when > old.when and _may_overrule(new, old) and _supersedes(new, old, matches)):
        return False
    fits_as_well = matches.days.get(new.day, 0) >= matches.days.get(old.day, 0)
    is_of_it = matches.identified.get(new.spot, set()) >= matches.identified.get(old.spot, set())
    return fits_as_well and is_of_it and not new.asks


def _may_overrule(new: Text, old: Text) -> bool:
    """An assistant that repeats a user's old address does not make it the new one."""
    if new.kind == old.kind:
        return new.name == old.name
    is_told = new.kind == "user" or (new.spot < 0 and new.kind != SUMMARY)
    return is_told and not (new.name and old.name and old.kind != "tool")


def _supersedes(new: Text, old: Text, matches: Matches) -> bool:
    if new.spot > 0 and new.spot - old.spot in (1, 2) and _retracts(new):
        return True
    words, meaning = matches.words, matches.meaning
    subject = words.held.get(old.spot, set()) - words.slight
    if shared := subject.intersection(words.held.get(new.spot, ())):
        if _is_of_another(new, shared) and not _is_of_another(old, shared):
            return False
        if _retracts(new) or _says(new, new.lists.changes, shared):
            return True
        has_hint = _says(new, new.lists.hints, shared)
        if shared == subject:
            # "My address is" or "now" proves little, unless a name or number takes another's place.
            signs = has_hint + _restates(new, old, shared)
            return signs >= (1 if new.has_particulars or not old.has_particulars else 2)
        if (
            has_hint
            and new.has_particulars
            and old.has_particulars
            and 2 * len(shared) >= len(subject)
        ):
            return True
    if not meaning or meaning.of(new.spot) < max(meaning.of(old.spot) - _SLACK, _NEAR):
        return False
    return _retracts(new) or not new.lists.changes.isdisjoint(new.expressions)


def _retracts(text: Text) -> bool:
    """By its first words, as "Sorry, I meant 132" does."""
    first = text.words[:3]
    begins = text.lists.retractions.intersection(expressions(first))
    return bool(begins - text.lists.hints or begins.intersection(first[:1]))


def _says(text: Text, cues: frozenset[str], subject: set[Word]) -> bool:
    """One of these, in a sentence about the subject."""
    if cues.isdisjoint(text.expressions):
        return False
    return any(
        not cues.isdisjoint(expressions(words)) and any(_is_of(subject, w, text) for w in words)
        for words in map(words_of, _SENTENCE.split(text.text[:READ].lower()))
    )


def _restates(new: Text, old: Text, subject: set[Word]) -> bool:
    """Whether both have the same three words around the subject: "I live in"."""
    return any(_is_of(subject, middle, new) for _, middle, _ in new.phrases & old.phrases)


def _is_of_another(text: Text, subject: set[Word]) -> bool:
    """As in "her new address"."""
    after = (text.words[at + 1 : at + 3] for at, w in enumerate(text.words) if w in _ANOTHERS)
    return any(_is_of(subject, word, text) for words in after for word in words)


def _is_of(subject: set[Word], word: str, text: Text) -> bool:
    terms = all_terms(word, text.languages)
    return any(not terms.isdisjoint(each) for each in subject)
