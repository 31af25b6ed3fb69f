"""The places whose texts are worth reading, the best first."""

from __future__ import annotations

from collections.abc import Iterator

from ..text.passage import ASKS
from . import weights
from .corpus import Spot
from .matches import Matches
from .words import SHARES

#: How many of the nearest bring their neighbours along.
_NEAREST = 25
#: Of a question that was asked again and again: how many of its replies are read, and how many
#: further wordings, since one may have a fact in it.
_REPLIES, _WORDINGS = 15, 5


def shortlist(matches: Matches, most: int) -> Iterator[Spot]:
    """Of copies, only the best and the newest."""
    words, newest = matches.words, dict(matches.words.newest)
    wordings: set[str] = set()
    replies = 0
    for spot in _by_score(matches, most):
        if spot not in words.share:
            replies += (is_reply := words.answers_a_repeat(spot))
            if replies <= _REPLIES or not is_reply:
                yield spot
            continue
        group, wording = words.copy[spot], matches.passages[spot].copy
        if group in newest:
            both = dict.fromkeys((spot, newest.pop(group)))
            wordings.update(matches.passages[each].copy for each in both if group == ASKS)
            yield from both
        elif group == ASKS and wording not in wordings and len(wordings) < _WORDINGS:
            wordings.add(wording)
            yield spot


def _by_score(matches: Matches, most: int) -> list[Spot]:
    """Scoring every place costs too much, so only the best by each main signal are."""
    words, near = matches.words, matches.words.near
    alone = sorted(near.keys() - words.share.keys(), key=near.__getitem__, reverse=True)
    spots = {*alone[: most + len(words.share)], *words.share, *matches.identified}
    spots.update(s for s, passage in matches.passages.items() if passage.day in matches.days)
    if matches.meaning:
        spots.update(nearest := matches.meaning.nearest[: most // 2 + len(words.share)])
        spots.update(s + step for s in nearest[:_NEAREST] if s > 0 for step, _ in SHARES)
    scored = [
        (matches.score(spot) + weights.SPEAKER * (spot in words.said), abs(spot), spot)
        for spot in spots
        if spot < 0 or matches.corpus.sitting_of(spot)
    ]
    return [spot for *_, spot in sorted(scored, reverse=True)]
