"""A shop with each kind of relationship and column, and two customers in different tenants."""

import enum
import uuid
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

from sqlalchemy import JSON, Column, ForeignKey, Numeric, String, Table, Text, func
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, WriteOnlyMapped, mapped_column, object_session, relationship

from sa_agent import ToolContext, acts_as_agent, tool
from sa_agent.testing import call

REFERENCE = uuid.UUID(int=1)


class State(enum.Enum):
    PAID = "paid"
    SENT = "sent"


def declare(base, members, **options):
    order_tags = Table(
        "order_tags",
        base.metadata,
        Column("order_id", ForeignKey("orders.id")),
        Column("tag_id", ForeignKey("tags.id")),
    )

    class Owned:
        id: Mapped[int] = mapped_column(primary_key=True)
        tenant: Mapped[int] = mapped_column(default=1)

    class Tag(Owned, base):
        __tablename__ = "tags"
        name: Mapped[str] = mapped_column(String(20))
        weight: Mapped[int] = mapped_column(default=1)

    class Line(base):
        __tablename__ = "lines_"
        order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"), primary_key=True)
        number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
        cents: Mapped[int]

    class Order(Owned, base):
        __tablename__ = "orders"
        customer_id: Mapped[int | None] = mapped_column(ForeignKey("customers.id"), index=True)
        total: Mapped[Decimal] = mapped_column(Numeric(10, 2), default=0, doc="In dollars")
        refunded: Mapped[int] = mapped_column(default=0)
        state: Mapped[State] = mapped_column(default=State.PAID)
        placed_at: Mapped[datetime | None]
        due: Mapped[date | None]
        reference: Mapped[uuid.UUID | None]
        note: Mapped[str | None] = mapped_column(Text)
        gift: Mapped[bool] = mapped_column(default=False)
        extra: Mapped[dict | None] = mapped_column(JSON(none_as_null=True))
        margin: Mapped[int] = mapped_column(default=4242)
        tags: Mapped[list[Tag]] = relationship(secondary=order_tags)
        lines: Mapped[list[Line]] = relationship(cascade="all, delete-orphan")

        @hybrid_property
        def twice(self):
            return self.refunded * 2

    class Refund(base):
        __tablename__ = "refunds"
        id: Mapped[int] = mapped_column(primary_key=True)
        order_id: Mapped[int | None] = mapped_column(ForeignKey("orders.id"))
        parent_id: Mapped[int | None] = mapped_column(ForeignKey("refunds.id", ondelete="CASCADE"))
        cents: Mapped[int]
        code: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4, unique=True)
        made_at: Mapped[datetime] = mapped_column(server_default=func.now())
        text: Mapped[str | None] = mapped_column(String(100))

    class Event(base):
        __tablename__ = "events"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"), index=True)
        points: Mapped[int]

    class Customer(Owned, base):
        __tablename__ = "customers"
        name: Mapped[str] = mapped_column(String(50))
        card: Mapped[str | None] = mapped_column(String(50))
        version: Mapped[int] = mapped_column()
        orders: Mapped[list[Order]] = relationship(backref="customer", order_by="Order.id")
        events: WriteOnlyMapped[Event] = relationship(passive_deletes=True)
        __mapper_args__ = {"version_id_col": version}

        @property
        def initial(self):
            return self.name[0]

    @acts_as_agent(**options)
    class Ticket(type("Members", (), members), Owned, base):
        __tablename__ = "tickets"
        customer_id: Mapped[int | None] = mapped_column(ForeignKey("customers.id"))
        parent_id: Mapped[int | None] = mapped_column(ForeignKey("tickets.id", ondelete="CASCADE"))
        status: Mapped[str] = mapped_column(Text, default="open")
        last_refund_id: Mapped[int | None]
        updated_at: Mapped[datetime | None] = mapped_column(onupdate=datetime.now)
        customer: Mapped[Customer | None] = relationship()
        children: Mapped[list["Ticket"]] = relationship(back_populates="parent", lazy="raise")
        parent: Mapped["Ticket | None"] = relationship(remote_side="Ticket.id", lazy="raise")

        @property
        def session(self):
            return object_session(self)

        def order(self, id=1):
            return self.session.get(Order, id)

        def tag(self, order_id, tag):
            order = self.order(order_id)
            order.tags.append(tag)

    classes = (Owned, Tag, Line, Order, Refund, Event, Customer, Ticket)
    return SimpleNamespace(**{cls.__name__: cls for cls in classes})


