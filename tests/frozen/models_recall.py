"""The app that wrote ``recall.sqlite``, with the first rules for terms. Neither may change."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import Recall, acts_as_agent


def declare(**options):
    class Base(DeclarativeBase):
        pass

    @acts_as_agent(history="table", owner="customer_id", recall=Recall(k=0, **options))
    class Chat(Base):
        __tablename__ = "chats"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int]

    return Chat
