"""How the stand-in reads an order and an amount from what a customer has written."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

_NUMBER = r"\d[\d,.]*\d|\d|\.\d+"
_AMOUNT = re.compile(
    rf"(-?)\$ ?(-?)({_NUMBER})|(-?)({_NUMBER}) ?(dollars?|bucks?|usd|\$|cents?)", re.I
)
_WELL_FORMED = re.compile(r"(\d{1,3}(,\d{3}){1,2}|\d{0,9})(\.\d\d?)?")
#: Words that speak of an amount. Without a figure, the whole order may not be meant.
_VAGUE = re.compile(r"[$€£%]|\b(dollars?|bucks?|usd|cents?|euros?|percent|half|part|some)\b", re.I)


@dataclass
class RefundRequest:
    order_id: int | None = None
    #: None for all that is left.
    cents: int | None = None
    is_unclear: bool = False


def read(prompts: list[str], orders: list[dict[str, Any]]) -> RefundRequest:
    """Of a request and the answers to questions about it. The latest counts."""
    request, ids = RefundRequest(), {order["id"] for order in orders}
    for prompt in prompts:
        amounts = [
            _cents(found[3] or found[5], found[6] or "", is_negative="-" in found[0])
            for found in _AMOUNT.finditer(prompt)
        ]
        rest = _AMOUNT.sub(" ", prompt)
        named = [order["id"] for order in orders if order["item"].lower() in rest.lower()]
        for label, number in re.findall(rf"(order\W*|#)?({_NUMBER})", rest, re.I):
            is_whole = number.isdecimal() and len(number) < 10
            if is_whole and (label or int(number) in ids):
                named.append(int(number))
            elif request.is_unclear and len(prompts) > 1:  # the answer to "How much?"
                amounts.append(_cents(number, "", is_negative="-" in rest))
            elif not amounts and len(prompts) == 1:  # "refund 5", or "it came 3 days late"?
                amounts.append(None)
        if named:
            request.order_id = named[0] if len(set(named)) == 1 else None
        if amounts or _VAGUE.search(rest):
            request.cents = amounts[0] if len(amounts) == 1 else None
            request.is_unclear = request.cents is None
        elif re.search(r"\b(all|everything|full|whole)\b", rest, re.I):
            request.cents, request.is_unclear = None, False
    return request


def _cents(number: str, unit: str, *, is_negative: bool) -> int | None:
    if is_negative or not _WELL_FORMED.fullmatch(number):
        return None
    cents = Decimal(number.replace(",", "")) * (1 if unit.lower().startswith("cent") else 100)
    return int(cents) if cents == int(cents) else None
