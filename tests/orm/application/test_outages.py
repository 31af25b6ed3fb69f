"""A database that is away, or a pool that is empty, for less than the lease."""

import asyncio
import threading
import time

import asyncpg
import pytest
from sqlalchemy import create_engine, event, exc, text
from sqlalchemy.orm import object_session

from sa_agent import Busy, tool
from sa_agent.testing import call
from tests.support.apps import PG8000

DOWN = (exc.DBAPIError, OSError)


def away_for(proxy, seconds):
    proxy.go_away()
    threading.Timer(seconds, proxy.come_back).start()


@pytest.mark.parametrize("back", ["before the response", "after it"])
def test_an_outage_while_the_model_thinks_wastes_no_response(server_app, proxy, limits, back):
    limits(heartbeat=0.05, save_patience=0)
    app = server_app

    async def think(request):
        away_for(proxy, 0.4)
        await asyncio.sleep(0.2)
        assert vars(ticket)["status"] == "open"  # a failed renewal has expired nothing
        await asyncio.sleep(0.3 if back == "before the response" else 0)
        return call("pay", cents=5)

    ticket = app.ticket(think, "Done", wait=0)
    assert ticket.ask("Pay") == "Done"
    assert (app.paid(), len(app.model.requests)) == ([5], 2)


def test_an_outage_in_a_tool_leaves_one_payment_and_the_objects_loaded(server_app, proxy):
    app, tries = server_app, []

    @tool
    def pay(self, cents: int) -> str:
        self.balance -= cents
        object_session(self).flush()
        if not tries:
            away_for(proxy, 0.3)
        tries.append(cents)
        return "paid"

    ticket = app.ticket(call("pay", cents=5), "Done", members={"pay": pay})
    object_session(ticket).commit()
    object_session(app.another(2)).close()
    other = object_session(ticket).get(app.Ticket, 2)
    assert ticket.ask("Pay") == "Done"
    assert (tries, vars(ticket)["balance"], vars(other)["balance"]) == ([5, 5], 95, 100)
    assert app.load().balance == 95


def test_a_turn_begins_on_a_session_whose_connection_has_died(server_app, proxy):
    ticket = server_app.ticket()
    away_for(proxy, 0.2)
    assert ticket.ask("hi") == "ok"


def test_work_that_died_with_the_connection_is_not_passed_over(server_app, proxy):
    ticket = server_app.ticket()
    object_session(ticket).execute(text("UPDATE tickets SET status = 'urgent'"))
    away_for(proxy, 0)
    with pytest.raises(DOWN):
        ticket.ask("hi")
    assert not server_app.model.requests


def test_a_longer_outage_raises_the_databases_error_and_a_read_does_so_at_once(
    server_app, proxy, limits
):
    limits(save_patience=0)
    app = server_app

    def think(request):
        proxy.go_away()
        return "lost"

    ticket = app.ticket(think, lease=0.3)
    for operation in lambda: ticket.ask("hi"), ticket.agent.messages, ticket.agent.clear:
        with pytest.raises(DOWN) as raised:
            operation()
        assert not isinstance(raised.value, Busy)
    proxy.come_back()
    assert (ticket.ask("hi"), app.texts()) == ("ok", ["hi", "ok"])


@pytest.mark.parametrize("kind", ["psycopg-table", "pymysql-column", "sqlite-column"])
def test_an_empty_pool_is_waited_for(make_app, kind, limits):
    limits(heartbeat=0.05, save_patience=0)
    app = make_app(kind, pool_size=1, max_overflow=0, pool_timeout=0.05)

    def think(request):
        threading.Timer(0.4, app.engine.connect().close).start()
        return "paid for"

    ticket = app.ticket(think, wait=0)
    assert (ticket.ask("hi"), len(app.model.requests)) == ("paid for", 1)


@pytest.mark.parametrize("kind", [PG8000, "psycopg-column", "psycopg2-column"])
def test_a_deadlock_is_retried(make_app, kind):
    app, tries = make_app(kind), []
    update = "UPDATE tickets SET balance = balance - 1 WHERE id = {}"

    def rival(has_locked):
        with app.engine.begin() as connection:
            connection.execute(text("SET LOCAL deadlock_timeout = '1min'"))
            connection.execute(text(update.format(2)))
            has_locked.set()
            connection.execute(text(update.format(1)))

    @tool
    def move(self) -> str:
        if not tries:
            threading.Thread(target=rival, args=[has_locked := threading.Event()]).start()
            assert has_locked.wait(30)
            while not app.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
                time.sleep(0.01)
        tries.append(1)
        object_session(self).execute(text("SET LOCAL deadlock_timeout = '200ms'"))
        object_session(self).execute(text(update.format(2)))
        return "moved"

    ticket = app.ticket(call("move"), "Done", members={"move": move})
    app.another(2)
    assert ticket.ask("Move") == "Done"
    assert (len(tries), app.texts()[2], app.load(2).balance) == (2, "moved", 98)


def test_a_turn_begins_though_a_replica_that_the_session_read_has_died(
    make_app, proxies, postgres_database
):
    app, proxy = make_app("psycopg-column"), proxies(postgres_database)
    ticket, replica = app.ticket(), create_engine(proxy.url)
    object_session(ticket).execute(text("SELECT 1"), bind_arguments={"bind": replica})
    proxy.go_away()
    assert (ticket.ask("hi"), app.texts()) == ("ok", ["hi", "ok"])


@pytest.mark.core
def test_a_server_that_is_starting_up_is_waited_for(make_app):
    app, refusals = make_app("asyncpg-table"), []

    @event.listens_for(app.engine, "do_connect")
    def refuse(*_):
        if refusals:
            raise refusals.pop()

    def turn():
        ticket = app.ticket()
        object_session(ticket).commit()
        app.engine.dispose()
        refusals.extend(asyncpg.CannotConnectNowError("starting up") for _ in range(3))
        return ticket.ask("hi")

    assert (app.run(turn), refusals) == ("ok", [])
