"""Plain functions and ``@tool`` methods as Pydantic AI tools."""

from __future__ import annotations

import contextvars
import copy
import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

from pydantic import PydanticUserError
from pydantic_ai import FunctionToolset, Tool
from pydantic_ai.exceptions import UserError

from ..config import check_takes
from ..core.spec import Spec
from ..errors import ConfigError
from ..memory.tools import memory_tools
from ..rows.tools import read_tool
from ..state.approval import UniqueBy
from ..tools import ToolContext, ToolOptions, options_of


class Invocation(Protocol):
    """The call being run."""

    @property
    def context(self) -> ToolContext: ...

    async def in_session(
        self, method: Callable[[], Any], *, is_async: bool, timeout: float | None
    ) -> Any: ...


current: contextvars.ContextVar[Invocation] = contextvars.ContextVar("sa_agent_invocation")


_PLAIN = ToolOptions()
_IS_METHOD = "__sa_agent_method__"


@dataclass(frozen=True)
class Tools:
    """Those that we know before the graph runs: methods, and the functions in ``tools=``."""

    toolset: FunctionToolset[Any]
    options: dict[str, ToolOptions]
    #: The names of all tools, a toolset's too, whose every call waits for approval.
    confirm: frozenset[str]
    #: The names of those that run in the row's session.
    methods: frozenset[str]

    def options_of(self, name: str) -> ToolOptions:
        return self.options.get(name, _PLAIN)

    def unique_by(self, name: str) -> UniqueBy:
        if (names := self.options_of(name).unique_by) is None:
            return None
        arguments = _arguments(self.toolset.tools[name])
        return {each: arguments[each].get("default") for each in names}


def _arguments(tool: Tool[Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = tool.function_schema.json_schema.get("properties", {})
    return arguments


def tools_for(spec: Spec, row: Any, functions: Sequence[Any]) -> Tools:
    """Build the turn's tools. Those that do not depend on the row stay in ``spec.built``."""
    built = spec.built
    if "methods" not in built:
        built["methods"] = [
            (_tool(spec, getattr(spec.cls, name), options, method=name), options)
            for name, options in spec.methods.items()
        ]
    if "reads" not in built:
        built["reads"] = [read_tool(source) for source in (spec.sources or list)()]
    functions = [*functions, *built["reads"], *memory_tools(spec)]
    pairs = [*built["methods"], *(_plain(spec, row, function) for function in functions)]
    names = [tool.name for tool, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"{spec.name} has two tools named {twice[0]!r}. Rename one.")
    for tool, options in pairs:
        _check_rules(spec, tool, options)
    confirm = {t.name for t, options in pairs if options.confirm and not callable(options.confirm)}
    tools = Tools(
        FunctionToolset([tool for tool, _ in pairs]),
        {tool.name: options for tool, options in pairs},
        frozenset({*confirm, *spec.config.confirm}),
        frozenset(tool.name for tool, _ in pairs if getattr(tool.function, _IS_METHOD, False)),
    )
    if not callable(spec.config.tools):
        built["tools"] = tools
    return tools


def _check_rules(spec: Spec, tool: Tool[Any], options: ToolOptions) -> None:
    of = f"of the tool {tool.name} of {spec.name}"
    if unknown := [name for name in options.unique_by or () if name not in _arguments(tool)]:
        raise ConfigError(
            f"The unique_by {of} names {unknown[0]!r}, which is not one of its arguments: "
            f"{', '.join(_arguments(tool)) or 'it has none'}."
        )
    if callable(options.confirm):
        parameters = list(inspect.signature(tool.function).parameters.values())[tool.takes_ctx :]
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        check_takes(f"The confirm {of}", options.confirm, "row", **dict.fromkeys(names))
    is_confirmed = options.confirm or tool.name in spec.config.confirm
    is_rows_method = spec.has_table and getattr(tool.function, _IS_METHOD, False)
    if options.preview and not is_rows_method:
        raise ConfigError(f"The preview {of} needs a method of a row, which has a transaction.")
    if options.preview and not is_confirmed:
        raise ConfigError(f"The preview {of} is shown in an approval, so it needs confirm= too.")
    if options.deferred and options.expires and not is_confirmed:
        raise ConfigError(
            f"The expires {of} is for its approval, and it needs none. To end the wait for a "
            "result, call resolve(id, error=...)."
        )


def _plain(spec: Spec, row: Any, function: Any) -> tuple[Tool[Any], ToolOptions]:
    if isinstance(function, Tool):
        return function, options_of(function.function)
    options = options_of(function)
    if not callable(function):
        raise ConfigError(f"The tools of {spec.name} must be functions, not {function!r}.")
    if inspect.ismethod(function) and function.__self__ is row:
        return _tool(spec, function.__func__, options, method=function.__name__), options
    return _tool(spec, function, options, method=None), options


def _tool(spec: Spec, function: Any, options: ToolOptions, method: str | None) -> Tool[Any]:
    name = options.name or method or getattr(function, "__name__", None)
    try:
        return Tool(
            _adapt(function, method, options.timeout) if inspect.isroutine(function) else function,
            name=name,
            description=options.description,
            sequential=method is not None,  # they share the session
            timeout=None if method else options.timeout,
        )
    except (UserError, PydanticUserError, NameError, AttributeError) as error:
        raise ConfigError(
            f"The tool {name or function!r} of {spec.name} has no valid schema: {error}"
        ) from error


def _adapt(function: Any, method: str | None, timeout: float | None) -> Callable[..., Any]:
    """The function as the model sees it: no ``self``, no context, no return type."""
    parameters = list(inspect.signature(function).parameters.values())[1 if method else 0 :]
    written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    hints = typing.get_type_hints(
        SimpleNamespace(__annotations__=written),
        getattr(inspect.unwrap(function), "__globals__", {}),
        include_extras=True,
    )
    contexts = [name for name, hint in hints.items() if hint is ToolContext]
    is_async = inspect.iscoroutinefunction(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        context = current.get().context
        target = getattr(context.row, method) if method else function
        if context.preview:  # the real run must get them as they are
            kwargs = copy.deepcopy(kwargs)
        return target(*args, **kwargs, **dict.fromkeys(contexts, context))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if method is None:
            return await call(*args, **kwargs)
        run = partial(call, *args, **kwargs)
        return await current.get().in_session(run, is_async=is_async, timeout=timeout)

    adapted: Any = call_async if method or is_async else call
    shown = [
        p.replace(annotation=hints.get(p.name, p.empty))
        for p in parameters
        if p.name not in contexts
    ]
    adapted.__signature__ = inspect.Signature(shown)
    adapted.__annotations__ = {name: hint for name, hint in hints.items() if name not in contexts}
    adapted.__name__ = adapted.__qualname__ = function.__name__
    setattr(adapted, _IS_METHOD, method is not None)
    adapted.__doc__ = inspect.getdoc(function)
    return typing.cast(Callable[..., Any], adapted)
