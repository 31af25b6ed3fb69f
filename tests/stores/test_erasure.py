"""An erasure outlasts the records that another process had queued, and spares later ones."""

import threading
from dataclasses import replace

import pytest
from sqlalchemy.orm import DeclarativeBase, object_session

from sa_agent import Agent, Storage
from sa_agent.stores import Selection
from sa_agent.stores.memory import MemoryStore
from sa_agent.testing import ScriptedModel
from tests.support.apps import declare
from tests.support.workers import Worker, context

from .test_conformance import record


class Behind:
    """A store as another process has it, whose first write stalls until ``catch_up``."""

    def __init__(self, store):
        self._store, self._writing, self._go = store, threading.Event(), threading.Event()
        for name in {"erase", "read", "load", "swap"}.intersection(dir(store)):
            setattr(self, name, getattr(store, name))
        self.storage = Storage([self])

    def write(self, records):
        self._writing.set()
        self._go.wait(60)
        self._store.write(records)

    def has_stalled(self):
        return self._writing.wait(60)

    def catch_up(self):
        self._go.set()
        return self.storage.flush()


def elsewhere(app, storage, id=1):
    """The ticket as a process with this storage has it."""
    base = type("Base", (DeclarativeBase,), {})
    cls, _ = declare(base, app.history, model=app.model, storage=storage, owner="customer_id")
    return object_session(app.load(id)).get(cls, id)


def texts(storage, **filters):
    return [message.text for message in storage.messages(**filters)]


def test_queued_records_do_not_come_back_and_later_ones_stay(one_app, provider):
    storage = Storage([{**provider, "name": "it"}])
    ticket, other = one_app.ticket(storage=storage), Behind(storage["it"])
    theirs = elsewhere(one_app, other.storage)
    theirs.ask("secret")
    assert other.has_stalled()
    assert set(ticket.agent.erase().remaining) <= ({"it"} if provider["type"] == "mem0" else set())
    ticket.ask("said here")
    theirs.ask("said there")
    assert storage.flush()
    assert other.catch_up()
    assert texts(storage) == ["said here", "ok", "said there", "ok"]
    assert storage.records("command") == []


def test_the_same_for_a_named_agent_whose_state_stays_too(provider):
    storage = Storage([{**provider, "name": "it"}])
    other, model = Behind(storage["it"]), ScriptedModel(default="ok")
    ours, theirs = (Agent(name="bot", model=model, storage=s) for s in (storage, other.storage))
    theirs.log_command("secret")
    theirs.ask("secret")
    assert other.has_stalled()
    ours.erase()
    theirs.ask("later")
    assert other.catch_up()
    assert texts(storage) == [message.text for message in ours.messages()] == ["later", "ok"]
    assert storage.records("command") == []


def test_a_real_process_leaves_no_text_in_any_file(make_app, tmp_path):
    app, folder = make_app("sqlite-column"), tmp_path / "stores"
    grouped = {"type": "text_file", "path": folder / "log.txt", "format": "conversations"}
    storage = Storage([{"type": "file", "path": folder / "log.jsonl"}, grouped])
    app.ticket(storage=storage)
    app.close_sessions()
    stalled, erased = context.Barrier(4), context.Event()

    def converse(ticket):
        for store in storage["file"], storage["text_file"]:

            def late(records, write=store.write):
                if not erased.is_set():
                    stalled.wait(60)
                    erased.wait(60)
                write(records)

            store.write = late
        ticket.ask("secret")
        stalled.wait(60)
        return storage.flush()

    worker = Worker(app, converse)
    stalled.wait(60)
    assert app.load().agent.erase().remaining == {}
    erased.set()
    assert worker.result() is True
    assert [f for f in folder.rglob("*") if f.is_file() and b"secret" in f.read_bytes()] == []
    assert (folder / "log.txt").read_text() == ""


