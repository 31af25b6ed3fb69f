"""The app that wrote the sample with an audit and a preview. Neither it nor these may change."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from sa_agent import acts_as_agent, tool


class Base(DeclarativeBase):
    pass


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    ticket_id: Mapped[int] = mapped_column(ForeignKey("tickets.id"))
    cents: Mapped[int]


@acts_as_agent(history="table", audit=True, mask=["pin"])
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    pin: Mapped[int] = mapped_column(default=0)
    refunds: Mapped[list[Refund]] = relationship()

    @tool(confirm=True, preview=True)
    def refund(self, cents: int) -> None:
        self.pin += 1
        self.refunds.append(Refund(cents=cents))
