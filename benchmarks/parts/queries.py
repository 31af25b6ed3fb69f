"""Queries and statistics on a million messages, and how much of the table each has to read."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from sqlalchemy import Engine, create_engine
from sqlalchemy.orm import Session

from benchmarks import BrokenRun, archive, plans
from benchmarks.archive import HISTORY, LONG_TICKET, NEEDLE, SPAN, Ticket
from benchmarks.lab import Lab
from benchmarks.report import Report, Table, figure

OWNER = 7
SHORT_TICKET = 50


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable[[Session], Sequence[Any]]
    #: Plain SQL for how many results there must be, and how many messages they depend on.
    results: str
    needs: str


def _count(condition: str = "true", of: str = "*") -> str:
    return f"SELECT count({of}) FROM {HISTORY} WHERE {condition}"


def _since(period: str) -> str:
    return f"created_at >= now() - interval '{period}'"


def _spelled(method: str, arguments: dict[str, Any]) -> str:
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items()).replace("'", '"')
    return f"`{method}({given})`"


def _on_row(ticket: int, results: str, needs: str | None = None, **filters: Any) -> Case:
    row = "long" if ticket == LONG_TICKET else "short"
    return Case(
        _spelled(f"{row}.agent.messages", filters),
        lambda session: session.get_one(Ticket, ticket).agent.messages(**filters),
        results,
        needs or results,
    )


def _on_class(method: str, results: str, needs: str | None = None, **arguments: Any) -> Case:
    return Case(
        _spelled(f"Ticket.agent.{method}", arguments),
        lambda session: session.execute(getattr(Ticket.agent, method)(**arguments)).all(),
        results,
        needs or results,
    )


def cases() -> list[Case]:
    long, day, week = f"parent_id = {LONG_TICKET}", _since("1 day"), _since("7 days")
    owned = f"parent_id IN (SELECT id FROM tickets WHERE customer_id = {OWNER})"
    dates = "DISTINCT date_trunc('day', created_at, 'UTC')"
    tickets = "DISTINCT parent_id"
    return [
        _on_row(SHORT_TICKET, _count(f"parent_id = {SHORT_TICKET}")),
        _on_row(LONG_TICKET, "SELECT 20", limit=20),
        _on_row(LONG_TICKET, "SELECT 20", "SELECT 1020", roles=["user"], limit=20, offset=1000),
        _on_row(LONG_TICKET, _count(f"{long} AND {day}"), _count(day), since="1d"),
        _on_row(LONG_TICKET, "SELECT 1", _count(long), contains=NEEDLE),
        _on_class("messages", "SELECT 50", limit=50),
        _on_class("messages", _count(_since("1 hour")), since="1h"),
        _on_class("messages", _count(owned), owner=OWNER),
        _on_class("messages", "SELECT 50", _count(owned), owner=OWNER, limit=50),
        _on_class("messages", "SELECT 1", _count(), contains=NEEDLE),
        _on_class("recent", "SELECT 10", _count(of=tickets)),
        _on_class("recent", "SELECT 10", _count(day), since="1d"),
        _on_class("recent", _count(owned, tickets), owner=OWNER),
        _on_class("stats", _count(owned, dates), _count(owned), by="day", owner=OWNER),
        _on_class("stats", _count(day, tickets), _count(day), by="agent", since="1d"),
        _on_class("stats", _count(week, dates), _count(week), by="day", since="7d"),
        _on_class("stats", f"SELECT 1 + ({_count(of='DISTINCT model')})", _count(), by="model"),
        _on_class("stats", _count(of=dates), _count(), by="day"),
    ]


def measure(lab: Lab) -> Report:
    messages = 100_000 if lab.quick else 1_000_000
    database = lab.new_database()
    engine = create_engine(database.url)
    archive.fill(engine, messages)
    database.run("VACUUM ANALYZE", "CHECKPOINT")
    rows = []
    for case in cases():
        # Periods end at the present, so messages leave them meanwhile.
        most = database.value(case.results)
        needs = database.value(case.needs)
        call = partial(_results, engine, case)
        found, seconds = _timed(call)
        if not 0 < database.value(case.results) <= found <= most:
            raise BrokenRun(f"{case.name} gave {found} results, and plain SQL {most}.")
        reading = plans.explain(engine, HISTORY, call)
        rows.append(
            [
                case.name,
                figure(seconds * 1000),
                f"{found:,}",
                f"{reading.rows:,}",
                f"{needs:,}",
                reading.method,
            ]
        )
    engine.dispose()
    tickets, owners = database.run("SELECT count(*), count(DISTINCT customer_id) FROM tickets")[0]
    table = Table(
        f"{messages:,} messages over {SPAN.days} days, in {tickets:,} tickets of {owners:,} "
        "owners; `long` holds a tenth:",
        ["", "ms", "results", "read", "needed", "plan"],
        rows,
    )
    return Report([table])


def _results(engine: Engine, case: Case) -> int:
    with Session(engine) as session:
        return len(case.call(session))


def _timed(call: Callable[[], int]) -> tuple[int, float]:
    """A quick query runs often enough for the driver to prepare it, which can change its plan."""
    found = call()
    times: list[float] = []
    while len(times) < 3 or (len(times) < 25 and sum(times) < 1):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return found, median(times)
