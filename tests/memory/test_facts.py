from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import ForeignKey, String, select
from sqlalchemy.orm import Mapped, mapped_column, object_session

from sa_agent import (
    Agent,
    ConfigError,
    Facts,
    InputError,
    StateError,
    ToolContext,
    acts_as_agent,
    tool,
)
from sa_agent.testing import ScriptedModel, call

pytestmark = pytest.mark.core

VALUE = {"zebra": [1.0, 1e22, None], "a\x00": "😀"}


@pytest.fixture(params=["row", "owner"])
def ticket(app, request):
    def make():
        app.ticket(facts=True, owner="customer_id" if request.param == "owner" else None)
        return app.another(2, customer_id=7)

    return app.run(make)


def test_remember_replace_and_forget(app, ticket):
    ticket.agent.remember("Key\x00", VALUE, metadata={"source": "form"})
    ticket.agent.remember("key", "first")
    created = ticket.agent.fact("key").created_at
    ticket.agent.remember("key", None)

    agent = app.load(2).agent
    assert repr(agent.facts()) == repr({"Key\x00": VALUE, "key": None})
    assert agent.fact("Key\x00").metadata == {"source": "form"}
    assert agent.fact("key").created_at == created < agent.fact("key").updated_at
    assert [agent.forget("key"), agent.forget("key"), agent.fact("key")] == [True, False, None]
    agent.clear()
    assert list(agent.facts()) == ["Key\x00"]


def test_facts_expire(app, ticket):
    ticket.agent.remember("gone", 1, expires=datetime.now(UTC) - timedelta(seconds=1))
    assert ticket.agent.facts() == {}
    ticket.agent.remember("soon", 2, expires="1h")
    left = ticket.agent.fact("soon").expires_at - datetime.now(UTC)
    assert timedelta(minutes=55) < left <= timedelta(hours=1)
    assert ticket.agent.forget("gone") is False


def test_the_model_keeps_facts_and_sees_them_next_turn(app, ticket):
    ticket.agent.remember("old", "x")
    app.script([call("remember", key="currency", value="EUR"), call("forget", key="old")], "Noted")
    ticket.ask("I use euros")
    app.load(2).ask("Hello")
    assert app.model.requests[-1].instructions.splitlines()[1:] == ['{"currency":"EUR"}']


def test_facts_belong_to_the_owner_and_to_nobody_else(app):
    nobodys = app.ticket(facts=True, owner="customer_id")
    first, second = app.another(2, customer_id=7), app.another(3, customer_id=7)
    stranger, also_nobodys = app.another(4, customer_id=8), app.another(5)
    first.agent.remember("currency", "EUR")
    nobodys.agent.remember("private", 1)

    second.ask("Hi")
    assert "EUR" in app.model.requests[-1].instructions
    assert (stranger.agent.facts(), also_nobodys.agent.facts()) == ({}, {})
    assert stranger.agent.forget("currency") is False
    app.sql("UPDATE tickets SET customer_id = 8 WHERE id = 2")
    app.sql("UPDATE tickets SET customer_id = 7 WHERE id = 1")
    assert (first.agent.facts(), app.load().agent.facts()) == (
        {},
        {"currency": "EUR", "private": 1},
    )


def test_owners_that_differ_only_in_case_are_different_and_deleting_one_takes_its_facts(sync_app):
    app = sync_app

    class Team(app.Base):
        __tablename__ = "teams"
        id: Mapped[int] = mapped_column(primary_key=True)

    @acts_as_agent(facts=True, owner="user")
    class Chat(app.Base):
        __tablename__ = "chats"
        id: Mapped[int] = mapped_column(primary_key=True)
        user: Mapped[str] = mapped_column(String(20))

    @acts_as_agent(facts=True, owner="team_id")
    class Room(app.Base):
        __tablename__ = "rooms"
        id: Mapped[int] = mapped_column(primary_key=True)
        team_id = mapped_column(ForeignKey("teams.id"))

    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        session.add(team := Team(id=1))
        session.flush()
        session.add_all(
            [upper := Chat(user="Ana"), lower := Chat(user="ana"), room := Room(team_id=1)]
        )
        for row, value in (upper, 1), (lower, 2), (room, 3):
            row.agent.remember("pin", value)
        session.commit()
        assert (upper.agent.facts(), lower.agent.facts()) == ({"pin": 1}, {"pin": 2})
        Chat.agent.erase(session, owner="Ana")
        assert (upper.agent.facts(), lower.agent.facts()) == ({}, {"pin": 2})
        for row in room, team:
            session.delete(row)
            session.commit()
        assert session.execute(select(app.Base.metadata.tables["rooms_agent_facts"])).all() == []


