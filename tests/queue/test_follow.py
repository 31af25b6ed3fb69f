"""``follow()`` gives what ``stream()`` did, wherever it joins."""

import asyncio
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.messages import ThinkingPart
from pydantic_ai.models.function import DeltaThinkingPart
from sqlalchemy import event
from sqlalchemy.orm import object_session

from sa_agent import Agent, Busy, Cancelled, ConfigError, InputError, tool
from sa_agent.events import ResetEvent
from sa_agent.testing import ScriptedModel, call
from tests.support.queues import gated_model, rate_limited, refused, until
from tests.support.workers import Worker, context, expire_lease, prepared, read


@pytest.fixture(autouse=True)
def _quickly(limits):
    limits(follow_interval=0.01, first_pause=0.01)


def joined(events):
    """With each run of pieces as one event, and with the ``seq`` that equality leaves out."""
    merged = []
    for (kind, seq), run in itertools.groupby(events, lambda event: (event.type, event.seq)):
        run = list(run)
        if kind in ("text", "reasoning"):
            run = [replace(run[0], text="".join(event.text for event in run))]
        merged += [(seq, event) for event in run]
    return merged


def brief(events):
    return [getattr(event, "text", event.type) for _, event in joined(events)]


def read_until(events, text):
    got = []
    while "".join(event.text for event in got if event.type == "text") != text:
        got.append(next(events))
    return got


@contextmanager
def meanwhile(app, work):
    def run():
        with app.fresh() as ticket:
            return work(ticket)

    with ThreadPoolExecutor() as pool:
        future = pool.submit(run)
        yield future


@tool(deferred=True)
def check(self) -> None: ...


@pytest.mark.core
@pytest.mark.parametrize("queue", [True, False])
def test_stored_steps_are_the_events_of_the_stream(app, queue, limits):
    limits(followed_in_a_page=3)
    first = [ThinkingPart("Hm."), "Let me see.", call("pay", cents=1), call("close")]
    waits = [call("refund", cents=9), call("check")]
    ticket = app.ticket(
        first, "All done.", "Just text", waits, members={"check": check}, queue=queue
    )
    streamed = [event for prompt in "abcd" for event in ticket.agent.stream(prompt)]
    assert {event.type for event in streamed} >= {"reasoning", "approval_needed", "result_needed"}
    follower = app.load()
    assert joined(follower.agent.follow()) == joined(streamed)
    for after in (1, 2, 5, 7, 11, 99):
        expected = [event for event in streamed if event.seq > after]
        assert joined(follower.agent.follow(after=after)) == joined(expected)


@dataclass
class Triage:
    team: str


@pytest.mark.parametrize("queue", [True, False])
@pytest.mark.parametrize(("schema", "said"), [(Triage, {"team": "a"}), (int, 5)])
def test_typed_output(one_app, queue, schema, said):
    ticket = one_app.ticket(said, schema=schema, queue=queue)
    streamed = list(ticket.agent.stream("Triage"))
    assert list(ticket.agent.follow()) == streamed


def check_joining_in_mid_reply(app):
    gates = [threading.Event() for _ in range(2)]
    thought = {0: DeltaThinkingPart(content="Hm")}
    model = gated_model([thought, "One ", "two ", gates[0], "three ", gates[1], "four"], ["Next"])
    ticket = app.ticket(model=model, queue=True)
    ticket.agent.later("First")
    ticket.agent.later("Second")
    early = ticket.agent.follow()
    with meanwhile(app, lambda row: row.agent.work()):
        got_early = read_until(early, "One two ")
        gates[0].set()
        got_early += read_until(early, "three ")
        late = app.load().agent.follow(after=1)
        got_late = read_until(late, "One two three ")
        assert not any(session.in_transaction() for session in app._sessions)
        gates[1].set()
        got_early += early
        got_late += late
    assert brief(got_early) == ["Hm", "One two three four", "done", "Next", "done"]
    assert joined(got_early) == joined(got_late) == joined(ticket.agent.follow())
    assert (app.sql("SELECT * FROM tickets_agent_queue"), app.engine.pool.checkedout()) == ([], 0)


