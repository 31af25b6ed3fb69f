"""A user's program, which mypy (see test_typing.py) and pyright must both accept."""

from typing import assert_type

from pydantic import BaseModel
from pydantic_ai import NativeOutput
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import Agent, AgentConfig, AgentMixin, Change, Message, Reply, acts_as_agent, tool


class Base(DeclarativeBase): ...


class Triage(BaseModel):
    team: str


class Ticket(AgentMixin, Base):
    __tablename__ = "tickets"
    __agent__ = AgentConfig(
        model="openai:any",
        instructions=lambda row: "Help.",
        encryption_keys=lambda row: [row.key, "clear"],
    )
    id: Mapped[int] = mapped_column(primary_key=True)

    @tool(confirm=True)
    def refund(self, cents: int) -> str:
        return "paid"


class Sorter(AgentMixin, Base):
    __tablename__ = "sorters"
    __agent__ = AgentConfig(model="openai:any", schema=Triage)
    id: Mapped[int] = mapped_column(primary_key=True)


@acts_as_agent(model="openai:any")
class Plain(Base):
    __tablename__ = "plain"
    id: Mapped[int] = mapped_column(primary_key=True)


async def use(ticket: Ticket, sorter: Sorter) -> None:
    assert_type(ticket.ask("hi", key="k"), str)
    assert_type(ticket.ask("hi", schema=Triage), Triage)
    assert_type(ticket.ask("hi", schema=list[int]), list[int])
    assert_type(ticket.ask("hi", schema=NativeOutput(Triage)), Triage)
    assert_type(await ticket.atalk("hi", schema=Triage), Reply[Triage])
    assert_type(sorter.ask("hi"), Triage)
    assert_type(await sorter.aask("hi"), Triage)
    assert_type(Agent(model="openai:any").ask("hi"), str)
    assert_type(Agent(schema=Triage).ask("hi"), Triage)
    assert_type(ticket.agent.messages(limit=3), list[Message])
    assert_type(await ticket.agent.aio.messages(), list[Message])
    assert_type(await ticket.agent.aio.changes(), list[Change])
    assert_type(ticket.agent.pending()[0].changes, list[Change])
    assert_type(ticket.agent.regenerate().seq, int | None)
    assert_type((await ticket.agent.aio.resolve("id", {"score": 1})).text, str)
    assert_type(next(ticket.agent.stream_edit(1, "hi", actor=7)).seq, int | None)
    ticket.agent.stream_approve("id", args=5)  # type: ignore[arg-type]
    assert_type(await ticket.agent.aio.rekey(decrypt=True), bool)
    assert_type(ticket.refund(1), str)
    assert_type(Plain().id, int)
    select(Ticket).where(Ticket.agent.awaiting_approval)
    ticket.agent.rewind("one")  # type: ignore[arg-type]
