"""A network that loses a message: every write happens once, and its caller hears the truth."""

import asyncio
import threading
import time
from itertools import count

import pytest
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, object_session

from sa_agent import Cancelled, Storage, tool
from sa_agent.state.receipts import KEPT, Receipts
from sa_agent.testing import call

TURN = ["Pay", "", "paid 5", "Done"]


def pays(request):
    return "Done" if request.results else call("pay", cents=5)


def each_loss(proxy, prepare, act):
    """Yields what was prepared and the result, with each message of ``act`` lost in its turn."""
    for lost in count():
        prepared, left = prepare(lost + 2), count(-lost)
        proxy.loses = lambda data, target, left=left: next(left) == 0
        result = act(prepared)
        proxy.loses = lambda data, target: False
        was_lost = next(left) > 0
        yield prepared, result
        if not was_lost:
            assert lost >= 6
            return


@pytest.fixture
def direct(server_app):
    """A sync engine that goes around the proxy."""
    url = make_url(server_app.url)
    driver = "postgresql+psycopg" if server_app.dialect == "postgresql" else "mysql+pymysql"
    engine = create_engine(url.set(drivername=driver))
    yield engine
    engine.dispose()


def test_a_turn_happens_once_whichever_message_is_lost(server_app, proxy):
    app = server_app
    app.model.default = pays
    app.ticket().ask("Pay")

    def prepare(id):
        app.close_sessions()
        app.model.requests.clear()
        return app.another(id)

    turns = 1
    for ticket, answer in each_loss(proxy, prepare, lambda ticket: ticket.ask("Pay")):
        turns += 1
        assert vars(ticket)["balance"] == 95
        assert (answer, app.texts(ticket.id), len(app.model.requests)) == ("Done", TURN, 2)
        assert app.paid() == [5] * turns
        assert app.ids_where(app.Ticket.data_lease.is_not(None)) == []


def test_each_edit_happens_once_whichever_message_is_lost(server_app, proxy):
    app = server_app
    app.ticket(facts=True, owner="customer_id")

    def prepare(id):
        app.close_sessions()
        ticket = app.another(id, customer_id=id)
        ticket.agent.remember("plan", "gold")
        return ticket

    def edit(ticket):
        ticket.agent.add([{"role": "user", "text": "once"}])
        return ticket.agent.forget("plan")

    for ticket, forgot in each_loss(proxy, prepare, edit):
        assert (forgot, app.texts(ticket.id), ticket.agent.facts()) == (True, ["once"], {})


def test_a_commit_that_landed_is_one_to_the_apps_hooks_and_to_the_stores(server_app, proxy):
    app, made, ends = server_app, [], []
    storage = Storage([{"type": "memory"}])

    @tool
    def pay(self, cents: int) -> str:
        made.append(refund := app.Refund(cents=cents))
        self.refunds.append(refund)
        proxy.lose_answer_to_commit()
        return "paid 5"

    ticket = app.ticket(call("pay", cents=5), "Done", members={"pay": pay}, storage=storage)
    session = object_session(ticket)
    event.listen(session, "after_commit", lambda _: made and ends.append("commit"))
    event.listen(session, "after_rollback", lambda _: ends.append("rollback"))
    assert ticket.ask("Pay") == "Done"
    assert ends == ["commit"] * 3  # the tool's savepoint, its step, and the answer
    assert ticket.refunds == made
    storage.flush()
    said = [record.text for record in storage.messages()]
    assert (said[0], said[-1], len(set(said))) == ("Pay", "Done", len(said))


@pytest.mark.parametrize("rivals", [1, KEPT])
def test_others_write_before_the_answer_is_missed(server_app, proxy, direct, rivals):
    app = server_app

    def write():
        with Session(direct) as session:
            for _ in range(rivals):
                session.get(app.Ticket, 1).agent.add([{"role": "user", "text": "rival"}])

    def last_response(request):
        proxy.lose_answer_to_commit(then=write)
        return "Done"

    ticket = app.ticket(call("pay", cents=5), last_response)
    if rivals < KEPT:
        assert ticket.ask("Pay") == "Done"
    else:
        with pytest.raises((DBAPIError, OSError), match="not known whether this step of Ticket 1"):
            ticket.ask("Pay")
    assert (app.texts(), app.paid()) == (TURN + ["rival"] * rivals, [5])


