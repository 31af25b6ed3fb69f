"""An approval that takes the place of one whose preview no longer held."""

from dataclasses import replace

import pytest
from pydantic_ai import ApprovalRequired
from sqlalchemy import event, text

from sa_agent import InputError
from sa_agent.testing import call

from .shop import Shop
from .test_previews import PREVIEW, ask, pay_outside, refunded, refunding, shown

pytestmark = pytest.mark.core


def renewed(shop, ticket, moved_on=False):
    old = ask(shop, ticket, moved_on=moved_on)
    shop.sql("UPDATE orders SET refunded = 100")
    return old, ticket.agent.approve(old.id).pending[0]


def test_the_first_id_still_leads_to_the_outcome(shop, moved_on):
    ticket = refunding(shop)
    old, new = renewed(shop, ticket, moved_on)
    shop.sql("UPDATE orders SET refunded = 200")
    [newest] = ticket.agent.approve(new.id).pending
    assert (len({old.id, new.id, newest.id}), newest.tried) == (3, False)
    assert ticket.agent.approve(new.id).pending == [newest]
    assert [ticket.agent.approve(each.id).text for each in (newest, old, new)] == ["ok"] * 3
    assert ticket.agent.outcome(old.id) == ticket.agent.outcome(newest.id)
    assert ticket.agent.outcome(old.id).metadata["approval"]["id"] == newest.id
    assert (refunded(shop), len(shop.paid)) == (700, 1)
    with pytest.raises(InputError, match="already approved"):
        ticket.agent.deny(old.id)


@pytest.mark.parametrize("which", [0, 1])
def test_a_deferred_call_keeps_its_id(shop, moved_on, which):
    ticket = refunding(shop, deferred=True)
    both = renewed(shop, ticket, moved_on)
    [deferred] = ticket.agent.approve(both[1].id).deferred
    assert deferred.id == both[0].id
    assert ticket.agent.resolve(both[which].id, "paid").text == "ok"


def test_the_model_is_told_which_arguments_wait(shop):
    ticket = refunding(shop)
    [new] = ticket.agent.approve(ask(shop, ticket).id, args={"cents": 300}).pending
    ticket.ask("Well?")
    assert 'What waits is refund({"cents":300})' in shop.app.texts()[2]
    shop.script(call("refund", cents=300))
    assert ticket.talk("Do it").pending == ticket.agent.pending() == [new]
    assert (ticket.agent.approve(new.id).text, refunded(shop)) == ("ok", 300)


def test_an_edited_one_waits_while_another_call_is_decided(shop):
    ticket = refunding(shop)
    shop.script([call("refund", cents=100), call("refund", cents=200, order_id=2)])
    first, second = ticket.talk("Refund").pending
    ticket.agent.approve(first.id, args={"cents": 50})
    [edited] = ticket.agent.approve(second.id).pending
    assert (ticket.agent.approve(edited.id).text, refunded(shop)) == ("ok", 50)


@pytest.mark.parametrize("ending", ["denied", "expired"])
def test_everyone_is_told_of_a_real_run_that_was_undone(shop, moved_on, ending, days_pass):
    ticket = shop.doing(pay_outside(shop), **PREVIEW, expires="1d")
    [old] = ticket.talk("Act").pending
    if moved_on:
        ticket.ask("Well?")
    [new] = ticket.agent.approve(old.id).pending
    shop.sql("UPDATE orders SET refunded = 100")
    [newest] = ticket.agent.approve(new.id).pending
    assert [old.tried, new.tried, shop.app.load().agent.pending()[0].tried] == [False, True, True]
    if ending == "denied":
        ticket.agent.deny(newest.id)
    else:
        days_pass(2)
        ticket.ask("And?")
    outcome = ticket.agent.outcome(old.id)
    assert ("may stand" in outcome.text, outcome.metadata["approval"]["tried"]) == (True, True)


def test_a_tool_that_has_lost_its_preview_is_not_run_until_it_is_approved_without(shop):
    ticket = refunding(shop)
    old = ask(shop, ticket)
    spec = type(ticket).__agent_binding__.spec
    spec.methods["refund"] = replace(spec.methods["refund"], preview=False)
    spec.built.clear()
    [new] = ticket.agent.approve(old.id).pending
    assert (new.changes, shop.paid, shop.app.format()) == ([], [], 2)
    assert (ticket.agent.approve(new.id).text, refunded(shop), len(shop.paid)) == ("ok", 500, 1)


def test_an_approval_that_showed_nothing_writes_nothing(shop):
    def body(ticket, context):
        if not context.approval:
            raise ApprovalRequired
        ticket.order().refunded = 5

    ticket = shop.doing(body, confirm=lambda self: False, preview=True)
    [blank] = ticket.talk("Act").pending
    [new] = ticket.agent.approve(blank.id).pending
    assert (shown(new), refunded(shop)) == (["orders 1: refunded 0 → 5"], 0)
    assert (ticket.agent.approve(new.id).pending, refunded(shop)) == ([], 5)


@pytest.mark.parametrize("kind", ["psycopg-column", "pymysql-column"])
def test_after_a_race_it_shows_what_is_true_now(make_app, kind):
    shop = Shop(make_app(kind))
    ticket = refunding(shop)
    approval = ask(shop, ticket)
    with shop.app.engine.connect() as rival:
        rival.execute(text("UPDATE orders SET refunded = 500"))
        event.listen(ticket.session, "before_flush", lambda *_: rival.commit())  # once it has read
        [new] = ticket.agent.approve(approval.id).pending
    assert (shown(new), shop.paid) == (["orders 1: refunded 500 → 1000"], [])
