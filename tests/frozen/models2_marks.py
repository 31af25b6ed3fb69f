"""The app that wrote the samples ``format2_marks``. Neither they nor this may change."""

from datetime import UTC, datetime, timedelta

from pydantic_ai.capabilities import Capability
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import Recall, ToolContext, acts_as_agent, tool


class Base(DeclarativeBase):
    pass


def outside(context):
    """Stands for another service. While the sample was written, it could stop the worker."""


def weather() -> str:
    return "sunny"


def embed(texts):
    if any("gibberish" in text for text in texts):
        raise ValueError("It cannot be embedded.")
    return [[float("nut" in text), 1.0] for text in texts]


class Columns:
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int | None]
    paid: Mapped[int] = mapped_column(default=0)
    reference: Mapped[str | None]
    until: Mapped[datetime | None]
    seen_at: Mapped[datetime] = mapped_column(default=datetime(2020, 1, 1))

    @tool
    def tip(self) -> str:
        self.paid += 1
        return "tipped"

    @tool
    def look(self) -> str:
        return "looked"

    @tool(confirm=True, expires="3650d")
    def refund(self, context: ToolContext, cents: int) -> str:
        outside(context)
        self.paid += cents
        return f"refunded by {context.approval.by}"

    @tool(confirm=True, expires="0.001s")
    def hurry(self) -> None:
        pass

    @tool(deferred=True)
    def check(self, context: ToolContext) -> None:
        outside(context)

    @tool(confirm=True, deferred=True)
    def wire(self, cents: int) -> None:
        self.paid += cents

    @tool(confirm=True, preview=True)
    def extend(self, context: ToolContext) -> str:
        self.seen_at = datetime.now(UTC)
        self.until = self.seen_at + timedelta(days=30)
        if not context.preview:
            self.reference = "R-1"
        return "extended"


SKY = Capability(id="sky", description="The sky", tools=[weather], defer_loading=True)
OPTIONS = {"audit": True, "facts": True, "capabilities": [SKY]}


@acts_as_agent(**OPTIONS)
class InColumn(Columns, Base):
    __tablename__ = "in_column"


@acts_as_agent(**OPTIONS, history="table", owner="customer_id", queue=True)
class InTable(Columns, Base):
    __tablename__ = "in_table"


@acts_as_agent(
    history="table", owner="customer_id", facts=True, recall=Recall(embed, k=0, chunk=40)
)
class Chat(Base):
    __tablename__ = "chats"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int]
