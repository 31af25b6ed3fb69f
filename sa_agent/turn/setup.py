"""Everything one turn hands to Pydantic AI, worked out from the options and the row."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError
from pydantic_ai import Agent, DeferredToolRequests, UserError
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models import Model
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.providers import Provider
from pydantic_core import SchemaError

from ..core.protocols import Backend, Repository
from ..core.spec import Spec
from ..errors import ConfigError
from ..memory.tools import memory_tools
from ..state.encoding import clean_text
from . import models
from .toolset import Tools, tools_for

# How often a model may get a tool's arguments, or the schema, wrong in a row.
_RETRIES = 3
_SCHEMAS = 64


@dataclass(frozen=True)
class Setup:
    agent: Agent[Any, Any]
    model: Model
    #: What the document records, and uses when no model is configured.
    model_name: str
    instructions: str | None
    settings: Any
    tools: Tools
    toolsets: list[Any]
    instrumentation: list[Any]
    logger: logging.Logger | logging.LoggerAdapter[Any] | None


def set_up(
    backend: Backend,
    repository: Repository,
    options: Mapping[str, Any],
    stored_model: str | None,
    loop: asyncio.AbstractEventLoop,
) -> Setup:
    """Runs inside a call, so the app's functions may use the row and its session."""
    spec, row, config = backend.spec, backend.row, backend.spec.config

    def settled(value: Any, name: str) -> Any:
        if not inspect.iscoroutine(value):
            return value
        if repository.wait_for is None:
            value.close()
            raise ConfigError(f"{name} of {spec.name} is async, which needs an AsyncSession.")
        return repository.wait_for(value)

    def option(name: str) -> Any:
        value = getattr(config, name)
        return settled(value(row), name) if callable(value) else value

    def hook(name: str) -> Any:
        return settled(getattr(row, name)(), name) if hasattr(row, name) else None

    choice: Any = models.override_for(spec.cls)
    provider = None
    if choice is None:
        supplied = hook("set_provider")
        provider = supplied if isinstance(supplied, Provider) else None
        from_hook = None if provider else supplied
        choice = options.get("model") or from_hook or option("model") or stored_model
    model = models.resolve(choice, provider, loop, repository.label)

    instructions = options["instructions"] if "instructions" in options else option("instructions")
    if not isinstance(instructions, str | None):
        raise ConfigError(f"The instructions of {spec.name} must be a string: {instructions!r}.")
    layers = (option("settings"), hook("set_context"), options.get("settings"))
    if not all(isinstance(layer, Mapping | None) for layer in layers):
        raise ConfigError(f"The settings and set_context() of {spec.name} must be dicts.")

    tools = tools_for(spec, row, [*(option("tools") or ()), *memory_tools(config)])
    toolsets = list(option("toolsets") or ())
    if not (toolsets or config.capabilities):  # else their tools are known only once it runs
        spec.check_confirm(tools.names)

    tracer = hook("set_tracer") or option("tracer")
    logger = tracer if isinstance(tracer, logging.Logger | logging.LoggerAdapter) else None
    may_pause = bool(tools.names or toolsets or config.capabilities)
    schema = options.get("schema", config.schema)
    return Setup(
        agent=_agent(spec, schema, may_pause),
        model=model,
        model_name=choice if isinstance(choice, str) else f"{model.system}:{model.model_name}",
        instructions=instructions and clean_text(instructions),
        settings={key: value for layer in layers for key, value in (layer or {}).items()} or None,
        tools=tools,
        toolsets=[tools.toolset, *toolsets] if tools.names else toolsets,
        instrumentation=[] if tracer is None or logger else [_instrumentation(tracer, spec.name)],
        logger=logger,
    )


def _agent(spec: Spec, schema: Any, may_pause: bool) -> Agent[Any, Any]:
    """One for each schema: building it is slow, and shows a bad one before the prompt is saved."""
    agents = spec.built.setdefault("agents", {})
    # The cache refers to the schema, so no other object can have that id meanwhile.
    key = (id(schema), may_pause)
    if (known := agents.get(key)) is None:
        output: Any = str if schema is None else schema
        output = [output, DeferredToolRequests] if may_pause else output
        try:
            agent = Agent(name=spec.name, output_type=output, retries=_RETRIES)
        except (UserError, PydanticUserError, SchemaError, TypeError) as error:
            raise ConfigError(f"The schema {schema!r} cannot be used: {error}") from error
        if len(agents) >= _SCHEMAS:
            agents.clear()
        known = agents[key] = (agent, schema)
    found: Agent[Any, Any] = known[0]
    return found


def _instrumentation(tracer: Any, name: str) -> Instrumentation:
    if not hasattr(tracer, "get_tracer"):
        raise ConfigError(
            f"The tracer of {name} must be a logging.Logger or an OpenTelemetry tracer "
            f"provider, not {tracer!r}."
        )
    return Instrumentation(settings=InstrumentationSettings(tracer_provider=tracer))
