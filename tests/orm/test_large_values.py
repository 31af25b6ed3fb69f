"""Values that MySQL's JSON type has trouble with, on every database."""

import pytest
from sqlalchemy import func, select, update
from sqlalchemy.orm import aliased

from sa_agent import ApprovalNeeded, tool
from sa_agent.testing import call

pytestmark = pytest.mark.core

#: More than MySQL's sort buffer holds.
LONG = "x" * 900_000
#: MySQL reads each of these as its neighbour.
FLOATS = [0.9802276915843853, 98004133233.68651, -0.0009754931433722323]


def two_long_documents(app):
    """Tickets 1 and 2 are customer 1's. Each waits for the approval of a long call."""

    @tool(confirm=True)
    def post(self, letter: str) -> str:
        return "posted"

    app.ticket(members={"post": post}, owner="customer_id")
    app.close_sessions()
    # With this index and enough rows, an owner's rows are found first and sorted afterwards.
    app.sql("CREATE INDEX by_customer ON tickets (customer_id, status)")
    with app.Session.begin() as session:
        session.get(app.Ticket, 1).customer_id = 1
        session.add(app.Ticket(id=2, customer_id=1, balance=5))
        session.add_all(app.Ticket(id=id, customer_id=id) for id in range(3, 300))
    for id in (1, 2):
        app.script(call("post", letter=LONG))
        with app.fresh(id) as ticket, pytest.raises(ApprovalNeeded):
            ticket.ask("hi")
    return app.Ticket


def test_rows_with_long_documents_can_be_sorted(app):
    Ticket = two_long_documents(app)
    for cls in (Ticket, aliased(Ticket)):
        waiting = select(cls).where(cls.agent.awaiting_approval).order_by(cls.balance)
        assert [ticket.id for ticket in app.all(waiting)] == [2, 1]
        dearest = select(cls.id).order_by(cls.agent.total_tokens.desc()).limit(2)
        assert set(app.all(dearest)) == {1, 2}
    if app.history == "table":
        assert [ticket.id for ticket in app.all(Ticket.agent.recent(owner=1))] == [2, 1]
    with app.Session() as session:
        assert Ticket.agent.erase(session, owner=1).conversations == 2


def test_the_agents_conditions_serve_in_groups_and_updates(app):
    app.ticket(call("refund", cents=1))
    with app.fresh() as ticket, pytest.raises(ApprovalNeeded):
        ticket.ask("hi")
    app.another(2).ask("hi")
    app.another(3)
    waits = app.Ticket.agent.awaiting_approval.label("waits")
    assert app.all(select(func.count(), waits).group_by(waits).order_by(waits)) == [2, 1]
    assert app.all(select(waits).distinct().order_by(waits)) == [False, True]
    with app.Session.begin() as session:
        session.execute(update(app.Ticket).where(waits.element).values(status="waiting"))
    assert app.ids_where(app.Ticket.status == "waiting") == [1]


def test_a_float_is_approved_and_run_to_its_last_digit(app):
    received = []

    @tool(confirm=True)
    def plot(self, points: list[float]) -> str:
        received.append(points)
        return "plotted"

    with pytest.raises(ApprovalNeeded):
        app.ticket(call("plot", points=FLOATS), members={"plot": plot}).ask("hi")
    [approval] = app.load().agent.pending()
    assert approval.args == {"points": FLOATS}
    assert app.load().agent.approve(approval.id).text == "ok"
    assert received == [FLOATS]
