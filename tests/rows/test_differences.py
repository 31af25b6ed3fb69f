"""What makes an approved call differ from its preview, and what does not."""

import time
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import (
    ForeignKey,
    ForeignKeyConstraint,
    UniqueConstraint,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.orm import Mapped, mapped_column

from sa_agent.orm import row_access

pytestmark = pytest.mark.core

PREVIEW = {"confirm": True, "preview": True}


@pytest.fixture
def later(monkeypatch):
    """Moves the clock that previews read, and gives that clock to the tool."""
    real, ahead = time.time, [0]

    def now():
        return datetime.fromtimestamp(real() + ahead[0], UTC).replace(tzinfo=None)

    clock = type("Clock", (), {"time": lambda: real() + ahead[0]})
    monkeypatch.setattr(row_access, "time", clock)
    now.advance = lambda **period: ahead.__setitem__(0, timedelta(**period).total_seconds())
    return now


def test_generated_keys_and_clock_values_are_no_difference(shop, later):
    def body(ticket, context):
        session = ticket.session
        session.add(parent := shop.Refund(order_id=1, cents=5, text=context.idempotency_key))
        session.flush()
        session.add(shop.Refund(parent_id=parent.id, cents=6, code=uuid.uuid4()))
        session.execute(insert(shop.Refund).values(parent_id=parent.id, cents=7, made_at=later()))
        ticket.last_refund_id = parent.id
        ticket.order(1).placed_at, ticket.order(1).due = later(), later().date() + timedelta(30)
        ticket.order(2).note = later().isoformat()
        ticket.order(3).margin = int(later().replace(tzinfo=UTC).timestamp())

    ticket = shop.doing(body, **PREVIEW)
    [approval] = ticket.talk("Act").pending
    inserts = [(c.key, c.column, c.new) for c in approval.changes if c.action == "insert"]
    assert inserts == [
        ("[new 1]", "order_id", 1),
        ("[new 1]", "cents", 5),
        ("[new 1]", "text", "[this call]"),
        ("[new 2]", "parent_id", "[new refunds 1]"),
        ("[new 2]", "cents", 6),
    ]
    with shop.app.Session.begin() as session:
        session.add(shop.Refund(cents=0))
    later.advance(days=3, hours=5)
    assert ticket.agent.approve(approval.id).pending == []
    assert len(shop.app.all(select(shop.Refund.id))) == 4


def test_the_databases_clock_is_none_either(shop):
    def body(ticket):
        ticket.order().placed_at = func.now()

    ticket = shop.doing(body, **PREVIEW)
    assert ticket.agent.approve(ticket.talk("Act").pending[0].id).pending == []


def _note_in_text(t, context, now):
    t.session.add(refund := t.m.Refund(cents=5))
    t.session.flush()
    t.order().note = f"Refund #{refund.id} ({refund.code}) at {now()}, /hook/{context.id}"
    t.order(2).extra = {"refund": refund.id, "at": now().isoformat(), "on": str(now().date())}


def _in_any_order(t, context, now):
    t.m.runs += 1
    t.session.add_all(t.m.Refund(cents=cents) for cents in [5, 6][:: 1 if t.m.runs > 1 else -1])


def _secret_statement(t, context, now):
    t.session.execute(update(t.m.Customer).values(card="x", name=str(now())).filter_by(id=1))


ALIKE = {
    "a uuid in any column": lambda t, *_: setattr(t.order(), "reference", uuid.uuid4()),
    "keys and times in text": _note_in_text,
    "rows in any order": _in_any_order,
    "a time in a masked statement": _secret_statement,
    "now, after another's now": lambda t, _, now: setattr(t.order(2), "placed_at", now()),
    "a number of seconds ahead": lambda t, _, now: t.session.add(
        t.m.Hold(expires_at=int(now().replace(tzinfo=UTC).timestamp()) + 3600)
    ),
}


@pytest.mark.one_kind
@pytest.mark.parametrize("what", ALIKE)
def test_nor_are_these(shop, later, what):
    class Hold(shop.app.Base):
        __tablename__ = "holds"
        id: Mapped[int] = mapped_column(primary_key=True)
        expires_at: Mapped[int]

    options = {"mask": ["card"]}
    ticket = shop.doing(
        lambda t, context: ALIKE[what](t, context, later), **PREVIEW, options=options
    )
    shop.Ticket.m, shop.Hold, shop.runs = shop, Hold, 0
    [approval] = ticket.talk("Act").pending
    with shop.app.Session.begin() as session:
        session.add_all(shop.Refund(cents=0) for _ in range(70))
        session.get(shop.Order, 2).placed_at = later()
    later.advance(days=3, hours=5)
    assert approval.changes
    assert ticket.agent.approve(approval.id).pending == []


def test_references_to_references_to_new_rows(shop):
    class Credit(shop.app.Base):
        __tablename__ = "credits"
        id: Mapped[int] = mapped_column(ForeignKey("refunds.id"), primary_key=True)
        tenant: Mapped[int]
        __table_args__ = (UniqueConstraint("tenant", "id"),)

    class Spent(shop.app.Base):
        __tablename__ = "spent"
        tenant: Mapped[int] = mapped_column(primary_key=True)
        credit: Mapped[int] = mapped_column(primary_key=True)
        __table_args__ = (ForeignKeyConstraint([tenant, credit], [Credit.tenant, Credit.id]),)

    def body(ticket):
        ticket.session.add(refund := shop.Refund(cents=5))
        for make in (lambda: Credit(id=refund.id), lambda: Spent(credit=refund.id)):
            ticket.session.flush()
            ticket.session.add(row := make())
            row.tenant = 1

    ticket = shop.doing(body, **PREVIEW)
    [approval] = ticket.talk("Act").pending
    assert approval.changes[-1].key == [1, "[new refunds 1]"]
    with shop.app.Session.begin() as session:
        session.add(shop.Refund(cents=0))
    assert ticket.agent.approve(approval.id).pending == []


def test_a_time_that_moves_by_nearly_the_wait_is_a_difference(one_shop, later):
    ticket = one_shop.doing(
        lambda t: setattr(t.order(2), "placed_at", t.order(1).placed_at), **PREVIEW
    )
    [approval] = ticket.talk("Act").pending
    ticket.order(1).placed_at += timedelta(minutes=15)
    ticket.session.commit()
    later.advance(minutes=14, seconds=30)
    assert ticket.agent.approve(approval.id).pending


def test_today_is_none_where_it_was_today_already(one_shop, later):
    ticket = one_shop.doing(lambda t: setattr(t.order(), "due", later().date()), **PREVIEW)
    ticket.order().due = later().date()
    ticket.session.commit()
    [approval] = ticket.talk("Act").pending
    later.advance(days=1)
    assert (approval.changes, ticket.agent.approve(approval.id).pending) == ([], [])


@pytest.mark.parametrize(("order", "to"), [(1, date(2030, 1, 1)), (3, date.today())])
def test_what_a_date_was_before_is_compared(one_shop, order, to):
    ticket = one_shop.doing(lambda t: setattr(t.order(order), "due", to), **PREVIEW)
    [approval] = ticket.talk("Act").pending
    one_shop.sql("UPDATE orders SET due = '2029-01-01'")
    assert ticket.agent.approve(approval.id).pending


DIFFERENCES = {
    "a uuid that it read": lambda t, n: t.session.add(t.m.Refund(cents=1, code=uuid.UUID(int=n))),
    "today, for another day": lambda t, n: n and setattr(t.order(), "due", date.today()),
    "a date": lambda t, n: setattr(t.order(), "due", date(2027, 1, 1 + n)),
    "a time": lambda t, n: setattr(t.order(), "placed_at", datetime(2027, 1, 1, n)),
    "a time that was not shown": lambda t, n: n and setattr(t.order(3), "due", date.today()),
    "another row": lambda t, n: setattr(t.order(1 + n), "refunded", 5),
    "the end of a long text": lambda t, n: setattr(t.order(), "note", "x" * 2000 + str(n)),
    "a masked value": lambda t, n: setattr(t.customer, "card", f"secret {n}"),
    "a key that the tool chose": lambda t, n: t.tag(1, t.m.Tag(id=7 + n, name="x")),
    "a link": lambda t, n: t.tag(3, t.session.get(t.m.Tag, 1 + n)),
    "a deleted row": lambda t, n: t.session.delete(t.order(2 + n)),
    "an expression": lambda t, n: t.session.add(t.m.Tag(name="x", id=7, weight=func.abs(n))),
    "a row past the limit": lambda t, n: t.customer.events.add_all(
        t.m.Event(points=n * (at == 140)) for at in range(150)
    ),
    "a parameter": lambda t, n: t.session.execute(update(t.m.Tag).values(weight=n)),
    "a count of rows": lambda t, n: t.session.execute(
        update(t.m.Tag).where(t.m.Tag.tenant == 1).values(weight=0)
    ),
}


@pytest.mark.one_kind
@pytest.mark.parametrize("what", DIFFERENCES)
def test_anything_else_is_one(shop, what):
    now = [0]
    ticket = shop.doing(
        lambda t: DIFFERENCES[what](t, now[0]), **PREVIEW, options={"mask": ["card"]}
    )
    shop.Ticket.m = shop
    [old] = ticket.talk("Act").pending
    now[0] = 1
    shop.sql("UPDATE tags SET tenant = 1")
    before = shop.everything()
    [new] = ticket.agent.approve(old.id).pending
    assert (shop.everything(), "secret" in str(shop.app.stored())) == (before, False)
    assert ticket.agent.approve(new.id).pending == []
    assert shop.everything() != before


def test_a_row_with_a_uuid_for_its_key_is_told_from_another(shop):
    class Wallet(shop.app.Base):
        __tablename__ = "wallets"
        id: Mapped[uuid.UUID] = mapped_column(primary_key=True)
        cents: Mapped[int] = mapped_column(default=0)

    keys = [uuid.uuid4(), uuid.uuid4()]
    ticket = shop.doing(lambda t: setattr(t.session.get(Wallet, keys[0]), "cents", 5), **PREVIEW)
    with shop.app.Session.begin() as session:
        session.add_all(Wallet(id=key) for key in keys)
    [old] = ticket.talk("Act").pending
    assert [change.key for change in old.changes] == [str(keys.pop(0))]
    [new] = ticket.agent.approve(old.id).pending
    assert [change.key for change in new.changes] == [str(keys[0])]


def test_a_new_row_counts_though_all_its_values_are_generated(one_shop):
    count = [1]
    ticket = one_shop.doing(
        lambda t: t.session.add_all(one_shop.Refund(cents=5) for _ in range(count[0])),
        **PREVIEW,
        generated=["refunds.cents"],
    )
    [old] = ticket.talk("Act").pending
    count[0] = 2
    [new] = ticket.agent.approve(old.id).pending
    assert ticket.agent.approve(new.id).pending == []


def test_a_deleted_row_has_no_generated_value(one_shop):
    ticket = one_shop.doing(lambda t: t.session.delete(t.order(2)), **PREVIEW, generated=["note"])
    changes = ticket.talk("Act").pending[0].changes
    assert [(c.old, c.new) for c in changes if c.column == "note"] == [("Lamp", None)]
