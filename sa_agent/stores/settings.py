"""From settings, in Python or in a file, to stores. Every error names its place."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import tomllib
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import did_you_mean
from ..errors import ConfigError
from ..files import decode
from ..state.record import Record
from . import yaml_text
from .protocol import Store

if TYPE_CHECKING:
    from pydantic import BaseModel

_TYPES = {
    "sql": "SqlStore",
    "file": "FileStore",
    "text_file": "TextFileStore",
    "memory": "MemoryStore",
    "redis": "RedisStore",
    "mem0": "Mem0Store",
}
_LARGEST_FILE = 1_000_000
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What gets recorded. A provider's own take the place of the storage's."""

    agents: list[str] | None = None
    log_messages: bool = True
    log_conversations: bool = True
    log_tool_calls: bool = True
    log_commands: bool = True
    log_context: bool = True

    def apply(self, record: Record) -> Record | None:
        switch = "log_context" if record.kind == "context" else f"log_{record.kind}s"
        if not getattr(self, switch) or (record.role == "tool" and not self.log_tool_calls):
            return None
        return record if self.log_tool_calls else replace(record, tool_calls=[])


class _FromEnvironment(str):
    """Text that may stand for a number or a boolean, since a variable can hold nothing else."""


def checked(
    target: Any, given: Mapping[str, Any], place: str, others: Sequence[str] = ()
) -> dict[str, Any]:
    """The arguments for ``target``. ``others`` may stand beside them. No error quotes a value."""
    from pydantic import ValidationError

    model = _model_of(target)
    values = {str(k): os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    loose = [name for name, v in values.items() if isinstance(v, _FromEnvironment | tuple | set)]
    try:
        converted = model.model_validate(values)
        values |= {name: getattr(converted, name) for name in loose}
        exact = model.model_validate(values, strict=True)
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] == "missing")
        name = str(first["loc"][0])
        if first["type"] == "missing":
            raise ConfigError(f"{place} needs {name}.") from None
        if first["type"] == "extra_forbidden":
            hint = did_you_mean(name, [*model.model_fields, *others])
            raise ConfigError(f"{place}.{name} is not a setting. {hint}") from None
        raise ConfigError(f"{place}.{name}: {first['msg']}.") from None
    return {name: getattr(exact, name) for name in values}


@cache
def _model_of(target: Any) -> type[BaseModel]:
    """From the signature of its constructor, so that each setting is declared once."""
    from pydantic import ConfigDict, create_model

    hints = typing.get_type_hints(target.__init__) | {"path": str}
    fields: dict[str, Any] = {
        name: (hints[name], ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(target).parameters.items()
    }
    return create_model(target.__name__, __config__=ConfigDict(extra="forbid"), **fields)


_ANYWHERE = list(Rules.__annotations__)


def provider(given: Any, place: str) -> tuple[str, Store, dict[str, Any]]:
    """One item of ``providers``: its name, its store, and the rules that it sets."""
    if isinstance(given, Store):
        given = {"store": given}
    if not isinstance(given, Mapping):
        raise ConfigError(
            f"{place} must be a store, with write() and erase(), or settings such as "
            '{"type": "memory"}.'
        )
    options = dict(given)
    rules = checked(Rules, {key: options.pop(key) for key in _ANYWHERE if key in options}, place)
    name = options.pop("name", None)
    if isinstance(store := options.get("store"), Store) and len(options) == 1:
        return str(name or type(store).__name__), store, rules
    if "store" in options:
        raise ConfigError(f"{place}.store needs write() and erase(), and takes no settings.")
    if "type" not in options:
        raise ConfigError(f"{place} needs a type: one of {', '.join(_TYPES)}.")
    kind = str(options.pop("type")).lower()
    if kind not in _TYPES:
        raise ConfigError(f"{place}.type must be one of {', '.join(_TYPES)}, not {kind!r}.")
    cls = getattr(importlib.import_module(f".{kind}", __package__), _TYPES[kind])
    arguments = checked(cls, options, place, _ANYWHERE)
    try:
        return str(name or kind), cls(**arguments), rules
    except ConfigError as error:
        raise ConfigError(f"{place} ({kind}) {str(error).rstrip('.')}.") from error.__cause__


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The ``storage`` table of a YAML or TOML file, with ``${VARIABLE}`` filled in."""
    parsers: dict[str, Callable[[str], Any]] = dict.fromkeys([".yaml", ".yml"], yaml_text.parse)
    parsers[".toml"] = tomllib.loads
    if (parse := parsers.get(Path(path).suffix.lower())) is None:
        raise ConfigError(f"{path} must end in .yaml, .yml or .toml.")
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"it is past the limit of {_LARGEST_FILE:,} bytes")
        content = parse(decode(data, "utf-8").replace("\r\n", "\n").replace("\r", "\n"))
        if not isinstance(content, dict) or not isinstance(content.get("storage"), dict):
            raise ValueError("it has no `storage` table at the top")
        settings: dict[str, Any] = _filled(content["storage"], "storage")
    except RecursionError:
        raise ConfigError(f"Cannot read {path}: it is nested too deeply.") from None
    except (OSError, ValueError, ConfigError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read {path}: {cause}.") from None
    return settings


def _filled(value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return {str(key): _filled(item, f"{place}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, f"{place}[{at}]") for at, item in enumerate(value)]
    if not isinstance(value, str) or not (names := _VARIABLE.findall(value)):
        return value
    if unset := [name for name in names if name not in os.environ]:
        raise ValueError(f"{place} needs the environment variable {unset[0]}")
    return _FromEnvironment(_VARIABLE.sub(lambda found: os.environ[found[1]], value))
