from collections import deque

import pytest
from pydantic_ai import ModelRetry, RunContext, ToolCallPart, ToolFailed
from sqlalchemy import create_engine, event, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, object_session

from sa_agent import Change, ConfigError, InputError, Storage, ToolContext, tool
from sa_agent.testing import call

from .shop import Shop

pytestmark = pytest.mark.core

PREVIEW = {"confirm": True, "preview": True}


def refunding(shop, options=None, **rules):
    """Ticket 1. ``shop.paid`` has the idempotency key of each real run."""
    shop.paid = []

    @tool(**PREVIEW | rules)
    def refund(self, context: ToolContext, cents: int, order_id: int = 1) -> str:
        order = self.order(order_id)
        if order.refunded + cents > order.total * 100:
            raise ToolFailed("That is too much.")
        order.refunded += cents
        if not context.preview:
            shop.paid.append(context.idempotency_key)
        return "refunded"

    return shop.open(refund, **(options or {}))


def ask(shop, ticket, cents=500, moved_on=False):
    shop.script(call("refund", cents=cents))
    [approval] = ticket.talk("Refund").pending
    if moved_on:
        ticket.ask("Well?")
    return approval


def refunded(shop):
    return shop.app.all(select(shop.Order.refunded).where(shop.Order.id == 1))[0]


def shown(approval):
    return [str(change) for change in approval.changes]


def test_an_approval_shows_what_it_will_write_and_writes_that(shop, moved_on):
    ticket = refunding(shop, {"audit": True})
    approval = ask(shop, ticket, moved_on=moved_on)
    assert approval.changes == [Change("update", "orders", 1, "refunded", 0, 500)]
    assert shown(approval) == ["orders 1: refunded 0 → 500"]
    assert shop.app.load().agent.pending() == [approval]
    assert (refunded(shop), shop.paid, ticket.agent.changes(), shop.app.format()) == (0, [], [], 2)
    reply = shop.app.load().agent.approve(approval.id)
    assert (reply.text, reply.pending, refunded(shop), len(shop.paid)) == ("ok", [], 500, 1)
    assert (ticket.agent.changes(), shop.app.format()) == (approval.changes, 1)


def test_if_the_data_has_changed_nothing_is_written_and_a_new_approval_waits(shop, moved_on):
    ticket = refunding(shop)
    old = ask(shop, ticket, moved_on=moved_on)
    shop.sql("UPDATE orders SET refunded = 100")
    asked = len(shop.model.requests)
    [new] = ticket.agent.approve(old.id, by="ana").pending
    assert (shown(new), new.args, new.by) == (["orders 1: refunded 100 → 600"], old.args, None)
    assert ticket.agent.approve(old.id).pending == [new]  # a double click
    with pytest.raises(InputError, match=new.id):
        ticket.agent.deny(old.id)
    assert (ticket.agent.pending(), refunded(shop), shop.paid) == ([new], 100, [])
    assert len(shop.model.requests) == asked
    assert shop.app.ids_where(shop.Ticket.agent.awaiting_approval) == [1]
    assert ticket.agent.approve(new.id).text == "ok"
    assert (ticket.agent.pending(), refunded(shop), len(shop.paid)) == ([], 600, 1)


def test_the_new_approval_can_be_denied_and_outlives_another_prompt(shop, moved_on):
    ticket = refunding(shop)
    old = ask(shop, ticket, moved_on=moved_on)
    shop.sql("UPDATE orders SET refunded = 100")
    [new] = ticket.agent.approve(old.id).pending
    assert (ticket.talk("And now?").pending, ticket.agent.pending()) == ([], [new])
    ticket.agent.deny(new.id)
    assert ("denied" in shop.app.sent[-1], "unknown" in shop.app.sent[-1]) == (True, False)
    assert refunded(shop) == 100


def test_a_change_to_other_columns_is_no_difference(shop):
    ticket = shop.doing(lambda t: setattr(t.customer, "name", "Eva"), **PREVIEW)
    [approval] = ticket.talk("Act").pending
    shop.sql("UPDATE customers SET tenant = 5, version = version + 1")
    assert shown(approval) == ['customers 1: name "Ana" → "Eva"']
    assert ticket.agent.approve(approval.id).pending == []


