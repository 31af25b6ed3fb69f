from contextlib import suppress
from dataclasses import astuple
from datetime import date
from decimal import Decimal

import pytest
from sqlalchemy import event, insert, select, text, update
from sqlalchemy.exc import IntegrityError

from sa_agent import Change, tool
from sa_agent.sql.statement_text import changes_data
from sa_agent.testing import call

from .shop import Shop, State

pytestmark = pytest.mark.core

AUDIT = {"audit": True}


def audit(shop, body, **options):
    """Less the column that every write to a ticket changes."""
    ticket = shop.doing(body, options={"audit": True, **options})
    ticket.ask("Act")
    assert shop.model.requests[-1].results == ["done"]
    changes = shop.app.load().agent.changes()
    assert [m.changes for m in ticket.agent.messages()] == [[], [], changes, []]
    return [astuple(change) for change in changes if change.column != "updated_at"]


def test_an_update_has_old_and_new_values_as_the_database_has_them(shop):
    def body(ticket):
        order = ticket.order()
        order.total, order.state, order.due = Decimal("1.1"), State.SENT, date(2027, 1, 2)
        order.note, order.extra, order.margin = None, {"b": 1, "a": "é"}, 4242

    assert audit(shop, body) == [
        ("update", "orders", 1, "total", "10.50", "1.10"),
        ("update", "orders", 1, "state", "paid", "sent"),
        ("update", "orders", 1, "due", "2026-06-01", "2027-01-02"),
        ("update", "orders", 1, "note", "100% wool", None),
        ("update", "orders", 1, "extra", None, {"b": 1, "a": "é"}),
    ]
    assert not any("10.50" in text for text in shop.app.sent)


def test_several_flushes_expressions_and_values_that_were_never_loaded(shop):
    def body(ticket):
        order, session = ticket.order(), ticket.session
        for _ in range(2):
            order.refunded = shop.Order.refunded + 250
            session.flush()
        session.expire(order)
        order.note = "new"
        for status in ("busy", "open"):  # and back
            ticket.status = status
            session.flush()
        session.add(gone := shop.Refund(cents=1))
        session.flush()
        session.delete(gone)

    assert audit(shop, body) == [
        ("update", "orders", 1, "refunded", 0, 500),
        ("update", "orders", 1, "note", "100% wool", "new"),
    ]


def test_inserts_have_their_keys_and_defaults(shop):
    def body(ticket):
        ticket.session.add_all(refunds := [shop.Refund(cents=cents) for cents in (5, 6)])
        ticket.session.flush()
        refunds[0].cents = 7

    changes = audit(shop, body)
    ids = shop.app.all(select(shop.Refund.id).order_by(shop.Refund.id))
    assert [c for c in changes if c[3] == "cents"] == [
        ("insert", "refunds", ids[0], "cents", None, 7),
        ("insert", "refunds", ids[1], "cents", None, 6),
    ]
    assert [c[3] for c in changes if c[2] == ids[0]] == ["id", "cents", "code", "made_at"]


def test_what_the_orm_cascades(shop):
    def body(ticket):
        ticket.tag(3, ticket.session.get(shop.Tag, 2))
        ticket.customer.orders.remove(ticket.order(2))
        ticket.session.delete(ticket.order(1))

    changes = audit(shop, body)
    assert {(c[0], c[1], str(c[2])) for c in changes} == {
        ("insert", "order_tags", "[3, 2]"),
        ("update", "orders", "2"),
        ("delete", "order_tags", "[1, 1]"),
        ("delete", "lines_", "[1, 1]"),
        ("delete", "lines_", "[1, 2]"),
        ("delete", "orders", "1"),
    }
    assert ("update", "orders", 2, "customer_id", 1, None) in changes
    assert ("delete", "lines_", [1, 2], "cents", 650, None) in changes


