"""The tables. `Ticket.__agent__` is all there is to storing conversations, approvals and facts."""

import os

from pydantic_ai import ToolFailed
from sqlalchemy import ForeignKey
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from sa_agent import AgentConfig, AgentMixin, tool

from .stand_in import StandIn

MODEL_VARIABLE = "SUPPORT_DESK_MODEL"
STAND_IN = StandIn()


def dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}"


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    orders: Mapped[list["Order"]] = relationship(lazy="selectin", order_by="Order.id")
    tickets: Mapped[list["Ticket"]] = relationship(back_populates="customer", order_by="Ticket.id")

    def order(self, order_id: int) -> "Order | None":
        return next((order for order in self.orders if order.id == order_id), None)


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"), index=True)
    item: Mapped[str]
    paid_cents: Mapped[int]
    refunded_cents: Mapped[int] = mapped_column(default=0)

    @hybrid_property
    def refundable_cents(self) -> int:
        return self.paid_cents - self.refunded_cents


class Ticket(AgentMixin, Base):
    __tablename__ = "tickets"
    __agent__ = AgentConfig(
        model=lambda ticket: os.environ.get(MODEL_VARIABLE) or STAND_IN,
        instructions=(
            "You work at a shop's support desk, and are talking to the ticket's customer. "
            "Be brief, and write plain text. Look an order up before you refund it. "
            "Never ask again for a refund that is waiting or paid. "
            "Remember what will matter in this customer's later tickets."
        ),
        sees=["subject", "customer.name"],
        reads={"customer.orders": ["id", "item", "paid_cents", "refundable_cents"]},
        audit=True,
        commit="strict",
        queue=True,
        lease=10,  # seconds, after which a turn that a crash has left is taken up
        history="table",
        window=40,
        owner="customer_id",
        facts=True,
    )
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"), index=True)
    subject: Mapped[str]
    customer: Mapped[Customer] = relationship(back_populates="tickets", lazy="selectin")

    # While one refund of an order waits, the model's asking again files no second.
    @tool(confirm=True, preview=True, unique_by=["order_id"])
    def refund(self, order_id: int, cents: int, reason: str) -> str:
        """Refund all or part of one of this customer's orders."""
        order, session = self.customer.order(order_id), Session.object_session(self)
        if order is None or session is None:
            raise ToolFailed(f"This customer has no order {order_id}.")
        # Another of the customer's tickets may be refunding the same order.
        session.refresh(order, with_for_update=True)
        if not 0 < cents <= order.refundable_cents:
            left = dollars(order.refundable_cents)
            raise ToolFailed(f"Order {order_id} has {left} left to refund.")
        order.refunded_cents += cents
        return f"Refunded {dollars(cents)} for order {order_id}."
