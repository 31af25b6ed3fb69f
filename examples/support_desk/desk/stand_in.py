"""A few rules in place of a language model, so that the desk runs with no key."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelResponse,
    RequestUsage,
    TextPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from sa_agent.testing import Request, call

from . import refund_requests

NAME = "stand-in"
#: Invented, and charged for each request.
PRICE = Decimal("0.002")

HELP = (
    "I am only a scripted stand-in, but I can do three things. Ask me to refund an order, tell me "
    "something like “my city is Porto”, or ask what I know about you."
)
WHICH_ORDER, HOW_MUCH = "Which order should I refund?", "How much should I refund?"
#: How Pydantic AI's remarks begin, and the values of `sees`.
NOT_SAID = ("<system>", "[The record")
ASKS_FOR_NEWS = re.compile(
    r"\b(news|status|update|when|where|yet|still|happened|thanks?)\b|^\W*(has|is|was|did)\b", re.I
)


def answer(request: Request) -> tuple[str, ToolCallPart | None]:
    """What to say, and which tool to call."""
    prompt = request.prompt
    if prompt.startswith("[Notice from the application]"):
        return in_plain_words(
            prompt.partition("as data: ")[2] or "".join(request.results[-1:])
        ), None
    # A prompt that comes while a refund waits is sent together with that call's "not run yet".
    is_new = request.texts[-1] == prompt
    prompts = about_a_refund(request)
    match [] if is_new else request.results:
        case [{"rows": orders}] if ASKS_FOR_NEWS.search(prompt) and not asks_outright(prompt):
            return give_news(orders, request.texts), None
        case [{"rows": orders}]:
            return ask_for_refund(prompts, orders)
        case ["Remembered."]:
            return "Thank you. I will know that in your other tickets too.", None
        case [outcome]:
            return in_plain_words(str(outcome)), None
    if re.search(r"\b(don\W?t|do not|no longer|no)\b( \w+){0,3} refund", prompt, re.IGNORECASE):
        return "Very well, I will not ask for a refund.", None
    if "about me" in prompt.lower():
        return recite_facts(request.instructions or ""), None
    fact = re.search(r"\bmy ([\w ]{1,40}?) is (.+?)\.?$", prompt, re.IGNORECASE)
    if "refund" in prompt.lower() or (len(prompts) > 1 and not fact):
        return "", call("read_orders")
    if fact:
        return "", call("remember", key=fact[1].lower(), value=fact[2])
    return f"You wrote “{prompt[:200]}”. {HELP}", None


def about_a_refund(request: Request) -> list[str]:
    """The latest prompt, after those whose question it answers."""
    prompts, has_asked = list[str](), False
    for part in (part for message in request.messages for part in message.parts):
        if isinstance(part, UserPromptPart) and not str(part.content).startswith(NOT_SAID):
            prompts, has_asked = [*(prompts if has_asked else ()), str(part.content)], False
        elif isinstance(part, TextPart):
            has_asked = part.content.startswith((WHICH_ORDER, HOW_MUCH))
    return prompts if prompts[-1:] == [request.prompt] else [request.prompt]


def asks_outright(prompt: str) -> bool:
    return bool(re.search(r"(^\W*|\bplease |\byou )refund\b(?! status)", prompt, re.IGNORECASE))


def ask_for_refund(
    prompts: list[str], orders: list[dict[str, Any]]
) -> tuple[str, ToolCallPart | None]:
    """As gullible as a real model can be: the tool has to check the order and the amount."""
    asked = refund_requests.read(prompts, orders)
    left = {order["id"]: order["refundable_cents"] for order in orders}
    if asked.order_id is None or (asked.cents is None and asked.order_id not in left):
        listed = " and ".join(f"order {order['id']} ({order['item']})" for order in orders)
        return f"{WHICH_ORDER} You have {listed}.", None
    if asked.is_unclear:
        return f"{HOW_MUCH} Write an amount such as $5.50, or “all”.", None
    if not (cents := left[asked.order_id] if asked.cents is None else asked.cents):
        return "That leaves nothing to refund.", None
    return (
        "I am sorry about that. I will ask a colleague to approve it.",
        call("refund", order_id=asked.order_id, cents=cents, reason=" ".join(prompts)[:200]),
    )


def give_news(orders: list[dict[str, Any]], texts: list[str]) -> str:
    asked, decided = (sum(t.startswith(head) for t in texts) for head in ("Not run yet", "[Notice"))
    cents = sum(order["paid_cents"] - order["refundable_cents"] for order in orders)
    paid = f"${cents / 100:,.2f}" if cents else "nothing"
    waits = "A refund is waiting for approval. " if asked > decided else ""
    return f"{waits}So far {paid} has been refunded."


def in_plain_words(outcome: str) -> str:
    """sa_agent words an outcome for a model, which would not repeat it to a customer."""
    if outcome.startswith("A person denied"):
        reason = outcome.partition(": ")[2]
        return f"I am sorry, my colleague has denied the refund{f': {reason}' if reason else '.'}"
    if outcome.startswith(("Refunded", "Order", "This customer")):  # the tool's own
        return outcome.replace("This customer has", "You have")
    return "I am sorry, I could not do that."


def recite_facts(instructions: str) -> str:
    facts = [json.loads(line) for line in instructions.split("\n") if line.startswith("{")]
    known = [f"your {key} is {value}" for fact in facts for key, value in fact.items()]
    return f"I know that {' and '.join(known)}." if known else "I know nothing about you yet."


class StandIn(FunctionModel):
    def __init__(self) -> None:
        super().__init__(self._respond, stream_function=self._stream, model_name=NAME)

    async def pause(self) -> None:
        """Comes after each word, so that the streaming can be seen."""
        await asyncio.sleep(0.07)

    async def _respond(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        text, tool_call = answer(Request(messages, info.instructions, [], {}))
        usage = RequestUsage(input_tokens=_tokens(messages), output_tokens=len(text) // 4)
        usage.cost = PRICE
        return ModelResponse([TextPart(text), *([tool_call] if tool_call else [])], usage=usage)

    async def _stream(self, messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        text, tool_call = answer(Request(messages, info.instructions, [], {}))
        for word in re.findall(r"\s*\S+", text):
            yield word
            await self.pause()
        if tool_call:
            yield {0: DeltaToolCall(tool_call.tool_name, tool_call.args_as_json_str())}

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *args: Any, **kwargs: Any
    ) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(messages, *args, **kwargs) as stream:
            stream.usage.input_tokens, stream.usage.cost = _tokens(messages), PRICE
            yield stream


def _tokens(messages: list[ModelMessage]) -> int:
    return sum(len(text) for text in Request(messages, None, [], {}).texts) // 4 + 1