def test_a_key_that_changes(shop):
    def body(ticket):
        line = ticket.session.get(shop.Line, (1, 2))
        line.number = 5
        ticket.session.flush()
        line.cents = 1

    assert audit(shop, body) == [
        ("update", "lines_", [1, 2], "number", 2, 5),
        ("update", "lines_", [1, 2], "cents", 650, 1),
    ]


def test_a_savepoint_counts_only_if_it_was_kept(shop):
    def body(ticket):
        session = ticket.session
        with session.begin_nested():
            ticket.order().refunded = 1
        with suppress(IntegrityError), session.begin_nested():
            with session.begin_nested():
                ticket.order().refunded = 2
                session.add(shop.Refund(cents=2))
            session.execute(update(shop.Tag).values(weight=0))
            session.add(shop.Refund(cents=None))
        ticket.order(2).refunded = 3

    assert audit(shop, body) == [
        ("update", "orders", 1, "refunded", 0, 1),
        ("update", "orders", 2, "refunded", 0, 3),
    ]


def test_core_and_raw_sql_are_statements_and_reads_are_nothing(shop):
    def body(ticket):
        session, Order = ticket.session, shop.Order
        session.execute(select(Order).with_for_update()).all()
        session.execute(text("SELECT 'update' FROM orders")).all()
        session.execute(update(Order).where(Order.customer_id == 1).values(refunded=9))
        session.execute(text("DELETE FROM events WHERE points = :p"), {"p": 7})
        session.connection().exec_driver_sql("UPDATE tags SET weight = 0")

    changes = audit(shop, body)
    assert [(c[0], c[1], c[5]["rows"], c[5]["parameters"]) for c in changes] == [
        ("statement", "orders", 3, {"refunded": 9, "customer_id_1": 1}),
        ("statement", None, 1, {"p": 7}),
        ("statement", None, 3, {}),
    ]
    assert str(Change(*changes[2])) == "statement: UPDATE tags SET weight = 0 (3 rows)"


def test_what_the_apps_own_flush_hooks_write(shop):
    def body(ticket):
        @event.listens_for(shop.Order, "after_update")
        def follow(mapper, connection, order):
            Tag = shop.Tag
            connection.execute(insert(shop.Event).values(customer_id=1, points=order.refunded))
            connection.execute(update(Tag).where(Tag.id == 1).values(weight=Tag.weight + 1))
            connection.execute(update(Tag).where(Tag.id > 1).values(weight=0))

        ticket.order().refunded = 5

    changes = audit(shop, body)
    assert ("update", "tags", 1, "weight", 3, 4) in changes
    assert [(c[0], c[1]) for c in changes if c[3] in ("points", None)] == [
        ("insert", "events"),
        ("statement", "tags"),
    ]


@pytest.mark.parametrize("mask", ["card", "customers.card"])
def test_a_masked_column_is_nowhere(shop, mask):
    def body(ticket):
        session, Customer = ticket.session, shop.Customer
        ticket.customer.card = "new-secret"
        session.add(Customer(id=7, name="Cy", card="cy-secret"))
        session.execute(update(Customer).where(Customer.card == "where-secret").values(name="x"))
        session.execute(text("UPDATE customers SET CARD = 'raw-secret' WHERE id = 2"))
        session.execute(text("INSERT INTO customers VALUES ('Di', 'di-secret', 1, 8, 1)"))

    changes = audit(shop, body, mask=[mask])
    assert ("update", "customers", 1, "card", "[masked]", "[masked]") in changes
    assert ("insert", "customers", 7, "card", None, "[masked]") in changes
    assert "secret" not in str(shop.app.stored())


def test_many_rows_are_counted_and_long_values_cut(shop):
    def body(ticket):
        ticket.customer.events.add_all(shop.Event(points=n) for n in range(450))
        ticket.session.flush()
        ticket.order().note = "x" * 5000

    changes = audit(shop, body)
    assert [c[5] for c in changes if c[3] == "points"] == list(range(100))
    assert changes[-2:] == [
        ("update", "orders", 1, "note", "100% wool", "x" * 1000 + "… [cut]"),
        ("insert", "events", None, None, None, 350),
    ]
    assert str(Change(*changes[-1])) == "events: 350 more inserts"


