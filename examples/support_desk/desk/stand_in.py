"""A few rules in place of a language model, so that the desk runs with no key."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from sa_agent.testing import Request, call

NAME = "stand-in"
#: Invented, and charged for each request.
PRICE = Decimal("0.002")

HELP = (
    "I am only a scripted stand-in, but I can do three things. Ask me to refund an order, tell me "
    "something like “my city is Porto”, or ask what I know about you."
)


def answer(request: Request) -> tuple[str, ToolCallPart | None]:
    """What to say, and which tool to call."""
    prompt = request.prompt
    if prompt.startswith("[Notice from the application]"):
        return prompt.partition("as data: ")[2], None
    # A prompt that comes while a refund waits is sent together with that call's "not run yet".
    is_new = request.texts[-1] == prompt
    match [] if is_new else request.results:
        case [{"rows": orders}]:
            return ask_for_refund(prompt, orders)
        case ["Remembered."]:
            return "Thank you. I will know that in your other tickets too.", None
        case [outcome]:
            return str(outcome), None
    if "refund" in prompt.lower():
        return "", call("read_orders")
    if "about me" in prompt.lower():
        return recite_facts(request.instructions or ""), None
    if fact := re.search(r"\bmy ([\w ]{1,40}?) is (.+?)\.?$", prompt, re.IGNORECASE):
        return "", call("remember", key=fact[1].lower(), value=fact[2])
    return f"You wrote “{prompt[:200]}”. {HELP}", None


def ask_for_refund(prompt: str, orders: list[dict[str, Any]]) -> tuple[str, ToolCallPart | None]:
    """As gullible as a real model can be: the tool has to check the order and the amount."""
    number = re.search(r"order #?(\d{1,9})", prompt, re.IGNORECASE)
    amount = re.search(r"\$(\d{1,6}(?:\.\d\d)?)", prompt)
    left = {order["id"]: order["refundable_cents"] for order in orders}
    if number is None or not (amount or int(number[1]) in left):
        listed = " and ".join(f"order {order['id']} ({order['item']})" for order in orders)
        return f"Which order should I refund? You have {listed}.", None
    cents = int(Decimal(amount[1]) * 100) if amount else left[int(number[1])]
    if not cents:
        return "That leaves nothing to refund.", None
    return (
        "I am sorry about that. I will ask a colleague to approve it.",
        call("refund", order_id=int(number[1]), cents=cents, reason=prompt[:200]),
    )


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
