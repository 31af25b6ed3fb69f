"""The module that both the test and its Celery worker import."""

import os
import time
from pathlib import Path

from celery import Celery
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, object_session, sessionmaker
from sqlalchemy.pool import NullPool

from sa_agent import tool
from sa_agent.celery import AgentJobs
from sa_agent.testing import call

from .apps import StrictModel, declare


def build(database, broker, queue, folder):
    def answer(request):
        with open(Path(folder, "requests"), "a") as log:
            print(request.prompt, file=log)
        if request.prompt == "Follow up" and not request.results:
            return call("follow_up")
        if request.prompt != "Pay" or request.results:
            return f"Done: {request.prompt}"
        return [call("pay", cents=1), call("pay_slowly", cents=2)]

    @tool
    def pay_slowly(self, cents: int) -> str:
        result = self.pay(cents)
        object_session(self).flush()
        if not (marker := Path(folder, "pid")).exists():
            Path(folder, "draft").write_text(str(os.getpid()))
            Path(folder, "draft").rename(marker)
            time.sleep(600)
        return result

    @tool(confirm=True, preview=True)
    def follow_up(self) -> None:
        jobs.enqueue(self, "Any news?")

    base = type("Base", (DeclarativeBase,), {})
    options = {"model": StrictModel(default=answer), "lease": 1}
    ticket, refund = declare(
        base, "table", {"pay_slowly": pay_slowly, "follow_up": follow_up}, **options
    )
    sessions = sessionmaker(create_engine(database, poolclass=NullPool))
    app = Celery(broker=broker, backend=broker, set_as_current=False)
    app.conf.update(task_default_queue=queue, worker_lost_wait=0.5)
    jobs = AgentJobs(app, sessions, models=[ticket])
    return app, jobs, sessions, ticket, refund


if "CELERY_TEST_APP" in os.environ:
    app, *_ = build(*os.environ["CELERY_TEST_APP"].split("|"))
