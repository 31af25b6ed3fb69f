"""``commit="strict"``, and what is said when the caller's transaction loses a turn."""

import gc
from contextlib import suppress

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session, object_session

from sa_agent import ApprovalNeeded, ConfigError, UncommittedTurnWarning, tool
from sa_agent.testing import call

pytestmark = pytest.mark.core

WORK = {
    "an attribute": lambda session, ticket: setattr(ticket, "status", "urgent"),
    "a new object": lambda session, ticket: session.add(type(ticket)(id=2)),
    "a statement": lambda session, ticket: session.execute(text("DELETE FROM refunds")),
    "begin()": lambda session, ticket: (session.commit(), session.begin()),
    "begin_nested()": lambda session, ticket: session.begin_nested(),
}


@pytest.mark.parametrize("work", WORK)
def test_strict_refuses_before_the_model_is_paid_and_leaves_the_work_alone(app, work):
    ticket = app.ticket(commit="strict")
    session = object_session(ticket)
    WORK[work](session, ticket)
    with pytest.raises(ConfigError, match='Ticket 1 has commit="strict"'):
        ticket.ask("hi")
    assert not app.model.requests
    session.commit()
    assert ticket.ask("hi") == "ok"
    session.close()
    assert app.texts() == ["hi", "ok"]
    assert (app.load().status == "urgent") == (work == "an attribute")


def test_strict_never_joins_even_if_the_app_writes_during_the_turn(app):
    ticket = app.ticket("one two")
    for _ in ticket.agent.stream("hi", commit="strict"):
        ticket.status = "streaming"
    object_session(ticket).close()
    assert (app.texts(), app.load().status) == (["hi", "one two"], "streaming")


def test_strict_refuses_a_turn_on_a_row_that_is_in_no_session(one_app):
    one_app.ticket(commit="strict")
    new = one_app.Ticket(id=2)
    new.agent.add([{"role": "user", "text": "earlier"}])
    with pytest.raises(ConfigError, match="in no session"):
        new.ask("hi")
    assert new.ask("hi", commit="auto") == "ok"


def test_strict_lets_a_tool_change_its_own_turn_and_start_no_other(one_app, caplog):
    app = one_app

    @tool
    def delegate(self) -> str:
        return object_session(self).get(app.Ticket, 2).ask("help")

    replies = call("remember", key="a", value="b"), call("delegate")
    ticket = app.ticket(*replies, members={"delegate": delegate}, commit="strict", facts=True)
    app.another(2)
    ticket.ask("hi")
    assert (ticket.agent.facts(), app.texts(2)) == ({"a": "b"}, [])
    assert "it was called inside a @tool" in caplog.text


@pytest.mark.parametrize("end", ["closed", "dropped"])
def test_a_lost_turn_is_logged_as_an_error(one_app, caplog, end):
    one_app.ticket()

    def request():
        session = one_app.Session()
        ticket = session.get(one_app.Ticket, 1)
        ticket.status = "urgent"
        ticket.ask("hi")
        if end == "closed":
            session.close()

    with pytest.warns(UncommittedTurnWarning, match="is lost"):
        request(), gc.collect()
    gc.collect()  # its connection
    assert [(r.levelname, "Ticket 1" in r.message) for r in caplog.records] == [("ERROR", True)]


@pytest.mark.parametrize("block", ["begin", "begin_nested"])
def test_an_approval_that_is_announced_and_rolled_back_is_warned_of(app, caplog, block):
    ticket = app.ticket(call("refund", cents=5))
    session = object_session(ticket)
    session.commit()

    def request():
        with suppress(ApprovalNeeded), getattr(session, block)():
            ticket.ask("Refund me")
        session.commit()

    with pytest.warns(UncommittedTurnWarning, match="approval of refund .* was rolled back"):
        request()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert ticket.agent.pending() == []


def test_no_other_rollback_is_warned_of(one_app, caplog):
    ticket = one_app.ticket(call("refund", cents=5), "ok", *[call("refund", cents=6)] * 2)
    session = object_session(ticket)
    with pytest.raises(ApprovalNeeded):
        ticket.ask("Refund me", commit=False)
    ticket.agent.approve(ticket.agent.pending()[0].id)
    session.rollback()  # it was decided, so nobody waits for it
    assert ticket.talk("Refund me", commit=False).pending
    session.rollback()  # no exception led to it
    [approval] = ticket.talk("Refund me").pending
    ticket.ask("Meanwhile", commit=False)
    session.rollback()  # it was there before
    assert (ticket.agent.pending(), caplog.records) == ([approval], [])


def test_strict_refuses_a_session_whose_commit_is_none(make_app):
    app = make_app("psycopg-column")
    app.ticket(commit="strict")
    with app.engine.connect() as connection, connection.begin():
        with Session(connection) as session, pytest.raises(ConfigError, match="create_savepoint"):
            session.get(app.Ticket, 1).ask("hi")
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            assert session.get(app.Ticket, 1).ask("hi") == "ok"


def test_a_turn_that_the_connection_commits_is_not_called_lost(one_app, caplog):
    one_app.ticket()
    with one_app.engine.begin() as connection, Session(connection) as session:
        session.get(one_app.Ticket, 1).ask("hi", commit=False)
    assert (one_app.texts(), caplog.records) == (["hi", "ok"], [])


def test_strict_names_a_schema_map_that_its_commit_would_drop(one_app):
    ticket = one_app.ticket(commit="strict")
    object_session(ticket).connection().execution_options(schema_translate_map={"a": "b"})
    with pytest.raises(ConfigError, match="schema_translate_map"):
        ticket.ask("hi")