def test_two_rows_write_one_fact_at_once(sync_app):
    app = sync_app
    app.ticket(facts=True, owner="customer_id")
    for id in range(2, 8):
        app.another(id, customer_id=7)
    app.close_sessions()

    def write(id):
        with app.fresh(id) as row:
            for n in range(5):
                row.agent.remember(f"key {n}", id)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(2, 8)))
    assert list(app.load(2).agent.facts()) == [f"key {n}" for n in range(5)]


@pytest.mark.parametrize("owner", [None, "customer_id"])
def test_a_methods_facts_share_its_step(app, owner):
    @tool
    def learn(self, key: str) -> list:
        self.agent.remember(key, True)
        if key == "bad":
            raise RuntimeError
        return list(self.agent.facts())

    calls = [call("learn", key="good"), call("learn", key="bad"), call("learn", key="last")]
    app.ticket(calls, "ok", calls[:1], "ok", facts=True, owner=owner, members={"learn": learn})
    app.another(2, customer_id=7).ask("Go")
    assert app.model.requests[-1].results[2] == ["good", "last"]
    assert list(app.load(2).agent.facts()) == ["good", "last"]

    other = app.another(3, customer_id=8)
    other.ask("Go", commit=False)
    object_session(other).rollback()
    assert other.agent.facts() == {}


def test_plain_tools_in_threads_write_to_their_own_agent(one_app):
    def learn(context: ToolContext, n: int) -> None:
        agent = context.row if isinstance(context.row, Agent) else context.row.agent
        agent.remember(f"key {n}", n)

    calls = [call("learn", n=n) for n in range(8)]
    ticket = one_app.ticket(calls, "ok", calls, "ok", facts=True, tools=[learn])
    agent = Agent(model=one_app.model, facts=True, tools=[learn])
    ticket.ask("Go")
    agent.ask("Go")
    assert len(one_app.load().agent.facts()) == len(agent.facts()) == 8
    ticket.agent.restore(string=agent.save())
    assert ticket.agent.fact("key 0") == agent.fact("key 0")


def test_the_newest_facts_fill_the_budget():
    model = ScriptedModel(default="ok")
    agent = Agent(model=model, instructions="Help.", facts=Facts(tokens=30, tools=False))
    for key in "cab":
        agent.remember(key, "x" * 40)
    agent.remember("huge", "x" * 4000)
    agent.ask("Hi")
    first, _, _, *lines = model.requests[0].instructions.splitlines()
    assert (first, [line[2] for line in lines], model.requests[0].tools) == (
        "Help.",
        ["a", "b"],
        [],
    )


@pytest.mark.parametrize("length", [1, 60], ids=["more than guessed", "fewer than guessed"])
def test_of_many_facts_the_newest_are_shown_whoever_holds_them(app, length):
    ticket = app.ticket(facts=Facts(tokens=100), owner="customer_id")
    value, expired = "x" * length, datetime.now(UTC) - timedelta(days=1)
    ticket.agent.remember("hid", "the row's own")
    ticket.customer_id = 7
    object_session(ticket).commit()
    for number in range(60):
        ticket.agent.remember(f"{number:02}", value)
    app.another(2, customer_id=7).agent.remember("hid", "over", expires=expired)
    ticket.ask("Hello")
    room = 100 // (len(f'{{"00":"{value}"}}') // 4 + 1)
    shown = app.model.requests[-1].instructions.splitlines()[1:]
    assert shown == [f'{{"{number:02}":"{value}"}}' for number in range(60 - room, 60)]


def test_a_damaged_fact_is_a_state_error(one_app):
    one_app.ticket(facts=True).agent.remember("a", 1)
    one_app.sql("UPDATE tickets SET data = json_remove(data, '$.facts[0].value')")
    ticket = one_app.load()
    for read in (ticket.agent.facts, lambda: ticket.ask("Hello")):
        with pytest.raises(StateError, match="Ticket 1 is damaged"):
            read()


def test_the_model_is_told_when_a_fact_could_never_be_shown():
    tries = (call("remember", key="story", value="x" * size) for size in (4000, 40))
    agent = Agent(model=ScriptedModel(*tries, "ok"), facts=Facts(tokens=30))
    agent.ask("Hi")
    assert "too long" in agent.messages()[2].text
    assert agent.facts() == {"story": "x" * 40}


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="facts=True"):
        Agent().remember("key", 1)
    agent = Agent(facts=True)
    for key, value, cause in ("", 1, "empty"), ("k", object(), "not JSON"), ("k" * 501, 1, "500"):
        with pytest.raises(InputError, match=cause):
            agent.remember(key, value)


def test_one_large_fact_does_not_push_out_the_others():
    model = ScriptedModel(default="ok")
    agent = Agent(model=model, facts=True)
    for n in range(20):
        agent.remember(f"small {n}", "x" * 20)
    agent.remember("fits beside them", "y" * 1000)
    agent.remember("would fit alone", "z" * 3900)
    agent.ask("Hi")
    shown = model.requests[0].instructions
    assert (shown.count("small"), "beside" in shown, "alone" in shown) == (20, True, False)
