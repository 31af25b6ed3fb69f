"""Queueing a prompt, finding what is due, workers, and following a reply."""

import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import Any

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Mapped, mapped_column, sessionmaker

from benchmarks import BrokenRun, workload
from benchmarks.contenders import API_KEY
from benchmarks.lab import Lab
from benchmarks.queue_app import CHUNKS_A_SECOND, Base, Ticket
from benchmarks.report import Report, Table, figure
from sa_agent import AgentConfig, AgentMixin
from sa_agent.orm.queries import longest_due
from scripts import ROOT

QUEUE = "queued_tickets_agent_queue"
DUE_ROWS = 10
_LOGGED = re.compile(r"^(\w+) .*?LOG:  (?:statement|execute [^:]*): (\w+)", re.MULTILINE)


class Chat(AgentMixin, Base):
    """The turn that the other parts measure."""

    __tablename__ = "chats"
    __agent__ = AgentConfig(history="table", window=workload.WINDOW)
    id: Mapped[int] = mapped_column(primary_key=True)


class Site:
    def __init__(self, lab: Lab, tickets: int, stack: ExitStack) -> None:
        self.lab, self.database = lab, lab.new_database()
        engine = create_engine(self.database.url)
        stack.callback(engine.dispose)
        Base.metadata.create_all(engine)
        self.sessions = sessionmaker(engine)
        self.database.run(
            f"INSERT INTO queued_tickets (id) SELECT generate_series(1, {tickets})",
            "INSERT INTO chats (id) VALUES (1)",
        )

    def later(self, id: int, prompt: str, **options: Any) -> None:
        with self.sessions() as session:
            session.get_one(Ticket, id).agent.later(prompt, **options)

    def all(self, query: Any) -> list[Any]:
        with self.sessions() as session:
            return list(session.scalars(query))

    def wait_until_empty(self) -> None:
        with self.sessions() as session:
            while session.scalar(select(Base.metadata.tables[QUEUE]).limit(1)) is not None:
                time.sleep(0.05)

    @contextmanager
    def workers(self, count: int) -> Iterator[None]:
        command = [sys.executable, "-m", "sa_agent.cli", "work", "benchmarks.queue_app:Ticket"]
        command += ["--url", f"{self.database.url}?application_name=worker"]
        pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with ExitStack() as stack:
            for _ in range(count):
                worker = stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
                stack.callback(worker.terminate)
                if worker.stderr is None or b"Working on" not in worker.stderr.readline():
                    raise BrokenRun("A worker did not start.")
            yield

    def logged(self, work: Callable[[], object]) -> list[str]:
        """The first word of each statement that the server got from workers during ``work``."""
        self.lab.server.configure(log_statement="all", log_line_prefix="%a ")
        before = len(self.lab.cluster.log())
        work()
        said = self.lab.cluster.log()[before:]
        self.lab.server.configure(log_statement="none")
        return [verb for name, verb in _LOGGED.findall(said) if name == "worker"]


def measure(lab: Lab) -> Report:
    with ExitStack() as stack:
        site = partial(Site, lab, stack=stack)
        rows = [
            *_queueing(site(100)),
            *_finding(site),
            *_following(site(1)),
            *_scaling(site(40)),
        ]
    return Report([Table("With a queue:", ["", "measured", "against", "ratio"], rows)])


