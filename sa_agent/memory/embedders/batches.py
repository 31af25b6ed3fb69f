"""Embedding many texts, for a server whose limits are unknown and that may refuse some."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from ...config import Recall
from ...core.lease import log
from ..search import Vector
from .calls import embed, probe
from .naming import name_of

_BATCH = 64
_MOST_CHUNKS = 200
# No smaller request would fare better.
_OUTAGES = (401, 403, 404, 429, 502, 503)
#: A text that fails once may have met a bad moment.
_TRIES = 2
#: What made a batch fail may have been one text in it, and not its size.
_BEFORE_GROWING = 4


def chunk_starts(text: str, size: int) -> range:
    """Of overlapping pieces, so that no sentence is only ever seen cut in two."""
    overlap = size // 5
    return range(0, max(len(text) - overlap, 1), size - overlap)


def chunks(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in chunk_starts(text, size)[:_MOST_CHUNKS]]


class Batches:
    def __init__(self, recall: Recall, label: str) -> None:
        self._recall = recall
        self._label = label
        self._size = _BATCH
        self._successes = 0

    async def vectors_of(
        self, texts: Sequence[tuple[int, str]]
    ) -> AsyncIterator[dict[int, list[Vector]]]:
        """Those of a few whole texts at a time, so that an outage loses little that was paid for.

        A text that is refused altogether gets one vector of no length, lest each turn try it again.
        """
        group: list[tuple[int, str]] = []
        for at, (id, text) in enumerate(texts, 1):
            group += ((id, chunk) for chunk in chunks(text, self._recall.chunk))
            if len(group) >= self._size or at == len(texts):
                yield await self._embed(group)
                group = []

    async def _embed(self, waiting: list[tuple[int, str]]) -> dict[int, list[Vector]]:
        vectors: dict[int, list[Vector]] = {id: [] for id, _ in waiting}
        failures: Counter[tuple[int, str]] = Counter()
        while batch := waiting[: self._size]:
            try:
                made = await embed(self._recall, [chunk for _, chunk in batch], "document")
            except Exception as error:
                await self._check_is_up(error, len(batch))
                # Each try of a slow server costs the whole timeout.
                self._size = max(len(batch) // (8 if isinstance(error, TimeoutError) else 2), 1)
                self._successes = 0
                failures.update(batch if len(batch) == 1 else [])
                if failures[batch[0]] == _TRIES:
                    waiting = self._without_first(waiting, failures, error)
                continue
            for (id, _), vector in zip(batch, made, strict=True):
                vectors[id].append(vector)
            waiting = waiting[len(batch) :]
            self._successes += 1
            if self._successes % _BEFORE_GROWING == 0:
                self._size = min(2 * self._size, _BATCH)
        return {id: held or [Vector(name_of(self._recall), [])] for id, held in vectors.items()}

    def _without_first(
        self, waiting: list[tuple[int, str]], failures: Counter[tuple[int, str]], error: Exception
    ) -> list[tuple[int, str]]:
        """Less a chunk that is refused, and less all of its text if it is not the first to be."""
        why = type(error).__name__, getattr(error, "status_code", "no status")
        log.warning(_REFUSED, self._label, *why)  # the error's own text may quote the user's
        refused = [chunk for chunk, count in failures.items() if count >= _TRIES]
        hopeless = {id for id, count in Counter(id for id, _ in refused).items() if count > 1}
        return [chunk for chunk in waiting if chunk not in refused and chunk[0] not in hopeless]

    async def _check_is_up(self, error: Exception, size: int) -> None:
        is_outage = getattr(error, "status_code", None) in _OUTAGES
        if is_outage or (size == 1 and isinstance(error, TimeoutError | ConnectionError)):
            raise error
        try:
            await probe(replace(self._recall, timeout=self._recall.timeout / 4))
        except Exception:
            raise error from error.__cause__


_REFUSED = (
    "The embedder refuses a text of %s (%s, %s), which is found by its words alone. If texts are "
    "too long for it, set a smaller Recall(chunk=) and run `sa-agent reindex`."
)
