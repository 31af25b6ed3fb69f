"""Rule 6: an approval pays once."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic_ai import ApprovalRequired, RunContext, Tool, ToolCallPart
from sqlalchemy.orm import object_session

from sa_agent import Agent, ApprovalNeeded, InputError
from sa_agent.testing import call

pytestmark = pytest.mark.core


def refund(cents):
    return ToolCallPart("refund", {"cents": cents}, f"call_{cents % 2}")


def test_a_call_waits_until_someone_approves_it(app):
    ticket = app.ticket(["One moment.", call("close"), refund(30)], "Refunded")
    reply = ticket.talk("Refund me")
    [approval] = reply.pending
    assert (reply.text, reply.output) == ("One moment.", None)
    assert (approval.name, approval.args) == ("refund", {"cents": 30})
    assert (app.load().agent.pending(), app.paid()) == ([approval], [])
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == [1]
    assert app.ids_where(app.Ticket.agent.unfinished) == []

    reply = app.load().agent.approve(approval.id, by="ana")
    assert (reply.text, reply.pending, app.paid()) == ("Refunded", [], [30])
    assert app.model.requests[-1].results == ["closed", "paid 30"]
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == []
    record = app.load().agent.messages(roles="tool")[-1].metadata["approval"]
    assert (record["id"], record["status"], record["by"]) == (approval.id, "approved", "ana")
    assert datetime.now(UTC) - datetime.fromisoformat(record["decided_at"]) < timedelta(minutes=5)


def test_approving_twice_is_harmless(app):
    ticket = app.ticket(refund(30), "Refunded")
    with pytest.raises(ApprovalNeeded, match="refund") as caught:
        ticket.ask("Refund me")
    [approval] = caught.value.pending
    first = ticket.agent.approve(approval.id)
    ticket.ask("Thanks")
    assert app.load().agent.approve(approval.id, by="someone else") == first
    assert (app.paid(), len(app.model.requests)) == ([30], 3)
    with pytest.raises(InputError, match="already approved"):
        ticket.agent.deny(approval.id)
    with pytest.raises(InputError, match="no approval 'call_0'"):
        ticket.agent.approve("call_0")


def test_denying_continues_without_the_call(app):
    ticket = app.ticket(refund(30), "Sorry")
    [approval] = ticket.talk("Refund me").pending
    assert ticket.agent.deny(approval.id, reason="Too old", by="ana").text == "Sorry"
    assert "denied this call: Too old" in app.sent[-1]
    assert ticket.agent.deny(approval.id).text == "Sorry"
    with pytest.raises(InputError, match="already denied by ana"):
        ticket.agent.approve(approval.id)
    assert app.paid() == []


def test_two_calls_are_decided_one_at_a_time(app):
    ticket = app.ticket([refund(30), refund(41)], "One of two")
    first, second = ticket.talk("Refund both").pending
    for _ in range(2):
        assert app.load().agent.approve(second.id).pending == [first]
        assert (app.paid(), len(app.model.requests)) == ([41], 1)
    assert app.load().agent.deny(first.id).text == "One of two"
    assert app.model.requests[-1].results == ["A person denied this call.", "paid 41"]


def test_the_model_fails_after_a_refund(app):
    ticket = app.ticket(refund(30), RuntimeError("down"), "Refunded")
    [approval] = ticket.talk("Refund me").pending
    with pytest.raises(RuntimeError):
        ticket.agent.approve(approval.id)
    assert (app.paid(), ticket.agent.pending()) == ([30], [])
    assert app.load().agent.approve(approval.id).text == "Refunded"
    assert app.paid() == [30]


@pytest.mark.parametrize(("decide", "outcome"), [("approve", "paid 30"), ("deny", "denied")])
def test_the_customer_writes_while_an_approval_waits(app, decide, outcome):
    ticket = app.ticket(refund(30), "It is being looked at", "Here is the news")
    [approval] = ticket.talk("Refund me").pending
    assert ticket.ask("Any news?") == "It is being looked at"
    assert "waits for a person's approval" in app.sent[1]
    assert ticket.agent.pending() == [approval]

    for _ in range(2):
        assert getattr(app.load().agent, decide)(approval.id).text == "Here is the news"
    assert outcome in app.sent[-1]
    assert (app.paid(), ticket.agent.pending()) == ([30] * (decide == "approve"), [])
    assert len(app.model.requests) == 3


def test_a_repeated_call_is_the_same_approval(app):
    again = [ToolCallPart("refund", {"cents": 30}, id) for id in ("a", "b")]
    ticket = app.ticket(refund(30), again, "Refunded")
    [approval] = ticket.talk("Refund me").pending
    assert ticket.talk("Refund me").pending == [approval]
    assert ticket.talk("I said refund me!").pending == [approval]
    assert ticket.agent.approve(approval.id).text == "Refunded"
    assert (app.paid(), ticket.agent.pending()) == ([30], [])


def test_a_paid_call_made_again_needs_a_new_approval(app):
    ticket = app.ticket(refund(30), refund(30))
    [first] = ticket.talk("Refund me").pending
    [second] = ticket.agent.approve(first.id).pending
    assert second.id != first.id
    assert ticket.agent.approve(first.id).pending == [second]
    assert app.paid() == [30]


def test_an_approval_is_undone_with_the_callers_transaction(app):
    ticket = app.ticket(refund(30))
    [approval] = ticket.talk("Refund me").pending
    ticket.agent.approve(approval.id, commit=False)
    object_session(ticket).rollback()
    assert (app.paid(), ticket.agent.pending()) == ([], [approval])
    ticket.agent.approve(approval.id)
    assert app.paid() == [30]


def test_copies_never_hold_a_live_approval(app):
    ticket = app.ticket(refund(30))
    [approval] = ticket.talk("Refund me").pending
    forked, restored = ticket.agent.fork(app.another(2)), app.another(3)
    restored.agent.restore(string=ticket.agent.save())
    for copy in forked, restored:
        assert (copy.agent.pending(), copy.agent.resume()) == ([], None)
        with pytest.raises(InputError):
            copy.agent.approve(approval.id)
        copy.ask("Hello")
        assert "Not run" in app.sent[1]
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == [1]


def test_pydantic_ais_own_ways_to_need_approval(one_app):
    ran = []

    def declared() -> None:
        ran.append("declared")

    def dynamic(context: RunContext) -> None:
        if not context.tool_call_approved:
            raise ApprovalRequired
        ran.append("dynamic")

    def named() -> None:
        ran.append("named")

    one_app.script([call("declared"), call("dynamic"), call("named")], "All done")
    tools = [Tool(declared, requires_approval=True), dynamic, named]
    agent = Agent(model=one_app.model, tools=tools, confirm=["named"])
    replies = [agent.approve(approval.id) for approval in agent.talk("Go").pending]
    assert [len(reply.pending) for reply in replies] == [2, 1, 0]
    assert (ran, replies[-1].text) == (["declared", "dynamic", "named"], "All done")
