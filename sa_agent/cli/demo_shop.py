"""The second half of ``sa-agent demo``: an agent that knows its row."""

from __future__ import annotations

import inspect
import json
from textwrap import indent
from typing import Any

from sqlalchemy import ForeignKey, create_engine, pool
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from .. import acts_as_agent, tool
from ..testing import Request, ScriptedModel, call


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
    cents: Mapped[int]
    refunded: Mapped[int] = mapped_column(default=0)


@acts_as_agent(sees=["name"], reads={"orders": ["id", "cents"]}, audit=True)
class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    orders: Mapped[list[Order]] = relationship()

    @tool(confirm=True, preview=True)
    def refund(self, order_id: int, cents: int) -> str:
        [order] = [order for order in self.orders if order.id == order_id]
        order.refunded += cents
        return f"Refunded {cents} cents."


class Shop:
    def __init__(self) -> None:
        engine = create_engine("sqlite://", poolclass=pool.StaticPool)
        Base.metadata.create_all(engine)
        self._session, self._model = Session(engine), ScriptedModel(default=_answer)
        orders = [Order(id=7, cents=2400), Order(id=8, cents=1250)]
        self._customer: Any = Customer(name="Ana", orders=orders)
        other = Customer(name="Bo", orders=[Order(id=9, cents=9900)])
        self._session.add_all([self._customer, other])
        self._session.commit()

    def introduce(self) -> None:
        _say(inspect.getsource(Customer).rstrip())
        _say("\nAna has two orders, and Bo has one. From here on a stand-in plays the model.")

    def read(self) -> None:
        for prompt in ("Who am I?", "What have I spent?"):
            _say(f'>>> ana.talk("{prompt}")')
            reply = self._customer.talk(prompt, model=self._model)
            for made in reply.tool_calls:
                _say(f"(calls {made.name} {json.dumps(made.args)})")
            _say(reply.text)

    def refund(self) -> None:
        agent, prompt = self._customer.agent, "Refund 500 cents of order 7"
        _say(f'>>> ana.talk("{prompt}").pending[0].changes')
        [shown] = self._customer.talk(prompt, model=self._model).pending
        _say(*shown.changes)
        _say("Meanwhile a colleague refunds 100, so approving writes nothing, and asks again:")
        self._session.get_one(Order, 7).refunded += 100
        self._session.commit()
        _say(">>> ana.agent.approve(id).pending[0].changes")
        [again] = agent.approve(shown.id, model=self._model).pending
        _say(*again.changes)
        _say(">>> ana.agent.approve(new_id)", agent.approve(again.id, model=self._model))
        _say(">>> ana.agent.changes()", *agent.changes())

    def close(self) -> None:
        self._session.close()


def _say(*lines: object) -> None:
    for line in lines:
        print(indent(str(line), "   "))


def _answer(request: Request) -> Any:
    match request.results:
        case [{"count": count, "sum": {"cents": cents}}]:
            return f"You have spent ${cents / 100:.2f}, on {count} orders."
        case [result]:
            return result
    if request.prompt.startswith("Who"):
        return f"You are {json.loads(request.texts[-2].splitlines()[1])['name']}."
    if request.prompt.startswith("What"):
        return call("read_orders", sum=["cents"])
    return call("refund", order_id=7, cents=500)