def test_edited_arguments_are_shown_before_they_run(shop, moved_on):
    ticket = refunding(shop)
    old = ask(shop, ticket, moved_on=moved_on)
    [new] = ticket.agent.approve(old.id, args={"cents": 300}).pending
    assert (shown(new), new.args, refunded(shop)) == (
        ["orders 1: refunded 0 → 300"],
        {"cents": 300},
        0,
    )
    assert shop.app.load().agent.pending() == [new]
    for _ in range(2):
        assert shop.app.load().agent.approve(new.id).text == "ok"
    record = ticket.agent.outcome(new.id).metadata["approval"]
    assert (record["asked_args"], record["args"]) == ({"cents": 500}, {"cents": 300})
    assert (refunded(shop), 'refund({"cents":300})' in shop.app.sent[-1]) == (300, True)


def test_a_call_that_would_fail_is_told_to_the_model(shop):
    ticket = refunding(shop)
    shop.script(call("refund", cents=5000), call("refund", cents=5, order_id=77))
    assert (ticket.talk("Refund").pending, ticket.agent.pending()) == ([], [])
    assert "too much" in str(shop.model.requests[1].results)
    assert "internal error" in str(shop.model.requests[2].results)


@pytest.mark.parametrize("fault", ["constraint", "retry"])
def test_so_is_one_that_the_database_refuses_or_that_asks_for_a_retry(shop, fault):
    def body(ticket):
        ticket.session.add(shop.Refund(cents=None))
        if fault == "retry":
            raise ModelRetry("Try less")

    ticket = shop.doing(body, **PREVIEW)
    assert (ticket.ask("Act"), ticket.agent.pending()) == ("ok", [])


def test_one_that_fails_by_the_time_it_is_approved_does_nothing(shop):
    ticket = refunding(shop)
    approval = ask(shop, ticket)
    shop.sql("UPDATE orders SET refunded = 1000")
    assert ticket.agent.approve(approval.id).pending == []
    assert (ticket.agent.outcome(approval.id).text, shop.paid) == ("That is too much.", [])


def test_only_calls_that_need_approval_are_previewed(shop):
    ticket = refunding(shop, confirm=lambda self, cents, order_id: cents > 100)
    shop.script(call("refund", cents=50))
    assert shown(ask(shop, ticket)) == ["orders 1: refunded 50 → 550"]
    assert len(shop.paid) == 1


def test_two_calls_in_one_response(shop):
    ticket = refunding(shop)
    calls = [("a", 100), ("b", 200), ("twin", 100)]
    shop.script([ToolCallPart("refund", {"cents": cents}, id) for id, cents in calls])
    first, second = ticket.talk("Refund").pending
    assert shown(first) + shown(second) == [f"orders 1: refunded 0 → {n}" for n in (100, 200)]
    assert ticket.agent.approve(first.id).pending == [second]
    [again] = ticket.agent.approve(second.id).pending
    assert shown(again) == ["orders 1: refunded 100 → 300"]
    assert (ticket.agent.approve(again.id).text, refunded(shop)) == ("ok", 300)


