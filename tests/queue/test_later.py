"""A prompt is stored in the app's own transaction."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from sqlalchemy import delete, event, select
from sqlalchemy.orm import object_session

from sa_agent import Agent, ConfigError, InputError, StateError, UncommittedTurnWarning, tool
from sa_agent.testing import call
from tests.support.queues import due, echo, prompts, refused, rows, texts, time_comes

PNG = b"\x89PNG" + bytes(range(256))


@pytest.mark.core
def test_it_follows_the_commit_rule(app):
    ticket = app.ticket(queue=True)
    session = object_session(ticket)
    first = ticket.agent.later("by itself")
    assert (first.prompt, first.status, prompts(app.load())) == (
        "by itself",
        "waiting",
        ["by itself"],
    )
    assert abs(first.due_at - datetime.now(UTC)) < timedelta(minutes=5)

    ticket.status = "urgent"
    ticket.agent.later("rolled back")
    session.rollback()
    with session.begin():
        ticket.agent.later("with my work")
        savepoint = session.begin_nested()
        ticket.agent.later("in a savepoint")
        savepoint.rollback()
    ticket.agent.later("forgotten", commit=False)
    with pytest.warns(UncommittedTurnWarning):
        session.close()
    assert prompts(app.load()) == ["by itself", "with my work"]
    assert (app.texts(), app.model.requests) == ([], [])


def test_a_new_row_and_its_prompt_are_one_commit(app):
    app.ticket(queue=True)
    with app.Session() as session:
        session.add(ticket := app.Ticket(id=2))
        ticket.agent.later("Welcome")
        assert due(app) == []
        session.commit()
    assert due(app) == [2]


def test_all_that_was_given_reaches_the_turn(app):
    seen = []
    ticket = app.ticket(queue=True, instructions=lambda row: str(seen.append(row.agent.actor)))
    text, actor = "Look \x00 at 🐈 '; --", {"id": 7}
    ticket.agent.later(text, actor=actor, name="Ana", metadata={"a": 1e-30}, attachments=PNG)
    [queued] = app.load().agent.queued()
    assert (queued.prompt, queued.actor, queued.metadata) == (text, actor, {"a": 1e-30})
    [reply] = app.load().agent.work()
    prompt = app.load().agent.messages(files=True)[0]
    assert (prompt.text, prompt.actor, prompt.name, prompt.seq) == (text, actor, "Ana", 1)
    assert (prompt.metadata, prompt.attachments[0].data) == ({"a": 1e-30}, PNG)
    assert (seen, reply.prompt_seq, rows(app)) == ([actor], 1, [])


@pytest.mark.core
def test_the_order_is_by_due_time_and_then_arrival(app):
    ticket = app.ticket(queue=True)
    app.model.default = echo
    past = datetime(2020, 1, 1, tzinfo=UTC)
    timer = ticket.agent.later("in two days", after="2d")
    with object_session(ticket).begin():
        for number in range(6):
            ticket.agent.later(f"now {number}")
            ticket.agent.later(f"then {number}", at=past)
    expected = [f"{when} {number}" for when in ("then", "now") for number in range(6)]
    assert prompts(ticket) == [*expected, "in two days"]
    assert abs(timer.due_at - datetime.now(UTC) - timedelta(days=2)) < timedelta(minutes=5)

    assert texts(ticket.agent.work(limit=1)) == ["re: then 0"]
    assert texts(ticket.agent.work()) == [f"re: {prompt}" for prompt in expected[1:]]
    assert (due(app), ticket.agent.work(), ticket.agent.queued()) == ([], [], [timer])
    time_comes(app, "waiting")
    assert (due(app), texts(ticket.agent.work())) == ([1], ["re: in two days"])


def test_a_key_is_answered_once(app):
    ticket, other = app.ticket(queue=True), app.another(2)
    first = ticket.agent.later("Hi", key="k", actor=7)
    assert ticket.agent.later("Hi", key="k", actor=7, after="1d") == first
    other.agent.later("Another row's", key="k")
    for _ in ("waiting", "answered"):
        for prompt, actor in ("Other", 7), ("Hi", 8):
            with pytest.raises(InputError, match="already used this key"):
                ticket.agent.later(prompt, key="k", actor=actor)
        ticket.agent.work()
    again = ticket.agent.later("Hi", key="k", actor=7, after="2d")
    assert again.due_at - first.due_at < timedelta(days=1)
    assert (again.id, again.status, again.seq, due(app)) == (first.id, "answered", 1, [2])
    assert ticket.ask("Hi", key="k", actor=7) == "ok"

    ticket.agent.later("Both ways", key="both")
    ticket.ask("Both ways", key="both")
    ticket.agent.later("Same")
    ticket.agent.later("Same")
    assert len(ticket.agent.work()) == 2
    assert app.texts()[::2] == ["Hi", "Both ways", "Same", "Same"]


def test_rivals_with_one_key_store_one_prompt(sync_app):
    app, start = sync_app, threading.Barrier(6)
    app.ticket(queue=True)

    def send(number):
        with app.fresh() as ticket:
            start.wait()
            ticket.agent.later(f"own {number}", commit=False)
            try:
                outcome = ticket.agent.later(f"shared {number % 2}", key="k").prompt
            except InputError:
                outcome = None
            ticket.balance = app.Ticket.balance + 1  # after a shared lock, this would deadlock
            object_session(ticket).commit()
            return outcome

    with ThreadPoolExecutor(6) as pool:
        accepted = list(filter(None, pool.map(send, range(6))))
    shared = [prompt for prompt in prompts(app.load()) if prompt.startswith("shared")]
    assert (accepted, len(prompts(app.load())), app.load().balance) == (shared * 3, 7, 106)


def test_it_does_not_wait_for_the_model(sync_app):
    app = sync_app

    def meanwhile(request):
        with app.fresh() as ticket:
            ticket.agent.later("Second", wait=0)
            assert (prompts(ticket), prompts(ticket, "started")) == (["Second"], ["First"])
        assert due(app) == []
        return "one"

    ticket = app.ticket(meanwhile, "two", queue=True)
    ticket.agent.later("First")
    assert texts(ticket.agent.work()) == ["one", "two"]


def test_unqueue(app):
    ticket, other = app.ticket(queue=True), app.another(2)
    gone, answered = ticket.agent.later("Never mind"), ticket.agent.later("Stays")
    assert [other.agent.unqueue(gone.id), *map(ticket.agent.unqueue, ["turn", "\x00"])] == [
        False
    ] * 3
    assert [ticket.agent.unqueue(gone.id), ticket.agent.unqueue(gone.id)] == [True, False]
    ticket.agent.work()
    assert (ticket.agent.unqueue(answered.id), app.texts()) == (False, ["Stays", "ok"])


def test_a_full_queue_refuses_and_loses_nothing(one_app, limits):
    limits(queue_length=2)
    ticket = one_app.ticket(queue=True)
    ticket.agent.later("1", key="k")
    ticket.agent.later("2", after=3600)
    with pytest.raises(InputError, match="Ticket 1 is full: it holds up to 2 prompts"):
        ticket.agent.later("3")
    assert ticket.agent.later("1", key="k").status == "waiting"
    ticket.agent.work()
    ticket.agent.later("3")
    assert prompts(ticket) == ["3", "2"]


def test_bad_arguments_are_named(one_app):
    ticket = one_app.ticket(queue=True)
    periods = ["soon", -1, True, float("nan"), float("inf"), "99999w", datetime.now(UTC)]
    times = ["2d", 5, datetime.max, datetime.min, "9999-12-31T23:59:59-10:00"]
    cases = [({"after": after}, "after must be") for after in periods]
    cases += [({"at": at}, "at must be") for at in times]
    cases += [({"at": "2030-01-01", "after": 1}, "not both"), ({"key": ""}, "key is empty")]
    cases += [({"attachments": "missing.png"}, "cannot be read"), ({"actor": {1}}, "not JSON")]
    for arguments, message in cases:
        with pytest.raises(InputError, match=message):
            ticket.agent.later("Hi", **arguments)
    with pytest.raises(InputError, match="status must be one of waiting, started, failed"):
        ticket.agent.queued("done")
    with pytest.raises(InputError, match="limit must be"):
        ticket.agent.work(limit=0)
    assert rows(one_app) == []
    assert ticket.agent.later("Hi", at=" 2030-01-01T12:00+02:00").due_at.hour == 10
    with pytest.raises(ConfigError, match="once it is in a session"):
        one_app.Ticket().agent.later("Hi")


def test_without_a_queue_the_error_says_what_to_do(one_app):
    ticket = one_app.ticket()
    for use in (lambda: ticket.agent.later("Hi"), ticket.agent.work, lambda: due(one_app)):
        with pytest.raises(ConfigError, match=r"Ticket has no queue\. Give it queue=True"):
            use()
    with pytest.raises(ConfigError, match="an Agent has none"):
        Agent().later("Hi")
    with pytest.raises(ConfigError, match="queue is an option of rows"):
        Agent(queue=True)


@pytest.mark.parametrize("commit", ["auto", "strict"])
def test_a_tool_sets_a_follow_up_with_its_step(app, commit):
    @tool
    def remind(self, fail: bool) -> str:
        self.agent.later(f"Follow up {fail}", after="2d", actor=self.agent.actor)
        if fail:
            raise RuntimeError
        return "set"

    @tool(confirm=True, preview=True)
    def chase(self) -> None:
        self.agent.later("Chase", after="3d")

    calls = [call("remind", fail=True), call("remind", fail=False), call("chase")]
    members = {"remind": remind, "chase": chase}
    ticket = app.ticket(calls, members=members, queue=True, audit=True, commit=commit)
    [approval] = ticket.talk("Remind me", actor=7).pending
    assert [(q.prompt, q.actor) for q in app.load().agent.queued()] == [("Follow up False", 7)]
    assert (approval.changes, ticket.agent.approve(approval.id).pending) == ([], [])
    assert (prompts(app.load()), ticket.agent.changes()) == (["Follow up False", "Chase"], [])


@pytest.mark.core
@pytest.mark.parametrize("hook", ["before_update", "after_update", "before_flush", "after_flush"])
def test_a_change_to_the_row_starts_a_turn_but_the_agents_own_does_not(app, hook):
    def charge(ticket, usage):
        ticket.balance -= 1

    ticket = app.ticket(call("close"), queue=True, on_usage=charge, commit="strict")

    def changed(row):
        if not row.agent.in_tool:
            row.agent.later(f"Now {row.status}")

    if hook.endswith("update"):
        event.listen(app.Ticket, hook, lambda mapper, connection, row: changed(row))
    else:
        event.listen(app.Session, hook, lambda session, *_: list(map(changed, session.dirty)))
    ticket.status = "dropped"
    object_session(ticket).flush()
    object_session(ticket).rollback()
    ticket.status = "urgent"
    object_session(ticket).commit()
    assert len(app.load().agent.work()) == 1
    assert (app.texts()[0], app.load().status, rows(app)) == ("Now urgent", "closed", [])


def test_an_insert_starts_a_turn(app):
    app.ticket(queue=True)

    def welcome(mapper, connection, row):
        row.agent.later("Welcome")

    event.listen(app.Ticket, "after_insert", welcome)
    assert prompts(app.another(2)) == ["Welcome"]
    event.listen(app.Ticket, "before_insert", welcome)
    with pytest.raises(ConfigError, match="Use after_insert"):
        app.another(3)


@pytest.mark.parametrize("how", ["erase", "owner", "delete"])
def test_erasure_reaches_the_queue(app, how):
    ticket = app.ticket(refused(), queue=True, owner="customer_id")
    untouched, others = app.another(2, customer_id=7), app.another(3, customer_id=8)
    ticket.customer_id = 7
    ticket.agent.later("secret that failed", commit=True)
    ticket.agent.work()
    for row in (ticket, untouched):
        row.agent.later("secret", attachments=PNG, actor="secret")
    others.agent.later("kept")
    app.close_sessions()
    with app.Session() as session:
        if how == "owner":
            assert app.Ticket.agent.erase(session, owner=7).conversations == 2
        for row in session.scalars(select(app.Ticket).filter_by(customer_id=7)).all():
            {"erase": lambda row: row.agent.erase(), "delete": session.delete}.get(how, id)(row)
        session.commit()
    assert (len(rows(app)), due(app), prompts(app.load(3))) == (1, [3], ["kept"])


def test_a_new_row_does_not_inherit_a_deleted_ones_prompts(app):
    ticket = app.ticket(queue=True)
    ticket.agent.later("The old customer's")
    with app.Session.begin() as session:
        session.execute(delete(app.Ticket))
    with pytest.raises(StateError, match="no longer in the database"):
        ticket.agent.later("Too late")
    assert (app.another(1).agent.queued(), due(app)) == ([], [])


def test_clear_leaves_what_waits_and_drops_what_it_has_removed(app):
    ticket = app.ticket(*[ModelHTTPError(401, "m")] * 2, queue=True)
    for prompt in ("Failed", "Also failed"):
        ticket.agent.later(prompt)
    ticket.agent.work()
    ticket.agent.later("Waits")
    ticket.agent.redact(1)
    assert prompts(ticket, "failed") == ["[redacted]", "Also failed"]
    assert "Failed" not in str(rows(app))
    assert ticket.agent.fork(app.another(2)).agent.queued() == []
    ticket.agent.clear()
    assert (prompts(ticket, "failed"), prompts(ticket)) == ([], ["Waits"])


def test_a_lost_answer_to_the_commit_does_no_harm(server_app, proxy):
    ticket = server_app.ticket(queue=True)
    server_app.engine.dispose()
    object_session(ticket).commit()

    def losing_after(verb):
        def hook(connection, cursor, statement, *_):
            if statement.startswith(verb) and "queue" in statement and not lost:
                lost.append(proxy.lose_answer_to_commit())

        lost = []
        event.listen(server_app.engine, "after_cursor_execute", hook)
        return lost

    lost = losing_after("INSERT")
    first, second = ticket.agent.later("Once"), ticket.agent.later("Gone")
    assert (len(lost), ticket.agent.queued()) == (1, [first, second])
    lost = losing_after("DELETE")
    assert (ticket.agent.unqueue(second.id), len(lost)) == (True, 1)
    lost = losing_after("UPDATE")
    assert (texts(ticket.agent.work()), len(lost)) == (["ok"], 1)
    assert server_app.texts() == ["Once", "ok"]


async def test_async(async_app):
    await async_app.aticket("Hello there", queue=True)
    async with async_app.AsyncSession() as session:
        agent = (await session.get(async_app.Ticket, 1)).agent
        with pytest.raises(ConfigError, match=r"await row\.agent\.aio\.later"):
            agent.later("Hi")
        with pytest.raises(ConfigError, match=r"async for event in row\.agent\.aio\.follow"):
            next(agent.follow())
        kept, gone = await agent.aio.later("Hi"), await agent.aio.later("Gone")
        assert (await agent.aio.unqueue(gone.id), await agent.aio.queued()) == (True, [kept])
        assert texts(await agent.aio.work()) == ["Hello there"]
        assert [event.type async for event in agent.aio.follow()] == ["text", "done"]
