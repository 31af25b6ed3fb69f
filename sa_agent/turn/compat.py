"""What the loop relies on in Pydantic AI's graph, beyond what that promises.

``tests/test_compat.py`` fails when it stops holding.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic_ai import Agent, AgentRun
from pydantic_ai.messages import ModelMessage, ModelRequest
from pydantic_ai.models import Model, StreamedResponse

# By name, since each class needs its provider's SDK.
_END_WITH_DONE = {"OpenAIStreamedResponse", "GroqStreamedResponse"}
_END_WITH_A_REASON = {"BedrockStreamedResponse", "HuggingFaceStreamedResponse"}


def send_instead(request: ModelRequest, stored: ModelMessage) -> None:
    """Change the request of a node that has yet to run, for this step and all later ones.

    ``process_history`` is too late: an app's ``wrap_model_request`` has seen the request by then,
    and the graph has added parts of its own to it.
    """
    assert isinstance(stored, ModelRequest)
    request.parts = list(stored.parts)


async def nodes(run: AgentRun[Any, Any]) -> AsyncIterator[Any]:
    """The nodes of a run whose history has its prompt already, and must not get it again."""
    async for node in run:
        if Agent.is_user_prompt_node(node):
            node.user_prompt = None
        yield node


def watch_end(stream: StreamedResponse) -> Callable[[], bool]:
    """Gives a function that says, once the stream has run dry, whether it ended properly.

    Pydantic AI tells for some providers, in the response's ``state``. For Chat Completions it
    reports a stop whatever happened, and the SDK keeps the closing ``[DONE]`` to itself.
    """
    kinds = {kind.__name__ for kind in type(stream).__mro__}
    if kinds & _END_WITH_A_REASON:
        return lambda: _gave_reason(stream)
    source = getattr(getattr(stream, "_response", None), "source", None)
    decoder: Any = getattr(source, "_decoder", None)
    if not kinds & _END_WITH_DONE or decoder is None:
        return lambda: True
    decode, done = decoder.decode, False

    def noting_done(line: str) -> Any:
        nonlocal done
        done = done or line.removeprefix("data:").strip() == "[DONE]"
        return decode(line)

    decoder.decode = noting_done
    return lambda: done or _gave_reason(stream)


def _gave_reason(stream: StreamedResponse) -> bool:
    return bool((stream.provider_details or {}).get("finish_reason"))


def pricing_provider(model: Model) -> str | None:
    """Whose prices the model's responses will name, where that is not its own provider."""
    return getattr(model.provider, "_pricing_provider", None)
