"""public_api.txt holds what programs may rely on. Lines may be added to it, and parameters to a
line, but nothing may go or change. To rewrite it: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
import typing
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from sqlalchemy import Column, Integer
from sqlalchemy.orm import DeclarativeBase, sessionmaker

from sa_agent import Agent, ConfigError, Storage, acts_as_agent
from sa_agent.cli import main
from sa_agent.web import chat_app

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".celery", ".events", ".importers", ".migrations", ".stores", ".testing", ".web"]
#: The least that each type of store needs. None of them connects or writes until it is used.
STORES = {
    "sql": {},
    "file": {"path": "records.jsonl"},
    "text_file": {"path": "log.txt"},
    "memory": {},
    "redis": {},
    "mem0": {"api_key": "unused"},
}


@acts_as_agent(queue=True)
class Model(type("Base", (DeclarativeBase,), {})):
    __tablename__ = "rows"
    id = Column(Integer, primary_key=True)


storage = Storage([{"type": kind, **settings} for kind, settings in STORES.items()])
REACHED = {
    "row.agent": Model().agent,
    "row.agent.aio": Model().agent.aio,
    "Model.agent": Model.agent,
    "storage.aio": storage.aio,
    "chat_app()": chat_app(Model, sessionmaker(), authorize=print),
}
KEYWORDS = {
    "talk and ask": Agent.stream,
    "approve, deny, resume and compact": Agent.approve,
    "queries of a storage": Storage.messages,
}


def keywords(function):
    """Those of its ``**options: Unpack[...]``."""
    *_, rest = inspect.signature(function).parameters.values()
    [options] = typing.get_args(eval(rest.annotation, inspect.unwrap(function).__globals__))
    return options.__annotations__


def parser():
    """The one that ``main`` builds."""
    stopped = patch.object(ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with stopped as parse, suppress(SystemExit):
        main([])
    return parse.call_args.args[0]


def signature(function):
    found = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in found.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def shown(default):
    return ... if type(default) is object else default


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sa_agent")]
    fields = {field.name for field in dataclasses.fields(cls)} if is_data(cls) else set()
    for member in sorted({key for base in ours for key in vars(base)} - fields):
        if not member.startswith("_"):
            value = getattr(cls, member)
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def is_data(cls):
    return dataclasses.is_dataclass(cls)


def describe(name, value):
    if not isinstance(value, type):
        union = [each.__name__ for each in typing.get_args(value)]
        yield f"{name} = {' | '.join(union)}" if union else name + signature(value)
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        made = value.__init__
        is_ours = is_data(value) or getattr(made, "__module__", "").startswith("sa_agent")
        yield name + (signature(made) if is_ours else "")
        yield from members(name, value)


def commands():
    (subparsers,) = parser()._subparsers._group_actions
    for name, command in subparsers.choices.items():
        words = [
            "|".join(action.option_strings)
            or f"{action.metavar or action.dest}{action.nargs or ''}"
            for action in command._actions[1:]
        ]
        yield f"sa-agent {name} {' '.join(words)}"


def public_api():
    for module in (importlib.import_module(f"sa_agent{suffix}") for suffix in MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, value in REACHED.items():
        yield from members(name, type(value))
    for name, function in KEYWORDS.items():
        yield f"keywords of {name}: {', '.join(keywords(function))}"
    yield f"settings of a storage{signature(type(storage._settings).__init__)}"
    for kind in STORES:
        yield f"settings of {kind}{signature(type(storage[kind]).__init__)}"
        yield from members(f"storage[{kind!r}]", type(storage[kind]))
    yield from commands()


def test_the_public_names_and_signatures_are_as_pinned():
    assert list(public_api()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_every_method_of_a_row_has_an_async_twin():
    blocking, awaitable = type(Model().agent), type(Model().agent.aio)
    assert {*members("", blocking)} - {*members("", awaitable)} == {".aio"}


def test_every_type_of_store_is_pinned():
    with pytest.raises(ConfigError, match=f"one of {', '.join(STORES)}, not"):
        Storage([{"type": "another"}])


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()), encoding="utf-8")
