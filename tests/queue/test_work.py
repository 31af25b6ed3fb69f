"""Which turns a worker takes, and which it leaves to the app."""

import subprocess
import sys

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from sqlalchemy import select
from sqlalchemy.orm import aliased, object_session

from sa_agent import Busy, ConfigError, tool
from sa_agent.testing import call
from tests.support.queues import (
    due,
    queue_up,
    rate_limited,
    rows,
    texts,
    time_comes,
)


def test_cancel_stops_one_turn_and_not_the_queue(sync_app, limits):
    limits(heartbeat=0.02)

    def cancel(request):
        with sync_app.fresh() as ticket:
            assert ticket.agent.cancel()
        return call("pay", cents=5)

    ticket = queue_up(sync_app, cancel)
    assert (texts(ticket.agent.work()), rows(sync_app), sync_app.paid()) == (["re: Second"], [], [])


def test_an_approval_holds_nothing_up(app):
    ticket = queue_up(app, call("refund", cents=30))
    paused, answered = ticket.agent.work()
    assert (answered.text, due(app), rows(app)) == ("re: Second", [], [])
    assert ticket.agent.later("First", key="First").status == "answered"
    app.script(ModelHTTPError(503, "m"), "Paid")
    with pytest.raises(ModelHTTPError):
        ticket.agent.approve(paused.pending[0].id)
    assert (due(app), texts(ticket.agent.work()), app.paid()) == ([1], ["Paid"], [30])


def test_a_caller_that_got_an_error_and_has_no_key_keeps_its_turn(app):
    ticket = app.ticket(call("pay", cents=5), ModelHTTPError(503, "m"), queue=True)
    with pytest.raises(ModelHTTPError):
        ticket.ask("Pay")
    assert (due(app), ticket.agent.work()) == ([], [])
    assert (ticket.ask("Pay"), app.paid(), rows(app)) == ("ok", [5], [])


def test_a_turn_from_before_the_queue_is_finished(one_app):
    ticket = queue_up(one_app, ModelHTTPError(503, "m"), prompts=[])
    with pytest.raises(ModelHTTPError):
        ticket.ask("Old")
    one_app.sql("DELETE FROM tickets_agent_queue")
    assert texts(ticket.agent.work()) == ["re: Old"]


def test_a_turn_that_a_release_without_the_queue_has_finished_is_forgotten(one_app):
    ticket = queue_up(one_app, rate_limited(), prompts=["First"])
    ticket.agent.work()
    one_app.sql("CREATE TABLE kept AS SELECT * FROM tickets_agent_queue")
    ticket.agent.resume()
    one_app.sql("INSERT INTO tickets_agent_queue SELECT * FROM kept")
    time_comes(one_app)
    assert (due(one_app), ticket.agent.work(), rows(one_app)) == ([1], [], [])


def test_a_busy_row_is_waited_for_only_if_a_prompt_is_due(sync_app):
    def meanwhile(request):
        with sync_app.fresh() as ticket:
            assert ticket.agent.work(wait=0) == []
            ticket.agent.later("Behind")
            with pytest.raises(Busy):
                ticket.agent.work(wait=0)
        return "done"

    assert sync_app.ticket(meanwhile, queue=True).ask("Direct") == "done"
    assert due(sync_app) == [1]


def test_a_model_that_cannot_stream_still_answers(one_app):
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart("whole")]))
    ticket = queue_up(one_app, prompts=["First"], model=FallbackModel(model, model))
    assert (texts(ticket.agent.work()), ticket.ask("Direct")) == (["whole"], "whole")


@pytest.mark.core
def test_due_composes(app):
    queue_up(app)
    app.another(2).agent.later("Timer", after="1h")
    app.another(3, status="closed").agent.later("Now")
    other = aliased(app.Ticket)
    assert app.all(select(other.id).where(other.agent.due, other.status == "open")) == [1]
    assert app.ids_where(~app.Ticket.agent.due) == [2]


