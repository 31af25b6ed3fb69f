"""How long to wait before trying again."""

from __future__ import annotations

import random


def backoff(tries: int, *, first: float, longest: float, least_share: float = 0) -> float:
    """Seconds, up to a limit that doubles with each try. Random, so that rivals drift apart."""
    return random.uniform(least_share, 1) * min(first * 2 ** min(tries, 32), longest)
