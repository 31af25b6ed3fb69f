"""Rules 2, 3, 4 and 6 against real processes, ``kill -9`` and a database restart."""

import asyncio
import itertools
import os
import signal
import threading

import pytest
from pydantic_ai import ToolCallPart
from sqlalchemy import event, make_url
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import object_session

from sa_agent import Cancelled, tool
from sa_agent.testing import call
from tests.support.apps import ASYNC, SYNC, App
from tests.support.workers import Worker, context, die_at, expire_lease, prepared, read


def check_eighty_turns(app):
    prepared(app)
    app.model.default = lambda request: f"saw {len(request.texts)}"

    def converse(number):
        return lambda ticket: [ticket.ask(f"worker {number} turn {n}") for n in range(10)]

    results = [worker.result() for worker in [Worker(app, converse(n)) for n in range(8)]]
    texts = read(app, app.texts)
    assert texts[1::2] == [f"saw {2 * turn + 1}" for turn in range(80)]
    answers = dict(zip(texts[::2], texts[1::2], strict=True))
    assert results == [[answers[f"worker {w} turn {n}"] for n in range(10)] for w in range(8)]


@pytest.mark.parametrize("kind", SYNC + ASYNC)
def test_8_processes_take_10_turns_each(make_app, kind):
    check_eighty_turns(make_app(kind))


@pytest.mark.parametrize("kind", ["psycopg-column", "psycopg-table"])
def test_8_processes_under_repeatable_read(make_app, kind):
    check_eighty_turns(make_app(kind, isolation_level="REPEATABLE READ"))


@pytest.mark.parametrize("history", ["column", "table"])
def test_8_processes_through_pgbouncer(pgbouncer_url, postgres_database, history):
    url = make_url(pgbouncer_url).set(database=postgres_database.database)
    app = App(url, history, connect_args={"prepare_threshold": None})
    try:
        check_eighty_turns(app)
    finally:
        app.close()


def test_two_people_approve_one_refund(sync_app):
    app = prepared(sync_app, call("refund", cents=30))
    [approval] = read(app, lambda: app.load().talk("Refund").pending)
    workers = [Worker(app, lambda ticket: ticket.agent.approve(approval.id).text) for _ in range(4)]
    assert [worker.result() for worker in workers] == ["ok"] * 4
    assert app.paid() == [30]


def three_tools(request):
    """Two payments in one response and a third in the next, whoever asks and whenever."""
    done = sum(text.startswith("paid") for text in request.texts)
    amounts = {0: [1, 2], 2: [3]}.get(done, [])
    calls = [
        ToolCallPart("pay", {"cents": cents}, f"call_{at}") for at, cents in enumerate(amounts)
    ]
    return calls or "All paid"


@pytest.mark.parametrize("kind", SYNC + ASYNC)
def test_kill_9_at_every_save_point(make_app, kind):
    app = prepared(make_app(kind))
    app.model.default = three_tools

    def doomed(point):
        return lambda ticket: (die_at(app, point), ticket.ask("Pay"))[1]

    def recover():
        saved = app.texts()
        assert app.paid() == [int(text[5:]) for text in saved if text.startswith("paid")]
        expire_lease(app)
        finished = saved[-1:] == ["All paid"]
        assert app.ids_where(app.Ticket.agent.unfinished) == [1] * (bool(saved) and not finished)
        app.model.requests.clear()
        ticket = app.load()
        ticket.agent.resume() if saved else ticket.ask("Pay")

        assert app.texts() == ["Pay", "", "paid 1", "paid 2", "", "paid 3", "All paid"]
        assert (app.paid(), app.load().balance) == ([1, 2, 3], 94)
        assert len(app.model.requests) == 3 - saved.count("") - finished
        ticket.agent.clear()
        app.sql("DELETE FROM refunds")
        app.sql("UPDATE tickets SET balance = 100")

    for point in itertools.count():
        outcome = Worker(app, doomed(point)).result()
        read(app, recover)
        if outcome != "killed":
            break
    assert (outcome, point >= 16) == ("All paid", True)


