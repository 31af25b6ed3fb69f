"""``sees`` and ``reads`` through the real provider clients."""

import json

import pytest

from tests.support.providers import APIS, Answer, Call

from .shop import where
from .test_reads import ORDERS


@pytest.mark.parametrize("api", APIS)
def test_each_takes_the_values_and_the_tool(one_shop, server, api):
    arguments = json.dumps({"where": where(("state", "in", ["paid"])), "sum": ["total"]})
    server.script("Hello", Answer("", "I should look.", [Call("read_orders", arguments)]), "Done")
    ticket = one_shop.open(model=server.model(api), sees=["customer.name"], reads=ORDERS)
    ticket.ask("Hi")
    assert ticket.ask("What did I spend?") == "Done"
    second, last = server.requests[1:]
    assert (last.tools, last.text.count('"Ana"'), "15.50" in last.text) == (
        ["read_orders"],
        1,
        True,
    )
    assert json.dumps(last.messages).startswith(json.dumps(second.messages)[:-1])
    assert b"margin" not in last.raw


@pytest.mark.parametrize(
    ("settings", "mark"),
    [
        ({}, None),
        ({"cache": {"messages": False}}, None),
        ({"cache": True}, {"type": "ephemeral", "ttl": "5m"}),
        ({"anthropic_cache_messages": "1h"}, {"type": "ephemeral", "ttl": "1h"}),
    ],
)
def test_a_cache_that_needs_a_mark_gets_one_before_them(one_shop, server, settings, mark):
    server.script("One", "Two")
    ticket = one_shop.open(model=server.model("anthropic"), sees=["status"], settings=settings)
    ticket.ask("Hi")
    ticket.ask("More")
    [answer] = server.requests[-1].messages[1]["content"]
    assert (answer["text"], answer.get("cache_control")) == ("One", mark)
