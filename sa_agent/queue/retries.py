"""Which failures may pass, how long to wait after one, and what is recorded of it."""

from __future__ import annotations

from pydantic_ai.exceptions import (
    AgentRunError,
    ConcurrencyLimitExceeded,
    ModelAPIError,
    ModelRequestRejectedError,
    RunTimedOut,
)

from ..core.backoff import backoff
from ..errors import AgentError, Busy
from ..turn.blame import causes

MOST_ATTEMPTS = 20
#: In seconds: the pause after a first failure, the longest of ours, and of a provider's.
FIRST_PAUSE, LONGEST_PAUSE, LONGEST_ASKED = 1.0, 600.0, 3600.0

_PASSING_4XX = (408, 409, 425, 429)


class Interrupted(Busy):
    """Stands for whatever stopped a worker's turn from outside, in the record of its prompt."""


def may_pass(error: BaseException) -> bool:
    """Of the models behind a ``FallbackModel``, it is enough that one may come back."""
    return any(map(_may_pass, causes(error)))


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ModelAPIError) and not isinstance(error, ModelRequestRejectedError):
        status = getattr(error, "status_code", None) or 500
        return status >= 500 or status in _PASSING_4XX
    if isinstance(error, AgentError | AgentRunError):
        return isinstance(error, Busy | ConcurrencyLimitExceeded | RunTimedOut)
    # Another server that the turn needs, such as a toolset's. Its client may wrap the error.
    is_http = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    is_away = is_http or isinstance(error, ConnectionError | TimeoutError)
    cause = error.__cause__
    return is_away or (cause is not None and cause is not error and may_pass(cause))


def asked_pause(error: BaseException) -> float:
    """The seconds of ``Retry-After``, until the first of several models is back."""
    asked = (getattr(cause, "retry_after", None) for cause in causes(error) if _may_pass(cause))
    return min(min(filter(None, asked), default=0), LONGEST_ASKED)


def pause_after(error: BaseException, attempts: int) -> float:
    """From half to all of a limit that doubles, and no less than the provider has asked for."""
    if isinstance(error, Interrupted) and attempts == 1:  # most likely a deploy
        return 0
    ours = backoff(attempts - 1, first=FIRST_PAUSE, longest=LONGEST_PAUSE, least_share=0.5)
    return max(ours, asked_pause(error))


def described(error: BaseException) -> str:
    """Only our own errors keep their words. Others may quote a prompt or an API key."""
    if isinstance(error, AgentError):
        return f"{type(error).__name__}: {error}"[:1000]
    return ", ".join(dict.fromkeys(map(_kind, causes(error))))[:1000]


def _kind(error: BaseException) -> str:
    name = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__[0] != "_")
    status = getattr(error, "status_code", None)
    return f"{name} ({status})" if isinstance(status, int) else name
