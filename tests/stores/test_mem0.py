"""What is particular to mem0. The conformance suite also runs on both of its backends."""

import logging
import os
import random
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from sa_agent import Agent, ConfigError, Storage, StoreError
from sa_agent.stores import Selection
from sa_agent.testing import ScriptedModel
from tests.stores.conftest import MEM0
from tests.stores.test_conformance import record
from tests.support.mem0_server import KEY, Refusal

# Random, so that compression cannot fit it into one memory.
LONG = random.Random(0).randbytes(2_000).hex()
LONGER = random.Random(0).randbytes(30_000).hex()


@pytest.fixture
def hosted(make_provider):
    return lambda **settings: Storage([{**make_provider("mem0-hosted"), **settings}])


def at_call(server, number, action):
    """Do something once, just before the server's next call but ``number``."""
    calls, done = count(), []
    server.before = lambda name: next(calls) == number and done.append(action())
    return done


def go_down():
    raise Refusal(503, "Down")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs api_key or MEM0_API_KEY"),
        ({"api_key": f"{KEY}\nmore"}, "needs an api_key of ASCII"),
        ({"api_key": KEY, "host": f"http://me:{KEY}@127.0.0.1"}, "needs a host"),
        ({"api_key": KEY, "page_size": 0}, "page_size to be more than 0"),
        ({"api_key": KEY, "output_format": "v1.1"}, "output_format is not a setting"),
        ({"api_key": KEY, "config": {}}, "takes either config"),
        ({"api_key": KEY, "prefix": "*"}, "needs a prefix"),
    ],
)
def test_wrong_settings_are_named_at_once(monkeypatch, settings, message):
    monkeypatch.delenv("MEM0_API_KEY", raising=False)
    with pytest.raises(ConfigError, match=message) as caught:
        Storage([{"type": "mem0", **settings}])
    assert KEY not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mem0", None)
    with pytest.raises(ConfigError, match=r"sa-agent\[mem0\]"):
        Storage([{"type": "mem0", "api_key": KEY}])


def test_making_the_store_neither_imports_mem0_nor_calls_it(mem0_server):
    program = f"""
import sys, sa_agent
hosted = dict(type="mem0", api_key="{KEY}", host="{mem0_server.url}")
sa_agent.Storage([hosted, dict(type="mem0", config=dict())])
assert "mem0" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert mem0_server.calls == []


def test_a_script_with_on_disk_qdrant_ends_without_a_traceback(mem0_folder, tmp_path):
    unused = {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}
    config = {
        "embedder": {"provider": "openai", "config": unused},
        "vector_store": {"provider": "qdrant", "config": {"path": "qdrant", "on_disk": True}},
        "history_db_path": "history.db",
    }
    program = f"""
import sa_agent
storage = sa_agent.Storage([dict(type="mem0", config={config})])
print(storage.messages())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.stdout, b"Traceback" in done.stderr) == (b"[]\n", False)


def test_the_key_may_come_from_the_environment(hosted, mem0_server, monkeypatch):
    monkeypatch.setenv("MEM0_API_KEY", f"{KEY}\n")
    assert hosted(api_key=None).messages() == []
    assert mem0_server.calls == ["ping", "list"]


def test_telemetry_is_off_unless_asked_for(hosted, mem0_folder, monkeypatch):
    hosted().messages()
    assert sys.modules["mem0.memory.telemetry"].client_telemetry.posthog is None
    assert sys.modules["mem0.memory.setup"].mem0_dir == str(mem0_folder)
    monkeypatch.delenv("MEM0_TELEMETRY")
    hosted().messages()
    assert os.environ["MEM0_TELEMETRY"] == "False"


def test_no_key_reaches_an_error_or_a_log(hosted, mem0_config, caplog):
    caplog.set_level(logging.DEBUG)
    secret = "m0-revoked"
    qdrant = {"provider": "qdrant", "config": {"api_key": secret, "colour": "red"}}
    misconfigured = Storage([{"type": "mem0", "config": {**mem0_config, "vector_store": qdrant}}])
    for storage, cause in [
        (hosted(api_key=secret), r"Invalid Token \*\*\*"),
        (misconfigured, r"config\.vector_store.*colour"),
    ]:
        with pytest.raises(StoreError, match=cause) as caught:
            storage.messages()
        assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_it_searches_by_meaning(make_provider):
    storage = Storage([make_provider("mem0-open")])
    texts = ["The invoice is overdue", "My dog keeps barking", "We fly to Lisbon on Monday"]
    storage["mem0"].write([record(seq, text=text) for seq, text in enumerate(texts)])
    asked = ["unpaid bill", "noisy pet", "travel plans"]
    assert [storage.search(question, 1)[0].text for question in asked] == texts
    assert storage.search(" ") == storage.search("unpaid bill", 0) == []


def test_search_looks_past_hits_that_the_filters_refuse(hosted):
    storage = hosted()
    wanted = record(9, role="assistant", text="A parrot")
    storage["mem0"].write([wanted, *(record(seq, text="A loud parrot") for seq in range(5))])
    assert storage.search("loud parrot", 1, roles="assistant") == [wanted]


@pytest.mark.parametrize(("kind", "filler"), [(MEM0[0], LONG), (MEM0[1], LONGER)], ids=MEM0)
def test_values_too_large_for_one_memory_come_back_whole(make_provider, kind, filler):
    storage = Storage([make_provider(kind)])
    large = record(1, text="A loud parrot", metadata={"filler": filler})
    storage["mem0"].write([large])
    assert storage.messages() == storage.search("parrot") == [large]
    assert storage["mem0"].swap("a", "c", None, filler)
    assert storage["mem0"].load("a", "c") == filler


