"""Everything one turn hands to Pydantic AI, worked out from the options and the row."""

from __future__ import annotations

import asyncio
import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pydantic import PydanticUserError
from pydantic_ai import Agent, DeferredToolRequests, UserError
from pydantic_ai.capabilities import Instrumentation, SelectModel
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.providers import Provider
from pydantic_core import SchemaError

from ..core import compat
from ..core.lease import Lease
from ..errors import ConfigError
from ..state.encoding import clean_text
from .toolset import Tools, tools_for

# How often a model may get a tool's arguments, or the schema, wrong in a row.
_RETRIES = 3
_PROVIDER_SETTING = re.compile("KEY|TOKEN|URL|ENDPOINT|REGION|PROJECT")
_EXTRAS = {"anthropic", "bedrock", "cohere", "deepseek", "google", "groq", "huggingface"}
_EXTRAS |= {"mistral", "openai", "openrouter", "xai"}

#: What ``testing.use_model`` has put in place of each class's model.
overrides: dict[type, Model] = {}

# A cache for each loop, since a provider's connections belong to the one that opened them.
_builders: dict[asyncio.AbstractEventLoop, Callable[[str, int], Model]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_builders.clear)


@dataclass(frozen=True)
class Setup:
    agent: Agent[Any, Any]
    model: Model
    #: What the document records, and uses when no model is configured.
    model_name: str
    instructions: str | None
    #: Works them out again. For use inside a call.
    instruct: Callable[[], str | None]
    settings: Any
    has_tools: bool
    #: Whether the output is the text of the last response, with no schema.
    plain_text: bool
    tools: Tools
    toolsets: list[Any]
    instrumentation: list[Any]
    logger: logging.Logger | logging.LoggerAdapter[Any] | None


def set_up(
    lease: Lease,
    options: Mapping[str, Any],
    stored_model: str | None,
    loop: asyncio.AbstractEventLoop,
) -> Setup:
    """Runs inside a call, so the app's functions may use the row and its session."""
    spec, row, config = lease.spec, lease.row, lease.spec.config

    option = partial(_option, lease)

    def hook(name: str) -> Any:
        return lease.settled(getattr(row, name)(), name) if hasattr(row, name) else None

    choice: Any = override_for(spec.cls)
    provider = None
    if choice is None:
        supplied = hook("set_provider")
        provider = supplied if isinstance(supplied, Provider) else None
        from_hook = None if provider else supplied
        choice = options.get("model") or from_hook or option("model") or stored_model
    model = resolve_model(choice, provider, loop, lease.label)

    def instruct() -> str | None:
        text = options["instructions"] if "instructions" in options else option("instructions")
        if not isinstance(text, str | None):
            raise ConfigError(f"The instructions of {spec.name} must be a string: {text!r}.")
        return text and clean_text(text)

    instructions = instruct()
    layers = (option("settings"), hook("set_context"), options.get("settings"))
    if not all(isinstance(layer, Mapping | None) for layer in layers):
        raise ConfigError(f"The settings and set_context() of {spec.name} must be dicts.")

    if any(isinstance(capability, SelectModel) for capability in config.capabilities):
        raise ConfigError(
            f"SelectModel cannot choose the model of {spec.name}, whose history is made for the "
            "model before the run. Give model= a function of the row instead."
        )
    tools = tools_of(lease)
    toolsets = list(option("toolsets") or ())
    # The tools of toolsets and capabilities are known only once the graph runs.
    if config.confirm and not (toolsets or config.capabilities):
        spec.check_confirm(tools.options)

    tracer = hook("set_tracer") or option("tracer")
    logger = tracer if isinstance(tracer, logging.Logger | logging.LoggerAdapter) else None
    has_tools = bool(tools.options or toolsets or config.capabilities)
    schema = options.get("schema", config.schema)
    return Setup(
        agent=_agent(spec.name, None if schema is None else _ByIdentity(schema), has_tools),
        model=model,
        model_name=choice if isinstance(choice, str) else f"{model.system}:{model.model_name}",
        instructions=instructions,
        instruct=instruct,
        settings={key: value for layer in layers for key, value in (layer or {}).items()} or None,
        has_tools=has_tools,
        plain_text=schema in (None, str),
        tools=tools,
        toolsets=[tools.toolset, *toolsets] if tools.options else toolsets,
        instrumentation=[] if tracer is None or logger else [_instrumentation(tracer, spec.name)],
        logger=logger,
    )


