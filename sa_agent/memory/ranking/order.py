"""The second pass: reading the shortlist, and putting it in its final order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..text.identifiers import identifiers_within
from ..text.passage import SPEAKING
from ..text.question import whole
from ..text.terms import terms_of
from . import weights
from .copies import without_copies
from .corpus import Spot
from .corrections import corrections_first
from .matches import Matches
from .reading import Text
from .relevance import Relevance

_SPEAKER_BOOST = 1.25


class Ranked(NamedTuple):
    spot: Spot
    score: float
    relevance: float


def ranked(texts: Sequence[Text], matches: Matches) -> list[Ranked]:
    """The nth text gets the nth best plain score, so that ``min_score`` has a steady meaning."""
    _find_identifiers(texts, matches)
    speaker, relevance = _speaker(texts, matches), Relevance(matches)
    for text in texts:
        text.score = _score(text, matches, speaker)
    distinct = without_copies(texts, matches)
    shares = {text: relevance.of(text) for text in distinct}
    ordered = corrections_first(distinct, matches, shares)
    scores = sorted((_plain(text, matches, speaker) for text in ordered), reverse=True)
    return [Ranked(t.spot, score, shares[t]) for t, score in zip(ordered, scores, strict=True)]


def _score(text: Text, matches: Matches, speaker: str | None) -> float:
    against_mean = (text.length + 1) / (matches.corpus.mean_length + 1)
    length = math.log(min(max(against_mean, 0.2), 2))
    return (
        matches.score(text.spot)
        + weights.EVERY_WORD * matches.trust * (matches.has_everything(text.spot) and not text.asks)
        + weights.SPEAKER * (speaker is not None and text.name == speaker)
        + weights.FOLLOWS_A_QUESTION * text.follows_a_question
        + weights.ENDS_IN_A_QUESTION * text.ends_in_a_question
        + weights.PARTICULARS * text.has_particulars
        + weights.LENGTH * length * (2 if matches.meaning else 1)
    )


def _plain(text: Text, matches: Matches, speaker: str | None) -> float:
    plain = matches.plain(text.spot)
    return plain * _SPEAKER_BOOST if speaker and text.name == speaker and plain > 0 else plain


def _find_identifiers(texts: Sequence[Text], matches: Matches) -> None:
    """Passages of the first rules have no terms for them."""
    if not any(matches.question.wholes.values()):
        return
    for text in texts:
        if (passage := matches.passages.get(text.spot)) and passage.copy == passage.terms:
            for word in matches.question.wholes.keys() & map(whole, identifiers_within(text.text)):
                matches.identify(text.spot, word)


def _speaker(texts: Sequence[Text], matches: Matches) -> str | None:
    """The first whom the query names: "What did Ana tell Ben?" is answered by Ana."""
    names = {text.name for text in texts if text.name and text.kind in SPEAKING}
    by_term = {term: name for name in sorted(names) for term in terms_of(name)}
    return next((by_term[word[0]] for word in matches.question.words if word[0] in by_term), None)
