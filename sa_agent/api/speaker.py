"""``talk`` and ``ask``, which rows and ``Agent`` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from ..config import AgentConfig
from ..state.reply import Reply, answer_of
from .conversation import Conversation
from .handles import backend_of
from .options import PromptOptions

if TYPE_CHECKING:
    from pydantic_ai.output import OutputSpec

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Configured(Protocol[T_co]):
    """Lets a type checker read the answer's type from the class's ``schema``."""

    @property
    def __agent__(self) -> AgentConfig[T_co]: ...


class AskMixin:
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
        return _talk(self, "talk", prompt, options)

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
        return answer_of(_talk(self, "ask", prompt, options))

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
        return await _atalk(self, "atalk", prompt, options)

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
        return answer_of(await _atalk(self, "aask", prompt, options))


def _talk(agent: Any, method: str, prompt: str, options: dict[str, Any]) -> Reply[Any]:
    backend = backend_of(agent)
    bridge = backend.blocking_bridge(method)
    return bridge.run(Conversation(backend, bridge).talk(prompt, options))


async def _atalk(agent: Any, method: str, prompt: str, options: dict[str, Any]) -> Reply[Any]:
    backend = backend_of(agent)
    return await Conversation(backend, backend.loop_bridge(method)).talk(prompt, options)
