"""``row.agent`` and ``row.agent.aio``: the same operations, blocking and awaitable."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from ..config import Commit
from ..core.bridge import Work
from ..core.protocols import Place
from ..errors import InputError
from ..events import Event
from .conversation import Operations
from .options import PromptOptions

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Operations, P], Work[T]]


def place_of(agent: Any) -> Place:
    """Where an agent row or an ``Agent`` keeps its conversation."""
    if not hasattr(type(agent), "__agent_place__"):
        raise InputError(f"Expected an agent row or an Agent, not {type(agent).__name__}.")
    place: Place = agent.__agent_place__()
    return place


def _awaitable(operation: Operation[P, T]) -> Callable[Concatenate[AsyncHandle, P], Work[T]]:
    @functools.wraps(operation)
    async def method(self: AsyncHandle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bridge = self._place.loop_bridge(operation.__name__)
        return await operation(Operations(self._place, bridge), *args, **kwargs)

    return method


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate[Handle, P], T]:
    @functools.wraps(operation)
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bridge = self._place.blocking_bridge(operation.__name__)
        return bridge.run(operation(Operations(self._place, bridge), *args, **kwargs))

    return method


#: ``overview(handle)``, for the commands.
overview = _blocking(Operations.overview)


class AsyncHandle:
    """A conversation, for a row of an ``AsyncSession``."""

    def __init__(self, place: Place) -> None:
        self._place = place

    messages = _awaitable(Operations.messages)
    model_messages = _awaitable(Operations.model_messages)
    usage = _awaitable(Operations.usage)
    add = _awaitable(Operations.add)
    save = _awaitable(Operations.save)
    export = _awaitable(Operations.export)
    restore = _awaitable(Operations.restore)
    pending = _awaitable(Operations.pending)
    approve = _awaitable(Operations.approve)
    deny = _awaitable(Operations.deny)
    resume = _awaitable(Operations.resume)
    cancel = _awaitable(Operations.cancel)
    summary = _awaitable(Operations.summary)
    compact = _awaitable(Operations.compact)
    clear = _awaitable(Operations.clear)
    rewind = _awaitable(Operations.rewind)
    prune = _awaitable(Operations.prune)
    erase = _awaitable(Operations.erase)
    log_command = _awaitable(Operations.log_command)
    sync = _awaitable(Operations.sync)
    remember = _awaitable(Operations.remember)
    forget = _awaitable(Operations.forget)
    facts = _awaitable(Operations.facts)
    fact = _awaitable(Operations.fact)
    note = _awaitable(Operations.note)
    recall = _awaitable(Operations.recall)
    reindex = _awaitable(Operations.reindex)

    async def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = place_of(onto)
        source = await Operations(self._place, self._place.loop_bridge("fork")).whole()
        await Operations(target, target.loop_bridge("fork")).adopt(source, commit, wait)
        return onto

    async def stream(
        self, prompt: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> AsyncGenerator[Event, None]:
        """A turn as events. Leaving early keeps the reply so far and frees the row."""
        bridge = self._place.loop_bridge("stream")
        given = {**options, "schema": schema}
        work = Operations(self._place, bridge).talk(prompt, given, events=True)
        async with aclosing(bridge.stream(work)) as events:
            async for event in events:
                yield event


class Handle:
    """A conversation: everything but ``talk`` and ``ask``."""

    def __init__(self, place: Place) -> None:
        self._place = place

    @property
    def aio(self) -> AsyncHandle:
        """The same methods, to await."""
        return AsyncHandle(self._place)

    messages = _blocking(Operations.messages)
    model_messages = _blocking(Operations.model_messages)
    usage = _blocking(Operations.usage)
    add = _blocking(Operations.add)
    save = _blocking(Operations.save)
    export = _blocking(Operations.export)
    restore = _blocking(Operations.restore)
    pending = _blocking(Operations.pending)
    approve = _blocking(Operations.approve)
    deny = _blocking(Operations.deny)
    resume = _blocking(Operations.resume)
    cancel = _blocking(Operations.cancel)
    summary = _blocking(Operations.summary)
    compact = _blocking(Operations.compact)
    clear = _blocking(Operations.clear)
    rewind = _blocking(Operations.rewind)
    prune = _blocking(Operations.prune)
    erase = _blocking(Operations.erase)
    log_command = _blocking(Operations.log_command)
    sync = _blocking(Operations.sync)
    remember = _blocking(Operations.remember)
    forget = _blocking(Operations.forget)
    facts = _blocking(Operations.facts)
    fact = _blocking(Operations.fact)
    note = _blocking(Operations.note)
    recall = _blocking(Operations.recall)
    reindex = _blocking(Operations.reindex)

    def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = place_of(onto)
        bridge = self._place.blocking_bridge("fork")
        source = bridge.run(Operations(self._place, bridge).whole())
        bridge = target.blocking_bridge("fork")
        bridge.run(Operations(target, bridge).adopt(source, commit, wait))
        return onto

    def stream(
        self, prompt: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> Generator[Event, None, None]:
        """A turn as events. Leaving early keeps the reply so far and frees the row."""
        bridge = self._place.blocking_bridge("stream")
        given = {**options, "schema": schema}
        work = Operations(self._place, bridge).talk(prompt, given, events=True)
        yield from bridge.iterate(work)
