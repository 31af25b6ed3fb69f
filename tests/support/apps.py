"""A small app on each database, driver and kind of history.

A test that takes ``app`` runs on all of them. It is written in sync style: on an async driver it
runs inside SQLAlchemy's greenlet, where sa_agent takes its async path. ``sync_app`` is for tests
with threads or processes, ``async_app`` for ``async def`` tests, and ``one_app`` for behaviour
that the database has no part in.

The ``pymysql`` and ``aiomysql`` kinds are on MariaDB. The ``mysql8`` kinds are the same drivers on
MySQL.
"""

import asyncio
import json
import uuid
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import ForeignKey, String, create_engine, make_url, select, text
from sqlalchemy.ext.asyncio import AsyncAttrs, async_sessionmaker, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    mapped_column,
    relationship,
    sessionmaker,
)
from sqlalchemy.util import greenlet_spawn

from sa_agent import acts_as_agent, tool
from sa_agent.testing import ScriptedModel

from .validity import check_request

SYNC = [
    f"{driver}-{history}"
    for driver in ("sqlite", "psycopg", "psycopg2", "pymysql", "mysql8")
    for history in ("column", "table")
]
ASYNC = [
    "aiosqlite-column",
    "psycopg_async-column",
    "asyncpg-table",
    "aiomysql-table",
    "mysql8_async-column",
]
PG8000 = "pg8000-column"
DIALECTS = {
    "sqlite": "sqlite",
    "aiosqlite": "sqlite+aiosqlite",
    "psycopg": "postgresql+psycopg",
    "psycopg_async": "postgresql+psycopg_async",
    "psycopg2": "postgresql+psycopg2",
    "pg8000": "postgresql+pg8000",
    "asyncpg": "postgresql+asyncpg",
    "pymysql": "mysql+pymysql",
    "aiomysql": "mysql+aiomysql",
    "mysql8": "mysql+pymysql",
    "mysql8_async": "mysql+aiomysql",
}


def server_of(driver):
    """How the names of its ``_url`` and ``_database`` fixtures begin. None for SQLite."""
    if driver.startswith("mysql8"):
        return "mysql8"
    return {"postgresql": "postgres", "mysql": "mariadb"}.get(DIALECTS[driver].partition("+")[0])


class StrictModel(ScriptedModel):
    """Fails on a request that a provider would refuse."""

    async def _respond(self, messages, info):
        check_request(messages)
        return await super()._respond(messages, info)


def declare(base, history, members=None, **options):
    """The models of the app: a ticket with a balance, and the refunds paid from it."""

    class Refund(base):
        __tablename__ = "refunds"
        id: Mapped[int] = mapped_column(primary_key=True)
        ticket_id: Mapped[int] = mapped_column(ForeignKey("tickets.id"))
        cents: Mapped[int]

    class Behaviour:
        @tool
        def close(self) -> str:
            """Close this ticket."""
            self.status = "closed"
            return "closed"

        @tool
        def pay(self, cents: int) -> str:
            """Pay a small amount."""
            self.balance -= cents
            self.refunds.append(Refund(cents=cents))
            return f"paid {cents}"

        @tool(confirm=True)
        def refund(self, cents: int) -> str:
            """Refund a large amount."""
            return self.pay(cents)

    @acts_as_agent(**{"history": history, **options})
    class Ticket(type("Members", (Behaviour,), members or {}), base):
        __tablename__ = "tickets"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int | None]
        status: Mapped[str] = mapped_column(String(20), default="open")
        balance: Mapped[int] = mapped_column(default=100)
        refunds: Mapped[list[Refund]] = relationship(cascade="all, delete-orphan")

    return Ticket, Refund


