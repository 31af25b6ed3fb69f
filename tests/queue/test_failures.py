"""Each prompt is answered once and in order, whatever fails."""

from datetime import UTC, datetime, timedelta

import httpx
import pytest
from celery.exceptions import SoftTimeLimitExceeded
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.toolsets import FunctionToolset
from sqlalchemy.orm import object_session

from sa_agent import Busy, ConfigError, StateError, tool
from sa_agent.testing import ScriptedModel, call
from tests.support.queues import (
    due,
    prompts,
    queue_up,
    rate_limited,
    refused,
    rows,
    texts,
    time_comes,
)


def seconds_to_retry(ticket, status="started"):
    return (ticket.agent.queued(status)[0].retry_at - datetime.now(UTC)) / timedelta(seconds=1)


@pytest.mark.core
def test_a_passing_failure_keeps_its_place(app):
    ticket = queue_up(app, call("pay", cents=5), rate_limited(retry_after=900))
    assert (ticket.agent.work(), ticket.agent.work(), due(app)) == ([], [], [])
    [started] = ticket.agent.queued("started")
    assert (started.prompt, started.seq, started.attempts) == ("First", 1, 1)
    assert (started.error, len(app.model.requests)) == ("ModelRateLimitError (429)", 2)
    assert 800 < seconds_to_retry(ticket) <= 900
    assert not ticket.agent.unqueue(started.id)

    time_comes(app)
    assert (due(app), texts(ticket.agent.work())) == ([1], ["re: First", "re: Second"])
    assert (app.paid(), app.texts().count("First"), rows(app)) == ([5], 1, [])


def test_the_pause_doubles_and_the_tries_end(one_app, limits):
    limits(first_pause=100, attempts=4)
    ticket = queue_up(one_app, *[ModelHTTPError(503, "m")] * 4)
    for longest in (100, 200, 400):
        assert ticket.agent.work() == []
        assert longest / 2 - 20 < seconds_to_retry(ticket) <= longest
        time_comes(one_app)
    assert texts(ticket.agent.work()) == ["re: Second"]
    [failed] = ticket.agent.queued("failed")
    assert (failed.attempts, failed.error, failed.retry_at) == (4, "ModelHTTPError (503)", None)


def test_a_rate_limit_behind_a_fallback_passes(one_app):
    models = ScriptedModel(refused(), refused()), ScriptedModel(rate_limited(900), "ok")
    ticket = queue_up(one_app, prompts=["First"], model=FallbackModel(*models))
    assert (ticket.agent.work(), seconds_to_retry(ticket) > 800) == ([], True)
    time_comes(one_app)
    assert texts(ticket.agent.work()) == ["ok"]


def test_a_lasting_failure_is_recorded_and_holds_nothing_up(app, caplog):
    ticket = queue_up(app, refused("bad api key sk-secret"))
    app.another(2)
    assert texts(ticket.agent.work()) == ["re: Second"]
    [failed] = app.load().agent.queued("failed")
    assert (failed.prompt, failed.error) == ("First", "ModelRequestRejectedError (400)")
    assert (app.ids_where(app.Ticket.agent.failed), due(app)) == ([1], [])
    assert "given up" in caplog.text
    assert "sk-secret" not in caplog.text + str(rows(app))

    assert ticket.agent.later("First", key="First").status == "started"
    assert texts(ticket.agent.work()) == ["re: First"]
    assert (app.texts(), rows(app)) == (["Second", "re: Second", "First", "re: First"], [])


@pytest.mark.parametrize("commit", ["auto", False])
def test_a_prompt_that_cannot_begin_is_kept_as_failed(app, commit):
    def instructions(ticket):
        return ["Be kind."][ticket.agent.actor or 0]

    ticket = queue_up(app, prompts=[], instructions=instructions)
    bad, _ = ticket.agent.later("Bad", actor=5), ticket.agent.later("Good")
    assert texts(ticket.agent.work(commit=commit)) == ["re: Good"]
    object_session(ticket).commit()
    [failed] = ticket.agent.queued("failed")
    assert (failed.prompt, failed.actor, failed.error, failed.seq) == ("Bad", 5, "IndexError", None)
    assert (ticket.agent.unqueue(bad.id), rows(app)) == (True, [])


def test_requeue_after_a_wrong_key(app):
    ticket = queue_up(app, *[ModelHTTPError(401, "m")] * 2, prompts=[])
    sent = [ticket.agent.later(prompt) for prompt in ("First", "Second")]
    assert (ticket.agent.requeue(sent[0].id), ticket.agent.work(), due(app)) == (False, [], [])
    assert [ticket.agent.requeue(each.id) for each in sent[::-1]] == [True, True]
    assert (due(app), texts(ticket.agent.work())) == ([1], ["re: First", "re: Second"])
    assert (app.texts(), rows(app)) == (["First", "re: First", "Second", "re: Second"], [])


