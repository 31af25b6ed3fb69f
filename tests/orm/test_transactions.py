"""Rule 1: a turn commits itself, unless the transaction is the caller's."""

from dataclasses import dataclass

import pytest
from sqlalchemy import create_engine, event, func, insert, select, text, update
from sqlalchemy.orm import Session, object_session

from sa_agent import Busy, ConfigError, UncommittedTurnWarning
from sa_agent.testing import call

pytestmark = pytest.mark.core


def test_a_turn_commits_itself_and_holds_no_connection_meanwhile(app):
    held = []
    ticket = app.ticket(lambda request: held.append(app.engine.pool.checkedout()) or "hello")
    ticket.ask("hi")
    assert not object_session(ticket).in_transaction()
    assert vars(ticket)["status"] == "open"
    assert (held, app.texts()) == ([0], ["hi", "hello"])


CALLERS_WORK = {
    "changed": lambda app, session, ticket: setattr(ticket, "status", "late"),
    "added": lambda app, session, ticket: session.add(app.Ticket(id=2)),
    "flushed": lambda app, session, ticket: (session.add(app.Ticket(id=2)), session.flush()),
    "bulk": lambda app, session, ticket: session.execute(
        insert(app.Ticket), [{"id": 2}, {"id": 3}]
    ),
    "core": lambda app, session, ticket: session.connection().execute(
        update(app.Ticket.__table__).values(balance=1)
    ),
    "text": lambda app, session, ticket: session.execute(text("/* x */ DELETE FROM refunds")),
    "savepoint": lambda app, session, ticket: session.begin_nested(),
}


@pytest.mark.parametrize("work", CALLERS_WORK)
def test_a_turn_joins_the_callers_work(app, work):
    ticket = app.ticket()
    session = object_session(ticket)
    CALLERS_WORK[work](app, session, ticket)
    ticket.ask("undone")
    assert len(ticket.agent.messages()) == 2
    session.rollback()
    assert app.texts() == []
    assert app.all(select(app.Ticket.balance)) == [100]

    CALLERS_WORK[work](app, session, ticket)
    ticket.ask("kept")
    session.commit()
    assert app.texts() == ["kept", "ok"]


def test_begin_covers_the_turn_and_its_tools(app):
    app.ticket(call("pay", cents=5), "paid", call("pay", cents=7), "paid")
    with app.Session() as session:
        session.begin()
        session.get(app.Ticket, 1).ask("undone")
        session.rollback()
    with app.Session.begin() as session:
        session.get(app.Ticket, 1).ask("kept")
    assert (app.paid(), app.texts()[0]) == ([7], "kept")


def test_a_locking_read_and_a_write_behind_sqlalchemys_back_are_the_callers_work(make_app):
    app = make_app("psycopg-column")
    ticket = app.ticket()
    session = object_session(ticket)
    for work in (
        lambda: session.scalars(select(app.Ticket).with_for_update()).all(),
        lambda: session.connection().connection.cursor().execute("UPDATE tickets SET balance = 1"),
        lambda: session.execute(text("SET LOCAL statement_timeout = 9000")),
    ):
        work()
        ticket.ask("undone")
        session.rollback()
        assert app.texts() == []


@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_a_write_behind_sqlalchemys_back_counts_for_every_kind_of_commit(make_app, level):
    app = make_app("psycopg-column", isolation_level=level)
    ticket = app.ticket()
    session = object_session(ticket)
    session.connection().connection.cursor().execute("UPDATE tickets SET balance = 1")
    with pytest.raises(ConfigError, match="changes of yours"):
        ticket.ask("refused", commit="strict")
    assert app.all(select(app.Ticket.balance)) == [100]
    ticket.ask("kept", commit=True)
    session.rollback()
    assert (app.all(select(app.Ticket.balance)), app.texts()) == ([1], ["kept", "ok"])


def test_a_claim_that_times_out_does_not_drop_such_a_write_in_silence(make_app):
    app = make_app("psycopg-column", connect_args={"options": "-c lock_timeout=20"})
    ticket = app.ticket()
    raw = object_session(ticket).connection().connection
    raw.cursor().execute("CREATE TEMPORARY TABLE imported (n int)")
    with app.engine.begin() as other:
        event.listen(object_session(ticket), "after_rollback", lambda _: other.rollback())
        other.execute(text("LOCK TABLE tickets IN EXCLUSIVE MODE"))
        with pytest.raises(Busy):
            ticket.ask("Hello")
    assert app.texts() == []


def test_plain_reads_are_not_the_callers_work(app):
    ticket = app.ticket()
    session = object_session(ticket)
    session.execute(select(func.count()).select_from(select(app.Ticket.id).cte()))
    session.execute(text("SELECT 'update me'"))
    ticket.status = "open"
    ticket.ask("hi")
    assert app.texts() == ["hi", "ok"]