@pytest.mark.parametrize("joined", [False, True])
def test_a_preview_leaves_no_trace(shop, joined, tmp_path):
    @tool(**PREVIEW)
    def act(self, ctx: RunContext, items: list[int]) -> None:
        session = self.session
        self.status, self.noticed = "marker", True
        self.order(3).extra["a"].append(items.pop())  # in place
        session.add(shop.Order(id=50, customer_id=1, note="marker"))
        session.delete(self.order(1))
        session.flush()
        assert len(self.customer.orders) == 3
        session.info.setdefault("jobs", []).append("marker")
        session.info["outbox"]["mail"].append("marker")
        self.agent.remember("marker", 1)
        self.agent.log_command("marker")
        session.get(shop.Ticket, 3).agent.add([{"role": "user", "text": "marker"}])
        ctx.enqueue("marker")

    storage = Storage([{"type": "sql", "url": f"sqlite:///{tmp_path}/store.db"}])
    ticket = shop.open(act, facts=True, owner="customer_id", storage=storage)
    session, before = ticket.session, shop.everything()
    customer, first, third = ticket.customer, ticket.order(1), ticket.order(3)
    session.info.update(jobs=["earlier"], outbox={"mail": deque()})
    shop.script(call("act", items=[7]))
    [approval] = ticket.talk("Act", commit=not joined).pending
    assert [*session.new, *session.dirty, *session.deleted] == []
    assert (ticket.status, hasattr(ticket, "noticed"), third.extra) == ("open", False, {"a": [1]})
    assert ([order.id for order in customer.orders], first in session) == ([1, 2, 3], True)
    session.commit()
    storage.flush()
    assert (shop.everything(), session.info["jobs"]) == (before, ["earlier"])
    assert session.info["outbox"] == {"mail": deque()}
    assert (ticket.agent.facts(), shop.app.texts(3), shop.app.texts()) == ({}, [], ["Act", ""])
    records = str(storage.records())
    assert ("Act" in records, "marker" in records) == (True, False)

    assert ticket.agent.approve(approval.id).pending == []
    assert (session.info["jobs"], ticket.agent.facts()) == (["earlier", "marker"], {"marker": 1})
    assert shop.app.texts(3) == ["marker"] == [t for t in shop.app.texts() if t == "marker"]


def pay_outside(shop):
    def body(ticket, context):
        ticket.order().refunded += 500
        if not context.preview:
            shop.keys.append(context.idempotency_key)
            ticket.order().note = f"payment {context.idempotency_key[:4]}"

    shop.keys = []
    return body


def test_a_real_run_that_departs_from_its_preview_is_undone_and_keeps_its_key(shop, caplog):
    ticket = shop.doing(pay_outside(shop), **PREVIEW)
    [old] = ticket.talk("Act").pending
    [new] = ticket.agent.approve(old.id).pending
    assert ([c.column for c in new.changes], refunded(shop)) == (["refunded", "note"], 0)
    assert "update orders.note" in caplog.text
    assert (ticket.agent.approve(new.id).pending, refunded(shop)) == ([], 500)
    assert shop.keys == [shop.keys[0]] * 2


def test_unless_it_says_what_only_a_real_run_knows(shop):
    ticket = shop.doing(pay_outside(shop), **PREVIEW, generated=["orders.note"])
    [approval] = ticket.talk("Act").pending
    assert (ticket.agent.approve(approval.id).pending, refunded(shop)) == ([], 500)


def test_a_generated_column_that_the_preview_writes_is_shown_as_one(shop):
    tokens = iter("abcd")
    ticket = shop.doing(
        lambda t: setattr(t.order(2), "note", next(tokens)), **PREVIEW, generated=["note"]
    )
    [approval] = ticket.talk("Act").pending
    assert shown(approval) == ['orders 2: note "Lamp" → "[generated]"']
    assert ticket.agent.approve(approval.id).pending == []


def test_a_generators_writes_are_the_tools(shop):
    @tool(**PREVIEW)
    def act(self) -> dict:
        def lines():
            self.order().refunded += 5
            yield "refunded"

        return {"lines": lines()}

    shop.script(call("act"))
    ticket = shop.open(act, audit=True)
    [approval] = ticket.talk("Act").pending
    assert (shown(approval), refunded(shop)) == (["orders 1: refunded 0 → 5"], 0)
    ticket.agent.approve(approval.id)
    assert (ticket.agent.changes(), refunded(shop)) == (approval.changes, 5)


def test_so_are_those_that_a_flush_hook_leaves_for_the_next_flush(shop):
    ticket = shop.doing(lambda t: setattr(t.order(), "refunded", 5), **PREVIEW)

    @event.listens_for(ticket.session, "after_flush")
    def book(session, _):
        if any(isinstance(each, shop.Order) for each in session.dirty):
            session.add(shop.Refund(cents=5))

    assert shown(ticket.talk("Act").pending[0])[-1] == "insert refunds [new 1]: cents 5"


def test_a_write_that_was_waiting_for_the_previews_lock_comes_before_the_real_run(make_app):
    shop = Shop(make_app("psycopg-column"))
    ticket = refunding(shop)
    approval = ask(shop, ticket)
    rivals = ["UPDATE orders SET refunded = 100"]

    @event.listens_for(ticket.session, "after_rollback")
    def slip_in(session):
        if rivals:
            shop.sql(rivals.pop())

    [new] = ticket.agent.approve(approval.id).pending
    assert (shown(new), shop.paid) == (["orders 1: refunded 100 → 600"], [])