@pytest.mark.parametrize("moved_on", [False, True])
def test_kill_9_at_every_save_point_of_an_approval(sync_app, moved_on):
    app = prepared(sync_app)

    def ask_for_refund():
        app.script(call("refund", cents=30))
        [approval] = app.load().talk("Refund").pending
        if moved_on:
            app.load().ask("Well?")
        return approval.id

    def recover():
        expire_lease(app)
        app.load().ask("Anyone there?")
        if app.load().agent.pending():
            app.load().agent.approve(id)
        app.load().agent.resume()
        assert (app.paid(), sum("paid 30" in text for text in app.texts())) == ([30], 1)
        app.load().agent.clear()
        app.sql("DELETE FROM refunds")

    for point in itertools.count():
        id = read(app, ask_for_refund)
        worker = Worker(
            app, lambda row, id=id, at=point: (die_at(app, at), row.agent.approve(id).text)[1]
        )
        outcome = worker.result()
        read(app, recover)
        if outcome != "killed":
            break
    assert (outcome, point >= 8) == ("ok", True)


@pytest.mark.parametrize("then", ["answer", "tool"])
def test_a_worker_paused_past_its_lease_can_write_nothing(sync_app, then):
    app = prepared(sync_app, lease=0.5)
    between_transactions = threading.Lock()

    def pause(request):
        with between_transactions:  # a renewal that was stopped halfway would keep the row locked
            os.kill(os.getpid(), signal.SIGSTOP)
        return "too late" if then == "answer" else call("pay", cents=5)

    def work(ticket):
        object_session(ticket).commit()
        event.listen(app.engine, "checkout", lambda *_: between_transactions.acquire())
        event.listen(app.engine, "checkin", lambda *_: between_transactions.release())
        app.script(pause)
        return ticket.ask("first")

    worker = Worker(app, work)
    try:
        state = os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert state.si_code == os.CLD_STOPPED
        assert app.load().ask("second") == "ok"
    finally:
        os.kill(worker.process.pid, signal.SIGCONT)
    assert worker.result().startswith("LeaseLost")
    assert (app.texts(), app.paid()) == (["first", "second", "ok"], [])


def test_cancel_from_another_process(sync_app, limits):
    limits(heartbeat=0.2)
    app = prepared(sync_app, lease=600)
    asked = context.Event()

    async def never(request):
        asked.set()
        await asyncio.sleep(600)

    worker = Worker(app, lambda ticket: (app.script(never), ticket.ask("first"))[1])
    assert asked.wait(60)
    assert app.load().agent.cancel()
    assert worker.result().startswith(Cancelled.__name__)
    assert app.load().ask("second", wait=0) == "ok"


@pytest.mark.parametrize("history", ["column", "table"])
def test_postgresql_restarts_during_the_model_call_and_inside_a_tool(private_postgres, history):
    app, restarts = App(private_postgres.url, history), []

    def restart_once(where):
        if where not in restarts:
            restarts.append(where)
            private_postgres.restart()

    @tool
    def pay(self, cents: int) -> str:
        self.refunds.append(app.Refund(cents=cents))
        object_session(self).flush()
        if cents == 2:
            restart_once("tool")
        return f"paid {cents}"

    def model(request):
        if len(request.texts) > 1:
            restart_once("model")
        return three_tools(request)

    try:
        ticket = app.ticket(members={"pay": pay}, lease=1)
        app.model.default = model
        assert ticket.ask("Pay") == "All paid"
        assert (restarts, app.paid()) == (["tool", "model"], [1, 2, 3])
    finally:
        app.close()


def test_postgresql_stays_down_and_the_turn_resumes_later(private_postgres, limits):
    limits(save_patience=0.1)
    app = App(private_postgres.url, "table")

    def crash(request):
        private_postgres.crash()
        return three_tools(request)

    try:
        ticket = app.ticket(three_tools, crash, lease=1, wait=0)
        app.model.default = three_tools
        with pytest.raises(OperationalError):
            ticket.ask("Pay")
        private_postgres.start()
        assert app.load().agent.resume(wait=30).text == "All paid"
        assert app.paid() == [1, 2, 3]
    finally:
        app.close()


def test_joined_and_self_committing_turns_queue_together(sync_app):
    app = prepared(sync_app)

    def converse(commit):
        def work(ticket):
            for n in range(8):
                ticket.ask(f"turn {n}", commit=commit)
                object_session(ticket).commit()

        return work

    workers = [Worker(app, converse(commit)) for commit in ("auto", "auto", False, False)]
    assert [worker.result() for worker in workers] == [None] * 4
    assert len(app.texts()) == 64
