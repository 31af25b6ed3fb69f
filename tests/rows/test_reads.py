import tracemalloc
from decimal import Decimal

import pytest
from sqlalchemy import (
    DateTime,
    ForeignKey,
    Integer,
    Interval,
    LargeBinary,
    String,
    TypeDecorator,
    Uuid,
    event,
    insert,
    select,
)
from sqlalchemy.orm import Mapped, aliased, mapped_column, relationship, with_loader_criteria

from sa_agent import acts_as_agent
from sa_agent.testing import call

from .shop import REFERENCE, where

pytestmark = pytest.mark.core

COLUMNS = [
    "id",
    "total",
    "state",
    "placed_at",
    "due",
    "reference",
    "note",
    "gift",
    "extra",
    "twice",
]
ORDERS = {"customer.orders": COLUMNS}


def test_with_no_arguments_it_gives_the_first_page(shop):
    page = shop.read(shop.open(reads=ORDERS))
    assert ([row["id"] for row in page["rows"]], page["more"]) == ([1, 2, 3], False)
    assert page["rows"][0] == {
        "id": 1,
        "total": "10.50",
        "state": "paid",
        "placed_at": "2026-05-01T09:00:00",
        "due": "2026-06-01",
        "reference": str(REFERENCE),
        "note": "100% wool",
        "gift": False,
        "extra": None,
        "twice": 0,
    }
    assert page["rows"][2]["extra"] == {"a": [1]}


def test_filters_of_each_type(shop):
    ticket = shop.open(reads=ORDERS, window=0)
    for condition, ids in [
        (("total", ">", 10.5), [2]),
        (("total", ">", "10.499"), [1, 2]),
        (("total", "<", 1e30), [1, 2, 3]),
        (("id", "in", [1, "3", 9, 2**40]), [1, 3]),
        (("id", "in", []), []),
        (("state", "=", "sent"), [2]),
        (("state", "in", ["PAID"]), [1, 3]),
        (("placed_at", "<=", "2026-05-31"), [1, 2]),
        (("placed_at", ">", "2026-05-31"), [3]),
        (("placed_at", "in", ["2026-05-31", "2026-06-01T00:00:00"]), [2, 3]),
        (("placed_at", "=", "2026-05-01T11:00:00+02:00"), [1]),
        (("due", ">=", "2026-06-01"), [1]),
        (("due", "=", None), [2, 3]),
        (("reference", "=", str(REFERENCE)), [1]),
        (("note", "contains", "LAMP"), [2]),
        (("note", "contains", "%"), [1]),
        (("note", "contains", "_"), []),
        (("note", "=", "' OR 1=1 --"), []),
        (("note", "!=", "Lamp"), [1, 3]),
        (("gift", "=", True), [2]),
        (("extra", "!=", None), [3]),
        (("twice", "=", 0), [1, 2, 3]),
    ]:
        rows = shop.read(ticket, where=where(condition))["rows"]
        assert [row["id"] for row in rows] == ids, condition


def test_the_database_counts_and_sums(shop):
    ticket = shop.open(reads=ORDERS)
    may = where(("placed_at", ">=", "2026-05-01"), ("placed_at", "<", "2026-06-01"))
    totals = {"count": 2, "sum": {"total": "30.75", "id": 3}}
    assert shop.read(ticket, where=may, sum=["total", "id"], limit=1) == totals
    assert shop.read(ticket, count=True) == {"count": 3}
    nothing = shop.read(ticket, where=where(("id", "=", 9)), sum=["total"])
    assert (nothing["count"], Decimal(nothing["sum"]["total"])) == (0, 0)


def test_pages_say_when_there_is_more_and_nulls_come_last(shop):
    ticket = shop.open(reads={"customer.orders": ["id", "due", "total"]})
    for order, ids in [
        ({"order_by": "total"}, [3, 1, 2]),
        ({"order_by": "due"}, [1, 2, 3]),
        ({"order_by": "due", "descending": True}, [1, 3, 2]),
    ]:
        first = shop.read(ticket, limit=2, **order)
        second = shop.read(ticket, limit=2, offset=first["next_offset"], **order)
        assert [row["id"] for row in first["rows"] + second["rows"]] == ids
        assert (first["more"], second["more"]) == (True, False)


def test_a_page_of_long_values_is_bounded(shop):
    ticket = shop.open(reads={"customer.orders": ["note"]})
    with shop.app.engine.begin() as connection:
        rows = [{"id": id, "customer_id": 1, "note": "x" * 5000} for id in range(10, 60)]
        connection.execute(insert(shop.Order), rows)
    page = shop.read(ticket, limit=100, offset=3)
    assert page["rows"] == [{"note": "x" * 1000 + "… [cut]"}] * 19
    assert page["next_offset"] == 22