def test_an_approved_refund_stays_due_behind_a_turn_that_is_left_to_the_app(sync_app):
    app = sync_app

    def interrupt_once(ticket):
        if interruptions and ticket.agent.actor == "customer":
            raise interruptions.pop()
        return True

    interruptions, refund = [], tool(confirm=True, when=interrupt_once)(refund_method)
    ticket = queue_up(app, call("refund", cents=30), prompts=[], members={"refund": refund})
    [approval] = ticket.talk("Refund", actor="customer").pending
    interruptions.append(SoftTimeLimitExceeded())
    with pytest.raises(SoftTimeLimitExceeded):
        ticket.agent.approve(approval.id)
    app.script(rate_limited(), "Paid")
    with pytest.raises(ModelHTTPError):
        ticket.ask("Hello?")
    assert (app.paid(), due(app), texts(ticket.agent.work())) == ([], [1], ["Paid"])
    assert (app.paid(), rows(app)) == ([30], [])


def refund_method(self, cents: int) -> str:
    return self.pay(cents)


def test_nothing_revives_a_turn_that_is_left_to_the_app(one_app):
    app = one_app
    ticket = queue_up(app, "Hi", ModelHTTPError(503, "m"), "A summary", prompts=[])
    ticket.ask("Hello")
    with pytest.raises(ModelHTTPError):
        ticket.ask("Mine")
    assert (ticket.agent.compact().text, due(app)) == ("A summary", [])
    stuck = ticket.agent.later("Cannot begin")
    with pytest.raises(ConfigError):
        ticket.agent.work(model="no-such-provider:x")
    ticket.agent.unqueue(stuck.id)
    time_comes(app)
    assert (ticket.agent.work(), due(app), ticket.ask("Mine")) == ([], [], "re: Mine")
    assert (app.texts().count("Mine"), rows(app)) == (1, [])


def test_an_open_transaction_on_one_row_holds_up_no_other(make_app):
    app = make_app(
        "pymysql-column", connect_args={"init_command": "SET innodb_lock_wait_timeout=1"}
    )
    ticket, others = app.ticket(queue=True, wait=0), [app.another(id) for id in (2, 3)]
    for row in (ticket, others[0]):
        row.agent.add([{"role": "user", "text": "Hi"}], commit=False)
        row.ask("Joined", key="k", commit=False)
        row.agent.clear(commit=False)
        assert not row.agent.unqueue("0" * 32, commit=False)
    for row in (ticket, *others):
        row.agent.later("Hi", key="later")
    assert texts(others[1].agent.work()) == ["ok"]


def test_a_worker_does_not_wait_for_a_prompt_that_is_being_removed(make_app):
    app = make_app("psycopg-table", connect_args={"options": "-c lock_timeout=20s"})
    ticket = queue_up(app)
    ticket.agent.unqueue(ticket.agent.queued()[0].id, commit=False)
    with pytest.raises(Busy) as busy:
        app.load().agent.work(wait=0)
    assert busy.value.__cause__ is None
    object_session(ticket).commit()
    assert texts(app.load().agent.work()) == ["re: Second"]


def test_approvals_that_cannot_run_do_not_keep_a_worker_busy(one_app):
    def interrupt(ticket):
        if ticket.agent.actor in interrupted:
            raise SoftTimeLimitExceeded
        return True

    interrupted, refund = [], tool(confirm=True, when=interrupt)(refund_method)
    calls = call("refund", cents=1), call("refund", cents=2)
    broken, members = [], {"refund": refund}
    ticket = queue_up(
        one_app, *calls, prompts=[], members=members, instructions=lambda _: ["Hi"][len(broken)]
    )
    approvals = [ticket.talk("Refund", actor=actor).pending[0] for actor in (1, 2)]
    interrupted += [1, 2]
    for approval in approvals:
        with pytest.raises(SoftTimeLimitExceeded):
            ticket.agent.approve(approval.id)
    interrupted.clear()
    broken.append(True)
    ticket.agent.work(limit=3)
    broken.clear()
    assert (due(one_app), one_app.ids_where(one_app.Ticket.agent.unfinished)) == ([], [1])
    ticket.agent.later("Hello")
    ticket.agent.work()
    assert (sorted(one_app.paid()), rows(one_app)) == ([1, 2], [])


def test_a_model_without_a_queue_imports_none_of_it():
    program = """
import sys
from tests.support.apps import App

App("sqlite://", "table").ticket().ask("Hi")
assert not [name for name in sys.modules if name.startswith("sa_agent.queue")]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
