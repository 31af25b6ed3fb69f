"""``ask``, ``row.agent`` and ``row.agent.aio``: `Conversation`, blocking and awaitable."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from ..config import AgentConfig, Commit, PromptOptions
from ..core.actors import actor_of
from ..core.bridge import Work
from ..core.protocols import Backend
from ..errors import ApprovalNeeded, InputError, ResultNeeded
from ..events import Event, ResetEvent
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
        return bridge.run(Conversation(backend, bridge).talk(prompt, **options))

    @overload
    def ask(
        self: _Configured[T], prompt: str, *, schema: None = None, **options: Unpack[PromptOptions]
    ) -> T: ...
    @overload
    def ask(self, prompt: str, *, schema: type[T], **options: Unpack[PromptOptions]) -> T: ...
    @overload
    def ask(self, prompt: str, *, schema: OutputSpec[T], **options: Unpack[PromptOptions]) -> T: ...
    def ask(self: Any, prompt: str, **options: Any) -> Any:
        """Take a turn and return the answer. If it pauses: `ApprovalNeeded` or `ResultNeeded`."""
        backend = backend_of(self)
        bridge = backend.blocking_bridge("ask")
        return _answer_of(
            backend, bridge.run(Conversation(backend, bridge).talk(prompt, **options))
        )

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
        return await Conversation(backend, bridge).talk(prompt, **options)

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
        return _answer_of(backend, await Conversation(backend, bridge).talk(prompt, **options))


def _answer_of(backend: Backend, reply: Reply[T]) -> T:
    if reply.pending:
        backend.announce(reply.pending)
        raise ApprovalNeeded(reply.pending)
    if reply.deferred and reply.output is None:
        raise ResultNeeded(reply.deferred)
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


def _async_stream(
    operation: Operation[P, Any],
) -> Callable[Concatenate[AsyncHandle, P], AsyncGenerator[Event, None]]:
    async def method(
        self: AsyncHandle, /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[Event, None]:
        bridge = self._agent_backend.loop_bridge(method.__name__)
        work = operation(Conversation(self._agent_backend, bridge, events=True), *args, **kwargs)
        async with aclosing(bridge.stream(work)) as events:
            async for event in events:
                yield event

    _name_stream(method, operation)
    return method


def _stream(
    operation: Operation[P, Any],
) -> Callable[Concatenate[Handle, P], Generator[Event, None, None]]:
    def method(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> Generator[Event, None, None]:
        bridge = self._agent_backend.blocking_bridge(method.__name__)
        conversation = Conversation(self._agent_backend, bridge, events=True)
        yield from bridge.iterate(operation(conversation, *args, **kwargs))

    _name_stream(method, operation)
    return method


def _name_stream(method: Callable[..., Any], operation: Callable[..., Any]) -> None:
    functools.update_wrapper(method, operation)
    method.__name__ = method.__qualname__ = f"stream_{operation.__name__}".removesuffix("_talk")
    method.__doc__ = (
        f"``{operation.__name__}()`` as events. Leaving early stops the turn and frees the row."
    )


#: For the commands, as in ``overview(handle)``.
overview = _blocking(Conversation.overview)
needs_reindex = _blocking(Conversation.needs_reindex)
key_lag = _blocking(Conversation.key_lag)


class _Reaching:
    def __init__(self, backend: Backend) -> None:
        self._agent_backend = backend

    @property
    def actor(self) -> Any:
        """Who asked for the turn that is calling this code. None outside one."""
        return actor_of(self._agent_backend.row)

    @property
    def in_tool(self) -> bool:
        """Whether the caller is one of this row's tools, or an event that their writes fire."""
        return self._agent_backend.is_in_tool()


