"""A session whose ``get_bind`` sends reads to a replica that lags."""

import pytest
from sqlalchemy import (
    Delete,
    Insert,
    Select,
    Table,
    Update,
    create_engine,
    func,
    insert,
    select,
    text,
)
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session, object_session, registry

from sa_agent import tool
from sa_agent.testing import call

IS_FOR_PRIMARY = {
    "all but plain selects": lambda session, clause: (
        session._flushing or not isinstance(clause, Select) or clause._for_update_arg is not None
    ),
    "flushes": lambda session, clause: session._flushing,
    "writes": lambda session, clause: isinstance(clause, Insert | Update | Delete),
}


@pytest.fixture(params=IS_FOR_PRIMARY)
def routed(request, app, tmp_path):
    """Gives ticket 1, loaded from a replica that has only that, as it was at first."""
    replica, sessions = create_engine(f"sqlite:///{tmp_path / 'replica.db'}"), []
    if app.is_async:  # so that the session is an async one on either side
        replica = create_async_engine(f"sqlite+aiosqlite:///{tmp_path / 'replica.db'}").sync_engine

    class Routing(Session):
        def get_bind(self, mapper=None, clause=None, **options):
            return app.engine if IS_FOR_PRIMARY[request.param](self, clause) else replica

    def load():
        app.close_sessions()
        app.Base.metadata.create_all(replica)
        with replica.begin() as connection:
            connection.execute(insert(app.Ticket).values(id=1, customer_id=7))
        sessions.append(Routing())
        return sessions[-1].get(app.Ticket, 1)

    yield load
    app.run(lambda: ([session.close() for session in sessions], replica.dispose()))


@pytest.mark.parametrize("commit", ["auto", False])
def test_a_tool_reads_all_from_the_primary(app, routed, commit):
    @tool
    def report(self) -> list:
        session = object_session(self)
        self.balance += 1
        return [
            len(self.refunds),
            session.scalar(select(func.count()).select_from(app.Refund)),
            session.scalar(select(func.count(app.Refund.__table__.c.id))),
            session.scalar(text("SELECT count(*) FROM refunds")),
        ]

    app.ticket(
        call("pay", cents=-400),
        "ok",
        call("report"),
        members={"report": report},
        instructions=lambda ticket: f"It has {ticket.balance}.",
    ).ask("First")
    ticket = routed()
    session = object_session(ticket)
    assert ticket.balance == 100
    ticket.ask("Second", commit=commit)
    session.commit()
    assert app.model.requests[-1].instructions == "It has 500."
    assert (app.load().balance, app.texts()[-2]) == (501, "[1,1,1,1]")
    assert len(ticket.agent.messages()) == 8
    assert session.scalar(select(app.Ticket.balance)) == 100  # the app's own reads go as before


def test_erasure_reaches_rows_that_the_replica_lacks(app, routed):
    app.ticket(owner="customer_id")
    app.another(2, customer_id=7).ask("secret")
    ticket = routed()
    assert app.Ticket.agent.erase(object_session(ticket), owner=7).conversations == 1
    assert app.texts(2) == []


def test_a_tool_reads_a_class_mapped_to_a_query_and_sends_text_where_the_app_does(one_app):
    app, default = one_app, create_engine("sqlite://")

    class ByTable(Session):  # as Flask-SQLAlchemy has it, for a model with a bind key
        def get_bind(self, mapper=None, clause=None, **options):
            is_ours = mapper is not None or isinstance(getattr(clause, "table", None), Table)
            return app.engine if is_ours else default

    class Listed:
        pass

    @tool
    def report(self) -> list:
        session = object_session(self)
        tables = session.scalar(text("SELECT count(*) FROM sqlite_master"))
        return [session.scalars(select(Listed)).one().id, tables]

    app.ticket(call("report"), members={"report": report})
    registry().map_imperatively(Listed, select(app.Ticket.__table__.c.id).subquery())
    with ByTable() as session:
        session.get(app.Ticket, 1).ask("hi")
    default.dispose()
    assert app.texts()[2] == "[1,0]"
