"""The app that wrote the encrypted sample. Neither it nor this may change."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import Recall, acts_as_agent, tool

KEYS = [bytes(range(32, 64)), bytes(range(32))]


class Base(DeclarativeBase):
    pass


@acts_as_agent(
    encryption_keys=KEYS, history="table", recall=Recall(), owner="customer", facts=True, queue=True
)
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]

    @tool(confirm=True)
    def refund(self, cents: int) -> str:
        """Refund the customer."""
        return f"paid {cents}"


@acts_as_agent(encryption_keys=KEYS)
class Chat(Base):
    __tablename__ = "chats"
    tenant: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[int] = mapped_column(primary_key=True)
