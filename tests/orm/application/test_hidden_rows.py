"""Soft deletion, and other ``with_loader_criteria``."""

import pytest
from sqlalchemy import event
from sqlalchemy.orm import object_session, with_loader_criteria

from sa_agent import Recall
from sa_agent.memory.sql import owner
from sa_agent.testing import call


def hide_closed(app):
    @event.listens_for(app.Session, "do_orm_execute")
    def hide(state):
        if state.is_select and not state.is_column_load and not state.is_relationship_load:
            shown = with_loader_criteria(app.Ticket, lambda cls: cls.status != "closed")
            state.statement = state.statement.options(shown)


def test_erasure_reaches_hidden_rows_and_leaves_them_hidden(app):
    app.ticket(owner="customer_id")
    for id, status, customer in (2, "closed", 7), (3, "open", 7), (4, "closed", 8):
        app.another(id, status=status, customer_id=customer).ask(f"secret of {customer}")
    hide_closed(app)
    with app.Session() as session:
        erasure = app.Ticket.agent.erase(session, owner=7)
        assert session.get(app.Ticket, 2) is None
    assert (erasure.conversations, erasure.remaining) == (2, {})
    assert ["secret of 7" in str(app.stored()), "secret of 8" in str(app.stored())] == [False, True]


@pytest.mark.parametrize("are_many", [False, True])
def test_recall_shows_no_hidden_row_to_the_app_or_the_model(table_app, monkeypatch, are_many):
    if are_many:
        monkeypatch.setattr(owner, "_MOST_PARAMETERS", 0)
    app = table_app
    app.ticket(owner="customer_id", recall=Recall())
    for id, status in (2, "closed"), (3, "open"), (4, "open"):
        ticket = app.another(id, status=status, customer_id=7)
        ticket.agent.add([{"role": "user", "text": f"parcel code {status}"}][: 4 - id])
    assert len(app.load(4).agent.recall("parcel code")) == 2
    hide_closed(app)
    ticket = app.load(4)
    assert [hit.text for hit in ticket.agent.recall("parcel code")] == ["parcel code open"]
    app.script(call("recall", query="parcel code"))
    ticket.ask("What is my parcel code?")
    assert ["code open" in str(app.sent), "code closed" in str(app.sent)] == [True, False]


@pytest.mark.parametrize("commit", ["auto", False])
def test_a_turn_goes_on_after_a_tool_has_hidden_its_row(app, commit):
    app.ticket(call("close"), call("pay", cents=5))
    hide_closed(app)
    ticket = app.load()
    assert ticket.ask("Close it and pay", commit=commit) == "ok"
    assert (vars(ticket)["status"], vars(ticket)["balance"]) == ("closed", 95)
    object_session(ticket).commit()
    assert app.paid() == [5]


def test_erasure_passes_over_a_row_that_has_changed_owner_since_it_began(one_app):
    app = one_app
    session = object_session(app.ticket(owner="customer_id"))
    for id in 2, 3:
        app.another(id, customer_id=7).ask("hi")
    move = "UPDATE tickets SET customer_id = 8 WHERE id = 3"
    event.listen(session, "after_commit", lambda _: app.sql(move), once=True)
    assert app.Ticket.agent.erase(session, owner=7).conversations == 1
    assert (app.texts(2), app.texts(3)) == ([], ["hi", "ok"])
