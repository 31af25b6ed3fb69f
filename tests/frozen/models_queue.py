"""The app that wrote the sample with a queue. Neither it nor this may change."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import acts_as_agent


class Base(DeclarativeBase):
    pass


@acts_as_agent(queue=True)
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
