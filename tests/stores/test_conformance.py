"""What every queryable store must do."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from sa_agent import Agent, Busy, InputError, LeaseLost, Storage, ToolCall, Usage
from sa_agent.stores import Record, Selection
from sa_agent.testing import ScriptedModel, call

NOON = datetime(2025, 3, 1, 12, 30, tzinfo=UTC)
NASTY = "a\x00b 😀 100% '\"\\ {{ x }} \u2028\x85 : - #"
USED = Usage(1, 100, 10, cost=Decimal("0.25"))


def record(seq, conversation="1", **fields):
    defaults = {"id": f"m{seq}", "agent": "Ticket", "kind": "message", "role": "user"}
    at = NOON + timedelta(minutes=20 * seq)
    return Record(
        **defaults | {"text": f"text {seq}", "created_at": at} | fields,
        conversation=conversation,
        seq=seq,
        turn=1,
    )


@pytest.fixture
def storage(provider):
    return Storage([{**provider, "name": "it"}])


def test_records_come_back_exactly_and_once(storage):
    calls = [ToolCall("c", "pay", {"zebra": 1e22, "a": NASTY})]
    first = record(1, text=NASTY, name=NASTY, owner="7", metadata={NASTY: [1.0, None]})
    second = record(2, role="assistant", model="m", usage=USED, tool_calls=calls)
    changed = replace(first, text="changed")
    for batch in [first, second], [second], [first]:
        storage["it"].write(batch)
    assert storage.messages() == [first, second]
    storage["it"].write([changed])
    assert asyncio.run(storage.aio.messages()) == [changed, second]


def test_filters_and_statistics(storage):
    calls = [ToolCall("c", "pay", {})]
    answer = {"role": "assistant", "model": "m", "usage": USED, "tool_calls": calls}
    storage["it"].write([record(1, owner="7", text="100% Café"), record(2, owner="7", **answer)])
    storage["it"].write(
        [record(3, "2", owner="8", text="1000 cafe"), record(4, "2", kind="command")]
    )
    storage["it"].write([record(5, agent="Chat", **answer)])

    def found(**filters):
        return [message.seq for message in storage.messages(**filters)]

    assert (found(), found(agent="Ticket"), found(conversation=1)) == (
        [1, 2, 3, 5],
        [1, 2, 3],
        [1, 2, 5],
    )
    assert (found(owner=7), found(roles="assistant", limit=1), found(limit=2, offset=1)) == (
        [1, 2],
        [5],
        [2, 3],
    )
    assert (found(contains="0%"), found(contains="cafe"), found(since="1h")) == ([1], [3], [])
    assert found(since=NOON + timedelta(minutes=40), until=NOON + timedelta(minutes=100)) == [2, 3]
    assert [command.seq for command in storage.records("command")] == [4]

    [total] = storage.stats()
    assert (total.messages, total.total_tokens, total.cost, total.tool_calls) == (
        4,
        220,
        Decimal("0.5"),
        2,
    )
    by_owner = storage.stats(["agent", "owner"], roles=["user", "assistant"])
    assert [(*s.group.values(), s.messages) for s in by_owner] == [
        ("Chat", None, 1),
        ("Ticket", "7", 2),
        ("Ticket", "8", 1),
    ]
    assert [(s.group["hour"].hour, s.messages) for s in storage.stats("hour")] == [
        (12, 1),
        (13, 2),
        (14, 1),
    ]


def test_search(storage):
    texts = ["My parrots are loud", "The invoice is late", "A loud invoice"]
    storage["it"].write([record(seq, text=text) for seq, text in enumerate(texts, 1)])
    storage["it"].write([record(4, "2", text="loud parrot")])
    assert [hit.seq for hit in storage.search("a loud parrot?", 1, conversation=1)] == [1]


def test_of_a_long_query_only_the_ends_count():
    storage, words = Storage([{"type": "memory"}]), [f"word{n}" for n in range(49)]
    storage["memory"].write([record(seq, text=word) for seq, word in enumerate(words, 1)])

    def found(*query):
        return {hit.text for hit in storage.search(" ".join(query), 100)}

    assert found(*words[:48]) == {*words[:48]}
    assert found(*words) == {*words} - {"word24"}
    assert found("word1", "." * 2400, "word2", "." * 2400, "word3") == {"word1", "word3"}
    with pytest.raises(InputError, match="The query must be a string, not NoneType"):
        storage.search(None)


def test_no_name_reaches_another_conversation_or_leaves_its_place(storage, tmp_path):
    names = ["a", "A", "a ", "*", "../../escaped", "a:b", "%", "x" * 200]
    store = storage["it"]
    for name in names:
        store.write([record(1, name, agent=name, owner=name, text=name)])
        assert store.swap(name, name, None, name)
    store.erase(Selection(agent="a", conversation="a"))
    store.erase(Selection(agent="*", owner="*"))

    assert sorted(m.text for m in storage.messages()) == sorted(set(names) - {"a", "*"})
    assert [[m.text for m in storage.messages(owner=name)] for name in ("A", "%")] == [["A"], ["%"]]
    assert [store.load(name, name) for name in names[:3]] == [None, "A", "a "]
    assert not list(tmp_path.parent.rglob("escaped*"))


def test_of_many_swaps_from_one_state_one_wins(storage):
    store = storage["it"]
    for old in None, "start":
        with ThreadPoolExecutor(4) as pool:
            won = list(pool.map(lambda n, old=old: store.swap("a", "c", old, f"by {n}"), range(4)))
        assert sum(won) == 1
        assert store.swap("a", "c", f"by {won.index(True)}", "start")


def twins(provider, storage, **options):
    """Two agents of one name, as two processes would have them."""
    other = storage if provider["type"] == "memory" else Storage([provider])
    return [Agent(name="bot", storage=each, **options) for each in (storage, other)]


def test_a_named_agent_continues_from_it(provider, storage):
    paid = []

    def refund() -> None:
        paid.append(1)

    model = ScriptedModel("Hello", call("refund"), default="ok")
    first, second = twins(
        provider, storage, model=model, facts=True, tools=[refund], confirm=["refund"]
    )
    first.ask(NASTY)
    first.remember("currency", "EUR")
    [approval] = first.talk("Refund").pending
    assert asyncio.run(second.aio.approve(approval.id)).text == first.approve(approval.id).text
    assert (model.requests[-1].texts[0], second.facts(), paid) == (NASTY, {"currency": "EUR"}, [1])
    assert Agent(name="bot", conversation="other", storage=storage).messages() == []

    second.__agent__.storage.flush()
    assert first.erase().conversations == 1
    assert (second.messages(), storage.records()) == ([], [])


def test_two_writers_never_overwrite_each_other(provider, storage):
    model = ScriptedModel(default=lambda request: f"saw {len(request.texts)}")
    agents = twins(provider, storage, model=model)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda agent: [agent.ask(f"turn {n}") for n in range(3)], agents))
    assert [m.text for m in agents[0].messages(roles="assistant")] == [
        f"saw {n}" for n in range(1, 12, 2)
    ]


def test_a_running_turn_is_busy_can_be_cancelled_and_is_fenced(provider, storage, monkeypatch):
    first, second = twins(provider, storage, model=ScriptedModel(default="one two"), lease=600)
    events = first.stream("held")
    next(events)
    with pytest.raises(Busy):
        second.ask("rival", wait=0)
    assert second.cancel()
    if provider["type"] == "memory":  # the rest does not depend on the store
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 600)
        second.ask("after the lease")
        with pytest.raises(LeaseLost):
            list(events)
        assert [m.text for m in second.messages()] == ["held", "after the lease", "one two"]
    events.close()