def test_each_kind_of_relationship(shop):
    reads = {
        "customer": ["name"],
        "customer.events": ["points"],
        "customer.orders.tags": ["weight"],
        "customer.orders.lines": ["cents"],
        "children": ["status"],
        "children.parent": ["id"],
        "children.customer": ["id"],
    }
    ticket = shop.open(reads=reads)
    for name, values in [
        ("read_customer", ["Ana"]),
        ("read_events", [7, 8]),
        ("read_tags", [3, 5]),  # red once, though it is on two orders
        ("read_lines", [400, 650]),
        ("read_children", ["child"]),
        ("read_parent", [1]),
        ("read_children_customer", [1]),
    ]:
        assert [
            value for row in shop.read(ticket, name)["rows"] for value in row.values()
        ] == values
    assert shop.read(ticket, "read_tags", sum=["weight"]) == {"count": 2, "sum": {"weight": 8}}
    assert len(ticket.session.identity_map) == 1


def test_it_follows_the_row_as_it_is_now(shop):
    ticket = shop.open(reads={"customer.orders": ["id"]})
    assert len(ticket.customer.orders) == 3
    shop.sql("UPDATE orders SET customer_id = NULL WHERE id = 3")
    assert shop.read(ticket, count=True) == {"count": 2}
    shop.sql("UPDATE tickets SET customer_id = NULL")
    assert shop.read(ticket) == {"rows": [], "more": False}


@pytest.mark.parametrize("include_aliases", [False, True])
def test_loader_criteria_hold_at_each_step(shop, include_aliases):
    ticket = shop.open(reads={"customer.orders": ["id"], "customer.orders.tags": ["weight"]})

    @event.listens_for(ticket.session, "do_orm_execute")
    def only_our_tenant(state):
        if state.is_select and not (state.is_column_load or state.is_relationship_load):
            for kind in [shop.Owned] if include_aliases else [shop.Customer, shop.Order, shop.Tag]:
                ours = with_loader_criteria(
                    kind, lambda cls: cls.tenant == 1, include_aliases=include_aliases
                )
                state.statement = state.statement.options(ours)

    def totals():
        tags = shop.read(ticket, "read_tags", sum=["weight"])["sum"]["weight"]
        return shop.read(ticket, count=True)["count"], len(shop.read(ticket)["rows"]), tags

    assert totals() == (3, 3, 8)
    for hidden, left in [
        ("tags SET tenant = 2 WHERE id = 1", (3, 3, 5)),
        ("orders SET tenant = 2 WHERE id = 2", (2, 2, 0)),
        ("customers SET tenant = 2", (0, 0, 0)),
    ]:
        shop.sql(f"UPDATE {hidden}")
        assert totals() == left


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"order_by": "margin"}, "Input should be 'id'"),
        ({"sum": ["margin"]}, "Input should be 'id'"),
        ({"sum": ["note"]}, "Input should be 'id'"),
        ({"where": where(("margin", ">", 1))}, "Input should be 'id'"),
        ({"where": where(("customer.card", "=", "x"))}, "Input should be 'id'"),
        ({"where": "1=1"}, "where"),
        ({"customer_id": 2}, "Extra inputs"),
        ({"limit": 101}, "100"),
        ({"offset": -1}, "greater"),
        ({"where": where(("state", "=", "lost"))}, "one of: paid, sent"),
        ({"where": where(("state", ">", "paid"))}, "no order"),
        ({"where": where(("total", "=", "NaN"))}, "finite"),
        ({"where": where(("id", "=", 2**64))}, "less than"),
        ({"where": where(("id", "contains", "1"))}, "is for text"),
        ({"where": where(("id", "=", [1]))}, "takes a list"),
        ({"where": where(("id", "in", list(range(101))))}, "up to 100"),
        ({"where": where(("placed_at", ">", 2026))}, "ISO 8601"),
        ({"where": where(("placed_at", ">", "9999-12-31"))}, "out of range"),
        ({"where": where(("note", "=", "\0"))}, "NUL"),
        ({"where": where(("extra", "=", "{}"))}, "only be compared with null"),
    ],
)
def test_a_wrong_argument_goes_back_to_the_model(one_shop, arguments, told):
    one_shop.read(one_shop.open(reads=ORDERS), **arguments)
    assert told in one_shop.app.sent[-1]
    assert "4242" not in one_shop.app.sent[-1]