class AsyncHandle(_Reaching):
    """A conversation, for a row of an ``AsyncSession``."""

    messages = _awaitable(Conversation.messages)
    model_messages = _awaitable(Conversation.model_messages)
    changes = _awaitable(Conversation.changes)
    usage = _awaitable(Conversation.usage)
    add = _awaitable(Conversation.add)
    save = _awaitable(Conversation.save)
    export = _awaitable(Conversation.export)
    restore = _awaitable(Conversation.restore)
    pending = _awaitable(Conversation.pending)
    approve = _awaitable(Conversation.approve)
    deny = _awaitable(Conversation.deny)
    deferred = _awaitable(Conversation.deferred)
    resolve = _awaitable(Conversation.resolve)
    outcome = _awaitable(Conversation.outcome)
    regenerate = _awaitable(Conversation.regenerate)
    edit = _awaitable(Conversation.edit)
    annotate = _awaitable(Conversation.annotate)
    redact = _awaitable(Conversation.redact)
    resume = _awaitable(Conversation.resume)
    cancel = _awaitable(Conversation.cancel)
    summary = _awaitable(Conversation.summary)
    compact = _awaitable(Conversation.compact)
    clear = _awaitable(Conversation.clear)
    rewind = _awaitable(Conversation.rewind)
    prune = _awaitable(Conversation.prune)
    erase = _awaitable(Conversation.erase)
    rekey = _awaitable(Conversation.rekey)
    log_command = _awaitable(Conversation.log_command)
    sync = _awaitable(Conversation.sync)
    remember = _awaitable(Conversation.remember)
    forget = _awaitable(Conversation.forget)
    facts = _awaitable(Conversation.facts)
    fact = _awaitable(Conversation.fact)
    note = _awaitable(Conversation.note)
    remove_note = _awaitable(Conversation.remove_note)
    recall = _awaitable(Conversation.recall)
    reindex = _awaitable(Conversation.reindex)
    later = _awaitable(Conversation.later)
    queued = _awaitable(Conversation.queued)
    unqueue = _awaitable(Conversation.unqueue)
    requeue = _awaitable(Conversation.requeue)
    work = _awaitable(Conversation.work)

    stream = _async_stream(Conversation.talk)
    stream_approve = _async_stream(Conversation.approve)
    stream_deny = _async_stream(Conversation.deny)
    stream_resolve = _async_stream(Conversation.resolve)
    stream_resume = _async_stream(Conversation.resume)
    stream_regenerate = _async_stream(Conversation.regenerate)
    stream_edit = _async_stream(Conversation.edit)

    async def follow(
        self, after: int | None = 0, *, wait: float | None = None
    ) -> AsyncGenerator[Event | ResetEvent, None]:
        """The events of ``stream()`` for all after message ``after``, until the row is idle."""
        bridge = self._agent_backend.loop_bridge("follow")
        following = Conversation(self._agent_backend, bridge).follow(after, wait=wait)
        async with aclosing(bridge.stream(following)) as events:
            async for event in events:
                yield event

    async def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = backend_of(onto)
        source = await Conversation(
            self._agent_backend, self._agent_backend.loop_bridge("fork")
        ).whole()
        await Conversation(target, target.loop_bridge("fork")).adopt(source, commit, wait)
        return onto


class Handle(_Reaching):
    """A conversation: everything but ``talk`` and ``ask``."""

    @property
    def aio(self) -> AsyncHandle:
        """The same methods, to await."""
        return AsyncHandle(self._agent_backend)

    messages = _blocking(Conversation.messages)
    model_messages = _blocking(Conversation.model_messages)
    changes = _blocking(Conversation.changes)
    usage = _blocking(Conversation.usage)
    add = _blocking(Conversation.add)
    save = _blocking(Conversation.save)
    export = _blocking(Conversation.export)
    restore = _blocking(Conversation.restore)
    pending = _blocking(Conversation.pending)
    approve = _blocking(Conversation.approve)
    deny = _blocking(Conversation.deny)
    deferred = _blocking(Conversation.deferred)
    resolve = _blocking(Conversation.resolve)
    outcome = _blocking(Conversation.outcome)
    regenerate = _blocking(Conversation.regenerate)
    edit = _blocking(Conversation.edit)
    annotate = _blocking(Conversation.annotate)
    redact = _blocking(Conversation.redact)
    resume = _blocking(Conversation.resume)
    cancel = _blocking(Conversation.cancel)
    summary = _blocking(Conversation.summary)
    compact = _blocking(Conversation.compact)
    clear = _blocking(Conversation.clear)
    rewind = _blocking(Conversation.rewind)
    prune = _blocking(Conversation.prune)
    erase = _blocking(Conversation.erase)
    rekey = _blocking(Conversation.rekey)
    log_command = _blocking(Conversation.log_command)
    sync = _blocking(Conversation.sync)
    remember = _blocking(Conversation.remember)
    forget = _blocking(Conversation.forget)
    facts = _blocking(Conversation.facts)
    fact = _blocking(Conversation.fact)
    note = _blocking(Conversation.note)
    remove_note = _blocking(Conversation.remove_note)
    recall = _blocking(Conversation.recall)
    reindex = _blocking(Conversation.reindex)
    later = _blocking(Conversation.later)
    queued = _blocking(Conversation.queued)
    unqueue = _blocking(Conversation.unqueue)
    requeue = _blocking(Conversation.requeue)
    work = _blocking(Conversation.work)

    stream = _stream(Conversation.talk)
    stream_approve = _stream(Conversation.approve)
    stream_deny = _stream(Conversation.deny)
    stream_resolve = _stream(Conversation.resolve)
    stream_resume = _stream(Conversation.resume)
    stream_regenerate = _stream(Conversation.regenerate)
    stream_edit = _stream(Conversation.edit)

    def follow(
        self, after: int | None = 0, *, wait: float | None = None
    ) -> Generator[Event | ResetEvent, None, None]:
        """The events of ``stream()`` for all after message ``after``, until the row is idle."""
        bridge = self._agent_backend.blocking_bridge("follow")
        yield from bridge.iterate(
            Conversation(self._agent_backend, bridge).follow(after, wait=wait)
        )

    def fork(self, onto: T, *, commit: Commit | None = None, wait: float | None = None) -> T:
        """Copy the conversation onto a row or an ``Agent`` that has none, and return that."""
        target = backend_of(onto)
        bridge = self._agent_backend.blocking_bridge("fork")
        source = bridge.run(Conversation(self._agent_backend, bridge).whole())
        bridge = target.blocking_bridge("fork")
        bridge.run(Conversation(target, bridge).adopt(source, commit, wait))
        return onto
