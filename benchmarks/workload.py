"""The conversation that every contender holds, and the answers that prove it was sent."""

import itertools
import random
from collections.abc import Iterable
from typing import NamedTuple

MODEL = "gpt-4o-mini"
INSTRUCTIONS = "Help the customer."
WINDOW = 20
PROMPT_LENGTH = 200
REPLY_LENGTH = 800
POOL_SIZE = 5
ORDER = 7
#: Every agent has one tool. The model calls it for a prompt that begins so.
WANTS_TOOL = "Where is my order? "
#: A streamed reply comes in this many pieces.
CHUNKS = 20


class Said(NamedTuple):
    """One message. An assistant's call of a tool has no text."""

    role: str
    text: str


def _vocabulary(size: int) -> list[str]:
    chance = random.Random(0)
    letters = "eeeetttaaaooiinnsshhrrddllcumwfgypbvk"
    words = ("".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(size))
    return sorted(words, key=len)


_WORDS = _vocabulary(5000)
# Zipf's law, as in prose. Repeated filler would compress to nothing and flatter every disk figure.
_WEIGHTS = list(itertools.accumulate(1 / (rank + 2) for rank in range(len(_WORDS))))


def prose(seed: str, length: int) -> str:
    words = random.Random(seed).choices(_WORDS, cum_weights=_WEIGHTS, k=length // 3 + 1)
    return " ".join(words)[: length - 1] + "."


def prompt(conversation: int, position: int, *, wants_tool: bool = False) -> Said:
    start = WANTS_TOOL if wants_tool else ""
    return Said("user", start + prose(f"{conversation} {position}", PROMPT_LENGTH - len(start)))


def reply(sent: Iterable[Said]) -> Said:
    """It depends on every character sent, so a right reply proves a right request."""
    return Said("assistant", prose("\n".join(map(":".join, sent)), REPLY_LENGTH))


def past(conversation: int, turns: int) -> list[Said]:
    """Earlier turns to seed a conversation with."""
    prompts = (prompt(conversation, 2 * turn) for turn in range(turns))
    return [said for asked in prompts for said in (asked, reply([asked]))]


def order_status(order_id: int) -> str:
    """Look up an order."""
    return f"Order {order_id} has shipped."