def test_in_the_callers_transaction_it_sees_their_work_and_an_error_leaves_that_usable(shop):
    ticket = shop.open(reads={"customer.orders": ["id"]})
    ticket.customer.orders.append(shop.Order(id=20))
    assert shop.read(ticket, count=True) == {"count": 4}

    @event.listens_for(ticket.session, "do_orm_execute")
    def spoil(state):
        if "count" in str(state.statement):
            state.session.connection().exec_driver_sql("SELECT no_such_column")

    assert "internal error" in str(shop.read(ticket, count=True))
    ticket.session.commit()
    assert len(shop.app.all(select(shop.Order.id))) == 5


def test_a_row_that_is_not_saved_has_nothing_to_read(one_shop):
    one_shop.open(reads=ORDERS)
    assert "not been saved" in str(one_shop.read(one_shop.Ticket()))


def test_memory_does_not_grow_with_the_rows(one_shop):
    ticket = one_shop.open(reads={"customer.events": ["points"]}, window=0)

    def peak():
        tracemalloc.start()
        one_shop.read(ticket, "read_events", order_by="points", descending=True)
        total = one_shop.read(ticket, "read_events", sum=["points"])["sum"]["points"]
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most, total

    few, _ = peak()
    one_shop.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000) "
        "INSERT INTO events (customer_id, points) SELECT 1, 1 FROM n"
    )
    many, total = peak()
    assert (total, many < few + 200_000) == (1_000_015, True)


class Cents(TypeDecorator):
    impl, cache_ok = Integer, True

    def process_bind_param(self, value, dialect):
        if abs(value) > 10**6:
            raise ValueError("Too much")
        return int(value * 100)

    def process_result_value(self, value, dialect):
        return Decimal(value) / 100


def test_inheritance_aliases_and_the_apps_own_types(app):
    class Item(app.Base):
        __tablename__ = "items"
        id: Mapped[int] = mapped_column(primary_key=True)
        box_id: Mapped[str] = mapped_column(ForeignKey("boxes.id"))
        kind: Mapped[str] = mapped_column(String(10))
        price = mapped_column("price_cents", Cents)
        at = mapped_column(DateTime(timezone=True))
        took = mapped_column(Interval)
        scan = mapped_column(LargeBinary)
        __mapper_args__ = {"polymorphic_on": kind, "polymorphic_identity": "item"}

    class Book(Item):
        __tablename__ = "books"
        id: Mapped[int] = mapped_column(ForeignKey("items.id"), primary_key=True)
        pages: Mapped[int]
        __mapper_args__ = {"polymorphic_identity": "book"}

    class Toy(Item):
        __mapper_args__ = {"polymorphic_identity": "toy"}

    reads = {"books": ["price", "pages"], "toys": ["took", "scan", "at"], "dear_items": ["price"]}

    class Box(app.Base):
        __tablename__ = "boxes"
        id: Mapped[str] = mapped_column(Uuid(as_uuid=False), primary_key=True)
        items = relationship(Item)
        books, toys = relationship(Book, viewonly=True), relationship(Toy, viewonly=True)

    dear = aliased(Item, select(Item.__table__).where(Item.__table__.c.price_cents > 2).subquery())
    Box.dear_items = relationship(dear, primaryjoin=dear.box_id == Box.id, viewonly=True)
    acts_as_agent(model=app.model, reads=reads)(Box)

    def read(name, **arguments):
        app.script(call(name, **arguments))
        box.ask("Look")
        return app.model.requests[-1].results[0]

    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        items = [Book(price=1.5, pages=9), Book(price=3, pages=1), Toy(price=1)]
        session.add(box := Box(id=str(REFERENCE), items=items))
        session.commit()
        app.sql(f"UPDATE items SET scan = {'x' * (app.dialect == 'sqlite')}'{'ab' * 99}'")
        assert read("read_books", sum=["price", "pages"])["sum"] == {"price": "4.5", "pages": 10}
        assert read("read_books", where=where(("price", "=", 1.5)))["rows"] == [
            {"price": "1.5", "pages": 9}
        ]
        assert "does not fit" in str(read("read_books", where=where(("price", "=", 10**7))))
        [(size,)] = app.sql("SELECT DISTINCT length(scan) FROM items")
        assert read("read_toys")["rows"] == [{"took": None, "scan": f"[{size} bytes]", "at": None}]
        assert read("read_toys", count=True) == {"count": 1}
        assert read("read_toys", where=where(("at", ">", "2026-01-01")))["rows"] == []
        assert read("read_dear_items")["rows"] == [{"price": "3"}]
