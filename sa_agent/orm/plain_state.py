"""Putting back what no rollback does: ``session.info``, and unmapped attributes.

Apps keep their jobs there until the commit.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.orm import Session

_CONTAINERS = (list, dict, set, deque, defaultdict, OrderedDict)


def snapshot(session: Session) -> ExitStack:
    """Close it to put them back."""
    stack = ExitStack()
    stack.callback(_snapshot(session.info, lambda key: str(key).startswith("sa_agent.")))
    for item in session.identity_map.values():
        mapped = inspect(item).mapper.attrs
        stack.callback(_snapshot(vars(item), partial(_is_mapped, mapped)))
    return stack


def _is_mapped(mapped: Any, name: str) -> bool:
    return name in mapped or name.startswith("_sa_")


def _snapshot(values: dict[Any, Any], skip: Callable[[Any], bool]) -> Callable[[], None]:
    before = {key: value for key, value in values.items() if not skip(key)}
    contents = _contents(before.values())

    def restore() -> None:
        for key in [key for key in values if not (key in before or skip(key))]:
            del values[key]
        values.update(before)
        for container, items in contents:
            if not _are_same(_items(container), items):
                container.clear()
                if isinstance(container, dict):
                    items = list(zip(items[::2], items[1::2], strict=True))
                (container.update if isinstance(container, dict | set) else container.extend)(items)

    return restore


def _contents(values: Iterable[Any]) -> list[tuple[Any, list[Any]]]:
    """Each of Python's own containers among them, at any depth, with what it holds."""
    found: dict[int, tuple[Any, list[Any]]] = {}
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if type(value) in _CONTAINERS and id(value) not in found:
            found[id(value)] = value, _items(value)
            waiting += found[id(value)][1]
    return list(found.values())


def _items(container: Any) -> list[Any]:
    return list(chain(*container.items()) if isinstance(container, dict) else container)


def _are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))
