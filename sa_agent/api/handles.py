"""``ask``, ``row.agent`` and ``row.agent.aio``: `Conversation`, blocking and awaitable."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from ..config import AgentConfig, Commit, PromptOptions
from ..core.bridge import Work
from ..core.protocols import Backend
from ..errors import ApprovalNeeded, InputError
from ..events import Event
from ..state.reply import Reply
from .conversation import Conversation

if TYPE_CHECKING:
    from pydantic_ai.output import OutputSpec

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Operation = Callable[Concatenate[Conversation, P], Work[T]]


def backend_of(agent: Any) -> Backend:
    """Where an agent row or an ``Agent`` keeps its conversation."""
    if not hasattr(type(agent), "__agent_backend__"):
        raise InputError(f"Expected an agent row or an Agent, not {type(agent).__name__}.")
    backend: Backend = type(agent).__agent_backend__(agent)
    return backend


class _Configured(Protocol[T_co]):
    """Lets a type checker read the answer's type from the class's ``schema``."""

    @property
    def __agent__(self) -> AgentConfig[T_co]: ...


class AskMixin:
    """``talk`` and ``ask``, which rows and ``Agent`` share."""

    @overload
    def talk(
        self: _Configured[T], prompt: str, *, schema: None = None, **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    @overload
    def talk(
        self, prompt: str, *, schema: type[T], **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    @overload
    def talk(
        self, prompt: str, *, schema: OutputSpec[T], **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    def talk(self: Any, prompt: str, **options: Any) -> Reply[Any]:
        """Take a turn and return its `Reply`."""
        backend = backend_of(self)
        bridge = backend.blocking_bridge("talk")
        return bridge.run(Conversation(backend, bridge).talk(prompt, options))

    @overload
    def ask(
        self: _Configured[T], prompt: str, *, schema: None = None, **options: Unpack[PromptOptions]
    ) -> T: ...
    @overload
    def ask(self, prompt: str, *, schema: type[T], **options: Unpack[PromptOptions]) -> T: ...
    @overload
    def ask(self, prompt: str, *, schema: OutputSpec[T], **options: Unpack[PromptOptions]) -> T: ...
    def ask(self: Any, prompt: str, **options: Any) -> Any:
        """Take a turn and return the answer. Raises `ApprovalNeeded` if the turn pauses."""
        backend = backend_of(self)
        bridge = backend.blocking_bridge("ask")
        return _answer_of(backend, bridge.run(Conversation(backend, bridge).talk(prompt, options)))

    @overload
    async def atalk(
        self: _Configured[T], prompt: str, *, schema: None = None, **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    @overload
    async def atalk(
        self, prompt: str, *, schema: type[T], **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    @overload
    async def atalk(
        self, prompt: str, *, schema: OutputSpec[T], **options: Unpack[PromptOptions]
    ) -> Reply[T]: ...
    async def atalk(self: Any, prompt: str, **options: Any) -> Reply[Any]:
        """`talk`, to await."""
        backend = backend_of(self)
        bridge = backend.loop_bridge("atalk")
        return await Conversation(backend, bridge).talk(prompt, options)

    @overload
    async def aask(
        self: _Configured[T], prompt: str, *, schema: None = None, **options: Unpack[PromptOptions]
    ) -> T: ...
    @overload
    async def aask(
        self, prompt: str, *, schema: type[T], **options: Unpack[PromptOptions]
    ) -> T: ...
    @overload
    async def aask(
        self, prompt: str, *, schema: OutputSpec[T], **options: Unpack[PromptOptions]
    ) -> T: ...
    async def aask(self: Any, prompt: str, **options: Any) -> Any:
        """`ask`, to await."""
        backend = backend_of(self)
        bridge = backend.loop_bridge("aask")
        return _answer_of(backend, await Conversation(backend, bridge).talk(prompt, options))


def _answer_of(backend: Backend, reply: Reply[T]) -> T:
    if reply.pending:
        backend.announce(reply.pending)
        raise ApprovalNeeded(reply.pending)
    return reply.output


def _awaitable(operation: Operation[P, T]) -> Callable[Concatenate[AsyncHandle, P], Work[T]]:
    @functools.wraps(operation)
    async def method(self: AsyncHandle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bridge = self._agent_backend.loop_bridge(operation.__name__)
        return await operation(Conversation(self._agent_backend, bridge), *args, **kwargs)

    return method


def _blocking(operation: Operation[P, T]) -> Callable[Concatenate[Handle, P], T]:
    @functools.wraps(operation)
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bridge = self._agent_backend.blocking_bridge(operation.__name__)
        return bridge.run(operation(Conversation(self._agent_backend, bridge), *args, **kwargs))

    return method


#: ``overview(handle)``, for the commands.
overview = _blocking(Conversation.overview)


class AsyncHandle:
    """A conversation, for a row of an ``AsyncSession``."""

    def __init__(self, backend: Backend) -> None:
        self._agent_backend = backend

    messages = _awaitable(Conversation.messages)
    model_messages = _awaitable(Conversation.model_messages)
    usage = _awaitable(Conversation.usage)
    add = _awaitable(Conversation.add)
    save = _awaitable(Conversation.save)
    export = _awaitable(Conversation.export)
    restore = _awaitable(Conversation.restore)
    pending = _awaitable(Conversation.pending)
    approve = _awaitable(Conversation.approve)
    deny = _awaitable(Conversation.deny)
    resume = _awaitable(Conversation.resume)
    cancel = _awaitable(Conversation.cancel)
    summary = _awaitable(Conversation.summary)
    compact = _awaitable(Conversation.compact)
    clear = _awaitable(Conversation.clear)
    rewind = _awaitable(Conversation.rewind)
    prune = _awaitable(Conversation.prune)
    erase = _awaitable(Conversation.erase)
    log_command = _awaitable(Conversation.log_command)
    sync = _awaitable(Conversation.sync)
    remember = _awaitable(Conversation.remember)
    forget = _awaitable(Conversation.forget)
    facts = _awaitable(Conversation.facts)
    fact = _awaitable(Conversation.fact)
    note = _awaitable(Conversation.note)
    recall = _awaitable(Conversation.recall)
    reindex = _awaitable(Conversation.reindex)

    async def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = backend_of(onto)
        source = await Conversation(
            self._agent_backend, self._agent_backend.loop_bridge("fork")
        ).whole()
        await Conversation(target, target.loop_bridge("fork")).adopt(source, commit, wait)
        return onto

    async def stream(
        self, prompt: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> AsyncGenerator[Event, None]:
        """A turn as events. Leaving early keeps the reply so far and frees the row."""
        bridge = self._agent_backend.loop_bridge("stream")
        given = {**options, "schema": schema}
        work = Conversation(self._agent_backend, bridge).talk(prompt, given, events=True)
        async with aclosing(bridge.stream(work)) as events:
            async for event in events:
                yield event


class Handle:
    """A conversation: everything but ``talk`` and ``ask``."""

    def __init__(self, backend: Backend) -> None:
        self._agent_backend = backend

    @property
    def aio(self) -> AsyncHandle:
        """The same methods, to await."""
        return AsyncHandle(self._agent_backend)

    messages = _blocking(Conversation.messages)
    model_messages = _blocking(Conversation.model_messages)
    usage = _blocking(Conversation.usage)
    add = _blocking(Conversation.add)
    save = _blocking(Conversation.save)
    export = _blocking(Conversation.export)
    restore = _blocking(Conversation.restore)
    pending = _blocking(Conversation.pending)
    approve = _blocking(Conversation.approve)
    deny = _blocking(Conversation.deny)
    resume = _blocking(Conversation.resume)
    cancel = _blocking(Conversation.cancel)
    summary = _blocking(Conversation.summary)
    compact = _blocking(Conversation.compact)
    clear = _blocking(Conversation.clear)
    rewind = _blocking(Conversation.rewind)
    prune = _blocking(Conversation.prune)
    erase = _blocking(Conversation.erase)
    log_command = _blocking(Conversation.log_command)
    sync = _blocking(Conversation.sync)
    remember = _blocking(Conversation.remember)
    forget = _blocking(Conversation.forget)
    facts = _blocking(Conversation.facts)
    fact = _blocking(Conversation.fact)
    note = _blocking(Conversation.note)
    recall = _blocking(Conversation.recall)
    reindex = _blocking(Conversation.reindex)

    def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = backend_of(onto)
        bridge = self._agent_backend.blocking_bridge("fork")
        source = bridge.run(Conversation(self._agent_backend, bridge).whole())
        bridge = target.blocking_bridge("fork")
        bridge.run(Conversation(target, bridge).adopt(source, commit, wait))
        return onto

    def stream(
        self, prompt: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> Generator[Event, None, None]:
        """A turn as events. Leaving early keeps the reply so far and frees the row."""
        bridge = self._agent_backend.blocking_bridge("stream")
        given = {**options, "schema": schema}
        work = Conversation(self._agent_backend, bridge).talk(prompt, given, events=True)
        yield from bridge.iterate(work)
