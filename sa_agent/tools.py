"""Marking methods as tools. Schemas are built at the first turn, so this imports nothing."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from .config import check_seconds
from .errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__sa_agent_tool__"


@dataclass(frozen=True)
class ToolContext:
    """Given to any tool that has a parameter of this type. The model does not see it."""

    #: The row, or the `Agent`, whose turn this is.
    row: Any
    #: The same on every attempt at this call. Pass it to services outside the database.
    idempotency_key: str


@dataclass(frozen=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    confirm: bool = False
    timeout: float | None = None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    confirm: bool = False,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    confirm: bool = False,
    timeout: float | None = None,
) -> Any:
    """Let the model call a method. With ``confirm``, each call waits for a person's approval.

    A call that takes more than ``timeout`` seconds fails, and its writes are undone.
    """
    if timeout is not None:
        check_seconds("A tool's timeout", timeout, least=0.001)

    def mark(function: F) -> F:
        if not inspect.isfunction(function):
            raise ConfigError(f"@tool goes directly on a method or function, not on {function!r}.")
        setattr(function, _MARK, ToolOptions(name, description, confirm, timeout))
        return function

    return mark if function is None else mark(function)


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