@pytest.mark.parametrize("how", ["delete the row", "erase the owner", "erase it after its row"])
def test_every_way_to_erase_turns_queued_records_away(app, how):
    storage = Storage([store := MemoryStore()])
    app.ticket(storage=storage, owner="customer_id")
    ticket, other = app.another(2, customer_id=7), Behind(store)
    app.another(3, customer_id=8)
    elsewhere(app, other.storage, 2).ask("secret")
    elsewhere(app, other.storage, 3).ask("another's")
    session = object_session(ticket)
    if how == "erase it after its row":
        app.sql("DELETE FROM tickets WHERE id = 2")
    session.rollback()
    if how == "delete the row":
        session.delete(ticket)
        session.commit()
    else:
        app.Ticket.agent.erase(session, owner=7)
    assert storage.flush()
    assert other.catch_up()
    assert texts(storage) == ["another's", "ok"]


def test_what_sync_had_queued_does_not_come_back(one_app):
    storage = Storage([store := MemoryStore()])
    ticket, other = one_app.ticket(storage=storage), Behind(store)
    ticket.ask("secret")
    syncing = threading.Thread(target=elsewhere(one_app, other.storage).agent.sync)
    syncing.start()
    assert other.has_stalled()
    ticket.agent.erase()
    other.catch_up()
    syncing.join()
    assert storage.records() == []


def test_what_a_transaction_says_after_its_own_erasure_is_kept(app):
    app.ticket(storage=(storage := Storage([{"type": "memory"}])), owner="customer_id")
    ticket = app.another(2, customer_id=7)
    session = object_session(ticket)
    ticket.ask("secret", commit=False)
    app.Ticket.agent.erase(session, owner=7, commit=False)
    ticket.ask("later", commit=False)
    session.commit()
    assert texts(storage) == ["later", "ok"]

    session.delete(ticket)
    session.flush()
    (successor := app.Ticket(id=2)).ask("the same key")
    session.add(successor)
    session.commit()
    assert texts(storage) == ["the same key", "ok"]


class WriteOnly:
    def __init__(self):
        self.held = {}

    def write(self, records):
        self.held |= {record.id: record for record in records}

    def erase(self, selection):
        self.held = {id: r for id, r in self.held.items() if not selection.matches(r)}


def test_a_store_with_two_methods_has_its_marks_in_another(one_app):
    keeper, store = MemoryStore(), WriteOnly()
    ticket, other = one_app.ticket(storage=Storage([store, keeper])), Behind(store)
    other.storage = Storage([other, keeper])
    elsewhere(one_app, other.storage).ask("secret")
    assert other.has_stalled()
    assert ticket.agent.erase().remaining == {}
    assert other.catch_up()
    assert store.held == {}


@pytest.mark.parametrize("stub", [None, "returns", "raises"])
def test_a_store_that_keeps_no_states_still_writes_and_erases(one_app, caplog, stub):
    def unwritten(*arguments):
        if stub == "raises":
            raise NotImplementedError

    store = WriteOnly()
    if stub:
        store.load = store.swap = unwritten
    ticket = one_app.ticket(storage=(storage := Storage([store])))
    ticket.ask("secret")
    assert ticket.agent.erase().remaining == {}
    ticket.ask("later")
    storage.flush()
    assert ([r.text for r in store.held.values()], caplog.text) == (["", "later", "ok"], "")


def test_marks_out_of_reach_are_reported_and_stop_neither_writes_nor_erasures(one_app, caplog):
    class Down(MemoryStore):
        def load(self, agent, conversation):
            raise ConnectionError

    store = WriteOnly()
    storage = Storage([store, Down()])
    ticket = one_app.ticket(storage=storage)
    ticket.ask("secret")
    storage.flush()
    assert (len(store.held), caplog.text.count("'WriteOnly' took records")) == (3, 1)
    assert "left no mark" in ticket.agent.erase().remaining["WriteOnly"]
    assert store.held == {}


@pytest.mark.parametrize(("owner", "left"), [("7", ["8"]), ("8", [])])
def test_erasing_json_lines_leaves_no_superseded_line(make_provider, owner, left):
    provider = make_provider("jsonl")
    storage, first = Storage([provider]), record(1, owner="7")
    storage["file"].write([first, replace(first, owner="8")])
    storage["file"].erase(Selection(agent="Ticket", owner=owner))
    assert [message.owner for message in storage.messages()] == left
    assert len(provider["path"].read_text().splitlines()) == len(left)
