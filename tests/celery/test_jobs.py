"""Turns on real Celery workers, with a real Redis as the broker."""

import os
import signal
import subprocess
import sys
import time
import uuid
from types import SimpleNamespace

import pytest
import redis
from sqlalchemy import select

from sa_agent import ConfigError, InputError, UncommittedTurnWarning
from tests.support.apps import new_database
from tests.support.celery_app import build


@pytest.fixture
def site(postgres_url, redis_url, tmp_path):
    with new_database(postgres_url) as database:
        settings = [database.render_as_string(False), redis_url, uuid.uuid4().hex, str(tmp_path)]
        app, jobs, sessions, ticket, refund = build(*settings)
        with sessions.begin() as session:
            ticket.metadata.create_all(session.connection())
        with redis.Redis.from_url(redis_url) as broker, app:
            yield SimpleNamespace(
                app=app,
                jobs=jobs,
                Session=sessions,
                Ticket=ticket,
                Refund=refund,
                settings=settings,
                queued=lambda: broker.llen(settings[2]),
            )


@pytest.fixture
def worker(site):
    command = "-m celery -A tests.support.celery_app worker -c 2 --without-mingle --without-gossip"
    environment = os.environ | {"CELERY_TEST_APP": "|".join(site.settings), "C_FORCE_ROOT": "1"}
    process = subprocess.Popen([sys.executable, *command.split()], env=environment, process_group=0)
    yield
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_a_job_is_sent_only_by_the_callers_commit(site):
    with site.Session() as session:
        session.add(ticket := site.Ticket(id=1))
        site.jobs.enqueue(ticket, "kept")
        with session.begin_nested():
            site.jobs.enqueue(ticket, "kept too")
        savepoint = session.begin_nested()
        site.jobs.enqueue(ticket, "dropped")
        savepoint.rollback()
        assert site.queued() == 0
        session.commit()
        assert site.queued() == 2

        site.jobs.enqueue(ticket, "dropped")
        session.rollback()
        session.commit()
        site.jobs.enqueue(ticket, "forgotten")
        with pytest.warns(UncommittedTurnWarning, match="The job for Ticket 1"):
            session.close()
        with pytest.raises(ConfigError, match="Refund is not one of"):
            site.jobs.enqueue(site.Refund(), "hi")
        with pytest.raises(InputError, match="'approval' is sa_agent's own"):
            site.jobs.enqueue(session.get(site.Ticket, 1), "hi", metadata={"approval": 1})
    assert site.queued() == 2


def test_a_job_outlives_its_worker_and_runs_once(site, worker, tmp_path):
    with site.Session.begin() as session:
        session.add(ticket := site.Ticket(id=1))
        job = site.jobs.enqueue(ticket, "Pay", key="order 7")
    deadline = time.monotonic() + 90
    while not (tmp_path / "pid").exists():
        assert time.monotonic() < deadline, "the worker never reached the tool"
        time.sleep(0.05)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert job.get(90) == {"text": "Done: Pay", "pending": []}

    with site.Session.begin() as session:
        again = site.jobs.enqueue(session.get(site.Ticket, 1), "Pay", key="order 7")
    assert again.get(90) == job.get()
    assert (tmp_path / "requests").read_text().split() == ["Pay", "Pay"]
    with site.Session() as session:
        assert session.scalars(select(site.Refund.cents).order_by("id")).all() == [1, 2]

    with site.Session.begin() as session:
        job = site.jobs.enqueue(session.get(site.Ticket, 1), "Hi", actor=7, metadata={"by": "mail"})
    job.get(90)
    with site.Session() as session:
        prompt = session.get(site.Ticket, 1).agent.messages()[-2]
        assert (prompt.actor, prompt.metadata) == (7, {"by": "mail"})

    forged = {"model": "Refund", "identity": [1], "prompt": "hi", "key": "k"}
    with pytest.raises(ConfigError, match="'Refund' is not one of"):
        site.app.send_task("sa_agent.turn", kwargs=forged).get(90)


def test_a_preview_sends_no_job(site):
    with site.Session() as session:
        session.add(ticket := site.Ticket(id=1))
        session.commit()
        [approval] = ticket.talk("Follow up").pending
        session.commit()
        assert site.queued() == 0
        ticket.agent.approve(approval.id)
        assert site.queued() == 1