def tools_of(lease: Lease) -> Tools:
    """The methods and functions, which need no model. For use inside a call."""
    spec = lease.spec
    return spec.built.get("tools") or tools_for(spec, lease.row, _option(lease, "tools") or ())


def _option(lease: Lease, name: str) -> Any:
    value = getattr(lease.spec.config, name)
    return lease.settled(value(lease.row), name) if callable(value) else value


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    """A schema as the key of a cache. It may be a list, which has no hash."""

    schema: Any

    def __hash__(self) -> int:
        return id(self.schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.schema is self.schema


@lru_cache(maxsize=256)
def _agent(name: str, given: _ByIdentity | None, may_pause: bool) -> Agent[Any, Any]:
    """One for each schema: building it is slow, and shows a bad one before the prompt is saved."""
    schema: Any = given.schema if given else str
    try:
        output = [schema, DeferredToolRequests] if may_pause else schema
        return Agent(name=name, output_type=output, retries=_RETRIES)
    except (UserError, PydanticUserError, SchemaError, TypeError) as error:
        raise ConfigError(f"The schema {schema!r} cannot be used: {error}") from error


def _instrumentation(tracer: Any, name: str) -> Instrumentation:
    if not hasattr(tracer, "get_tracer"):
        raise ConfigError(
            f"The tracer of {name} must be a logging.Logger or an OpenTelemetry tracer "
            f"provider, not {tracer!r}."
        )
    return Instrumentation(settings=InstrumentationSettings(tracer_provider=tracer))


def override_for(cls: type) -> Model | None:
    return next((overrides[base] for base in cls.__mro__ if base in overrides), None)


def resolve_model(
    choice: Any, provider: Provider[Any] | None, loop: asyncio.AbstractEventLoop, label: str
) -> Model:
    if isinstance(choice, Model):
        compat.share(choice)
        return choice
    if choice is None:
        raise ConfigError(f'{label} has no model. Give it one, as in model="openai:gpt-5".')
    if not isinstance(choice, str):
        raise ConfigError(
            f'The model of {label} must be "provider:name" or a Pydantic AI Model, not {choice!r}.'
        )
    try:
        if provider is None:
            return _named(choice, loop)
        choice = choice if ":" in choice else f"{provider.name}:{choice}"
        compat.share(model := infer_model(choice, lambda _: provider))
        return model
    except ImportError as error:
        vendor = re.split("[:-]", choice)[0]
        extra = vendor if vendor in _EXTRAS else "openai" if "openai" in str(error) else None
        fix = f'Install it with: pip install "sa-agent[{extra}]"' if extra else str(error)
        raise ConfigError(f"The model {choice!r} of {label} needs an extra. {fix}") from error
    except (UserError, ValueError) as error:
        cause = str(error).partition("To try Pydantic AI")[0].strip()  # its Agent is not ours
        raise ConfigError(f"The model {choice!r} of {label} cannot be used. {cause}") from error


def _named(name: str, loop: asyncio.AbstractEventLoop) -> Model:
    if loop not in _builders:
        for closed in [known for known in list(_builders) if known.is_closed()]:
            _builders.pop(closed, None)
        _builders[loop] = lru_cache(maxsize=64)(lambda name, _: infer_model(name))
    settings = [os.environ.get(name) for name in os.environ if _PROVIDER_SETTING.search(name)]
    return _builders[loop](name, hash(tuple(settings)))  # so that a rotated key takes effect
