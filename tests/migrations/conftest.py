import itertools
import sqlite3
from contextlib import ExitStack

import pytest
from sqlalchemy import Engine, make_url

from scripts.servers import HOST
from tests.support.apps import new_database

from .project import Database, Project, listening

DIALECTS = ("sqlite", "postgres", "mariadb")
AUTHORS = [pytest.param("postgres", marks=pytest.mark.core), "sqlite", "mariadb", "mysql8"]


@pytest.fixture
def make_database(request, tmp_path):
    """``make_database("postgres")``. SQLite's foreign keys are on, as a careful app has them."""
    numbers = itertools.count()

    def enforce_foreign_keys(connection):
        raw = connection.connection.dbapi_connection
        if isinstance(raw, sqlite3.Connection):
            raw.execute("PRAGMA foreign_keys = ON")
            raw.execute("PRAGMA synchronous = OFF")

    def make(dialect):
        if dialect == "sqlite":
            url = make_url(f"sqlite:///{tmp_path / f'{next(numbers)}.db'}")
        elif dialect == "psycopg2":
            url = stack.enter_context(new_database(request.getfixturevalue("postgres_url")))
            url = url.set(drivername="postgresql+psycopg2")
        else:
            url = stack.enter_context(new_database(request.getfixturevalue(f"{dialect}_url")))
        if url.get_driver_name() == "pymysql" and url.host == HOST:
            # Alembic connects anew for each command, and loading certificates is most of that.
            url = url.update_query_dict({"ssl_disabled": "true"})
        database = Database(url.render_as_string(hide_password=False))
        stack.callback(database.engine.dispose)
        return database

    with ExitStack() as stack:
        stack.enter_context(listening("engine_connect", enforce_foreign_keys, Engine))
        yield make


@pytest.fixture(params=[*DIALECTS, "psycopg2", "mysql8"])
def database(request, make_database):
    return make_database(request.param)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
