"""The queue beside the rest."""

import uuid

import pytest
from sqlalchemy import String, event, select
from sqlalchemy.orm import Mapped, Session, mapped_column, object_session, with_loader_criteria

from sa_agent import Compact, ConfigError, Recall, acts_as_agent, tool
from sa_agent.testing import call
from tests.support.queues import due, echo, prompts, rate_limited, rows, texts, time_comes


def test_recall_and_summaries_know_a_prompt_only_once_it_is_asked(table_app):
    app = table_app
    ticket = app.ticket(queue=True, recall=Recall(), compact=Compact(messages=4, keep=2))
    for prompt in ("lamps", "chairs", "tables", "sofas"):
        ticket.agent.later(prompt)
    assert ticket.agent.recall("lamps") == []
    assert len(ticket.agent.work()) == 4
    assert [hit.text for hit in ticket.agent.recall("lamps", 1)] == ["lamps"]
    assert (ticket.agent.summary().first_seq, rows(app)) == (1, [])


def test_a_late_result_between_two_queued_prompts(app):
    members = {"check": tool(deferred=True)(lambda self: None)}
    ticket = app.ticket(call("check"), rate_limited(900), members=members, queue=True)
    app.model.default = lambda request: "Scored" if "710" in request.prompt else echo(request)
    for prompt in ("Check", "Meanwhile"):
        ticket.agent.later(prompt)
    [paused] = ticket.agent.work()
    assert ticket.agent.resolve(paused.deferred[0].id, 710).text == "Scored"
    assert (texts(ticket.agent.work()), rows(app)) == (["re: Meanwhile"], [])


def test_an_edit_ends_the_retries_of_the_prompt_that_it_replaces(app):
    ticket = app.ticket(rate_limited(900), queue=True)
    ticket.agent.later("Typo")
    ticket.agent.work()
    ticket.agent.edit(1, "Right")
    time_comes(app)
    assert (ticket.agent.work(), app.texts(), rows(app)) == ([], ["Right", "ok"], [])


def test_strict(one_app):
    ticket = one_app.ticket(queue=True, commit="strict")
    ticket.agent.later("Hi")
    ticket.status = "urgent"
    for call_it in (lambda: ticket.agent.later("No"), ticket.agent.work):
        with pytest.raises(ConfigError, match="Commit first"):
            call_it()
    object_session(ticket).commit()
    assert (texts(ticket.agent.work()), rows(one_app)) == (["ok"], [])


def test_a_hidden_rows_queue_waits(one_app):
    app = one_app
    app.ticket(queue=True).agent.later("Hi")

    @event.listens_for(app.Session, "do_orm_execute")
    def hide(state):
        criteria = with_loader_criteria(app.Ticket, app.Ticket.status != "deleted")
        state.statement = state.statement.options(criteria)

    for status, expected in ("deleted", []), ("open", [1]):
        app.sql("UPDATE tickets SET status = :status", status=status)
        assert due(app) == expected


def test_inside_a_tests_transaction(sync_app):
    app = sync_app
    app.ticket(queue=True)
    app.close_sessions()
    with app.engine.connect() as connection, Session(connection.begin().connection) as session:
        agent = session.get(app.Ticket, 1).agent
        agent.later("Hi")
        session.commit()
        assert texts(agent.work()) == ["ok"]
        session.commit()
        assert [each.type for each in agent.follow()] == ["text", "done"]
    assert (app.texts(), rows(app)) == ([], [])


def test_a_subclass_with_a_composite_key(app):
    class Thing(app.Base):
        __tablename__ = "things"
        tenant: Mapped[str] = mapped_column(String(10), primary_key=True)
        id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
        kind: Mapped[str] = mapped_column(String(10))
        __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "thing"}

    @acts_as_agent(model=app.model, history=app.history, queue=True)
    class Chat(Thing):
        __mapper_args__ = {"polymorphic_identity": "chat"}

    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        same = uuid.uuid4()
        session.add_all(chats := [Chat(tenant=tenant, id=same) for tenant in "ab"])
        chats[1].agent.later("For b")
        session.commit()
        [found] = session.scalars(select(Chat).where(Chat.agent.due))
        assert (found.tenant, prompts(chats[0]), texts(found.agent.work())) == ("b", [], ["ok"])