def test_a_new_approval_has_its_own_time_and_the_first_actor(shop, days_pass):
    ticket = refunding(shop, expires="2d")
    shop.script(call("refund", cents=500))
    [old] = ticket.talk("Refund", actor=7).pending
    shop.sql("UPDATE orders SET refunded = 100")
    days_pass(1.5)
    [new] = ticket.agent.approve(old.id).pending
    days_pass(1.5)
    assert (ticket.agent.pending(), new.actor) == ([new], 7)
    days_pass(1)
    with pytest.raises(InputError, match="expired"):
        ticket.agent.approve(new.id)


def test_a_deferred_call_is_previewed_too(shop):
    ticket = refunding(shop, deferred=True)
    approval = ask(shop, ticket)
    assert (shown(approval), ticket.agent.deferred()) == (["orders 1: refunded 0 → 500"], [])
    [deferred] = ticket.agent.approve(approval.id).deferred
    assert (ticket.agent.resolve(deferred.id, "paid").text, refunded(shop)) == ("ok", 500)


def test_a_stream_tells_of_the_new_approval(shop, moved_on):
    ticket = refunding(shop)
    old = ask(shop, ticket, moved_on=moved_on)
    shop.sql("UPDATE orders SET refunded = 100")
    asked, done = ticket.agent.stream_approve(old.id)
    assert [asked.approval] == done.reply.pending == ticket.agent.pending()


def test_a_row_in_no_session_cannot_preview_until_it_is_added(one_shop):
    session = one_shop.doing(lambda t: setattr(t, "status", "done"), **PREVIEW).session
    new = one_shop.Ticket(id=8)
    with pytest.raises(ConfigError, match="Add the row to a session"):
        new.talk("Act")
    assert new.status is None
    session.add(new)
    session.commit()
    assert shown(new.agent.resume().pending[0]) == ['tickets 8: status "open" → "done"']


def test_a_second_database_is_previewed_and_audited_too(sync_app, tmp_path):
    class Entry(type("Elsewhere", (DeclarativeBase,), {})):
        __tablename__ = "ledger"
        id: Mapped[int] = mapped_column(primary_key=True)
        cents: Mapped[int]

    @tool(**PREVIEW)
    def book(self) -> None:
        object_session(self).add(Entry(cents=5))

    Entry.metadata.create_all(ledger := create_engine(f"sqlite:///{tmp_path}/ledger.db"))
    sync_app.Session.configure(binds={Entry: ledger})
    ticket = sync_app.ticket(call("book"), members={"book": book}, audit=True)
    [approval] = ticket.talk("Book").pending
    assert (shown(approval), sync_app.all(select(Entry))) == (
        ["insert ledger [new 1]: cents 5"],
        [],
    )
    ticket.agent.approve(approval.id)
    assert [(c.key, c.column, c.new) for c in ticket.agent.changes()] == [
        (1, "id", 1),
        (1, "cents", 5),
    ]
    ledger.dispose()


async def test_with_async_methods(async_app):
    @tool(**PREVIEW)
    async def repay(self, cents: int) -> str:
        await self.awaitable_attrs.refunds
        return self.pay(cents)

    options = {"sees": ["balance"], "reads": {"refunds": ["cents"]}, "audit": True}
    replies = call("repay", cents=5), call("read_refunds", sum=["cents"])
    await async_app.aticket(*replies, members={"repay": repay}, **options)
    async with async_app.AsyncSession() as session:
        ticket = await session.get(async_app.Ticket, 1)
        await ticket.awaitable_attrs.refunds
        [approval] = (await ticket.atalk("Repay")).pending
        assert (ticket.balance, ticket.refunds) == (100, [])
        await ticket.agent.aio.approve(approval.id)
        assert approval.changes[0] in await ticket.agent.aio.changes()
    assert async_app.sent[0].endswith('{"balance":95}')
    assert async_app.model.requests[-1].results == [{"count": 1, "sum": {"cents": 5}}]