def test_a_commit_that_the_server_is_still_making_is_waited_for(server_app, proxy):
    app = server_app

    def hold_back(data, target):
        if b"COMMIT" not in data.upper():
            return False
        proxy.loses = lambda data, target: False
        proxy.hang_up_on_client_of(target)
        time.sleep(0.3)
        return False

    def last_response(request):
        proxy.loses = hold_back
        return "Done"

    assert app.ticket(call("pay", cents=5), last_response).ask("Pay") == "Done"
    assert (app.texts(), app.paid()) == (TURN, [5])


def test_a_cancel_whose_answer_is_lost_does_not_stop_the_next_turn(
    server_app, proxy, direct, limits
):
    limits(heartbeat=0.02)
    app, outcomes = server_app, []
    asked, may_end = threading.Semaphore(0), threading.Event()

    async def slow(request):
        asked.release()
        while not may_end.is_set():
            await asyncio.sleep(0.01)
        return "answer"

    def two_turns():
        with Session(direct) as session:
            for prompt in "first", "second":
                try:
                    outcomes.append(session.get(app.Ticket, 1).ask(prompt))
                except Cancelled:
                    outcomes.append("cancelled")

    ticket = app.ticket(slow, slow)
    (holder := threading.Thread(target=two_turns)).start()
    try:
        assert asked.acquire(timeout=30)
        proxy.lose_answer_to_commit(then=lambda: asked.acquire(timeout=30))
        assert ticket.agent.cancel()
        with direct.connect() as connection:
            assert connection.scalar(text("SELECT data_revision FROM tickets")) > 0
    finally:
        may_end.set()
        holder.join()
    assert outcomes == ["cancelled", "answer"]


def test_receipts_name_the_latest_revisions_and_no_others():
    receipts, given = Receipts(), {}
    for revision in range(1, KEPT + 5):
        receipts = Receipts.load(receipts.with_one_for(revision).dump())
        given[revision] = receipts.of(revision)
    known = {n: receipts.of(n) for n in range(KEPT + 10) if receipts.of(n)}
    assert known == {n: given[n] for n in range(5, KEPT + 5)}
    # A migration, or an older release, made the revision between.
    assert receipts.with_one_for(KEPT + 6).of(KEPT + 4) is None
    assert [Receipts.load(damaged) for damaged in (None, 1.5, "x:y", [])] == [Receipts()] * 4


def test_a_session_on_a_connection_goes_on_whichever_message_is_lost(server_app, proxy):
    app = server_app
    app.model.default = pays
    app.ticket().ask("Pay")
    with app.engine.connect() as connection, Session(connection) as session:

        def prepare(id):
            app.another(id), app.close_sessions()
            return session.get(app.Ticket, id)

        for ticket, answer in each_loss(proxy, prepare, lambda ticket: ticket.ask("Pay")):
            assert (answer, app.texts(ticket.id)) == ("Done", TURN)


@pytest.mark.filterwarnings("ignore:transaction already deassociated")  # after half a commit
@pytest.mark.parametrize("does", ["read", "write"])
def test_a_second_database_is_dropped_in_a_tool(make_app, proxies, mariadb_database, does):
    app, tries = make_app("psycopg-column"), []
    proxy = proxies(mariadb_database)
    second = create_engine(proxy.url)

    @tool
    def pay(self, cents: int) -> str:
        statement = text("SELECT 1" if does == "read" else "DO 1")
        object_session(self).execute(statement, bind_arguments={"bind": second})
        self.balance -= cents
        if not tries:
            proxy.lose_answer_to_commit()
        tries.append(cents)
        return "paid 5"

    ticket = app.ticket(call("pay", cents=5), "Done", members={"pay": pay})
    if does == "read":
        assert (ticket.ask("Pay"), app.texts(), app.load().balance) == ("Done", TURN, 95)
    else:
        with pytest.raises(DBAPIError, match="not known whether this step"):
            ticket.ask("Pay")
        assert tries == [5]
    app.close_sessions(), second.dispose()
