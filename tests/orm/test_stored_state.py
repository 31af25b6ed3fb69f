"""Rule 5, the four formats, and the app's own flushes."""

import json
import logging
from datetime import datetime

import pytest
from sqlalchemy import JSON, DateTime, Integer, Text, delete, inspect
from sqlalchemy.orm import mapped_column, object_session

from sa_agent import InputError, LeaseLost, StateError
from sa_agent.testing import call

pytestmark = pytest.mark.core

NASTY = "a\x00b 😀 '\"\\ %s :x {$json}"


@pytest.mark.parametrize("format", ["auto", "jsonb", "json", "string"])
def test_every_format_keeps_any_text_and_stays_readable_by_sql(sync_app, format):
    app = sync_app
    ticket = app.ticket(NASTY + "\ud83d", format=format)
    assert ticket.ask(NASTY + "\ud83d") == NASTY + "\ufffd"
    app.another(2).ask("Ünïcode plain 😀")

    app.load().ask("again")
    assert app.sent[:2] == app.texts()[:2] == [NASTY + "\ufffd"] * 2
    assert "Ünïcode plain 😀" in str(app.stored())
    assert app.ids_where(app.Ticket.agent.total_tokens > 0) == [1, 2]
    [column] = [c for c in inspect(app.engine).get_columns("tickets") if c["name"] == "data"]
    expected = {"string": "TEXT", "json": "JSON"}.get(format, "JSONB")
    has_json = app.dialect == "mysql" and not app.engine.dialect.is_mariadb and format != "string"
    on_mysql = "JSON" if has_json else "LONGTEXT"
    expected = {"mysql": on_mysql, "sqlite": expected[:4]}.get(app.dialect, expected)
    assert type(column["type"]).__name__ == expected


DAMAGED = {
    "cut": '{"sa_agent": 1, "messa',
    "foreign": '{"colour": "red"}',
    "list": "[1]",
    "newer": '{"sa_agent": 99, "messages": []}',
    "shape": '{"sa_agent": 1, "seq": 1, "messages": [{"seq": 1}]}',
    "deep": "[" * 20_000,
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_unreadable_state_is_never_overwritten(sync_app, damage):
    app = sync_app
    ticket = app.ticket(format="string")
    good = ticket.agent.save()
    app.sql("UPDATE tickets SET data = :data", data=DAMAGED[damage])
    before = app.stored()
    agent = ticket.agent
    for action in (
        lambda: ticket.ask("hi"),
        agent.messages,
        agent.clear,
        lambda: agent.add([{"role": "user", "text": "x"}]),
        lambda: agent.restore(string=good),
    ):
        with pytest.raises(StateError, match="Ticket 1"):
            action()
    assert app.stored() == before
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == []

    agent.erase()
    assert ticket.ask("hi") == "ok"


def test_a_damaged_message_is_found_before_the_prompt_is_saved(one_app):
    ticket = one_app.ticket(call("close"), "done")
    ticket.ask("hi")
    one_app.sql("UPDATE tickets SET data = replace(data, 'tool-return', 'tool-retorn')")
    before = one_app.stored()
    with pytest.raises(StateError, match="damaged"):
        ticket.ask("again")
    assert one_app.stored() == before


def test_a_turn_never_overwrites_a_change_made_while_it_ran(sync_app):
    app = sync_app

    def interfere(request):
        app.sql("UPDATE tickets SET data_revision = data_revision + 1, data_lease = NULL")
        return "late"

    with pytest.raises(LeaseLost):
        app.ticket(interfere).ask("hi")
    assert app.texts() == ["hi"]


def test_assigning_the_column_is_refused(app):
    ticket = app.ticket()
    ticket.ask("hi")
    ticket.data = None
    with pytest.raises(StateError, match=r"agent\.restore"):
        object_session(ticket).commit()
    assert app.texts() == ["hi", "ok"]


def test_merging_a_stale_copy_does_not_rewind(app):
    app.ticket()
    with app.fresh() as stale:
        stale.ask("one")
    app.load().ask("two")
    stale.status = "merged"
    with app.Session.begin() as session:
        session.merge(stale)
    assert (app.load().status, len(app.texts())) == ("merged", 4)


def test_the_apps_version_counter_and_timestamp_keep_their_meaning(app):
    members = {
        "version": (version := mapped_column(Integer, nullable=False)),
        "updated_at": mapped_column(DateTime, onupdate=datetime(2030, 1, 1)),
        "__mapper_args__": {"version_id_col": version},
    }
    ticket = app.ticket("hello", members=members)
    assert ticket.agent.resume() is None
    assert app.load().updated_at is None
    ticket.ask("hi")
    assert vars(ticket)["updated_at"] == datetime(2030, 1, 1)
    ticket.status = "late"
    object_session(ticket).commit()
    assert app.load().version == 2


@pytest.mark.parametrize("kind", [JSON, Text])
def test_a_declared_column_is_adopted_when_named(app, kind):
    members = {"state": mapped_column("chat", kind)}
    app.ticket(members=members, data_column="state", accessor="bot").ask("hi")
    ticket = app.load()
    assert "state" not in vars(ticket)
    assert [message.text for message in ticket.bot.messages()] == ["hi", "ok"]
    assert (ticket.state if kind is JSON else json.loads(ticket.state))["sa_agent"] == 1
    assert ticket.state_revision > 0


@pytest.mark.parametrize("by_orm", [True, False])
def test_a_reused_key_inherits_nothing(app, by_orm):
    ticket = app.ticket()
    ticket.ask("secret")
    session = object_session(ticket)
    session.delete(ticket) if by_orm else session.execute(delete(app.Ticket))
    session.commit()
    app.sql("INSERT INTO tickets (id, status, balance) VALUES (1, 'open', 0)")
    assert app.texts() == []
    app.load().ask("new")
    assert app.sent == ["new"]
    assert "secret" not in str(app.stored())


def test_a_turn_on_a_deleted_row_cannot_write_to_its_successor(make_app):
    app = make_app("sqlite-column")

    def replace_row(request):
        app.sql("UPDATE tickets SET data = NULL, data_lease = '2100-01-01 00:00:00.000000'")
        return "for the old row"

    with pytest.raises(LeaseLost):
        app.ticket(replace_row).ask("hi")
    assert app.texts() == []


def test_large_state_is_stored_whole_and_advises_a_table_once(sync_app, caplog):
    app = sync_app
    ticket, text = app.ticket(), "😀" + "x" * 1_100_000
    with caplog.at_level(logging.WARNING, "sa_agent"):
        ticket.ask(text)
        ticket.ask("again")
    assert app.texts()[0] == text
    assert caplog.text.count('history="table"') == (app.history == "column")


def test_state_past_the_limit_is_refused(one_app, limits):
    ticket = one_app.ticket()
    ticket.ask("hi")
    limits(document_size=2000)
    with pytest.raises(InputError, match="limit of 2,000"):
        ticket.ask("x" * 2000)
    assert one_app.texts() == ["hi", "ok"]


@pytest.mark.parametrize("driver", ["pymysql", "mysql8"])
def test_mariadbs_packet_limit_is_named(make_app, driver):
    app = make_app(f"{driver}-column")
    ticket = app.ticket()
    limit = app.sql("SELECT @@max_allowed_packet")[0][0]
    with pytest.raises(InputError, match="max_allowed_packet"):
        ticket.agent.add([{"role": "user", "text": "x" * 1_000_000}] * (limit // 1_000_000 + 1))
    assert ticket.ask("hi") == "ok"
