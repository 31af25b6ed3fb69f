"""Real workers, side by side and under ``kill -9``."""

import itertools
import os
import signal

import pytest

from sa_agent import Busy
from sa_agent.testing import call
from tests.support.queues import due, echo, prompts, rows, texts
from tests.support.workers import Worker, die_at, expire_lease, prepared, read


def pays_then_answers(request):
    return echo(request) if request.results else call("pay", cents=int(request.prompt))


@pytest.mark.one_kind
@pytest.mark.parametrize("server", ["sqlite", "psycopg", "pymysql"])
def test_killed_at_each_commit(make_app, server):
    app = prepared(make_app(f"{server}-{'column' if server == 'psycopg' else 'table'}"), queue=True)
    app.model.default = pays_then_answers
    asked = []

    def work(point, ticket):
        die_at(app, point)
        return len(ticket.agent.work(limit=1))

    for point in itertools.count():
        asked.append(prompt := str(point + 1))
        read(app, lambda: app.load().agent.later(prompt))
        outcome = Worker(app, lambda ticket: work(point, ticket)).result()  # noqa: B023
        assert (prompt in app.texts()) != (prompt in prompts(app.load()))
        expire_lease(app)
        assert due(app) == ([] if f"re: {prompt}" in app.texts() else [1])
        read(app, lambda: app.load().agent.work())
        if outcome != "killed":
            break
    assert (outcome, point >= 8, rows(app), app.paid()) == (1, True, [], [*map(int, asked)])
    assert app.texts() == [text for n in asked for text in (n, "", f"paid {n}", f"re: {n}")]


def test_a_refund_that_was_approved_before_a_crash_is_paid(sync_app):
    app = prepared(sync_app, call("refund", cents=30), queue=True)
    [approval] = read(app, lambda: app.load().talk("Refund").pending)

    def approve(ticket):
        die_at(app, 3 if app.dialect == "mysql" else 1)  # which first ends its snapshot
        ticket.agent.approve(approval.id)

    assert Worker(app, approve).result() == "killed"
    assert (app.paid(), app.load().agent.pending(), due(app)) == ([], [], [])
    expire_lease(app)
    assert (due(app), texts(app.load().agent.work()), app.paid()) == ([1], ["ok"], [30])


def test_a_prompt_that_kills_its_workers_is_given_up(one_app, limits):
    limits(attempts=2)
    app = prepared(one_app, queue=True)
    app.model.default = lambda r: (
        "ok" if r.prompt == "Fine" else os.kill(os.getpid(), signal.SIGKILL)
    )
    read(app, lambda: [app.load().agent.later(prompt) for prompt in ("Poison", "Fine")])
    outcomes = []
    for _ in range(3):
        outcomes.append(Worker(app, lambda ticket: texts(ticket.agent.work())).result())
        read(app, lambda: expire_lease(app))
    assert outcomes == ["killed", "killed", ["ok"]]
    assert "worker stopped" in app.load().agent.queued("failed")[0].error


def check_senders_and_workers(app):
    prepared(app, queue=True)
    app.model.default = echo

    def send_and_work(name, ticket):
        answered = []
        for number in range(8):
            ticket.agent.later(f"{name} {number}")
            try:
                answered += texts(ticket.agent.work(limit=1, wait=0))
            except Busy:
                continue
        return answered + texts(ticket.agent.work())

    workers = [Worker(app, lambda ticket, n=name: send_and_work(n, ticket)) for name in "abcd"]
    answered = [text for worker in workers for text in worker.result()]
    stored = read(app, app.texts)
    assert stored[1::2] == [f"re: {prompt}" for prompt in stored[::2]]
    assert sorted(answered) == sorted(stored[1::2])
    for name in "abcd":
        assert [p for p in stored[::2] if p[0] == name] == [f"{name} {n}" for n in range(8)]
    followed = read(app, lambda: [event.type for event in app.load().agent.follow()])
    assert followed == ["text", "done"] * 32


def test_four_processes_send_and_work_at_once(sync_app):
    check_senders_and_workers(sync_app)


def test_through_pgbouncer(pgbouncer_app):
    check_senders_and_workers(pgbouncer_app)