def seed(session, m):
    red, blue = m.Tag(id=1, name="red", weight=3), m.Tag(id=2, name="blue", weight=5)
    theirs = m.Tag(id=3, name="theirs", weight=1000, tenant=2)
    first = {"placed_at": datetime(2026, 5, 1, 9), "due": date(2026, 6, 1), "reference": REFERENCE}
    lines = [m.Line(number=1, cents=400), m.Line(number=2, cents=650)]
    second = {"placed_at": datetime(2026, 5, 31, 23, 30), "state": State.SENT, "gift": True}
    orders = [
        m.Order(id=1, total=Decimal("10.50"), note="100% wool", tags=[red], lines=lines, **first),
        m.Order(id=2, total=Decimal("20.25"), note="Lamp", tags=[red, blue], **second),
        m.Order(id=3, total=5, placed_at=datetime(2026, 6, 1), extra={"a": [1]}),
    ]
    other = m.Order(id=9, total=9000, note="theirs", tenant=2, tags=[red, theirs], **first)
    ana = m.Customer(id=1, name="Ana", card="4111-secret", orders=orders)
    bo = m.Customer(id=2, name="theirs", tenant=2, orders=[other])
    ana.events.add_all([m.Event(points=7), m.Event(points=8)])
    bo.events.add(m.Event(points=9000))
    session.add_all([m.Ticket(id=1, customer=ana), m.Ticket(id=2, customer=bo, tenant=2)])
    session.flush()
    session.add(m.Ticket(id=3, parent_id=1, status="child", customer_id=1))
    session.add(m.Ticket(id=4, parent_id=2, status="theirs", tenant=2))


class Shop:
    def __init__(self, app):
        self.app, self.model, self.script, self.sql = app, app.model, app.script, app.sql
        self.runner = app.runner  # by which a test is run on an async driver
        self.run = app.run

    def open(self, *tools, **options):
        """Ticket 1, with these methods."""
        app, members = self.app, {method.__name__: method for method in tools}
        options = {"model": app.model, "history": app.history, **options}
        vars(self).update(vars(models := declare(app.Base, members, **options)))
        app.Ticket = models.Ticket
        app.Base.metadata.create_all(app.engine)
        with app.Session.begin() as session:
            seed(session, models)
        return app.load()

    def doing(self, body, *, options=None, **rules):
        """Ticket 1, whose tool ``act`` runs ``body(ticket)`` or ``body(ticket, context)``."""

        @tool(**rules)
        def act(self, context: ToolContext) -> str:
            body(*[self, context][: body.__code__.co_argcount])
            return "done"

        self.script(call("act"))
        return self.open(act, **(options or {}))

    def read(self, ticket, name="read_orders", /, **arguments):
        """What the model is told."""
        self.script(call(name, **arguments))
        ticket.ask("Look")
        [result] = self.model.requests[-1].results
        return result

    def everything(self):
        """All of the app's own data."""
        tables = ("customers", "orders", "refunds", "lines_", "order_tags", "events", "tags")
        rows = [self.sql(f"SELECT * FROM {table}") for table in tables]
        rows.append(self.sql("SELECT id, status, last_refund_id FROM tickets"))
        return [sorted(map(str, each)) for each in rows]


def where(*conditions):
    return [dict(zip(("column", "op", "value"), each, strict=True)) for each in conditions]
