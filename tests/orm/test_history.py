"""Filters, the lifecycle of a history, and SQL over all rows."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic_ai import BinaryContent, ModelResponse, RequestUsage, TextPart
from sqlalchemy import event, func, select
from sqlalchemy.orm import object_session

from sa_agent import Agent, ConfigError, InputError
from sa_agent.testing import call

pytestmark = pytest.mark.core

NOON = datetime(2025, 3, 1, 12, 30, tzinfo=UTC)


def said(text, role="user", at=None):
    return {"role": role, "text": text, "created_at": at}


def test_filters(app):
    now = datetime.now(UTC)
    ticket = app.ticket()
    ticket.agent.add(
        [
            said("100% sure", at=now - timedelta(days=3)),
            said("1000 sure", "assistant", now - timedelta(hours=2)),
            said("a_b\\ Café 😀", at=now),
            said("axb cafe", "system", now),
        ]
    )

    def found(**filters):
        return [message.seq for message in ticket.agent.messages(**filters)]

    assert found(roles="user") == [1, 3]
    assert found(roles=["system", "assistant"]) == [2, 4]
    assert (found(since="1h"), found(since="2D"), found(until="1h")) == ([3, 4], [2, 3, 4], [1, 2])
    assert (found(since=now), found(until=now)) == ([3, 4], [1, 2])
    assert found(since=timedelta(days=1), until=now.isoformat()) == [2]
    for text, expected in {"100%": [1], "a_b\\": [3], "Café": [3], "cafe": [4], "😁": []}.items():
        assert found(contains=text) == expected
    assert (found(limit=2), found(limit=2, offset=1), found(offset=3)) == ([3, 4], [2, 3], [1])
    assert (found(limit=0), found(roles="user", limit=1), found(roles=[])) == ([], [3], [])


@pytest.mark.parametrize(
    "filters", [{"since": "soon"}, {"limit": -1}, {"roles": "robot"}, {"role": "user"}]
)
def test_a_bad_filter_is_named(filters):
    with pytest.raises(InputError, match=next(iter(filters))):
        Agent().messages(**filters)


def test_a_large_batch(sync_app):
    count = 100_000 if (sync_app.dialect, sync_app.history) == ("sqlite", "table") else 3000
    ticket = sync_app.ticket(window=2)
    ticket.agent.add(said(f"m{n}") for n in range(count))
    ticket.ask("Next")
    assert sync_app.sent == [f"m{count - 2}", f"m{count - 1}", "Next"]


@pytest.mark.parametrize(("seq", "left"), [(0, 0), (2, 2), (3, 2), (5, 2), (6, 6), (99, 8)])
def test_rewind_cuts_between_turns(app, seq, left):
    ticket = app.ticket("one", call("close"), "two", "three", "summary")
    for prompt in "abc":
        ticket.ask(prompt)
    ticket.agent.compact(keep=2)
    before = app.texts()
    ticket.agent.rewind(seq)
    assert app.texts() == before[:left]
    assert (ticket.agent.summary() is not None) == (left >= 6)
    ticket.ask("Next")
    assert ticket.agent.messages()[-2].seq == 9


def test_rewinding_past_an_approval_withdraws_it(app):
    ticket = app.ticket("one", call("refund", cents=5))
    ticket.ask("a")
    [approval] = ticket.talk("Refund").pending
    ticket.agent.rewind(2)
    with pytest.raises(InputError):
        ticket.agent.approve(approval.id)
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == []


def test_a_fork_goes_its_own_way(app):
    ticket = app.ticket()
    ticket.ask("shared", attachments=BinaryContent(b"abc", media_type="image/png"))
    with app.Session() as session:
        new = ticket.agent.fork(app.Ticket(id=2))
        object_session(ticket).commit()
        session.add(new)
        session.commit()
        new.ask("only in the fork")
    assert app.model.requests[-1].messages[0].parts[0].content[1].data == b"abc"
    assert (len(app.texts(1)), len(app.texts(2))) == (2, 4)
    with pytest.raises(InputError, match="already has a conversation"):
        ticket.agent.fork(app.load(2))


def test_prune_by_age_or_count_at_turn_boundaries(app):
    ticket = app.ticket(call("close"), "closed", call("refund", cents=5))
    ticket.agent.add(
        [
            *(said("old", at=NOON), said("old", "assistant", NOON)),
            *(said("straddles", at=NOON), said("straddles", "assistant")),
        ]
    )
    ticket.ask("Close")
    assert ticket.agent.prune(older_than="30d") == 2
    assert [ticket.agent.prune(keep=keep) for keep in (6, 5, 4)] == [0, 2, 0]
    [approval] = ticket.talk("Refund").pending
    assert ticket.agent.prune(keep=0) == 4
    ticket.agent.approve(approval.id)
    assert app.sent == ["Refund", "paid 5"]


def test_erase_and_prune_reach_every_row_of_an_owner_and_no_other(app, limits):
    limits(rows_in_a_batch=2)
    app.ticket(owner="customer_id").ask("nobody's")
    for id, customer in (2, 7), (3, 7), (4, 7), (5, 8):
        app.script(f"for {customer}", "summary for 7" if customer == 7 else "other")
        row = app.another(id, customer_id=customer)
        row.ask(f"from {customer}")
        row.agent.compact()
    with app.Session() as session:
        assert app.Ticket.agent.erase(session, owner=7).conversations == 3
        with pytest.raises(InputError, match="owner cannot be None"):
            app.Ticket.agent.erase(session, owner=None)
        for wrong in "8abc", "8", [8], True:
            with pytest.raises(InputError, match="type int"):
                app.Ticket.agent.erase(session, owner=wrong)
    stored = str(app.stored())
    assert ("for 7" in stored, "from 7" in stored, "from 8" in stored) == (False, False, True)
    assert app.ids_where(app.Ticket.agent.total_tokens > 0) == [1, 5]
    with app.Session() as session:
        assert app.Ticket.agent.prune(session, keep=0) == 4


def priced(*parts, model):
    usage = RequestUsage(input_tokens=100, output_tokens=10, cost=Decimal("0.25"))
    return ModelResponse(list(parts), usage=usage, model_name=model)


@pytest.fixture
def desk(table_app):
    """Three tickets of two customers."""
    app = table_app

    def fill():
        ticket = app.ticket(owner="customer_id")
        ticket.agent.add([said("ancient", at=NOON), said("older", at=NOON + timedelta(hours=1))])
        app.script(
            priced(call("close"), call("pay", cents=1), model="m"),
            priced(TextPart("done"), model="m"),
        )
        app.another(2, customer_id=7).ask("Close")
        app.another(3, customer_id=8).agent.add([said("100% new")])
        app.another(4, customer_id=7)
        app.close_sessions()

    app.run(fill)
    return app


def test_messages_are_real_columns_to_join(desk):
    message = desk.Ticket.agent.Message
    with desk.Session() as session:
        row = session.execute(
            select(desk.Ticket.customer_id, message.model, message.tool_names, message.cost)
            .add_columns(message.role, message.input_tokens, message.created_at)
            .join(message)
            .where(message.tool_call_count == 2)
        ).one()
    assert row[:-1] == (7, "scripted", "close,pay", Decimal("0.25"), "assistant", 100)
    assert row.created_at.utcoffset() == timedelta(0)
    stored = str(desk.stored())
    assert (stored.count("ancient"), stored.count("done"), stored.count("paid 1")) == (1, 1, 1)


def test_messages_across_rows(desk):
    def found(**filters):
        return [(m.parent_id, m.text) for m in desk.all(desk.Ticket.agent.messages(**filters))]

    assert found(roles="user", limit=2) == [(2, "Close"), (3, "100% new")]
    assert found(roles="user", limit=2, offset=2) == [(1, "ancient"), (1, "older")]
    assert found(owner=7, roles="tool") == [(2, "closed"), (2, "paid 1")]
    assert found(contains="0%", since="1h") == [(3, "100% new")]
    assert found(owner=9) == []


def test_recently_active_rows(desk):
    recent = desk.Ticket.agent.recent
    assert [ticket.id for ticket in desk.all(recent())] == [3, 2, 1]
    assert [ticket.id for ticket in desk.all(recent(since="1d"))] == [3, 2]
    assert [ticket.id for ticket in desk.all(recent(owner=7, limit=5))] == [2]
    assert desk.ids_where(desk.Ticket.agent.last_active == NOON + timedelta(hours=1)) == [1]


def test_statistics(desk):
    def stats(*by, **filters):
        with desk.Session() as session:
            return [tuple(row) for row in session.execute(desk.Ticket.agent.stats(by, **filters))]

    used, unused = (200, 20, 220, Decimal("0.5"), 2), (0, 0, 0, 0, 0)
    assert stats() == [(8, *used)]
    assert stats("agent") == [(1, 2, *unused), (2, 5, *used), (3, 1, *unused)]
    assert stats("owner", since="1h") == [(7, 5, *used), (8, 1, *unused)]
    assert stats("model", "owner", roles="assistant") == [("scripted", 7, 2, *used)]
    hour = NOON.replace(minute=0)
    assert stats("hour", until="1h") == [(hour, 1, *unused), (hour.replace(hour=13), 1, *unused)]
    assert stats("day", until="1h") == [(hour.replace(hour=0), 2, *unused)]
    with pytest.raises(InputError, match="not 'week'"):
        stats("week")


def test_queries_over_all_messages_need_the_table(one_app):
    one_app.ticket()
    with pytest.raises(ConfigError, match='history="table"'):
        one_app.Ticket.agent.stats()


def test_attachments_are_loaded_only_for_the_model(table_app):
    app, statements = table_app, []
    ticket = app.ticket()
    ticket.ask("Look", attachments=b"%PDF" + bytes(1000))
    event.listen(app.engine, "before_cursor_execute", lambda *a: statements.append(a[2]))
    assert len(ticket.agent.messages()) == len(app.all(app.Ticket.agent.messages())) == 2
    assert "files" not in " ".join(statements)


def test_deleting_a_row_deletes_its_messages(table_app):
    ticket = table_app.ticket()
    ticket.ask("hi")
    object_session(ticket).delete(ticket)
    object_session(ticket).commit()
    assert table_app.all(select(func.count()).select_from(table_app.Ticket.agent.Message)) == [0]


@pytest.mark.parametrize("kind", ["psycopg-table", "asyncpg-table"])
def test_a_turn_takes_five_statements_and_the_document_stays_small(make_app, kind):
    app, statements = make_app(kind), []

    def measure():
        app.ticket(window=20).agent.add(said(f"m{n}") for n in range(500))
        event.listen(app.engine, "before_cursor_execute", lambda *a: statements.append(a[2]))
        app.load().ask("Next")
        assert len(statements) == 5
        assert len(app.stored()[0][0]) < 300

    app.run(measure)
