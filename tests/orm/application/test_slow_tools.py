"""A ``@tool`` that holds its row for long: ``cancel()`` and ``timeout=``."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import async_object_session
from sqlalchemy.orm import object_session

from sa_agent import Agent, Busy, Cancelled, ConfigError, tool
from sa_agent.testing import ScriptedModel, call
from tests.support.workers import Worker

TIMED_OUT = (
    "The tool ran out of time. Its database changes were undone, but anything else that it does "
    "may have happened, so do not simply call it again."
)


@pytest.fixture
def slow_turn(sync_app):
    """A turn whose first tool has outlasted the lease, and goes on until it is told."""
    app, began, may_end = sync_app, threading.Event(), threading.Event()

    @tool
    def work(self) -> str:
        began.set()
        may_end.wait(60)
        return "worked"

    async def pay(request):
        await asyncio.sleep(0.2)
        return call("pay", cents=5)

    ticket = app.ticket(call("work"), pay, members={"work": work}, lease=0.5)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(ticket.ask, "go")
        assert began.wait(60)
        time.sleep(0.6)
        yield turn, may_end
        may_end.set()


def test_cancel_stops_a_turn_whose_tool_has_outlasted_the_lease(sync_app, slow_turn):
    turn, may_end = slow_turn
    threading.Timer(0.3, may_end.set).start()
    assert sync_app.load().agent.cancel()
    with pytest.raises(Cancelled):
        turn.result()
    assert (sync_app.texts()[:3], sync_app.paid()) == (["go", "", "worked"], [])


@pytest.mark.parametrize("joined", [False, True])
def test_cancel_gives_up_on_a_tool_that_does_not_end(sync_app, slow_turn, limits, joined):
    limits(heartbeat=0.1)
    (turn, may_end), ticket = slow_turn, sync_app.load()
    session = object_session(ticket)
    if joined:
        session.commit()
        session.begin()
    with pytest.raises(Busy, match="Commit or roll back" if joined else "Nothing was cancelled"):
        ticket.agent.cancel(wait=0.2)
    assert session.scalar(select(sync_app.Ticket.status)) == "open"
    session.rollback()
    may_end.set()
    assert turn.result() == "ok"


@pytest.mark.parametrize("commit", ["auto", False])
@pytest.mark.parametrize("busy_with", ["sleep", "long sleep", "queries"])
def test_a_method_past_its_timeout_fails_once_and_writes_nothing(app, busy_with, commit):
    runs = []

    @tool(timeout=0.2)
    def slow(self) -> str:
        runs.append(self.pay(5))
        object_session(self).flush()
        while busy_with == "queries":
            object_session(self).execute(text("SELECT 1"))
        time.sleep(0.25 if busy_with == "sleep" else 1.2)
        return self.pay(6)

    ticket = app.ticket(call("slow"), call("pay", cents=1), members={"slow": slow})
    assert ticket.ask("go", commit=commit) == "ok"
    assert vars(ticket)["balance"] == 99
    object_session(ticket).commit()
    assert (len(runs), app.texts()[2], app.paid()) == (1, TIMED_OUT, [1])


def test_the_objects_stay_loaded_when_the_database_has_ended_the_step(app):
    @tool(timeout=0.1)
    def slow(self) -> str:
        time.sleep(1.2)
        return "late"

    app.ticket(call("slow"), members={"slow": slow})
    other = app.another(2)
    ticket = object_session(other).get(app.Ticket, 1)
    ticket.ask("go")
    assert (vars(ticket).get("balance"), vars(other).get("balance")) == (100, 100)
    assert "may have happened" in app.sent[-1]


def test_a_method_within_its_timeout_leaves_the_connection_as_it_was(app):
    @tool(timeout=0.5)
    def quick(self) -> str:
        return self.pay(5)

    ticket = app.ticket(call("quick"), members={"quick": quick})
    ticket.ask("go")
    session = object_session(ticket)
    session.execute(text("UPDATE tickets SET status = 'first'"))
    time.sleep(1.3)
    session.execute(text("UPDATE tickets SET status = 'second'"))
    session.commit()
    assert (app.paid(), app.load().status) == ([5], "second")


def test_the_row_is_free_while_the_method_still_runs(sync_app):
    app, seen = sync_app, []

    @tool(timeout=0.1)
    def slow(self) -> str:
        app.sql("UPDATE tickets SET status = 'reached'")  # waits for the row
        seen.append("reached")
        return self.pay(5)

    app.ticket(call("slow"), members={"slow": slow}).ask("go")
    assert (seen, app.texts()[2], app.paid()) == (["reached"], TIMED_OUT, [])


@pytest.mark.parametrize("kind", ["psycopg-table", "pymysql-column"])
def test_a_frozen_worker_lets_go_of_the_row(make_app, kind):
    app = make_app(kind)

    @tool(timeout=0.2)
    def freeze(self) -> str:
        self.pay(5)
        object_session(self).flush()
        os.kill(os.getpid(), signal.SIGSTOP)
        return "thawed"

    app.ticket(members={"freeze": freeze}, lease=0.5)
    app.close_sessions()
    app.engine.dispose()
    worker = Worker(app, lambda ticket: (app.script(call("freeze")), ticket.ask("first")))
    try:
        os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert app.load().ask("second", wait=20) == "ok"
    finally:
        os.kill(worker.process.pid, signal.SIGCONT)
    assert worker.result().startswith("Cancelled")
    assert app.paid() == []


@pytest.mark.parametrize("waits_for", ["the network", "a query"])
async def test_an_async_method_is_cancelled_at_its_timeout(async_app, waits_for):
    app = async_app
    sleep = {"postgresql": "SELECT pg_sleep(5)", "mysql": "SELECT sleep(1.5)"}.get(app.dialect)

    @tool(timeout=0.2)
    async def slow(self) -> str:
        self.balance = 0
        if waits_for == "a query" and sleep:
            await async_object_session(self).execute(text(sleep))
        await asyncio.Event().wait()

    await app.aticket(call("slow"), members={"slow": slow})
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        assert (await ticket.aask("go"), ticket.balance) == ("ok", 100)
        assert (await ticket.agent.aio.messages())[2].text == TIMED_OUT


def test_a_plain_function_and_an_agents_method_have_timeouts_too():
    @tool(timeout=0.05)
    async def hang() -> str:
        await asyncio.Event().wait()

    class Slow(Agent):
        @tool(timeout=0.05)
        def slow(self) -> str:
            time.sleep(0.1)
            return "late"

    agent = Slow(model=ScriptedModel(call("hang"), call("slow"), "Done"), tools=[hang])
    assert agent.ask("go") == "Done"
    first, second = (message.text for message in agent.messages(roles=["tool"]))
    assert ("imed out" in first, second) == (True, TIMED_OUT)


@pytest.mark.parametrize("timeout", [0, -1, "5", True, float("nan")])
def test_a_timeout_is_a_positive_number(timeout):
    with pytest.raises(ConfigError, match="timeout must be a number of seconds"):
        tool(timeout=timeout)


@pytest.mark.parametrize("kind", ["psycopg-column", "pymysql-column"])
def test_the_timeout_covers_a_change_that_waits_for_a_lock_as_it_is_flushed(make_app, kind):
    app = make_app(kind)

    @tool(timeout=0.3)
    def move(self) -> str:
        object_session(self).get(app.Ticket, 2).balance = 0
        return "moved"

    ticket = app.ticket(call("move"), members={"move": move})
    app.another(2)
    with app.engine.connect() as rival:
        rival.execute(text("UPDATE tickets SET status = 'held' WHERE id = 2"))
        assert ticket.ask("go") == "ok"
    assert (app.texts()[2], app.load(2).balance) == (TIMED_OUT, 100)
