"""Throwaway servers on free loopback ports, each a context manager.

They skip disk flushes unless asked to be `durable`, which leaves every setting that bears on
speed at the server's default, as a benchmark needs.
"""

import http.client
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from scripts import model_file
from scripts.commands import Command
from scripts.daemon import HOST, Daemon
from scripts.programs import LLAMA, MARIADB, MYSQL, PGBOUNCER, POSTGRES, REDIS

LOCAL_MODEL = "smollm2"


@dataclass(frozen=True)
class Postgres:
    """A cluster whose `url` connects as a superuser."""

    url: str
    _daemon: Daemon
    _command: Command

    def start(self) -> None:
        self._daemon.start(self._command, ready="ready to accept connections")

    def log(self) -> str:
        return self._daemon.output()

    def crash(self) -> None:
        """Stop in immediate mode: connections drop, and the next start replays the WAL."""
        self._daemon.stop()

    def restart(self) -> None:
        """Crash, and return once the cluster accepts connections again on the same port."""
        self.crash()
        self.start()


@contextmanager
def postgres(*, durable: bool = False) -> Iterator[Postgres]:
    program = POSTGRES.require().resolve()
    with Daemon("postgres", drop_root=True, stop_signal=signal.SIGQUIT) as daemon:
        data = daemon.directory / "data"
        locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", f"--locale={locale}"]
        daemon.prepare([program.with_name("initdb"), "--no-sync", *options, data])
        settings = [
            f"listen_addresses={HOST}",
            f"port={daemon.port}",
            "unix_socket_directories=",
            "lc_messages=C",
            "max_connections=300",
        ]
        if not durable:
            # synchronous_commit stays on: without it a crash would lose committed transactions.
            settings += ["fsync=off", "full_page_writes=off", "jit=off"]
        cluster = Postgres(
            f"postgresql+psycopg://postgres@{HOST}:{daemon.port}/postgres",
            daemon,
            [program, "-D", data, *(f"--{setting}" for setting in settings)],
        )
        cluster.start()
        yield cluster


@contextmanager
def pgbouncer(postgres_url: str) -> Iterator[str]:
    """A transaction-mode pooler that passes every database name on to `postgres_url`'s server."""
    program = PGBOUNCER.require()
    target = urlsplit(postgres_url)
    with Daemon("pgbouncer", drop_root=True, stop_signal=signal.SIGKILL) as daemon:
        login = (
            unquote(part or "").replace('"', '""') for part in (target.username, target.password)
        )
        users = daemon.write("users.txt", '"{}" "{}"\n'.format(*login))
        lines = [
            "[databases]",
            f"* = host={target.hostname or HOST} port={target.port or 5432}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {daemon.port}",
            "unix_socket_dir =",
            f"auth_type = {'plain' if target.password else 'trust'}",
            f"auth_file = {users}",
            "pool_mode = transaction",
            "max_client_conn = 500",
        ]
        config = daemon.write("pgbouncer.ini", "\n".join(lines) + "\n")
        daemon.start([program, config], ready="process up")
        credentials, at, _ = target.netloc.rpartition("@")
        yield f"{target.scheme}://{credentials}{at}{HOST}:{daemon.port}{target.path}"


@contextmanager
def mariadb(*, durable: bool = False) -> Iterator[str]:
    """The character set and packet size stay as built, since users' servers have them so."""
    program = MARIADB.require()
    installer = shutil.which("mariadb-install-db", path=program.parent) or "mariadb-install-db"
    with Daemon("mariadb", drop_root=True, stop_signal=signal.SIGKILL) as daemon:
        options = ["--no-defaults", f"--datadir={daemon.directory / 'data'}"]
        if not durable:
            options += [
                "--innodb-flush-log-at-trx-commit=0",
                "--innodb-doublewrite=0",
                "--innodb-file-per-table=0",
                "--innodb-log-file-size=32M",
                "--debug-no-sync",
            ]
        accounts = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        daemon.prepare([installer, *options, *accounts, "--skip-name-resolve"])
        first_statement = daemon.write("init.sql", "CREATE DATABASE test;\n")
        options += [
            f"--bind-address={HOST}",
            f"--port={daemon.port}",
            f"--socket={daemon.directory / 'socket'}",
            f"--init-file={first_statement}",
            "--skip-name-resolve",
            "--max-connections=300",
        ]
        daemon.start([program, *options], ready="ready for connections")
        yield f"mysql+pymysql://root@{HOST}:{daemon.port}/test"


@contextmanager
def mysql() -> Iterator[str]:
    """MySQL 8. Its collation, packet size and sort buffer stay as built, as users have them."""
    program = MYSQL.require()
    with Daemon("mysql", drop_root=True, stop_signal=signal.SIGKILL) as daemon:
        options = [
            "--no-defaults",
            f"--datadir={daemon.directory / 'data'}",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--innodb-doublewrite=0",
            "--innodb-file-per-table=0",
            "--skip-log-bin",
        ]
        daemon.prepare([program, *options, "--initialize-insecure"])
        first_statement = daemon.write("init.sql", "CREATE DATABASE test;\n")
        options += [
            f"--bind-address={HOST}",
            f"--port={daemon.port}",
            f"--socket={daemon.directory / 'socket'}",
            f"--init-file={first_statement}",
            "--skip-mysqlx",
            "--skip-performance-schema",
            "--max-connections=300",
        ]
        daemon.start([program, *options], ready="ready for connections")
        yield f"mysql+pymysql://root@{HOST}:{daemon.port}/test"


@contextmanager
def redis(*, durable: bool = False) -> Iterator[str]:
    program = REDIS.require()
    with Daemon("redis", stop_signal=signal.SIGKILL) as daemon:
        options = ["--bind", HOST, "--port", str(daemon.port)]
        if not durable:
            options += ["--save", ""]
        daemon.start([program, *options], ready="Ready to accept connections")
        yield f"redis://{HOST}:{daemon.port}/0"


@contextmanager
def llama(*, python: Path = Path(sys.executable), threads: int | None = None) -> Iterator[str]:
    """The OpenAI-compatible base URL of SmolLM2. `python` converts the model if none is cached."""
    program = LLAMA.require()
    model = model_file.ensure(python)
    with Daemon("llama-server", stop_signal=signal.SIGKILL) as daemon:
        options = ["--host", HOST, "--port", str(daemon.port), "--alias", LOCAL_MODEL]
        # So small a model is only coherent when greedy, and may never stop by itself.
        options += ["--temp", "0", "--n-predict", "256", "--ctx-size", "4096", "--parallel", "1"]
        if threads:
            options += ["--threads", str(threads)]
        daemon.start([program, "--model", model, *options], ready=lambda: _healthy(daemon.port))
        yield f"http://{HOST}:{daemon.port}/v1"


def _healthy(port: int) -> bool:
    with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
