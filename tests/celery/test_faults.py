"""Jobs among tenants, other jobs, time limits and providers' errors, on real workers."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from sqlalchemy import create_engine, event, text
from sqlalchemy.orm import object_session, sessionmaker
from sqlalchemy.pool import NullPool

from sa_agent import AgentError, Cancelled, ConfigError, InputError, tool
from sa_agent.celery import AgentJobs
from sa_agent.testing import ScriptedModel, call
from tests.support.apps import new_database
from tests.support.queues import echo, prompts, rate_limited, refused, rows, until

from .conftest import new_celery


@pytest.fixture
def app(make_app):
    app = make_app("psycopg-table", poolclass=NullPool)
    app.model.default = echo
    return app


@pytest.fixture
def celery(redis_url):
    with new_celery(redis_url) as celery:
        yield celery


def jobs_for(app, celery, *replies, task=None, **options):
    app.ticket(*replies, **options)
    app.close_sessions()
    return AgentJobs(celery, app.Session, models=[app.Ticket], **task or {})


def enqueue(app, jobs, *prompts, sessions=None, **options):
    with (sessions or app.Session)() as session:
        ticket = session.get(app.Ticket, 1)
        sent = [jobs.enqueue(ticket, prompt, **options) for prompt in prompts]
        session.commit()
    return sent


@contextmanager
def acme(app):
    """A second schema, whose row has the same key."""
    app.sql("CREATE SCHEMA acme")
    engine = app.engine.execution_options(schema_translate_map={None: "acme"})
    try:
        app.Base.metadata.create_all(engine)
        with sessionmaker(engine).begin() as session:
            session.add(app.Ticket(id=1))
        yield engine
    finally:
        app.sql("DROP SCHEMA acme CASCADE")


@pytest.mark.parametrize("queue", [False, True])
def test_a_job_runs_in_its_own_tenants_schema(app, celery, start, queue):
    jobs = jobs_for(app, celery, queue=queue)
    app.model.default = lambda request: "ok" if request.results else call("pay", cents=1)
    on_connection, by_path = sessionmaker(app.engine), sessionmaker(app.engine)

    @event.listens_for(on_connection, "after_begin")
    def translate(session, transaction, connection):
        connection.execution_options(schema_translate_map={None: "acme"})

    @event.listens_for(by_path, "after_begin")
    def search(session, transaction, connection):
        connection.execute(text("SET LOCAL search_path = acme"))

    start(celery)
    with acme(app) as engine:
        for sessions in (sessionmaker(engine), on_connection, by_path, app.Session):
            assert enqueue(app, jobs, "Pay", sessions=sessions)[0].get(60)["text"] == "ok"
        assert (app.sql("SELECT balance FROM acme.tickets"), app.paid()) == ([(97,)], [1])
    assert len(app.texts()) == 4


def test_a_job_from_another_database_is_refused(app, celery, start, postgres_url):
    jobs = jobs_for(app, celery)
    start(celery)
    with new_database(postgres_url) as url:
        app.Base.metadata.create_all(engine := create_engine(url, poolclass=NullPool))
        with sessionmaker(engine).begin() as session:
            session.add(app.Ticket(id=1))
        [job] = enqueue(app, jobs, "Not yours", sessions=sessionmaker(engine))
    with pytest.raises(ConfigError, match=f"in the database {url.database}"):
        job.get(60)
    assert app.texts() == []


def test_the_sweep_finds_timers_in_each_tenant(app, celery, start, caplog):
    listed = [None, {None: "gone"}, {None: "acme"}]
    jobs = jobs_for(app, celery, queue=True, task={"tenants": lambda: listed})
    start(celery)
    with acme(app) as engine:
        for sessions in (app.Session, sessionmaker(engine)):
            with sessions() as session:
                session.get(app.Ticket, 1).agent.later("Follow up", after="2d")
        assert (jobs.sweep(), "gone" in caplog.text) == (0, True)
        for schema in ("public", "acme"):
            app.sql(f"UPDATE {schema}.tickets_agent_queue SET wake_at = now(), due_at = now()")
        assert jobs.sweep() == 2
        until(lambda: len(app.texts()) == len(app.sql("TABLE acme.tickets_agent_messages")) == 2)
        until(lambda: not app.sql("TABLE acme.tickets_agent_queue"))


@pytest.mark.parametrize("queue", [False, True])
def test_a_later_job_does_not_end_one_that_waits_for_its_retry(app, celery, start, queue):
    limited = ScriptedModel(call("pay", cents=5), rate_limited(1), default=echo)
    jobs = jobs_for(
        app, celery, queue=queue, model=FallbackModel(ScriptedModel(default=refused()), limited)
    )
    sent = enqueue(app, jobs, "First", "Second")
    start(celery, concurrency=1)
    assert [job.get(60)["text"] for job in sent] == ["re: First", "re: Second"]
    assert app.texts() == ["First", "", "paid 5", "re: First", "Second", "re: Second"]


@pytest.mark.parametrize("queue", [False, True])
def test_a_job_that_has_failed_for_good_is_not_taken_up_by_the_next(app, celery, start, queue):
    jobs = jobs_for(app, celery, ModelHTTPError(401, "m"), queue=queue)
    first, second = enqueue(app, jobs, "First", "Second")
    start(celery, concurrency=1)
    with pytest.raises(AgentError if queue else Exception, match="401"):
        first.get(60)
    assert (second.get(60)["text"], app.texts()) == (
        "re: Second",
        ["First", "Second", "re: Second"],
    )


@pytest.mark.parametrize("queue", [False, True])
def test_a_soft_time_limit_is_no_failure_of_the_tool(app, celery, start, queue, tmp_path):
    @tool
    def slow(self) -> str:
        self.pay(5)
        object_session(self).flush()
        if not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            time.sleep(60)
        return "done"

    task = {"soft_time_limit": 2}
    jobs = jobs_for(app, celery, members={"slow": slow}, queue=queue, task=task)
    app.model.default = lambda request: request.results[0] if request.results else call("slow")
    [job] = enqueue(app, jobs, "Go")
    start(celery)
    if not queue:
        with pytest.raises(SoftTimeLimitExceeded):
            job.get(60)
        assert (app.paid(), app.ids_where(app.Ticket.agent.unfinished)) == ([], [1])
        app.load().agent.resume()
    until(lambda: app.texts() == ["Go", "", "done", "done"])
    assert app.paid() == [5]


def test_with_a_queue_the_table_is_the_truth(app, celery, start):
    jobs = jobs_for(app, celery, queue=True)
    with app.fresh() as ticket:
        jobs.enqueue(ticket, "Rolled back")
        object_session(ticket).rollback()
        with pytest.raises(ConfigError, match="takes no after="):
            jobs.enqueue(ticket, "Not now", after="2d")
        for when in {"countdown": "2d"}, {"eta": "soon"}, {"countdown": 1, "eta": "2030-01-01"}:
            with pytest.raises(InputError, match=r"enqueue\(\) takes either eta="):
                jobs.enqueue(ticket, "Not now", **when)
    [removed] = enqueue(app, jobs, "Removed")
    enqueue(app, jobs, "Tomorrow", eta=datetime.now(UTC) + timedelta(days=1))
    with app.fresh() as ticket:
        assert prompts(ticket) == ["Removed", "Tomorrow"]
        ticket.agent.unqueue(ticket.agent.queued()[0].id)
        ticket.agent.later("Soon", after=0.5)
        ticket.agent.later("Now")
    start(celery)
    with pytest.raises(Cancelled, match="removed or cancelled"):
        removed.get(60)
    until(lambda: len(rows(app)) == 1)
    assert sorted(app.texts()[1::2]) == ["re: Now", "re: Soon"]


async def test_an_async_session_enqueues_with_its_commit(async_app, celery):
    app = async_app
    await app.aticket(queue=True)
    jobs = AgentJobs(celery, app.Session, models=[app.Ticket])
    async with app.AsyncSession(expire_on_commit=False) as session:
        ticket = await session.get(app.Ticket, 1)
        jobs.enqueue(ticket, "Kept")
        savepoint = await session.begin_nested()
        jobs.enqueue(ticket, "Dropped")
        await savepoint.rollback()
        await session.commit()
        assert [queued.prompt for queued in await ticket.agent.aio.queued()] == ["Kept"]


def test_eager_tasks_answer_at_the_commit(one_app, celery):
    celery.conf.task_always_eager = True
    jobs_for(one_app, celery, "One", rate_limited(900), queue=True)
    with one_app.Session.begin() as session:
        for prompt in "abc":
            session.get(one_app.Ticket, 1).agent.later(prompt)
    assert one_app.texts() == ["a", "One", "b"]


def test_the_tenant_is_the_one_at_the_call(app, celery, start):
    jobs = jobs_for(app, celery)
    start(celery, concurrency=1)
    with acme(app) as engine:
        with app.Session.begin() as session:
            for schema in ("acme", "public"):
                session.execute(text(f"SET LOCAL search_path = {schema}"))
                sent = [jobs.enqueue(session.get(app.Ticket, 1), f"For {schema}")]
        event.listen(
            app.Ticket, "after_update", lambda *on: sent.append(jobs.enqueue(on[2], "Flushed"))
        )
        with sessionmaker(engine).begin() as session:
            session.get(app.Ticket, 1).status = "shipped"
        assert [job.get(60)["text"] for job in sent] == ["re: For public", "re: Flushed"]
        asked = app.sql("SELECT text FROM acme.tickets_agent_messages WHERE role = 'user'")
    assert (asked, app.texts()[::2]) == ([("For acme",), ("Flushed",)], ["For public"])


def test_a_database_chosen_with_use_is_refused(make_app, celery, start, mariadb_url):
    jobs = jobs_for(app := make_app("pymysql-table", poolclass=NullPool), celery)
    start(celery)
    with new_database(mariadb_url) as url, app.Session.begin() as session:
        app.Base.metadata.create_all(create_engine(url, poolclass=NullPool))
        session.execute(text(f"USE {url.database}"))
        session.add(ticket := app.Ticket(id=1))
        job = jobs.enqueue(ticket, "Not yours")
    with pytest.raises(ConfigError, match=f"in the database {url.database}"):
        job.get(60)


@pytest.mark.parametrize("driver", ["psycopg", "pymysql"])
def test_a_soft_time_limit_in_mid_statement(make_app, celery, start, driver):
    @tool
    def slow(self) -> None:
        object_session(self).execute(text(f"SELECT {'pg_' * (driver == 'psycopg')}sleep(2)"))

    app, task = make_app(f"{driver}-table", poolclass=NullPool), {"soft_time_limit": 1}
    jobs = jobs_for(app, celery, call("slow"), members={"slow": slow}, task=task)
    [job] = enqueue(app, jobs, "Go")
    start(celery, concurrency=1)
    with pytest.raises(SoftTimeLimitExceeded):
        job.get(60)
    assert app.ids_where(app.Ticket.agent.unfinished) == [1]


def test_a_job_that_is_interrupted_while_it_helps_another_ends_neither(app, celery, start):
    limits = [SoftTimeLimitExceeded()]

    @tool
    def slow(self) -> None:
        if limits:
            raise limits.pop()

    replies = call("pay", cents=5), rate_limited(3), call("slow")
    jobs = jobs_for(app, celery, *replies, members={"slow": slow})
    sent = enqueue(app, jobs, "First", "Second")
    start(celery, concurrency=1)
    assert [job.get(60)["text"] for job in sent] == ["re: First", "re: Second"]
