"""What facts, an old attachment and all the options together add to a turn."""

import itertools
import random
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from statistics import median
from typing import Any

from pydantic_ai import BinaryContent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

from benchmarks import BrokenRun, workload
from benchmarks.contenders import API_KEY
from benchmarks.database import Database
from benchmarks.lab import Lab
from benchmarks.report import Report, Table, figure
from sa_agent import Recall, Usage, acts_as_agent, tool
from sa_agent.testing import use_model

FACTS = 1000
PDF_BYTES = 2_000_000
BLOCK = 5

agent = partial(acts_as_agent, instructions=workload.INSTRUCTIONS, window=workload.WINDOW)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Customer(Base):
    __tablename__ = "customers"
    credit: Mapped[Decimal] = mapped_column(default=1000)
    orders: Mapped[list["Order"]] = relationship()


class Order(Base):
    __tablename__ = "orders"
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))


class Support:
    status: Mapped[str] = mapped_column(default="open")
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))

    @tool
    def order_status(self, order_id: int) -> str:
        """Look up an order."""
        return workload.order_status(order_id)


@agent(history="table")
class Plain(Support, Base):
    __tablename__ = "plain"


@agent(history="column")
class InColumn(Support, Base):
    __tablename__ = "in_column"


@agent(history="table", facts=True)
class OwnFacts(Support, Base):
    __tablename__ = "own_facts"


@agent(history="table", facts=True, owner="customer_id")
class OwnersFacts(Support, Base):
    __tablename__ = "owners_facts"


def _charge(row: Any, usage: Usage) -> None:
    row.customer.credit = Customer.credit - usage.cost


@agent(
    history="table",
    owner="customer_id",
    facts=True,
    recall=Recall(),
    sees=["status"],
    reads={"customer.orders": ["id"]},
    audit=True,
    queue=True,
    budget=lambda row: row.customer.credit,
    on_usage=_charge,
    encryption_keys=[secrets.token_bytes(32)],
)
class Everything(Support, Base):
    __tablename__ = "everything"
    customer: Mapped[Customer] = relationship()

    @tool(when=lambda self: self.status == "open", confirm=True, preview=True)
    def close(self) -> None:
        """Close the ticket."""
        self.status = "closed"


def _remember(row: Any) -> None:
    for number in range(FACTS):
        row.agent.remember(f"fact {number}", workload.prose(str(number), 40))
    if len(row.agent.facts()) != FACTS:
        raise BrokenRun(f"{type(row).__name__} did not keep its facts.")


def _attach(row: Any) -> None:
    pdf = BinaryContent(random.Random(0).randbytes(PDF_BYTES), media_type="application/pdf")
    row.ask("Read this", attachments=[pdf])


@dataclass
class Subject:
    cls: Any
    prepare: Callable[[Any], None] | None = None
    wants_tool: bool = False
    id: int = 0
    times: list[float] = field(default_factory=list)


def pairs() -> dict[str, tuple[Subject, Subject]]:
    """What is measured, and what it is held against."""
    return {
        f"{FACTS:,} facts of its owner": (Subject(OwnersFacts, _remember), Subject(OwnersFacts)),
        f"{FACTS:,} facts of its own": (Subject(OwnFacts, _remember), Subject(OwnFacts)),
        "a 2 MB PDF before the window, in the column": (
            Subject(InColumn, _attach),
            Subject(InColumn),
        ),
        "every feature on": (Subject(Everything), Subject(Plain)),
        "every feature on, and a tool call": (
            Subject(Everything, wants_tool=True),
            Subject(Plain, wants_tool=True),
        ),
    }


class Bench:
    def __init__(self, database: Database) -> None:
        self.engine = create_engine(database.url)
        self._sessions = sessionmaker(self.engine)
        self._numbers = itertools.count(1)
        Base.metadata.create_all(self.engine)

    def seed(self, subject: Subject) -> None:
        subject.id = next(self._numbers)
        with self._sessions() as session:
            session.add(Customer(id=subject.id))
            session.commit()
            session.add(row := subject.cls(id=subject.id, customer_id=subject.id))
            session.commit()
            if subject.prepare:
                subject.prepare(row)
        for _ in range(workload.WINDOW // 2 + 1):
            self.turn(subject)

    def turn(self, subject: Subject) -> float:
        number = next(self._numbers)
        prompt = workload.prompt(subject.id, number, wants_tool=subject.wants_tool).text
        began = time.perf_counter()
        with self._sessions() as session:
            reply = session.get_one(subject.cls, subject.id).talk(prompt)
        seconds = time.perf_counter() - began
        added = reply.seq - reply.prompt_seq
        if (len(reply.text), added) != (workload.REPLY_LENGTH, 3 if subject.wants_tool else 1):
            raise BrokenRun(f"A turn of {subject.cls.__name__} did not go as it was scripted.")
        return seconds


def answered_by(model_url: str) -> AbstractContextManager[Any]:
    provider = OpenAIProvider(base_url=model_url, api_key=API_KEY)
    return use_model(Support, OpenAIChatModel(workload.MODEL, provider=provider))


def measure(lab: Lab) -> Report:
    database, compared, order = lab.new_database(), pairs(), random.Random(0)
    bench, subjects = Bench(database), [each for pair in compared.values() for each in pair]
    with answered_by(lab.model_url()):
        for subject in subjects:
            bench.seed(subject)
        database.run("ANALYZE")
        for _ in range(3 if lab.quick else 12):
            for pair in compared.values():
                for subject in order.sample(pair, 2):
                    subject.times += [bench.turn(subject) for _ in range(BLOCK)]
    bench.engine.dispose()

    def cells(measured: Subject, against: Subject) -> list[str]:
        own, base = median(measured.times), median(against.times)
        return [figure(own * 1000), figure(base * 1000), f"{own / base:.2f}"]

    rows = [[name, *cells(*pair)] for name, pair in compared.items()]
    return Report([Table("The median turn:", ["with", "ms", "without, ms", "ratio"], rows)])