def _medians(cases: Mapping[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """In ms, after ten rounds that warm up."""
    times, order = defaultdict(list), random.Random(0)
    for _ in range(rounds + 10):
        for name in order.sample(list(cases), len(cases)):
            began = time.perf_counter()
            cases[name]()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: median(each[10:]) for name, each in times.items()}


def _compared(what: str, ours: float, other: float, unit: str) -> list[str]:
    return [what, f"{figure(ours)} {unit}", f"{figure(other)} {unit}", f"{ours / other:.2f}"]


def _queueing(site: Site) -> Iterator[list[str]]:
    provider = OpenAIProvider(base_url=site.lab.model_url(), api_key=API_KEY)
    model, prompt, order = (
        OpenAIChatModel(workload.MODEL, provider=provider),
        "x" * 200,
        random.Random(0),
    )

    def turn() -> None:
        with site.sessions() as session:
            session.get_one(Chat, 1).ask(prompt, model=model)

    def later(*, keyed: bool) -> None:
        site.later(order.randint(1, 100), prompt, key=str(order.random()) if keyed else None)

    rounds = 20 if site.lab.quick else 300
    cases = {"turn": turn, "": partial(later, keyed=False), "key=": partial(later, keyed=True)}
    times = _medians(cases, rounds)
    if site.database.value(f"SELECT count(*) FROM {QUEUE}") != 2 * (rounds + 10):
        raise BrokenRun("later() did not store every prompt.")
    for name in ("", "key="):
        yield _compared(f"`later({name})`, against a turn", times[name], times["turn"], "ms")


def _finding(new_site: Callable[[int], Site]) -> Iterator[list[str]]:
    sites = [new_site(200)]
    many = 20_000 if sites[0].lab.quick else 1_000_000
    sites.append(new_site(many // 5))
    for site in sites:
        site.later(1, "x" * 200, after="2d")
        site.database.run(
            f"INSERT INTO {QUEUE} (parent_id, id, status, wake_at, due_at, created_at, attempts, "
            "content) SELECT t.id, md5(n::text), status, at, at, created_at, 0, content "
            f"FROM {QUEUE}, queued_tickets AS t, generate_series(1, 5) AS n, "
            "LATERAL (SELECT due_at + (t.id * 5 + n) * interval '1 s' AS at) AS later",
        )
        for id in range(1, DUE_ROWS + 1):
            site.later(id, "0")
        site.database.run("VACUUM ANALYZE")
    queries = {
        "`Ticket.agent.due`": select(Ticket.id).where(Ticket.agent.due),
        "a worker's search": longest_due(Ticket, DUE_ROWS),
    }
    for name, query in queries.items():
        if any(len(site.all(query)) != DUE_ROWS for site in sites):
            raise BrokenRun(f"{name} did not find the due rows.")
        small, large = map(
            _medians({s: partial(s.all, query) for s in sites}, 300).__getitem__, sites
        )
        yield _compared(f"{name} among {many:,} timers, against 1,000", large, small, "ms")


def _following(site: Site) -> Iterator[list[str]]:
    seconds = 3 if site.lab.quick else 20

    def reply(length: float) -> None:
        site.later(1, str(length))
        site.wait_until_empty()

    def writes(length: float) -> int:
        verbs = site.logged(partial(reply, length))
        return sum(verb in ("INSERT", "UPDATE", "DELETE") for verb in verbs)

    with site.workers(1):
        reply(0)
        idle = len(site.logged(partial(time.sleep, seconds))) / seconds
        short, long = writes(0), writes(seconds)
        lags = [lag for joins in (0, 2) for lag in _lags(site, seconds, joins)]
    if not (idle and short and len(lags) > seconds * CHUNKS_A_SECOND):
        raise BrokenRun("The statements or the chunks were not seen.")
    yield ["statements of an idle worker, each second", figure(idle), "", ""]
    yield [f"writes of a {seconds} s reply, against an instant one", str(long), str(short), ""]
    yield ["a follower is behind, median", f"{figure(median(lags))} ms", "", ""]
    yield ["a follower is behind, at most", f"{figure(max(lags))} ms", "", ""]


def _lags(site: Site, seconds: float, joins_after: float) -> Iterator[float]:
    """For each chunk, the ms from when it was sent, or the follower joined, to when it came."""
    with site.sessions() as session:
        agent = session.get_one(Ticket, 1).agent
        after = agent.messages(limit=1)[0].seq
        agent.later(str(seconds))
        time.sleep(joins_after)
        joined = time.time()
        for event in agent.follow(after=after):
            now, chunks = time.time(), event.text.split() if event.type == "text" else []
            yield from (1000 * (now - max(float(sent), joined)) for sent in chunks)


def _scaling(site: Site) -> Iterator[list[str]]:
    each, rates = 1 if site.lab.quick else 4, {}
    for count in (1, 2):
        with site.workers(count):
            site.database.run("TRUNCATE queued_tickets_agent_messages")
            with site.sessions.begin() as session:
                for ticket in [*session.scalars(select(Ticket))] * each:
                    ticket.agent.later("1")
            began = time.perf_counter()
            site.wait_until_empty()
            rates[count] = 40 * each / (time.perf_counter() - began)
        if site.database.value("SELECT count(*) FROM queued_tickets_agent_messages") != 80 * each:
            raise BrokenRun("The workers did not answer each prompt once.")
    yield _compared("two workers on a 1 s model, against one", rates[2], rates[1], "turns/s")
