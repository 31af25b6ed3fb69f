"""What a turn costs the database, as the server counts it, whatever the library or driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.database import Database
from benchmarks.lab import Lab
from benchmarks.worker import Worker
from benchmarks.workload import PROMPT_LENGTH, REPLY_LENGTH, WINDOW

_CALLS = """
    SELECT coalesce(sum(calls) FILTER (WHERE query !~* '^(begin|commit|rollback)'), 0),
           coalesce(sum(calls), 0)
    FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname <> current_database()
"""


@dataclass(frozen=True)
class Footprint:
    """Means for one turn."""

    statements: float
    #: The same with BEGIN, COMMIT and ROLLBACK.
    commands: float
    wal_bytes: float
    disk_to_text: float


def install_counter(lab: Lab) -> None:
    """This restarts the server, so it comes before any contender connects."""
    lab.server.configure(shared_preload_libraries="pg_stat_statements")
    lab.cluster.restart()
    lab.server.run("CREATE EXTENSION pg_stat_statements")


@contextmanager
def counting(lab: Lab) -> Iterator[None]:
    # Vacuuming one contender's tables would count as the next one's WAL.
    lab.server.configure(autovacuum="off")
    yield
    lab.server.configure(**{"autovacuum": "on", "pg_stat_statements.track": "none"})


def reset(lab: Lab) -> None:
    lab.server.run("SELECT pg_stat_statements_reset()")


def counted(lab: Lab) -> tuple[int, int]:
    """The statements since `reset`: without BEGIN, COMMIT and ROLLBACK, and with them."""
    [(statements, commands)] = lab.server.run(_CALLS)
    return int(statements), int(commands)


def measure(lab: Lab, database: Database, referee: Worker, turns: int) -> Footprint:
    """Over real turns of one conversation, after those that fill its window."""
    conversation = referee.call("seed", 0)
    referee.call("time_turns", conversation, WINDOW // 2)
    disk = database.live_bytes()
    reset(lab)
    wal = lab.server.wal_position()
    referee.call("time_turns", conversation, turns)
    wal = lab.server.wal_position() - wal
    statements, commands = counted(lab)
    disk = database.live_bytes() - disk
    text = turns * (PROMPT_LENGTH + REPLY_LENGTH)
    return Footprint(statements / turns, commands / turns, wal / turns, disk / text)
