"""No read returns, counts or sums another row's data or an unlisted column."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import event, text

from sa_agent import tool
from sa_agent.testing import call

from .shop import REFERENCE, Shop

READS = {
    "customer": ["name"],
    "customer.orders": ["id", "total", "state", "placed_at", "reference", "note", "gift"],
    "customer.orders.tags": ["name", "weight"],
    "customer.events": ["points"],
    "children": ["id", "status"],
}
UNLISTED = ["margin", "card", "tenant", "customer_id", "data", "customer.card", "1) OR (1=1"]

TEXTS = ["theirs", "red", "Lamp", "e", "%", "_", "\\", "' OR ''='", "", "\0", "\ud800", "😀"]
NUMBERS = [0, 1, 2, 4, 9, 1000, 9000, 4242, -1, 2**31, 2**63 - 1, 10.5, 1e40]
FITTING = {
    "state": ["paid", "sent"],
    "placed_at": ["2026-05-01", "2026-05-01T09:00:00Z", "0002-01-01", "9998-12-31"],
    "reference": [str(REFERENCE)],
    "gift": [True, False],
    **dict.fromkeys(["name", "note", "status"], TEXTS),
}
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(UNLISTED), inner),
    max_leaves=3,
)


@st.composite
def calls(draw):
    """Mostly valid, since a call that is refused reads nothing."""

    def mostly(valid, wild=ANYTHING):
        return draw(wild if draw(st.integers(0, 11)) == 11 else valid)

    def column(names):
        return mostly(st.sampled_from(names), st.sampled_from(UNLISTED))

    def condition():
        name, op = column(listed), draw(st.sampled_from(["!=", "=", ">=", "<", "in", "contains"]))
        values = st.sampled_from(FITTING.get(name, NUMBERS))
        op = "!=" if op == "contains" and FITTING.get(name) is not TEXTS else op
        value = mostly(st.lists(values, max_size=3) if op == "in" else values)
        return {"column": name, "op": op, "value": value}

    path = draw(st.sampled_from(list(READS)))
    listed = READS[path]
    numbers = [name for name in listed if name not in FITTING] or listed
    makers = {
        "where": lambda: [condition() for _ in range(draw(st.integers(1, 2)))],
        "order_by": lambda: column(listed),
        "descending": lambda: True,
        "limit": lambda: mostly(st.integers(1, 3)),
        "offset": lambda: mostly(st.integers(0, 2)),
        "count": lambda: True,
        "sum": lambda: [column(numbers)],
    }
    names = draw(st.sets(st.sampled_from(list(makers)), max_size=4))
    arguments = {name: makers[name]() for name in sorted(names)}
    extra = mostly(st.just({}), st.dictionaries(st.sampled_from(UNLISTED), ANYTHING, max_size=1))
    return f"read_{path.rpartition('.')[2]}", arguments | extra


def test_what_a_row_may_not_read_makes_no_difference_to_any_answer(shop):
    """So it cannot be guessed either. The other tenant's rows go, and the secrets change."""
    drawn = []

    @settings(
        max_examples=70, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(calls())
    def draw(each):
        drawn.append(each)

    def answers():
        return [json.dumps(shop.read(ticket, name, **args), default=str) for name, args in drawn]

    draw()
    drawn += [(f"read_{path.rpartition('.')[2]}", {"count": True}) for path in READS]
    ticket = shop.open(reads=READS, window=0)
    before = answers()
    ticket.agent.clear()
    for statement in (
        "DELETE FROM order_tags WHERE order_id = 9",
        "DELETE FROM tickets WHERE id = 4",
        "DELETE FROM tickets WHERE id = 2",
        *(f"DELETE FROM {table} WHERE customer_id = 2" for table in ("orders", "events")),
        *(f"DELETE FROM {table} WHERE tenant = 2" for table in ("tags", "customers")),
        "UPDATE orders SET margin = -id, tenant = 9 - id, refunded = 9 - id",
        "UPDATE customers SET card = NULL",
    ):
        shop.sql(statement)
    assert answers() == before
    assert not any("internal error" in answer for answer in before)
    for kind in ('{"rows": [{', '{"count": ', "Input should be"):
        assert sum(kind in answer for answer in before) >= 5, kind


@pytest.mark.parametrize("kind", ["psycopg-table", "asyncpg-table"])
def test_row_level_security(make_app, kind):
    def test():
        shop.open(sees=["customer.name"], reads=READS, commit="strict")
        app.close_sessions()
        for table in ("orders", "customers"):
            shop.sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
            rule = "tenant::text = current_setting('app.tenant')"
            shop.sql(f"CREATE POLICY mine ON {table} USING ({rule})")
        shop.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {(role := 'pg_monitor')}")
        shop.sql("UPDATE orders SET tenant = 2 WHERE id = 2")

        @event.listens_for(app.Session, "after_begin")
        def as_tenant(session, transaction, connection):
            connection.execute(text(f"SET LOCAL ROLE {role}"))
            connection.execute(text("SET LOCAL app.tenant = '1'"))

        assert shop.read(app.load(), sum=["total"]) == {"count": 2, "sum": {"total": "15.50"}}
        assert shop.read(app.load(), "read_tags", count=True) == {"count": 1}
        assert shop.read(app.load(2), count=True) == {"count": 0}
        assert '{"customer.name":null}' in app.sent[0]

    shop = Shop(app := make_app(kind))
    app.run(test)


@pytest.mark.parametrize("on", ["engine", "connection"])
def test_a_schema_map(make_app, on):
    @tool(confirm=True, preview=True)
    def refund(self) -> None:
        self.order().refunded += 5

    shop = Shop(app := make_app("psycopg-column"))
    shop.open(refund, sees=["customer.name"], reads=READS, audit=True)
    shop.sql("CREATE SCHEMA acme")
    mapped = {"schema_translate_map": {None: "acme"}}
    engine = app.engine.execution_options(**mapped)
    try:
        app.Base.metadata.create_all(engine)
        with app.Session(bind=engine) as session:
            customer = shop.Customer(id=1, name="Acme", orders=[shop.Order(id=1, refunded=70)])
            session.add(shop.Ticket(id=1, customer=customer))
            session.commit()
        with app.Session(bind=engine if on == "engine" else app.engine) as session:
            session.connection(execution_options=mapped)
            ticket = session.get(shop.Ticket, 1)
            assert (shop.read(ticket, count=True), "Acme" in app.sent[0]) == ({"count": 1}, True)
            shop.script(call("refund"))
            [approval] = ticket.talk("Refund").pending
            ticket.agent.approve(approval.id)
            assert list(map(str, ticket.agent.changes())) == ["orders 1: refunded 70 → 75"]
            session.commit()
    finally:
        shop.sql("DROP SCHEMA acme CASCADE")
