"""What makes an approved call differ from its preview, and what does not."""

import time
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest
from sqlalchemy import func, insert, select, update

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
        ("[new 2]", "parent_id", "[new 1]"),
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


DIFFERENCES = {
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
