"""Two server processes, one of which may die, and Celery."""

import os

import pytest

from sa_agent.celery import AgentJobs
from sa_agent.testing import call
from tests.celery.conftest import new_celery
from tests.support.queues import gated_model, until
from tests.support.workers import context, expire_lease, prepared, read

from .bodies import prompt

pytestmark = pytest.mark.one_kind


def test_a_reply_is_rejoined_and_stopped_from_the_other_process(sync_app, kind, serve_apart):
    gate, never = context.Event(), context.Event()
    model = gated_model(["One", gate, " two"], ["Three", never])
    app = prepared(sync_app, model=model, queue=True)
    writer, other = serve_apart(app, kind), serve_apart(app, kind, work=False)
    writer.tab().start("send", "Count").sees("One").start("leave")
    tab = other.tab().load().start("rejoin").sees("One")
    gate.set()
    other.check_reload(tab.settle(), ["> Count", "One two"])

    tab.start("send", "On").sees("Three")
    other.stop()
    writer.check_reload(tab.settle(), ["> Count", "One two", "> On", "Three"])


def test_the_other_process_finishes_the_turn_of_one_that_was_killed(sync_app, kind, serve_apart):
    reached, is_first = context.Event(), True

    def hang_in_the_first(request):
        if is_first:
            reached.set()
            context.Event().wait()
        return "Refunded"

    app = prepared(sync_app, call("refund", cents=5), hang_in_the_first, queue=True)
    first = serve_apart(app, kind)
    tab = first.tab("staff").send("Refund me")
    tab.start("decide", [{"id": tab.approvals[0], "approved": True}])
    assert reached.wait(60)
    is_first = False
    app.model.replies.popleft()
    second = serve_apart(app, kind)
    first.process.kill()
    first.process.join()
    tab = second.tab().load().start("rejoin")
    until(
        lambda: read(app, lambda: app.sql("SELECT followed_until FROM tickets_agent_queue"))[0][0]
    )
    expire_lease(app)
    second.check_reload(tab.settle(), ["> Refund me", "refund(cents=5) -> paid 5", "Refunded"])
    assert app.paid() == [5]


def test_a_prompt_is_stored_before_the_response_starts(app, serve):
    app.ticket(queue=True)
    site = serve(app, "ai7", work=False)
    with site.http.stream("POST", "/", json=prompt("ai7")) as response:
        assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"
        assert [queued.prompt for queued in app.load().agent.queued()] == ["Hi"]
    assert app.model.requests == []


def test_timers_are_answered_with_no_request_and_a_stream_holds_no_connection(app, serve):
    gate = context.Event()
    ticket = app.ticket(model=gated_model(["Timer"], ["One", gate]), queue=True)
    site = serve(app, "ai7", pool={"pool_size": 1, "max_overflow": 0})
    ticket.agent.later("Later", after=0.05)
    until(lambda: app.texts() == ["Later", "Timer"])
    tabs = [site.tab().start("send", "Hi").sees("One")]
    tabs += [site.tab().start("rejoin").sees("One") for _ in range(2)]
    gate.set()
    assert {tab.settle().error for tab in tabs} == {None}


def test_a_shutdown_leaves_a_hung_turn_for_the_next_process(app, serve, stack):
    app.ticket(model=gated_model(["Half", context.Event()], ["Whole"]), queue=True)
    serve(app, "ai7").tab().start("send", "Hi").sees("Half")
    stack.close()
    assert [reply.text for reply in app.load().agent.work()] == ["Whole"]
    assert app.texts() == ["Hi", "Whole"]


def test_connections_that_a_restart_has_closed_cost_no_request(make_app, serve):
    app = make_app("psycopg-table")
    app.ticket(queue=True)
    site = serve(app, "ai7", work=False)
    assert site.shown() == []
    app.close_sessions()
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    app.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    app.engine.dispose()
    assert site.shown() == []


def test_with_celery_a_worker_takes_every_turn(make_app, serve, start, redis_url):
    web, replies = os.getpid(), [call("refund", cents=5), "Refunded", "Paid back"]

    def in_a_worker(request):
        assert os.getpid() != web
        return replies.pop(0)

    app = prepared(make_app("psycopg-table"), *[in_a_worker] * 3, queue=True)
    celery = new_celery(redis_url)
    AgentJobs(celery, app.Session, models=[app.Ticket])
    start(celery, concurrency=1)
    site = serve(app, "ai7")
    tab = site.tab("staff").send("Refund me").approve().regenerate()
    site.check_reload(tab, ["> Refund me", "refund(cents=5) -> paid 5", "Paid back"])
    assert app.model.requests == []
