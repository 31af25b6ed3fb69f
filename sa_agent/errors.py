"""What sa_agent raises. A provider's own errors pass through as Pydantic AI raises them."""

from __future__ import annotations

from typing import Any, TypeVar

from .approval import Approval, Deferred

E = TypeVar("E", bound=Exception)

_MENTIONED = "_mentioned"


class AgentError(Exception):
    """The base of every sa_agent error."""


class ConfigError(AgentError):
    """The model, its options, the session or the schema is not set up for this call."""


class InputError(AgentError, ValueError):
    """An argument is empty, malformed or past a limit. Nothing of it was stored."""


class StateError(AgentError):
    """The stored state cannot be read or reached. It was left as it is."""


class ToolError(AgentError):
    """A tool returned something that cannot be stored. Its database writes were undone."""


class StoreError(AgentError):
    """One of the further stores failed a call that waits for it, such as ``sync()``."""


class Busy(AgentError):
    """Another turn holds the row. Trying again later is safe."""


class LeaseLost(Busy):
    """Another turn took the row over, so this one could not save its next step."""


class Cancelled(AgentError):
    """``cancel()`` or another turn stopped this one. What it had done so far is stored."""


class ApprovalNeeded(AgentError):
    """``ask()`` has no answer yet: the turn paused until ``pending`` is decided."""

    def __init__(self, pending: list[Approval]) -> None:
        calls = ", ".join(f"{approval.name} (id {approval.id})" for approval in pending)
        super().__init__(f"Waiting for approval of {calls}. Call approve(id) or deny(id).")
        self.pending = pending

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pending,)


class ResultNeeded(AgentError):
    """``ask()`` has no answer yet: the turn paused until the calls in ``deferred`` are resolved."""

    def __init__(self, deferred: list[Deferred]) -> None:
        calls = ", ".join(f"{call.name} (id {call.id})" for call in deferred)
        super().__init__(f"Waiting for the result of {calls}. Call resolve(id, result).")
        self.deferred = deferred

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.deferred,)


class OverBudget(AgentError):
    """``budget`` gave nothing left, so no request was made. The steps before it are stored."""


class UncommittedTurnWarning(UserWarning):
    """A turn had joined a transaction that was never committed, so it or its approval is lost."""


def is_interruption(error: BaseException) -> bool:
    """Whether it comes from outside the code that was running, and so is no failure of that code.

    Celery's soft time limit is an ordinary exception, which a signal raises at any line.
    """
    kinds = (kind.__name__ for kind in type(error).__mro__)
    return not isinstance(error, Exception) or "SoftTimeLimitExceeded" in kinds


def mentioning(name: str, error: E) -> E:
    """Note that an error's advice names an option or a method, as in ``wait=`` or ``pending()``."""
    vars(error)[_MENTIONED] = name
    return error


def mentioned(error: BaseException) -> str | None:
    """For a caller, such as a command, that knows it by another name."""
    return vars(error).get(_MENTIONED)
