"""Turning encryption on, rotating and turning it off, while the app runs."""

import itertools
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from sqlalchemy import DateTime, event
from sqlalchemy.orm import mapped_column

from sa_agent import ConfigError, Recall
from sa_agent.testing import call
from tests.support.queues import echo, gated_model, until
from tests.support.workers import Worker, die_at, expire_lease, prepared, read

from .helpers import NEW, OLD, contents, dump, features, filled, key_ids, redeclared


@pytest.mark.core
def test_on_rotated_and_off_with_all_readable_at_each_step(app, limits):
    limits(rekeyed_in_a_page=1, pause_in_rekeying=0.01)
    app.ticket(**features(app))
    expected, plain = contents(filled(app)), app.Ticket
    clear, keys = dump(app), [OLD]
    app.Ticket = redeclared(app, **features(app, encryption_keys=keys))
    assert contents(app.load(2)) == expected

    assert [app.load(id).agent.rekey() for id in (1, 2, 2)] == [False, True, False]
    [old] = key_ids(app)
    assert not any(
        text in str(dump(app)) for text in ("crushed", "colour", "Any news", "Ring twice")
    )
    keys.insert(0, NEW)
    assert contents(app.load(2)) == expected
    assert app.load(2).agent.rekey()
    del keys[1]
    assert contents(app.load(2)) == expected
    assert old not in key_ids(app)

    assert app.load(2).agent.rekey(decrypt=True)
    app.Ticket = plain
    assert contents(app.load(2)) == expected
    assert json.loads(app.stored()[1][0])["sa_agent"] == 1
    for table in clear:
        if table.endswith(("messages", "facts", "queue")):
            assert dump(app)[table] == clear[table]
    with pytest.raises(ConfigError, match="has no encryption_keys"):
        app.load(2).agent.rekey()


def test_a_conversation_may_have_parts_under_each_key_and_none(app):
    keys = ["clear", OLD, NEW]
    app.ticket(**features(app, encryption_keys=keys))
    ticket, colours = app.another(2, customer_id=7), ["red", "green", "blue", "black"]
    for colour in colours:
        reply = ticket.talk(f"The parcel is {colour}")
        ticket.agent.annotate(1, **{colour: reply.seq})
        ticket.agent.remember("colour", colour)
        ticket.agent.remember(colour, True)
        if app.history == "table":
            ticket.agent.note(f"Ring at the {colour} door", key="bell")
        keys.append(keys.pop(0))
    assert app.sent[::2] == [f"The parcel is {colour}" for colour in colours]
    assert ticket.agent.messages()[0].metadata == {"red": 2, "green": 4, "blue": 6, "black": 8}
    assert [ticket.agent.forget(colour) for colour in colours] == [True] * 4
    assert ticket.agent.facts() == {"colour": "black"}
    assert app.sql("SELECT count(*) FROM tickets_agent_facts") == [(1,)]
    if app.history == "table":
        assert len([hit for hit in ticket.agent.recall("parcels") if "parcel" in hit.text]) == 4
        assert [hit.text for hit in ticket.agent.recall("ring")] == ["Ring at the black door"]


def test_a_document_has_format_2_for_as_long_as_any_of_it_is_encrypted(make_app):
    app, keys = make_app("sqlite-table"), ["clear", NEW]
    ticket, formats = app.ticket(encryption_keys=keys), []
    for _ in range(3):
        ticket.ask("Hello")
        formats.append(app.format())
        keys.reverse()
    keys.reverse()
    ticket.agent.rekey()
    assert [*formats, app.format()] == [1, 2, 2, 1]


def test_it_is_no_change_to_the_apps_row(one_app):
    keys, times = [OLD], (datetime(2026, 1, day) for day in itertools.count(1))
    changed = mapped_column(DateTime, onupdate=lambda: next(times))
    ticket = one_app.ticket(members={"changed": changed}, encryption_keys=keys)
    ticket.ask("Hello")
    before = one_app.load().changed
    keys.insert(0, NEW)
    assert ticket.agent.rekey()
    assert one_app.load().changed == before