def test_joining_in_mid_reply(sync_app):
    check_joining_in_mid_reply(sync_app)


def test_behind_pgbouncer(pgbouncer_app):
    check_joining_in_mid_reply(pgbouncer_app)


async def test_async_with_a_direct_ask(async_app):
    app, gate = async_app, threading.Event()
    await app.aticket(model=gated_model(["One ", gate, "two"]), queue=True)
    async with app.AsyncSession() as ours, app.AsyncSession() as theirs:
        ticket, asked = await ours.get(app.Ticket, 1), await theirs.get(app.Ticket, 1)
        asking, got = asyncio.create_task(asked.aask("Hi")), []
        while not got:
            async for each in ticket.agent.aio.follow():
                got.append(getattr(each, "text", each.type))
                gate.set()
        assert (got, await asking) == (["One ", "two", "done"], "One two")


@pytest.mark.parametrize(
    ("again", "rest"),
    [(["One", " two ", "three"], ["three", "done"]), (["Other"], ["reset", "Other", "done"])],
    ids=["says the same", "says something else"],
)
def test_the_writer_is_killed(sync_app, again, rest):
    app = prepared(sync_app, model=gated_model(again), queue=True)
    read(app, lambda: app.load().agent.later("Hi"))
    hangs = gated_model(["One two ", context.Event()])
    writer = Worker(app, lambda ticket: ticket.agent.work(model=hangs))
    events = app.load().agent.follow()
    read_until(events, "One two ")
    os.kill(writer.process.pid, 9)
    assert writer.result() == "killed"
    expire_lease(app)

    impatient = app.load().agent.follow(wait=0.05)
    with pytest.raises(Busy, match="no worker has taken it"):
        next(impatient)
    with meanwhile(app, lambda ticket: ticket.agent.work()):
        assert brief(events) == rest


@pytest.mark.parametrize("error", [refused(), rate_limited(30)])
def test_text_of_a_failed_try_is_taken_back(one_app, error):
    app, gate = one_app, threading.Event()
    ticket = app.ticket(model=gated_model(["Half", gate, error]), queue=True)
    ticket.agent.later("Hi")
    with meanwhile(app, lambda row: row.agent.work()):
        read_until(events := ticket.agent.follow(), "Half")
        gate.set()
        assert joined([next(events)]) == [(2, ResetEvent())]
        events.close()
    assert "Half" not in str(app.sql("SELECT * FROM tickets_agent_queue"))


def test_a_retry_that_comes_soon_is_waited_for_and_a_timer_is_not(one_app):
    app = one_app
    ticket = app.ticket(rate_limited(0.3), "At last", rate_limited(900), queue=True)
    ticket.agent.later("Timer", after="1h")
    ticket.agent.later("Hi")
    assert ticket.agent.work() == []
    with meanwhile(app, lambda row: until(row.agent.work)):
        assert brief(ticket.agent.follow()) == ["At last", "done"]
    ticket.agent.later("Again")
    ticket.agent.work()
    assert list(ticket.agent.follow(after=2)) == []


@pytest.mark.parametrize("replaces", [False, True])
def test_a_cancelled_reply(one_app, limits, replaces):
    limits(heartbeat=0.02)
    model = gated_model(["Old"], [{0: DeltaThinkingPart(content="Hm")}, "Half", threading.Event()])
    ticket = one_app.ticket(model=model, queue=True)
    ticket.ask("Hi")
    again = (lambda row: row.agent.regenerate()) if replaces else (lambda row: row.ask("More"))
    with meanwhile(one_app, again) as asking:
        until(lambda: one_app.stored()[0][2])
        read_until(events := ticket.agent.follow(after=2, wait=0), "Half")
        assert one_app.load().agent.cancel()
        assert brief(events) == ["reset"] * replaces
    assert isinstance(asking.exception(), Cancelled)


