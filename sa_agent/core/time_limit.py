"""The clock of one call of a method with ``@tool(timeout=)``."""

from __future__ import annotations

import math
import time


class TimedOut(Exception):
    """No ``TimeoutError``, for which SQLAlchemy would drop the connection."""


class TimeLimit:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        #: Whether a try has run out of time. The method is not run again after that.
        self.exceeded = False
        self._end = math.inf

    def start(self) -> None:
        """The row is held from now on."""
        self._end = time.monotonic() + self.seconds

    def stop(self) -> None:
        self.exceeded |= self.left <= 0
        self._end = math.inf

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def check(self, *_: object) -> None:
        if self.left <= 0:
            raise self.error

    @property
    def error(self) -> TimedOut:
        return TimedOut(f"It took more than its timeout of {self.seconds:g} s.")
