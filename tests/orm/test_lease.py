"""Rule 2 within one process: one turn at a time for each row."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from sqlalchemy import JSON, String, TypeDecorator, event
from sqlalchemy.orm import mapped_column, object_session

from sa_agent import Busy, Recall
from sa_agent.testing import call

pytestmark = pytest.mark.core


@contextmanager
def running_turn(app, **options):
    """A turn in another thread that waits for the model until the block ends."""
    asked, answer = threading.Event(), threading.Event()

    async def slow(request):
        asked.set()
        await asyncio.to_thread(answer.wait, 60)
        return "slow"

    def hold():
        with app.fresh() as ticket:
            ticket.ask("holder", **options)
            object_session(ticket).commit()

    app.script(slow)
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(hold)
        assert asked.wait(60)
        try:
            yield answer
        finally:
            answer.set()
        holder.result()


@pytest.mark.parametrize("holder", ["auto", False])
def test_everything_that_writes_gets_busy_and_nothing_that_reads_waits(sync_app, holder):
    app = sync_app
    ticket = app.ticket(wait=0.05)
    ticket.ask("earlier")
    agent, saved = ticket.agent, ticket.agent.save()
    with running_turn(app, commit=holder):
        for write in (
            lambda: ticket.ask("rival"),
            lambda: agent.add([{"role": "user", "text": "x"}]),
            lambda: agent.restore(string=saved),
            lambda: agent.rewind(0),
            agent.clear,
            agent.resume,
            agent.compact,
            agent.erase,
            agent.regenerate,
            lambda: agent.edit(1, "x"),
            lambda: agent.redact(1),
            lambda: agent.resolve("id", 1),
        ):
            with pytest.raises(Busy, match="Ticket 1"):
                write()
        assert agent.messages()[0].text == "earlier"
        assert (agent.pending(), agent.usage().requests) == ([], 1)
        assert app.ids_where(app.Ticket.agent.unfinished) == []
    assert (app.texts()[2:], len(app.model.requests)) == (["holder", "slow"], 2)


@pytest.mark.parametrize("holder", ["auto", False])
@pytest.mark.parametrize("waiter", ["auto", False])
def test_a_waiting_turn_sees_the_one_before_it(sync_app, holder, waiter):
    app = sync_app
    ticket = app.ticket()
    with running_turn(app, commit=holder) as answer:
        looks, waiting = itertools.count(1), threading.current_thread()

        @event.listens_for(app.engine, "after_cursor_execute")
        def answer_once_the_waiter_waits(connection, cursor, statement, *_):
            is_look = threading.current_thread() is waiting and " AS free" in statement
            if is_look and next(looks) == 4:
                answer.set()

        ticket.ask("waiter", commit=waiter)
        object_session(ticket).commit()
    assert app.sent == ["holder", "slow", "waiter"]
    assert len(app.texts()) == 4


def test_everything_that_writes_takes_a_wait_of_its_own(make_app):
    app = make_app("psycopg-table")
    agent = app.ticket(facts=True, recall=Recall()).agent
    other, saved = app.another(2), agent.save()
    with running_turn(app):
        for write, *arguments in (
            (agent.add, [{"role": "user", "text": "x"}]),
            (partial(agent.restore, string=saved),),
            (partial(agent.prune, keep=0),),
            (other.agent.fork, app.load()),
            (agent.remember, "key", 1),
            (agent.forget, "key"),
            (agent.note, "text"),
            (agent.rewind, 0),
            (agent.clear,),
            (agent.erase,),
        ):
            with pytest.raises(Busy, match="waited 0 s"):
                write(*arguments, wait=0)


def test_a_long_model_call_keeps_its_lease(sync_app):
    ticket = sync_app.ticket(lease=0.6)

    def rival():
        """Rolled back, since a stalled machine may let the lease lapse between two renewals."""
        try:
            ticket.ask("rival", commit=False, wait=0)
        finally:
            object_session(ticket).rollback()

    def keep_trying():
        for _ in range(300):
            rival()
            time.sleep(0.1)

    with running_turn(sync_app):
        time.sleep(0.6)  # at least: the first lease is over
        with pytest.raises(Busy):
            keep_trying()
    assert sync_app.texts() == ["holder", "slow"]


def test_a_lease_is_renewed_before_half_of_it_has_passed(sync_app):
    """Both timers are on one event loop, which keeps their order however slow it is."""
    app, updates = sync_app, []

    async def slow(request):
        await asyncio.sleep(0.3)
        return "slow"

    ticket = app.ticket(slow, lease=0.6)

    @event.listens_for(app.engine, "after_cursor_execute")
    def note(connection, cursor, statement, *_):
        if "UPDATE tickets SET" in statement and "data_revision" in statement:
            updates.append("save" if "SET data=" in statement else "renewal")

    ticket.ask("holder")
    assert [kind for kind, _ in itertools.groupby(updates)] == ["save", "renewal", "save"]


def test_a_long_tool_keeps_its_lease(sync_app):
    app, started, refused = sync_app, threading.Event(), threading.Event()

    def slow(self) -> None:
        started.set()
        refused.wait(60)

    ticket = app.ticket(
        call("slow"), "done", lease=0.2, members={"slow": slow}, tools=lambda r: [r.slow]
    )
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(ticket.ask, "holder")
        assert started.wait(60)
        time.sleep(0.2)  # at least: the lease is over, and a running tool cannot renew it
        try:
            with pytest.raises(Busy):
                app.load().ask("rival", wait=0.4)
        finally:
            refused.set()
        assert holder.result() == "done"


def test_a_joined_waiter_that_wrote_the_row_is_told_at_once(sync_app):
    app = sync_app
    app.ticket(wait=600)
    app.close_sessions()
    with running_turn(app):
        ticket = app.load()
        ticket.status = "late"
        object_session(ticket).flush()
        with pytest.raises(Busy, match="Commit or roll back"):
            ticket.ask("rival")
        object_session(ticket).commit()
    assert app.texts() == ["holder", "slow"]


@pytest.mark.parametrize("kind", ["pymysql-column", "pymysql-table", "mysql8-column"])
def test_no_turn_slips_in_between_a_joined_waiters_look_and_its_lock(make_app, kind):
    """InnoDB would keep that lock, so the waiter could only give up."""
    app, outcomes = make_app(kind), []
    ticket = app.ticket()
    own = object_session(ticket).connection()

    def rival():
        with app.fresh() as other, pytest.raises(Busy):
            other.ask("rival", wait=0)

    @event.listens_for(own, "before_cursor_execute")
    def just_before_the_lock(connection, cursor, statement, *_):
        if "SKIP LOCKED" in statement:
            with ThreadPoolExecutor() as pool:
                outcomes.append(pool.submit(rival).exception())

    ticket.ask("waiter", commit=False, wait=0)
    object_session(ticket).commit()
    assert outcomes == [None]
    assert app.load().ask("next", wait=0) == "ok"
    assert app.texts()[::2] == ["waiter", "next"]


def test_the_app_may_update_the_row_and_add_children_during_a_turn(sync_app):
    app = sync_app
    app.ticket()
    with running_turn(app), app.Session.begin() as session:
        session.get(app.Ticket, 1).pay(5)
    assert (app.load().balance, app.texts()) == (95, ["holder", "slow"])


@pytest.mark.parametrize("kind", ["asyncpg-table", "psycopg_async-column"])
def test_200_conversations_share_a_pool_of_5(make_app, limits, kind):
    limits(heartbeat=3600)  # a renewal has a connection for a moment
    app = make_app(kind, pool_size=5, max_overflow=0, pool_timeout=600)
    arrived, all_in, during = [], asyncio.Event(), []

    async def answer(request):
        """Answers only once all 200 wait for it, which no turn holding a connection could."""
        arrived.append(request)
        if len(arrived) == 200:
            during.append(app.engine.pool.checkedout())
            all_in.set()
        await all_in.wait()
        return request.prompt

    async def converse(id):
        async with app.AsyncSession() as session:
            return await (await session.get(app.Ticket, id)).aask(f"row {id}")

    async def main():
        await app.aticket(lease=3600)
        app.model.default = answer
        async with app.AsyncSession.begin() as session:
            session.add_all(app.Ticket(id=id) for id in range(2, 201))
        async with asyncio.timeout(600):
            return await asyncio.gather(*map(converse, range(1, 201)))

    assert app.runner.run(main()) == [f"row {id}" for id in range(1, 201)]
    assert during == [0]


class Tags(TypeDecorator):
    impl = String(50)
    cache_ok = True

    def process_bind_param(self, value, dialect):
        return ",".join(value)

    def process_result_value(self, value, dialect):
        return value.split(",")


def test_a_busy_row_gives_no_null_to_a_type_that_expects_none(sync_app):
    app = sync_app
    app.ticket(members={"tags": mapped_column(Tags, nullable=False, default=["a", "b"])}, wait=0)
    with running_turn(app), pytest.raises(Busy):
        app.load().ask("rival")


def test_a_value_that_only_equals_the_stored_one_is_read_afresh(app):
    members = {"flags": mapped_column(JSON, default={"vip": 1})}
    ticket = app.ticket(members=members, instructions=lambda row: str(row.flags))
    object_session(ticket).expire_on_commit = False
    object_session(ticket).commit()
    app.sql("UPDATE tickets SET flags = :flags", flags='{"vip": true}')
    ticket.ask("Hello")
    assert app.model.requests[-1].instructions == "{'vip': True}"