def test_the_steps_of_a_replacement(table_app):
    app = table_app
    ticket = app.ticket("Old", queue=True)
    ticket.ask("Hi")
    app.script("New", call("close"), "Edited")
    for streamed in (ticket.agent.stream_regenerate(), ticket.agent.stream_edit(1, "Hello")):
        after = ticket.agent.messages()[-1].seq
        streamed = joined(streamed)
        assert joined(ticket.agent.follow(after=after)) == streamed


def test_nobody_follows_so_nothing_is_written_in_flight(one_app):
    app, gate, looks, writes = one_app, threading.Event(), [], []
    ticket = app.ticket(model=gated_model(["One ", gate, "two"]), queue=True)

    @event.listens_for(app.engine, "before_cursor_execute")
    def count(connection, cursor, statement, parameters, *_):
        writes.extend([statement] * ("One" in str(parameters) and "_queue" in statement))
        looks.extend([1] * statement.startswith("SELECT tickets_agent_queue.followed_until"))
        if len(looks) == 3:
            gate.set()

    assert (ticket.ask("Hi"), writes) == ("One two", [])


def test_past_the_limit_the_rest_comes_with_the_stored_step(one_app, limits):
    limits(text_in_flight=5)
    app, gate = one_app, threading.Event()
    ticket = app.ticket(model=gated_model(["One ", "two ", gate, "3"]), queue=True)
    ticket.agent.later("Hi")
    with meanwhile(app, lambda row: row.agent.work()):
        assert next(events := ticket.agent.follow()).text == "One "
        gate.set()
        assert brief(events) == ["two 3", "done"]


def test_without_a_queue_a_running_turn_gives_its_stored_steps(sync_app):
    app, gate = sync_app, threading.Event()
    ticket = app.ticket(call("close"), lambda request: gate.wait(60) and "Closed it")
    with meanwhile(app, lambda row: row.ask("Close")):
        events = until(lambda: app.model.requests) and ticket.agent.follow()
        assert [next(events).type for _ in range(2)] == ["tool_call", "tool_result"]
        gate.set()
        assert brief(events) == ["Closed it", "done"]


def test_an_agent_can_be_followed():
    agent = Agent(model=ScriptedModel("Hello there"))
    assert joined(agent.stream("Hi")) == joined(agent.follow())


def test_it_will_not_wait_inside_the_callers_transaction(one_app):
    ticket = one_app.ticket(queue=True)
    ticket.ask("Hi")
    with object_session(ticket).begin():
        assert brief(ticket.agent.follow()) == ["ok", "done"]
        ticket.agent.later("Uncommitted")
        with pytest.raises(ConfigError, match="Commit first"):
            list(ticket.agent.follow())
    with pytest.raises(InputError, match="after must be"):
        next(ticket.agent.follow(after="3"))


def test_a_result_is_not_given_before_a_guard_has_seen_it(one_app):
    app, has_looked = one_app, threading.Event()

    class Guard(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            await asyncio.to_thread(has_looked.wait, 60)
            return "paid ****"

    ticket = app.ticket(call("pay", cents=4111), capabilities=[Guard()], queue=True)
    ticket.agent.later("Pay")
    with meanwhile(app, lambda row: row.agent.work()):
        until(app.paid)
        assert next(events := ticket.agent.follow()).type == "tool_call"
        has_looked.set()
        assert next(events).message.text == "paid ****"
        assert brief(events) == ["ok", "done"]


@pytest.mark.parametrize("queue", [True, False])
def test_output_that_was_rejected_is_no_answer(one_app, queue):
    ticket = one_app.ticket(schema=int, queue=queue)
    one_app.model.default = {"not": "a number"}
    with pytest.raises(UnexpectedModelBehavior):
        ticket.ask("Count")
    one_app.script(lambda request: 5)
    reply = ticket.talk("Again")
    assert [event.reply for event in ticket.agent.follow() if event.type == "done"] == [reply]
    assert list(ticket.agent.follow(after=reply.seq)) == []