def test_the_agents_own_writes_are_not_listed(shop):
    def body(ticket):
        ticket.agent.remember("city", "Porto")
        ticket.session.get(shop.Ticket, 3).ask("Hello")

    assert audit(shop, body, facts=True, owner="customer_id") == []


def set_refunded(ticket):
    ticket.order().refunded += 500


REFUNDED = [Change("update", "orders", 1, "refunded", 0, 500)]


def test_it_is_off_by_default(one_shop):
    ticket = one_shop.doing(set_refunded)
    ticket.ask("Act")
    assert ticket.agent.changes() == []


def test_a_call_that_fails_has_none(shop):
    ticket = shop.doing(lambda t: (set_refunded(t), t.session.flush(), 1 / 0), options=AUDIT)
    ticket.ask("Act")
    assert ticket.agent.changes() == []


def test_an_approved_and_deferred_call_has_them_once(shop, moved_on):
    ticket = shop.doing(set_refunded, confirm=True, deferred=True, options=AUDIT)
    [approval] = ticket.talk("Act").pending
    if moved_on:
        ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert shop.app.load().agent.changes() == REFUNDED
    ticket.agent.resolve(approval.id, "ok")
    assert ticket.agent.changes() == ticket.agent.outcome(approval.id).changes == REFUNDED
    assert shop.app.format() == 1


@pytest.mark.parametrize("rules", [{}, {"deferred": True}, {"confirm": True}])
def test_an_edit_neither_loses_nor_doubles_them(shop, rules):
    ticket = shop.doing(set_refunded, options=AUDIT, **rules)
    reply = ticket.talk("Act")
    if reply.pending:
        later = ticket.talk("Well?")
        ticket.agent.approve(reply.pending[0].id)
        reply = later
    ticket.agent.edit(reply.prompt_seq, "Never mind")
    assert ticket.agent.changes() == REFUNDED


def test_they_are_saved_redacted_and_erased_with_their_message(shop):
    ticket = shop.doing(lambda t: setattr(t.order(), "note", "private"), options=AUDIT)
    ticket.ask("Act")
    copy = ticket.agent.fork(ticket.session.get(shop.Ticket, 3))
    assert [change.new for change in copy.agent.changes()] == ["private"]
    assert "private" not in ticket.agent.export() + str(ticket.agent.model_messages())
    ticket.agent.redact(3)
    copy.agent.erase()
    assert "private" not in str(shop.app.stored())


def test_an_async_method(async_app):
    @tool
    async def drain(self) -> None:
        for refund in await self.awaitable_attrs.refunds:
            refund.cents = 0
        self.balance = 0

    ticket = async_app.ticket(
        call("pay", cents=5), call("drain"), members={"drain": drain}, **AUDIT
    )
    ticket.ask("Go")
    assert [str(change) for change in ticket.agent.messages()[-2].changes] == [
        "tickets 1: balance 95 → 0",
        "refunds 1: cents 5 → 0",
    ]


def test_a_row_that_is_deleted_and_added_again_shows_what_it_has_lost(shop):
    def body(ticket):
        ticket.session.delete(ticket.order(3))
        ticket.session.flush()
        ticket.session.add(shop.Order(id=3, customer_id=1))

    ticket = shop.doing(body, confirm=True, preview=True)
    changes = ticket.talk("Act").pending[0].changes
    assert [(c.column, c.new) for c in changes] == [
        ("total", "0.00"),
        ("placed_at", None),
        ("extra", None),
    ]


