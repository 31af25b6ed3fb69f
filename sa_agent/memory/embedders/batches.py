"""Embedding many texts, for a server whose limits are unknown and that may refuse some."""

from __future__ import annotations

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
_OUTAGES = (401, 403, 404, 429, 503)


def chunks(text: str, size: int) -> list[str]:
    """Overlapping pieces, so that no sentence is only ever seen cut in two."""
    overlap = size // 5
    starts = range(0, max(len(text) - overlap, 1), size - overlap)
    return [text[start : start + size] for start in starts[:_MOST_CHUNKS]]


class Batches:
    def __init__(self, recall: Recall, label: str) -> None:
        self._recall = recall
        self._label = label
        self._size = _BATCH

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
                vectors: dict[int, list[Vector]] = {id: [] for id, _ in group}
                made = await self._embed([chunk for _, chunk in group])
                for (id, _), vector in zip(group, made, strict=True):
                    vectors[id] += [vector] if vector else []
                refused = [Vector(name_of(self._recall), [])]
                yield {id: held or refused for id, held in vectors.items()}
                group = []

    async def _embed(self, texts: list[str]) -> list[Vector | None]:
        made: list[Vector | None] = []
        while batch := texts[len(made) : len(made) + self._size]:
            try:
                made += await embed(self._recall, batch, "document")
            except Exception as error:
                await self._check_is_up(error, len(batch))
                if len(batch) > 1:
                    self._size = (len(batch) + 1) // 2
                    continue
                # The error's own text may quote the user's.
                why = type(error).__name__, getattr(error, "status_code", "no status")
                log.warning(_REFUSED, self._label, *why)
                made.append(None)
                self._size = _BATCH  # it was this text, and not the number of them
        return made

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