def test_commit_false_always_joins_and_closing_on_it_warns(app):
    ticket = app.ticket(call("close"), "closed")
    ticket.ask("lost", commit=False)
    with pytest.warns(UncommittedTurnWarning, match="Ticket 1"):
        object_session(ticket).close()
    assert app.texts() == []


def test_commit_true_commits_the_callers_work_too(app):
    ticket = app.ticket()
    ticket.status = "late"
    ticket.ask("hi", commit=True)
    assert (app.all(select(app.Ticket.status)), app.texts()) == (["late"], ["hi", "ok"])
    with app.Session.begin() as session, pytest.raises(ConfigError, match=r"inside session\.begin"):
        session.get(app.Ticket, 1).ask("no", commit=True)


def test_work_that_appears_during_a_turn_is_not_committed_for_the_caller(app):
    ticket = app.ticket()
    ticket.ask("hi", stream=lambda piece: setattr(ticket, "status", "late"))
    object_session(ticket).rollback()
    assert app.all(select(app.Ticket.status)) == ["open"]
    assert app.load().agent.resume(wait=0).text == "ok"


def test_a_new_row_keeps_its_turns_until_it_is_added(app):
    app.ticket(call("close"), "closed")
    new = app.Ticket(id=2)
    new.ask("first")
    assert len(new.agent.messages()) == 4
    with app.Session() as session:
        session.add(new)
        new.ask("second")
        session.commit()
        assert new.status == "closed"
    assert app.texts(2) == ["first", "", "closed", "closed", "second", "ok"]


def test_a_session_that_never_begins_by_itself(app):
    app.ticket()
    with app.Session(autobegin=False, expire_on_commit=False) as session:
        with session.begin():
            ticket = session.get(app.Ticket, 1)
        ticket.ask("hi")
        assert len(ticket.agent.messages()) == 2
    assert app.texts() == ["hi", "ok"]


@pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint"])
def test_a_test_suites_outer_transaction_survives_and_undoes_turns(make_app, mode):
    app = make_app("psycopg-table")
    app.ticket(call("pay", cents="many"), call("pay", cents=1), "paid")
    with app.engine.connect() as connection:
        outer = connection.begin()
        with Session(connection, join_transaction_mode=mode) as session:
            session.add(app.Ticket(id=2))
            session.commit()
            with pytest.raises(ConfigError):
                session.get(app.Ticket, 2).ask("hi", model="nobody:nothing")
            session.get(app.Ticket, 2).ask("hi")
        assert connection.scalar(select(func.count(app.Refund.id))) == 1
        outer.rollback()
    assert app.ids_where(True) == [1]


def test_sqlite_with_the_apps_own_begin(make_app):
    app = make_app("sqlite-column", connect_args={"isolation_level": None})
    event.listen(app.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    app.ticket(call("pay", cents=5), "paid").ask("hi")
    assert app.paid() == [5]


def test_autocommit_is_refused(sync_app):
    sync_app.ticket()
    engine = create_engine(sync_app.url, isolation_level="AUTOCOMMIT")
    with Session(engine) as session, pytest.raises(ConfigError, match="AUTOCOMMIT"):
        session.get(sync_app.Ticket, 1).ask("hi")
    engine.dispose()


@pytest.mark.parametrize("commit", ["auto", True])
def test_a_turn_stays_in_its_tenants_schema(make_app, commit):
    app = make_app("psycopg-table")
    app.ticket(call("pay", cents=5), "paid")
    options = {"schema_translate_map": {None: "tenant"}}
    app.sql("CREATE SCHEMA tenant")
    tenant = app.engine.execution_options(**options)
    app.Base.metadata.create_all(tenant)
    try:
        with Session(tenant) as session, session.begin():
            session.add(app.Ticket(id=1))
        with app.Session() as session:
            session.connection(execution_options=options)
            session.get(app.Ticket, 1).ask("hi", commit=commit)
            session.commit()
        assert (app.texts(), app.paid()) == ([], [])
        assert app.sql("SELECT cents FROM tenant.refunds") == [(5,)]
    finally:
        app.sql("DROP SCHEMA tenant CASCADE")


def test_a_new_row_that_is_rolled_back_can_be_added_again(app):
    app.ticket()
    new = app.Ticket(id=2)
    new.ask("in memory")
    with app.Session() as session:
        session.add(new)
        new.ask("rolled back")
        session.rollback()
        assert len(new.agent.messages()) == 2
        session.add(new)
        session.commit()
    assert app.texts(2) == ["in memory", "ok"]


def test_the_apps_own_error_passes_through_a_transaction_unchanged(app):
    @dataclass(frozen=True)
    class OverQuota(Exception):
        limit: int

    def instructions(row):
        raise OverQuota(5)

    with pytest.raises(OverQuota):
        app.ticket(instructions=instructions).ask("hi")
    assert app.texts() == []
