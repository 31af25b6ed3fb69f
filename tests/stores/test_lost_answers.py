"""A named ``Agent`` whose store loses answers, or is away for a while."""

import asyncio
import json
import threading
from itertools import count

import pytest

from sa_agent import Agent, Cancelled, Storage, StoreError, tool
from sa_agent.stores.memory import MemoryStore
from sa_agent.testing import ScriptedModel, call

NO_RECORDS = dict.fromkeys(["log_messages", "log_conversations", "log_tool_calls"], False)
TURN = ["Pay", "", "paid", "Done"]


class Till(Agent):
    paid = 0

    @tool
    def pay(self) -> str:
        self.paid += 1
        return "paid"


def till(storage, **options):
    return Till(name="till", model=ScriptedModel(call("pay"), "Done"), storage=storage, **options)


def outcome(agent):
    """What is stored, how often the tool ran, and how many responses were paid for."""
    return [m.text for m in agent.messages()], agent.paid, len(agent.__agent__.model.requests)


@pytest.mark.parametrize("kind", ["redis", "postgres", "mariadb"])
def test_a_turn_happens_once_whichever_message_is_lost(proxies, make_provider, kind):
    provider, left = make_provider(kind), count(1)
    proxy = proxies(provider["url"])
    proxy.loses = lambda data, target: next(left) == 0
    storage = Storage([{**provider, "url": proxy.url}], **NO_RECORDS)
    till(storage).ask("Pay")
    for lost in count():
        agent, left = till(storage, conversation=str(lost)), count(-lost)
        assert agent.ask("Pay", wait=0) == "Done"
        was_cut, left = next(left) > 0, count(1)
        assert outcome(agent) == (TURN, 1, 2)
        if not was_cut:
            break
    assert lost >= 8


class Flaky(MemoryStore):
    """After ``swaps`` more swaps, one goes wrong, and then the next ``outage`` calls fail."""

    def __init__(self, swaps=-1, *, lands=True, outage=0, meanwhile=None, refused=False):
        super().__init__()
        self.swaps, self.lands, self.outage = swaps, lands, outage
        self.meanwhile, self.refused = meanwhile, refused
        self.failures, self.failed = 0, threading.Event()

    def fail_if_down(self):
        if self.failures:
            self.failures -= 1
            raise ConnectionError("down")

    def load(self, *key):
        self.fail_if_down()
        return super().load(*key)

    def swap(self, *arguments):
        self.fail_if_down()
        self.swaps -= 1
        if self.swaps != -1:
            return super().swap(*arguments)
        if self.lands:
            super().swap(*arguments)
        if self.meanwhile:
            self.meanwhile()
        self.failures = self.outage
        self.failed.set()
        if self.refused:  # as by a client that has sent it again
            return False
        raise ConnectionError("no answer")


def on(store):
    return Storage([store], **NO_RECORDS)


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("swaps", range(3))
def test_an_outage_at_any_save_ends_no_turn_and_repeats_nothing(swaps, lands):
    store = Flaky(swaps, lands=lands, outage=5)
    agent = till(on(store))
    assert asyncio.run(agent.aask("Pay", wait=0)) == "Done"
    assert (store.failed.is_set(), outcome(agent)) == (True, (TURN, 1, 2))


@pytest.mark.parametrize("swaps", range(3))
def test_a_save_refused_because_of_its_own_repeat_has_landed(swaps):
    agent = till(on(store := Flaky(swaps, refused=True)))
    assert agent.ask("Pay", wait=0) == "Done"
    assert (store.failed.is_set(), outcome(agent)) == (True, (TURN, 1, 2))


@pytest.mark.parametrize("lands", [True, False])
def test_a_renewal_without_an_answer_is_neither_the_end_nor_a_cancel(limits, lands):
    limits(heartbeat=0.01)
    store = Flaky(lands=lands, outage=2)

    def slow() -> str:
        store.swaps = 0
        store.failed.wait(60)
        return "slept"

    model = ScriptedModel(call("slow"), "Done")
    assert Agent(name="bot", model=model, tools=[slow], storage=on(store)).ask("Go") == "Done"
    assert store.failed.is_set()


def adding(store, text):
    Agent(name="till", storage=on(store)).add([{"role": "user", "text": text}], wait=0)


def test_a_last_save_that_a_rival_has_built_on_has_landed():
    agent = Agent(name="till", model=ScriptedModel("Done"), storage=on(store := Flaky(1)))
    store.meanwhile = lambda: adding(store, "rival")
    assert agent.ask("Hi") == "Done"
    assert [m.text for m in agent.messages()] == ["Hi", "Done", "rival"]


@pytest.mark.parametrize("begun", [[], ["first"]])
@pytest.mark.parametrize("lands", [True, False])
def test_a_write_that_meets_a_rival_and_gets_no_answer_is_stored_once(lands, begun):
    store = Flaky(len(begun), lands=lands, meanwhile=lambda: adding(store, "rival"))
    for text in [*begun, "ours"]:
        adding(store, text)
    stored = [m.text for m in till(on(store)).messages()]
    assert stored == [*begun, *(["ours", "rival"] if lands else ["rival", "ours"])]


def test_a_save_whose_fate_cannot_be_known_is_not_busy():
    store = Flaky(0, meanwhile=lambda: [adding(store, "rival") for _ in range(16)])
    with pytest.raises(StoreError, match="may or may not have held"):
        adding(store, "ours")
    assert [m.text for m in till(on(store)).messages()].count("ours") == 1


def test_a_cancel_without_an_answer_still_stops_the_turn():
    store = Flaky()

    def cancel(request):
        store.swaps = 0
        assert till(on(store)).cancel()
        return call("pay")

    with pytest.raises(Cancelled):
        Till(name="till", model=ScriptedModel(cancel, "Done"), storage=on(store)).ask("Pay")
    assert store.failed.is_set()


def test_an_outage_past_the_lease_ends_the_turn_with_the_stores_error():
    agent = till(on(store := Flaky(1, lands=False, outage=10**6)), lease=0.2)
    with pytest.raises(StoreError, match="'Flaky' failed"):
        agent.ask("Pay")
    store.failures = 0
    assert [m.text for m in agent.messages()] == ["Pay"]


def test_a_state_as_the_first_release_wrote_it_opens_and_keeps_its_records():
    storage = Storage([store := MemoryStore()])
    agent = Agent(name="bot", model=ScriptedModel(default="ok"), storage=storage)
    agent.ask("old")
    storage.flush()
    text = store.load("bot", "default")
    released = {"document": json.loads(text)["document"], "write": "0" * 32}
    assert store.swap("bot", "default", text, json.dumps(released))
    agent.ask("new")
    assert [m.text for m in agent.messages()] == ["old", "ok", "new", "ok"]
    assert [m.text for m in storage.messages()] == ["old", "ok", "new", "ok"]
