"""The app that wrote the samples of format 2. Neither they nor these models may change."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import acts_as_agent, tool


class Base(DeclarativeBase):
    pass


class Columns:
    id: Mapped[int] = mapped_column(primary_key=True)
    refunded: Mapped[int] = mapped_column(default=0)

    @tool
    def tip(self) -> str:
        self.refunded += 1
        return "tipped"

    @tool(confirm=True, expires="3650d", unique_by=["order_id"])
    def refund(self, order_id: int, cents: int) -> str:
        self.refunded += cents
        return f"refunded for {self.agent.actor}"

    @tool(deferred=True)
    def check(self) -> None:
        pass


@acts_as_agent
class InColumn(Columns, Base):
    __tablename__ = "in_column"


@acts_as_agent(history="table")
class InTable(Columns, Base):
    __tablename__ = "in_table"