def test_annotating_waits_for_no_turn_and_is_kept_by_one(make_app):
    app, gate = make_app("psycopg-table"), threading.Event()
    ticket = app.ticket(encryption_keys=[NEW])
    ticket.ask("Hello")
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(
            app.load().agent.regenerate, model=gated_model([gate, "Hi"]), stream=str
        )
        try:
            until(lambda: app.sql("SELECT 1 FROM tickets WHERE data_lease IS NOT NULL"))
            ticket.agent.annotate(2, thumb="down", wait=0)
        finally:
            gate.set()
        assert again.result().text == "Hi"
    assert ticket.agent.messages(superseded=True)[1].metadata == {"thumb": "down"}


@pytest.mark.parametrize("read_up_to", [2000, 0], ids=["by reading", "by the index"])
def test_recall_ranks_alike_with_a_key_and_without(table_app, limits, read_up_to):
    limits(passages_read=read_up_to)
    app, keys = table_app, ["clear", NEW]
    ticket = app.ticket(recall=Recall(), encryption_keys=keys)
    said = [
        ("Ana", "Where does your sister live?"), ("Bo", "In Porto, by the river"),
        ("Ana", "My order is AB-1234, and the order was late"), ("Bo", "Order AB-1243 is mine"),
        ("Ana", "Where does your sister live?"), ("Bo", "She has moved to Lisbon"),
        ("Ana", "東京に行きました"),
    ]  # fmt: skip
    ticket.agent.add(
        {"role": "user", "name": name, "text": text, "metadata": {"n": at % 2}}
        for at, (name, text) in enumerate(said)
    )
    ticket.agent.note("Ana's sister likes rivers", metadata={"n": 1})

    def found():
        queries = ("Where does the sister live?", "AB-1234", "What did Bo order?", "東京", "river")
        return [
            [(hit.text, round(hit.score, 6)) for hit in ticket.agent.recall(query, **only)]
            for query in queries
            for only in ({}, {"metadata": {"n": 1}})
        ]

    clear = found()
    assert sum(map(bool, clear)) >= 8
    keys.reverse()
    ticket.agent.rekey()
    assert found() == clear


@pytest.mark.one_kind
def test_a_kill_at_any_commit_loses_nothing_and_the_next_run_finishes(sync_app, limits):
    limits(rekeyed_in_a_page=2, pause_in_rekeying=0.01)
    app, keys = sync_app, [OLD, NEW]
    prepared(app, **features(app, encryption_keys=keys))
    expected = read(app, lambda: contents(filled(app)))
    for point in itertools.count():
        keys.reverse()
        outcome = Worker(
            app, lambda _, at=point: (die_at(app, at), app.load(2).agent.rekey())
        ).result()
        assert read(app, lambda: contents(app.load(2))) == expected
        read(app, lambda: app.load(2).agent.rekey())
        assert len(read(app, lambda: key_ids(app))) == 1
        if outcome != "killed":
            break
    assert (outcome, point > 3) == ((None, True), True)


def test_a_rotation_under_concurrent_turns_and_kills_loses_nothing(sync_app, limits):
    limits(rekeyed_in_a_page=3, pause_in_rekeying=0.01)
    app, keys, rows, turns = sync_app, [OLD], (2, 3), 5

    def respond(request):
        return (
            echo(request)
            if request.results or "pay" not in request.prompt
            else call("pay", cents=1)
        )

    app.model.default = respond
    prepared(app, **features(app, encryption_keys=keys, lease=600))

    def seed():
        for id in rows:
            past = [{"role": "user", "text": f"old {n}"} for n in range(12)]
            filled(app, id).agent.add(past)

    read(app, seed)
    keys.insert(0, NEW)

    def talk(name):
        for n, id in itertools.product(range(turns), rows):
            with app.fresh(id) as ticket:
                ticket.ask(f"{name} pay {n}", key=f"{name} {n}")
                ticket.agent.annotate(3, **{f"{name}{n}": n})
                ticket.agent.remember(name, n)

    def rekey(point):
        die_at(app, point)
        for id in rows:
            with app.fresh(id) as ticket:
                ticket.agent.rekey()

    talkers = [Worker(app, lambda name=name: talk(name), load=False) for name in "ab"]
    kills = [Worker(app, lambda at=at: rekey(at), load=False).result() for at in (3, 6, 4, 9)]
    assert [talker.result() for talker in talkers] == [None, None]
    assert set(kills) - {None} == {"killed"}

    for id in rows:
        app.load(id).agent.rekey()
    del keys[1]
    assert len(key_ids(app)) == 1
    asked = [f"{name} pay {n}" for name in "ab" for n in range(turns)]
    for id in rows:
        agent = app.load(id).agent
        messages = agent.messages(files=True)
        texts = [message.text for message in messages]
        assert texts[2:14] == [f"old {n}" for n in range(12)]
        assert sorted(texts[14::4]) == asked
        assert texts[17::4] == [f"re: {prompt}" for prompt in texts[14::4]]
        assert len(messages[2].metadata) == len(asked)
        assert agent.facts() == {"a": turns - 1, "b": turns - 1, "colour": "teal"}
        assert [queued.prompt for queued in agent.queued()] == ["Any news?"]
    assert len(app.paid()) == len(asked) * len(rows)