def test_pages_and_prefixes(hosted, mem0_server):
    records = [record(seq, text="the same") for seq in range(5)]
    hosted()["mem0"].write(records)
    other = hosted(prefix="other")
    other["mem0"].erase(Selection(agent="Ticket", conversation="1"))
    mem0_server.calls.clear()
    assert hosted(page_size=2).messages() == records
    assert (mem0_server.calls.count("list"), other.messages()) == (3, [])


def test_a_record_is_held_once_however_late_mem0_shows_it(hosted, mem0_server, limits):
    store, first = hosted()["mem0"], record(1)
    mem0_server.lag = 2
    store.write([first, first, replace(first, text="changed")])
    assert (mem0_server.calls.count("add"), len(mem0_server.memories)) == (2, 1)
    mem0_server.lag = 1_000
    limits(mem0_patience=0.05)
    with pytest.raises(StoreError, match="did not show it"):
        store.swap("a", "c", None, "never seen")


def test_erasing_reports_the_history_that_still_has_the_text(make_provider, mem0_config):
    storage = Storage([make_provider("mem0-open")])
    agent = Agent(name="bot", storage=storage, model=ScriptedModel("Noted"))
    agent.ask("My PIN is 4711")
    path = mem0_config["history_db_path"]
    assert path in agent.erase().remaining["mem0"]
    assert storage.search("PIN") == []
    with closing(sqlite3.connect(path)) as history:
        assert history.execute("SELECT 1 FROM history WHERE old_memory LIKE '%PIN%'").fetchall()


def test_erasing_leaves_no_memory(hosted, mem0_server):
    agent = Agent(name="bot", storage=hosted(page_size=2), model=ScriptedModel("Noted"))
    agent.ask(LONG)
    assert "history" in agent.erase().remaining["mem0"]
    assert mem0_server.memories == []


@pytest.mark.parametrize("step", range(7))
def test_one_swap_wins_wherever_a_rival_comes_in(hosted, mem0_server, step):
    mine, rival = hosted()["mem0"], hosted()["mem0"]
    assert mine.swap("a", "c", None, "start")
    theirs = at_call(mem0_server, step, lambda: rival.swap("a", "c", "start", "theirs"))
    won = mine.swap("a", "c", "start", "mine")
    assert (theirs, mine.load("a", "c")) == ([not won], "mine" if won else "theirs")
    assert len(mem0_server.memories) == 1


@pytest.mark.parametrize("later", [1, 16])
def test_a_swap_that_others_built_on_knows_that_it_won_or_says_it_cannot(
    hosted, mem0_server, later
):
    mine, rival = hosted()["mem0"], hosted()["mem0"]
    assert mine.load("a", "c") is None
    theirs = at_call(
        mem0_server, 4, lambda: all(rival.swap("a", "c", f"{n}", f"{n + 1}") for n in range(later))
    )
    if later == 1:
        assert mine.swap("a", "c", None, "0")
    else:
        with pytest.raises(StoreError, match="may or may not"):
            mine.swap("a", "c", None, "0")
    assert (theirs, mine.load("a", "c")) == ([True], str(later))


@pytest.mark.parametrize("step", range(1, 8))
def test_a_writer_that_dies_at_any_step_blocks_nobody(hosted, mem0_server, step):
    store = hosted()["mem0"]
    assert store.swap("a", "c", None, "start")
    at_call(mem0_server, step, go_down)
    with pytest.raises(StoreError, match="Down"):
        store.swap("a", "c", "start", LONG)
    assert (left := store.load("a", "c")) in ("start", LONG)
    assert store.swap("a", "c", left, "next")
    assert len(mem0_server.memories) == 1


def test_a_swap_under_way_does_not_undo_an_erasure(hosted, mem0_server):
    store = hosted()["mem0"]
    assert store.swap("a", "c", None, "private")
    at_call(mem0_server, 3, lambda: store.erase(Selection(agent="a", conversation="c")))
    assert (store.swap("a", "c", "private", "more"), store.load("a", "c")) == (False, None)


def test_a_state_of_many_pages_is_not_missed_while_it_is_replaced(hosted, mem0_server):
    reader, writer = hosted(page_size=1)["mem0"], hosted()["mem0"]
    assert reader.swap("a", "c", None, LONG)
    at_call(mem0_server, 1, lambda: writer.swap("a", "c", LONG, f"{LONG}!"))
    assert reader.load("a", "c") == f"{LONG}!"


def test_a_conversations_hit_is_found_behind_any_number_of_closer_ones(mem0_config, tmp_path):
    """FAISS takes the nearest of all, and filters those."""
    faiss = {"path": str(tmp_path), "embedding_model_dims": 384, "distance_strategy": "cosine"}
    config = {**mem0_config, "vector_store": {"provider": "faiss", "config": faiss}}
    storage = Storage([{"type": "mem0", "config": config}])
    mine = record(1, conversation="mine", text="The invoice is overdue")
    others = [record(seq, conversation="theirs", text="An unpaid bill") for seq in range(125)]
    storage["mem0"].write([mine, *others])
    assert storage.search("unpaid bill", 1, conversation="mine") == [mine]


def test_words_find_what_an_approximate_index_passes_over(hosted, mem0_server):
    storage = hosted()
    mine = record(1, conversation="mine", text="A parrot")
    storage["mem0"].write([mine, record(2, conversation="mine", text="A dog")])
    storage["mem0"].write([record(1, conversation="theirs", text="A loud parrot")])
    mem0_server._search = lambda **_: {"results": []}
    assert storage.search("loud parrot", conversation="mine") == [mine]