def test_a_turn_that_is_interrupted_again_waits_like_any_other(one_app, limits):
    limits(first_pause=100)

    @tool
    def slow(self) -> None:
        raise SoftTimeLimitExceeded

    ticket = queue_up(one_app, call("slow"), members={"slow": slow})
    for expected in ([1], []):
        with pytest.raises(SoftTimeLimitExceeded):
            ticket.agent.work()
        assert due(one_app) == expected
    [started] = ticket.agent.queued("started")
    assert (started.attempts, "time limit" in started.error) == (2, True)


def test_a_bad_deploy_fails_no_prompt(app):
    ticket = queue_up(app)
    with pytest.raises(ConfigError):
        ticket.agent.work(model="no-such-provider:x")
    assert (prompts(ticket), ticket.agent.queued()[0].attempts) == (["First", "Second"], 1)
    time_comes(app)
    app.sql("""UPDATE tickets SET data = '{"sa_agent": 99}' """)
    with pytest.raises(StateError, match="format 99"):
        ticket.agent.work()
    assert app.sql("SELECT attempts FROM tickets_agent_queue WHERE id = 'turn'") == [(2,)]
    time_comes(app)
    app.sql("UPDATE tickets SET data = NULL")
    assert texts(ticket.agent.work()) == ["re: First", "re: Second"]


def test_a_row_over_its_budget_waits_for_a_top_up(one_app, limits):
    limits(attempts=8)
    one_app.model.cost, left = "0.1", [0]
    ticket = queue_up(one_app, budget=lambda ticket: left[0])
    for _ in range(10):
        assert ticket.agent.work() == []
        time_comes(one_app)
    assert ticket.agent.queued("started")[0].error.startswith("OverBudget")
    left[0] = 1
    assert texts(ticket.agent.work()) == ["re: First", "re: Second"]


def test_a_hook_that_always_raises_does_not_pay_the_model_for_ever(one_app):
    ticket = queue_up(one_app, on_usage=lambda ticket, usage: 1 / 0)
    assert (ticket.agent.work(), due(one_app), len(one_app.model.requests)) == ([], [], 2)
    assert [q.error for q in ticket.agent.queued("failed")] == ["ZeroDivisionError"] * 2


def test_too_many_steps_is_a_lasting_failure(one_app):
    ticket = queue_up(one_app, call("close"), max_steps=1)
    assert texts(ticket.agent.work()) == ["re: Second"]
    assert "UsageLimitExceeded" in ticket.agent.queued("failed")[0].error


@pytest.mark.parametrize("how", ["ask", "add"])
def test_what_comes_between_two_tries_does_not_lose_the_prompt(app, how):
    ticket = queue_up(app, rate_limited(900))
    ticket.agent.work()
    ticket.ask("Direct") if how == "ask" else ticket.agent.add([{"role": "user", "text": "Direct"}])
    assert texts(ticket.agent.work()) == ["re: First", "re: Second"]
    asked = [message.text for message in ticket.agent.messages(roles="user")]
    assert (asked, rows(app)) == (["Direct", "First", "Second"], [])


def test_but_its_tools_never_run_twice(one_app):
    ticket = queue_up(one_app, call("pay", cents=5), rate_limited(900))
    ticket.agent.work()
    ticket.ask("Direct")
    assert (texts(ticket.agent.work()), one_app.paid()) == (["re: Second"], [5])
    assert "closed after it called tools" in ticket.agent.queued("failed")[0].error


@pytest.mark.parametrize("how", ["cancel", "clear", "resume", "redact"])
def test_a_turn_that_the_app_has_ended_is_not_tried_again(app, how):
    ticket = queue_up(app, rate_limited(900))
    ticket.agent.work()
    getattr(ticket.agent, how)(*[1] * (how == "redact"))
    assert (texts(ticket.agent.work()), rows(app)) == (["re: Second"], [])


def test_tries_are_counted_for_each_prompt(one_app, limits):
    limits(attempts=2)
    ticket = queue_up(one_app, rate_limited())
    with pytest.raises(ConfigError):
        ticket.agent.work(model="no-such-provider:x")
    ticket.agent.unqueue(ticket.agent.queued()[0].id)
    time_comes(one_app)
    assert (ticket.agent.work(), ticket.agent.queued("started")[0].attempts) == ([], 1)


def wrapped(cause):
    error = RuntimeError("The client failed to connect")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error", [ConnectionRefusedError(), wrapped(httpx.ConnectError("")), Busy("Another row is")]
)
@pytest.mark.parametrize("where", ["toolset", "instructions"])
def test_another_servers_outage_passes(one_app, error, where):
    errors = [error]

    def fail_once(*_):
        if errors:
            raise errors.pop()

    class Remote(FunctionToolset):
        async def __aenter__(self):
            fail_once()
            return self

    options = {"toolsets": [Remote()]} if where == "toolset" else {"instructions": fail_once}
    ticket = queue_up(one_app, **options)
    assert (ticket.agent.work(), due(one_app)) == ([], [])
    time_comes(one_app)
    assert texts(ticket.agent.work()) == ["re: First", "re: Second"]