def test_core_statements_in_a_flush_hook(shop):
    def body(ticket):
        @event.listens_for(ticket.session, "after_flush", once=True)
        def hook(session, _):
            tags, links = shop.Tag.__table__, shop.app.Base.metadata.tables["order_tags"]
            run = session.connection().execute
            run(tags.update().where(tags.c.id == 1, tags.c.weight == 3).values(weight=4))
            run(tags.update().where(tags.c.id == 2).ordered_values(("weight", 6)))
            run(links.delete().where(links.c.order_id == 2))

        ticket.order().refunded = 5

    ticket = shop.doing(body, confirm=True, preview=True)
    assert [(c.action, c.key, c.new) for c in ticket.talk("Act").pending[0].changes][1:] == [
        ("update", 1, 4),
        ("update", 2, 6),
        *[("delete", [2, 1], None)] * 2,
        *[("delete", [2, 2], None)] * 2,
    ]


def test_a_delete_that_returns_rows_is_not_said_to_have_none(shop):
    def body(ticket):
        if ticket.session.connection().dialect.delete_returning:
            ticket.session.execute(text("DELETE FROM events RETURNING id")).all()
        else:
            ticket.session.execute(text("DELETE FROM events"))

    [(*_, statement)] = audit(shop, body)
    assert statement["rows"] in (3, None)


@pytest.mark.parametrize("denied_by", ["grant", "policy"])
def test_a_role_that_may_delete_but_not_update(make_app, denied_by):
    shop = Shop(app := make_app("psycopg-column"))
    shop.doing(
        lambda t: t.session.delete(t.session.get(shop.Line, (1, 2))),
        options=AUDIT,
        confirm=True,
        preview=True,
    )
    app.close_sessions()
    shop.sql("GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor")
    if denied_by == "grant":
        shop.sql("REVOKE UPDATE ON lines_ FROM pg_monitor")
    else:
        shop.sql("ALTER TABLE lines_ ENABLE ROW LEVEL SECURITY")
        for command in ("SELECT", "DELETE"):
            shop.sql(f"CREATE POLICY may_{command} ON lines_ FOR {command} USING (true)")
    as_role = text("SET LOCAL ROLE pg_monitor")
    event.listen(app.Session, "after_begin", lambda _, __, on: on.execute(as_role))
    ticket = app.load()
    [approval] = ticket.talk("Act", commit="strict").pending
    ticket.agent.approve(approval.id, commit="strict")
    assert approval.changes[-1] == Change("delete", "lines_", [1, 2], "cents", 650)
    assert ticket.agent.changes() == approval.changes


def test_a_reference_to_a_masked_key_is_masked(shop):
    changes = audit(
        shop, lambda t: t.session.add(shop.Refund(id=7, order_id=3, cents=5)), mask=["orders.id"]
    )
    assert ("insert", "refunds", 7, "order_id", None, "[masked]") in changes


@pytest.mark.parametrize(
    ("sql", "is_masked"),
    [
        ("INSERT INTO customers AS c VALUES (1)", True),
        ("INSERT INTO `customers` VALUE (1)", True),
        ('INSERT INTO "customers"(SELECT 1)', True),
        ("INSERT INTO customers (name) VALUES ('a')", False),
    ],
)
def test_an_insert_that_names_no_columns_may_have_a_masked_one(one_shop, sql, is_masked):
    ticket = one_shop.open(mask=["customers.card"])
    assert type(ticket).__agent_binding__.row_options.masked.may_be_in(sql) == is_masked


@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        ("SET x = 1; UPDATE t SET a = 1", True),
        ("SELECT 1; DELETE FROM t;", True),
        ("/* it's */ UPDATE t SET a = 'b'", True),
        ("SELECT /* update */ ';delete' -- insert", False),
    ],
)
def test_which_text_writes(sql, writes):
    assert changes_data(sql) == writes


def test_a_key_cannot_pose_as_a_change():
    change = Change("update", "codes", "a; orders 7", "used", 0, 1)
    assert str(change) == 'codes "a; orders 7": used 0 → 1'
