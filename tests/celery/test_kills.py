"""The web process, a worker and the broker die at each step, and no committed prompt is lost."""

import itertools
import os
import signal
import threading
from contextlib import suppress

import pytest
import redis
from celery import signals
from sqlalchemy import select
from sqlalchemy.pool import NullPool

from sa_agent.celery import AgentJobs
from sa_agent.testing import call
from scripts.daemon import HOST, Daemon
from scripts.programs import REDIS
from tests.support.queues import rows, until

from .conftest import Process, new_celery

#: A worker's steps: just before and after each of a turn's six commits, and its two requests.
STEPS = 14


class Broker:
    """A Redis of its own, which keeps nothing on disk, so that a kill loses every message."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._pid_file = daemon.directory / "pid"
        self.url = f"redis://{HOST}:{daemon.port}/0"
        self.restart()

    def restart(self):
        daemon = self._daemon
        daemon.stop()
        options = ["--bind", HOST, "--port", str(daemon.port), "--save", ""]
        daemon.start([REDIS.require(), *options], ready=self._answers)
        (daemon.directory / "draft").rename(self._pid_file)

    def _answers(self):
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return (self._daemon.directory / "draft").write_text(str(client.info()["process_id"]))
        return False

    def kill(self):
        with suppress(OSError, ValueError):  # it is down already
            pid = int(self._pid_file.read_text())
            self._pid_file.unlink()
            os.kill(pid, signal.SIGKILL)

    def revive(self):
        if not self._pid_file.exists():
            self.restart()


class Site:
    def __init__(self, app, broker, folder):
        self.app, self.broker, self.folder = app, broker, folder
        #: Called at each step, in the process that takes it.
        self.step = lambda: None
        app.ticket(queue=True, lease=1)
        app.close_sessions()
        app.model.default = self._answer
        self.celery = new_celery(broker.url)
        self.jobs = AgentJobs(self.celery, app.Session, models=[app.Ticket], sweep_every=0.3)
        commit = app.engine.dialect.do_commit

        def do_commit(connection):
            self.step()
            commit(connection)
            self.step()

        app.engine.dialect.do_commit = do_commit

    def _answer(self, request):
        self.step()
        return (
            f"re: {request.prompt}" if request.results else call("pay", cents=int(request.prompt))
        )

    def add_tickets(self, ids):
        with self.app.Session.begin() as session:
            session.add_all(self.app.Ticket(id=id) for id in ids)

    def send(self, id, cents):
        """A request, whose own write commits with the prompt. Half use each way in."""
        with self.app.Session.begin() as session:
            ticket = session.get(self.app.Ticket, id)
            ticket.customer_id = (ticket.customer_id or 0) + cents
            if cents == 2:
                self.jobs.enqueue(ticket, str(cents), ignore_result=True)
            else:
                ticket.agent.later(str(cents))

    def send_from_a_process(self, *requests, step=lambda: None):
        def run():
            self.step = step
            for request in requests:
                self.send(*request)

        return Process(run).wait()

    def check_answered(self, *mortals):
        """A ticket's ``customer_id`` is the sum of the prompts whose requests were committed."""
        app = self.app

        def is_empty():
            for mortal in mortals:
                mortal.revive()
            return not rows(app)

        until(is_empty, 240)
        with app.Session() as session:
            tickets = session.scalars(select(app.Ticket).order_by(app.Ticket.id)).all()
            for ticket in tickets:
                sent = [cents for cents in (1, 2, 4) if cents & (ticket.customer_id or 0)]
                turns = [text for n in sent for text in (str(n), "", f"paid {n}", f"re: {n}")]
                assert [message.text for message in ticket.agent.messages()] == turns
                paid = sorted(refund.cents for refund in ticket.refunds)
                assert (paid, ticket.balance) == (sent, 100 - sum(sent))
            return [ticket.customer_id for ticket in tickets[1:]]


@pytest.fixture
def site(make_app, tmp_path):
    with Daemon("redis", stop_signal=signal.SIGKILL) as daemon:
        yield Site(make_app("psycopg-table", poolclass=NullPool), Broker(daemon), tmp_path)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def at_step(number, act):
    steps = itertools.count()
    return lambda: act() if next(steps) == number else None


def test_the_web_process_or_the_broker_dies_while_a_prompt_is_sent(site, start):
    worker, beat = start(site.celery), start(site.celery, "beat")
    cases = list(itertools.product([die, site.broker.kill], (1, 2), (0, 1)))
    site.add_tickets(range(10, 10 + len(cases)))
    for id, (act, cents, step) in enumerate(cases, 10):
        assert site.send_from_a_process((id, cents), step=at_step(step, act)) == (act is die)
        site.broker.revive()
        site.send_from_a_process((id, 4))
    assert site.check_answered(worker, beat) == [4, 5, 4, 6, 5, 5, 6, 6]


@pytest.mark.parametrize("victim", ["the pool's process", "the whole worker", "the broker"])
def test_a_worker_or_the_broker_dies_at_each_step_of_a_turn(site, start, victim):
    kill = {
        "the pool's process": die,
        "the whole worker": lambda: os.killpg(0, signal.SIGKILL),
        "the broker": site.broker.kill,
    }[victim]

    def plan(kwargs, **_):
        """Ticket 10 has its one kill at the first step of a task, 11 at the second, and so on."""
        [id], lock = kwargs.get("identity", [0]), threading.Lock()

        def kill_once():
            with lock, suppress(FileExistsError):
                (site.folder / f"killed {id}").touch(exist_ok=False)
                kill()

        site.step = at_step(id - 10, kill_once)

    site.add_tickets(ids := range(10, 10 + STEPS))
    site.send_from_a_process(*itertools.product(ids, (1, 2, 4)))
    signals.task_prerun.connect(plan)
    try:
        workers = [start(site.celery), start(site.celery), start(site.celery, "beat")]
        assert site.check_answered(site.broker, *workers) == [7] * STEPS
    finally:
        signals.task_prerun.disconnect(plan)
    assert len(list(site.folder.glob("killed *"))) == STEPS