class App:
    def __init__(self, url, history, **engine_options):
        self.url = url
        self.history = history
        self.runner = asyncio.Runner()
        self.is_async = make_url(url).get_dialect().is_async
        if self.is_async:
            self.async_engine = create_async_engine(url, **engine_options)
            self.AsyncSession = async_sessionmaker(self.async_engine)
            self.engine = self.async_engine.sync_engine
        else:
            self.engine = create_engine(url, **engine_options)
        self.dialect = self.engine.dialect.name
        self.Session = sessionmaker(self.engine)
        self.Base = type("Base", (AsyncAttrs, DeclarativeBase), {})
        self.model = StrictModel(default="ok")
        self._sessions = []

    def run(self, function):
        return self.runner.run(greenlet_spawn(function)) if self.is_async else function()

    def script(self, *replies):
        self.model.replies.extend(replies)

    @property
    def sent(self):
        """The texts of the latest request."""
        return self.model.requests[-1].texts

    def ticket(self, *replies, members=None, **options):
        """Declare the models, script the replies, and return ticket 1 in a new session."""
        options = {"model": self.model, **options}
        self.Ticket, self.Refund = declare(
            self.Base, members=members, **{"history": self.history, **options}
        )
        self.Base.metadata.create_all(self.engine)
        self.script(*replies)
        return self.another(id=1)

    async def aticket(self, *replies, **options):
        await greenlet_spawn(lambda: (self.ticket(*replies, **options), self.close_sessions()))

    def another(self, id, **values):
        with self.Session.begin() as session:
            session.add(self.Ticket(id=id, **values))
        return self.load(id)

    def load(self, id=1):
        """The ticket as a new request would have it."""
        self._sessions.append(session := self.Session())
        return session.get(self.Ticket, id)

    @contextmanager
    def fresh(self, id=1):
        with self.Session() as session:
            yield session.get(self.Ticket, id)

    def texts(self, id=1):
        with self.fresh(id) as ticket:
            return [message.text for message in ticket.agent.messages()]

    def all(self, statement):
        with self.Session() as session:
            return session.scalars(statement).all()

    def format(self):
        """That of ticket 1's document."""
        return json.loads(self.stored()[0][0])["sa_agent"]

    def paid(self):
        return self.all(select(self.Refund.cents).order_by(self.Refund.id))

    def ids_where(self, condition):
        return self.all(select(self.Ticket.id).where(condition).order_by(self.Ticket.id))

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    def stored(self):
        """Everything in the agent's columns and table."""
        cast = "CHAR" if self.dialect == "mysql" else "TEXT"
        columns = f"CAST(data AS {cast}), data_revision, data_lease"
        rows = self.sql(f"SELECT {columns} FROM tickets ORDER BY id")
        if self.history == "table":
            rows += self.sql("SELECT * FROM tickets_agent_messages ORDER BY parent_id, seq")
        return [tuple(row) for row in rows]

    def close_sessions(self):
        while self._sessions:
            session = self._sessions.pop()
            session.rollback()
            session.close()

    def close(self):
        def tear_down():
            self.close_sessions()
            self.Base.metadata.drop_all(self.engine)
            self.engine.dispose()

        self.run(tear_down)
        self.runner.close()


@contextmanager
def new_database(server_url):
    name = f"test_{uuid.uuid4().hex[:12]}"
    engine = create_engine(server_url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name}"))
    try:
        yield make_url(server_url).set(database=name)
    finally:
        force = " WITH (FORCE)" if engine.dialect.name == "postgresql" else ""
        with engine.connect() as connection:
            connection.execute(text(f"DROP DATABASE {name}{force}"))
        engine.dispose()


@pytest.fixture(scope="session")
def postgres_database(postgres_url):
    with new_database(postgres_url) as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_database(mariadb_url):
    with new_database(mariadb_url) as url:
        yield url


@pytest.fixture(scope="session")
def mysql8_database(mysql8_url):
    with new_database(mysql8_url) as url:
        yield url


@pytest.fixture
def make_app(request, tmp_path):
    """``make_app("psycopg-table", pool_size=5)``"""
    apps = []

    def make(name, **engine_options):
        driver, history = name.split("-")
        if server := server_of(driver):
            url = request.getfixturevalue(f"{server}_database")
        else:
            url = make_url(f"sqlite:///{tmp_path / 'app.db'}")
        url = url.set(drivername=DIALECTS[driver]).render_as_string(hide_password=False)
        apps.append(App(url, history, **engine_options))
        return apps[-1]

    yield make
    for app in reversed(apps):
        app.close()


def _fixture(name, kinds):
    @pytest.fixture(name=name, params=kinds)
    def fixture(request, make_app):
        return make_app(request.param)

    return fixture


_app = _fixture("app", SYNC + ASYNC)
_sync_app = _fixture("sync_app", SYNC)
_async_app = _fixture("async_app", ASYNC)
_table_app = _fixture("table_app", [kind for kind in SYNC + ASYNC if kind.endswith("table")])
_server_app = _fixture("server_app", [k for k in SYNC + ASYNC if "sqlite" not in k] + [PG8000])
_one_app = _fixture("one_app", ["sqlite-column"])


@pytest.fixture
def pgbouncer_app(pgbouncer_url, postgres_database):
    url = make_url(pgbouncer_url).set(database=postgres_database.database)
    with closing(App(url, "table", connect_args={"prepare_threshold": None})) as app:
        yield app