@pytest.mark.one_kind
def test_a_turn_that_was_killed_under_the_old_key_goes_on_under_the_new(sync_app):
    app, keys = sync_app, [OLD]
    app.model.default = lambda request: "Paid" if request.results else call("pay", cents=5)
    prepared(app, encryption_keys=keys)

    def die_after_paying(request):
        return os.kill(os.getpid(), signal.SIGKILL) if request.results else call("pay", cents=5)

    def work(ticket):
        app.model.default = die_after_paying
        ticket.ask("Pay", key="k")

    assert Worker(app, work).result() == "killed"
    expire_lease(app)
    keys.insert(0, NEW)
    assert app.load().agent.rekey()
    del keys[1]
    assert app.ids_where(app.Ticket.agent.unfinished) == [1]
    assert (app.load().ask("Pay", key="k"), app.paid()) == ("Paid", [5])


@pytest.mark.parametrize("first", ["clear", OLD], ids=["turning on", "rotating"])
@pytest.mark.parametrize(
    ("statement", "search"),
    [
        ("FROM tickets_agent_messages", lambda agent: agent.messages(contains="parcel")),
        ("passages.terms", lambda agent: agent.recall("parcel")),
    ],
    ids=["contains", "recall"],
)
def test_a_search_finds_what_is_rekeyed_in_its_midst(make_app, first, statement, search):
    app, keys, rekeyed = make_app("psycopg-table"), [first, NEW], []
    ticket = app.ticket(encryption_keys=keys, recall=Recall())
    ticket.ask("The parcel was crushed")
    keys.reverse()

    @event.listens_for(app.engine, "before_cursor_execute")
    def meanwhile(connection, cursor, sql, *_):
        if statement in sql and not rekeyed:
            rekeyed.append(None)
            with ThreadPoolExecutor(1) as pool:
                rekeyed.append(pool.submit(lambda: app.load().agent.rekey()).result())

    assert search(ticket.agent)[0].text == "The parcel was crushed"
    assert rekeyed == [None, True]


@pytest.mark.parametrize("how", ["rekey", "fork"])
def test_a_recall_result_that_was_stored_with_its_texts_keeps_no_copy(make_app, how):
    app, keys = make_app("sqlite-table"), ["clear", NEW]
    app.ticket(**features(app, encryption_keys=keys))
    source, asker = filled(app), app.another(3, customer_id=7)
    said = source.agent.messages()[0]
    quote = {"date": str(said.created_at.date()), "from": "user", "text": said.text}
    result = {"role": "tool", "name": "recall", "text": json.dumps([quote], separators=(",", ":"))}
    asker.agent.add([{"role": "user", "text": "Look it up"}, result])
    app.sql("UPDATE tickets_agent_messages SET detail = '{}' WHERE name = 'recall'")
    keys.reverse()
    if how == "fork":
        asker = asker.agent.fork(app.another(4, customer_id=7))
    else:
        assert [row.agent.rekey() for row in (source, asker)] == [True, True]
        assert said.text in asker.agent.messages()[-1].text
    source.agent.erase()
    assert "not kept here" in asker.agent.messages()[-1].text
