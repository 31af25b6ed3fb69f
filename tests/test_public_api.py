"""public_api.txt holds what programs may rely on. Lines may be added to it, and parameters to a
line, but nothing may go or change. To rewrite it: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

from sa_agent.api.handles import AsyncHandle, Handle
from sa_agent.cli import _parser
from sa_agent.config import PromptOptions, TurnOptions
from sa_agent.orm.queries import ModelQueries
from sa_agent.stores import settings, storage

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".celery", ".events", ".importers", ".migrations", ".stores", ".testing"]
REACHED = {
    "row.agent": Handle,
    "row.agent.aio": AsyncHandle,
    "Model.agent": ModelQueries,
    "storage.aio": storage.AsyncStorage,
}
KEYWORDS = {
    "talk and ask": PromptOptions,
    "approve, deny, resume and compact": TurnOptions,
    "queries of a storage": storage.StoreFilters,
}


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
    (subparsers,) = _parser()._subparsers._group_actions
    for name, parser in subparsers.choices.items():
        words = [
            "|".join(action.option_strings)
            or f"{action.metavar or action.dest}{action.nargs or ''}"
            for action in parser._actions[1:]
        ]
        yield f"sa-agent {name} {' '.join(words)}"


def public_api():
    for module in (importlib.import_module(f"sa_agent{suffix}") for suffix in MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, cls in REACHED.items():
        yield from members(name, cls)
    for name, keywords in KEYWORDS.items():
        yield f"keywords of {name}: {', '.join(keywords.__annotations__)}"
    yield f"settings of a storage{signature(storage._Settings.__init__)}"
    for kind, name in settings._TYPES.items():
        store = getattr(importlib.import_module(f"sa_agent.stores.{kind}"), name)
        yield f"settings of {kind}{signature(store.__init__)}"
        yield from members(f"storage[{kind!r}]", store)
    yield from commands()


def test_the_public_names_and_signatures_are_as_pinned():
    assert list(public_api()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_every_method_of_a_row_has_an_async_twin():
    assert {*members("", Handle)} - {*members("", AsyncHandle)} == {".aio"}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()), encoding="utf-8")
