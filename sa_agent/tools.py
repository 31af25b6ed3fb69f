"""Marking methods as tools. Schemas are built at the first turn, so this imports nothing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, overload

from .approval import Approval
from .config import check_names, check_seconds, period
from .errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__sa_agent_tool__"
_LONGEST_WAIT = timedelta(days=3650)


@dataclass(frozen=True)
class ToolContext:
    """Given to any tool that has a parameter of this type. The model does not see it."""

    #: The row, or the `Agent`, whose turn this is.
    row: Any
    #: The same on every attempt at this call. Pass it to services outside the database.
    idempotency_key: str
    #: Who asked.
    actor: Any = None
    #: None unless a person approved this call.
    approval: Approval | None = None
    #: What ``resolve()`` takes, if the call is deferred. It too is the same on every attempt.
    id: str = ""
    #: Whether this run will be rolled back. Skip all effects outside the database then.
    preview: bool = False


@dataclass(frozen=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    confirm: bool | Callable[..., Any] = False
    timeout: float | None = None
    when: Callable[[Any], Any] | None = None
    expires: timedelta | None = None
    unique_by: tuple[str, ...] | None = None
    deferred: bool = False
    preview: bool = False
    generated: Sequence[Any] = ()


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    confirm: bool | Callable[..., Any] = False,
    timeout: float | None = None,
    when: Callable[[Any], Any] | None = None,
    expires: str | timedelta | None = None,
    unique_by: Sequence[str] | None = None,
    deferred: bool = False,
    preview: bool = False,
    generated: Sequence[Any] = (),
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    confirm: bool | Callable[..., Any] = False,
    timeout: float | None = None,
    when: Callable[[Any], Any] | None = None,
    expires: str | timedelta | None = None,
    unique_by: Sequence[str] | None = None,
    deferred: bool = False,
    preview: bool = False,
    generated: Sequence[Any] = (),
) -> Any:
    """Let the model call a method, or with ``when`` only while ``when(row)`` is true.

    With ``confirm``, a call waits for a person's approval: each one, or those for which
    ``confirm(row, **args)`` is true. The approval lapses after ``expires``, and calls that agree
    in the arguments named by ``unique_by`` share it. A ``deferred`` call gets its result from
    ``resolve()``. One that takes more than ``timeout`` seconds fails, and its writes are undone.

    With ``preview``, an approval shows what the call would write, and it can write nothing else,
    but for the ``generated`` columns, whose values only a real run knows.
    """
    if timeout is not None:
        check_seconds("A tool's timeout", timeout, least=0.001)
    if not (when is None or callable(when)):
        raise ConfigError(f"A tool's when must be a function of the row, not {when!r}.")
    if unique_by is not None:
        check_names("A tool's unique_by", unique_by)
    for option, value in (("deferred", deferred), ("preview", preview)):
        if not isinstance(value, bool):  # a function, as confirm takes, would always count as true
            raise ConfigError(f"A tool's {option} must be True or False, not {value!r}.")
    if not isinstance(generated, list | tuple):
        raise ConfigError(f"A tool's generated must be a list of columns, not {generated!r}.")
    if generated and not preview:
        raise ConfigError("A tool's generated needs preview=True.")
    options = ToolOptions(
        name=name,
        description=description,
        confirm=confirm,
        timeout=timeout,
        when=when,
        expires=_lifetime(expires),
        unique_by=None if unique_by is None else tuple(unique_by),
        deferred=deferred,
        preview=preview,
        generated=generated,
    )

    def mark(function: F) -> F:
        if not inspect.isfunction(function):
            raise ConfigError(f"@tool goes directly on a method or function, not on {function!r}.")
        setattr(function, _MARK, options)
        return function

    return mark if function is None else mark(function)


def _lifetime(expires: object) -> timedelta | None:
    lifetime = period(expires)
    if expires is not None and not (lifetime and timedelta(0) < lifetime <= _LONGEST_WAIT):
        raise ConfigError(
            f'A tool\'s expires must be a timedelta or a period such as "2d", of up to ten years, '
            f"not {expires!r}."
        )
    return lifetime


def options_of(function: object) -> ToolOptions:
    options = getattr(function, _MARK, None)
    return options if isinstance(options, ToolOptions) else ToolOptions()


def tool_methods(cls: type) -> dict[str, ToolOptions]:
    """The class's tools by attribute name. An override of a tool is still that tool."""
    return {
        name: options_of(value)
        for base in reversed(cls.__mro__)
        for name, value in vars(base).items()
        if inspect.isfunction(value) and hasattr(value, _MARK)
    }
