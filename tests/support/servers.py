"""Fixtures for real servers: the one the environment names, or else a throwaway one.

A server from the environment is shared by all xdist workers, so each test makes a database, or
picks keys, of its own. A server that cannot be had fails the test and says how to install it.
"""

from collections.abc import Iterator

import pytest
from sqlalchemy import Engine, event, make_url

from scripts import servers
from scripts.programs import LLAMA, MARIADB, MYSQL, POSTGRES, REDIS


@event.listens_for(Engine, "do_connect")
def _without_tls(dialect, record, arguments, options):
    """These two would read all the machine's certificates for each connection, and TLS would
    hide each COMMIT from the proxy."""
    if dialect.driver == "pymysql":
        options["ssl_disabled"] = True
    elif dialect.driver == "pg8000":
        options["ssl_context"] = False


def _with_driver(url: str, driver: str) -> str:
    return make_url(url).set(drivername=driver).render_as_string(hide_password=False)


@pytest.fixture(scope="session")
def postgres_url() -> Iterator[str]:
    if url := POSTGRES.running_url:
        yield _with_driver(url, "postgresql+psycopg")
    else:
        with servers.postgres() as cluster:
            yield cluster.url


@pytest.fixture(scope="session")
def pgbouncer_url(postgres_url: str) -> Iterator[str]:
    """The pooler keeps its connections open, so drop databases `WITH (FORCE)`."""
    with servers.pgbouncer(postgres_url) as url:
        yield url


@pytest.fixture
def private_postgres() -> Iterator[servers.Postgres]:
    """A cluster that this test alone uses, and so may crash."""
    with servers.postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def mariadb_url() -> Iterator[str]:
    if url := MARIADB.running_url:
        yield _with_driver(url, "mysql+pymysql")
    else:
        with servers.mariadb() as url:
            yield url


@pytest.fixture(scope="session")
def mysql8_url() -> Iterator[str]:
    """For tests with "mysql8" in a parameter, which run only in the full matrix."""
    if url := MYSQL.running_url:
        yield _with_driver(url, "mysql+pymysql")
    else:
        with servers.mysql() as url:
            yield url


@pytest.fixture(scope="session")
def redis_url() -> Iterator[str]:
    if url := REDIS.running_url:
        yield url
    else:
        with servers.redis() as url:
            yield url


@pytest.fixture(scope="session")
def llama_url() -> Iterator[str]:
    if url := LLAMA.running_url:
        yield url
    else:
        # Its threads wait for each other by spinning, which crawls when tests fill the cores.
        with servers.llama(threads=1) as url:
            yield url
