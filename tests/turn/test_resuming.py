"""Rules 3 and 4 within one process: saved steps, ``resume()`` and ``key=``."""

import pytest
from pydantic import BaseModel
from sqlalchemy.orm import object_session

from sa_agent import Agent, Cancelled, InputError, Storage, ToolContext, tool
from sa_agent.testing import call

pytestmark = pytest.mark.core


class Triage(BaseModel):
    team: str


def test_steps_are_committed_as_they_finish(sync_app):
    app, seen = sync_app, []

    def look() -> None:
        seen.append((app.texts(), app.paid()))

    app.ticket(lambda _: look() or [call("pay", cents=5), call("look")], "done", tools=[look]).ask(
        "Go"
    )
    assert seen == [(["Go"], []), (["Go", "", "paid 5"], [5])]


@pytest.mark.parametrize("how", ["resume", "same prompt"])
def test_an_unfinished_turn_continues_without_repeating_a_step(app, how):
    ticket = app.ticket(call("pay", cents=5), RuntimeError("down"), "Paid")
    with pytest.raises(RuntimeError):
        ticket.ask("Pay")
    assert app.ids_where(app.Ticket.agent.unfinished) == [1]

    reply = app.load().agent.resume() if how == "resume" else app.load().talk("Pay")
    assert (reply.text, [made.name for made in reply.tool_calls]) == ("Paid", ["pay"])
    assert (app.paid(), app.texts()) == ([5], ["Pay", "", "paid 5", "Paid"])
    assert app.ids_where(app.Ticket.agent.unfinished) == []
    assert app.load().agent.resume() is None


def test_a_different_prompt_closes_it_and_says_what_became_of_each_call(sync_app):
    @tool
    def crash(self) -> None:
        raise SystemExit

    calls = [call("pay", cents=5), call("crash"), call("pay", cents=7)]
    ticket = sync_app.ticket(calls, members={"crash": crash})
    with pytest.raises(SystemExit):
        ticket.ask("Pay")
    sync_app.load().ask("Something else")
    _, paid, started, waiting, _ = sync_app.sent
    assert (paid, "unknown" in started, "Not run" in waiting) == ("paid 5", True, True)
    assert sync_app.paid() == [5]


def test_a_key_returns_the_stored_reply(app):
    ticket = app.ticket(call("pay", cents=5), "Paid", Triage(team="billing"))
    first = ticket.talk("Pay", key="Request 1")
    typed = ticket.talk("Triage", key="request 1", schema=Triage)
    ticket.ask("Pay")

    pieces = []
    assert app.load().talk("Pay", key="Request 1", stream=pieces.append) == first
    assert app.load().talk("Triage", key="request 1", schema=Triage) == typed
    assert (pieces, app.paid(), len(app.model.requests)) == (["Paid"], [5], 4)
    with pytest.raises(InputError, match="different prompt"):
        ticket.ask("Pay more", key="Request 1")
    assert app.another(2).ask("Pay", key="Request 1") == "ok"


def test_a_key_continues_its_unfinished_turn(app):
    ticket = app.ticket(call("pay", cents=5), RuntimeError("down"), "Paid")
    with pytest.raises(RuntimeError):
        ticket.ask("Pay", key="k")
    assert [ticket.ask("Pay", key="k") for _ in range(2)] == ["Paid", "Paid"]
    assert app.paid() == [5]


def test_a_key_whose_turn_was_closed_starts_over_only_if_no_tool_was_called(app):
    down = RuntimeError("down")
    ticket = app.ticket(down, call("pay", cents=5), down, "Other", "Second try")
    for prompt in "Hello", "Pay":
        with pytest.raises(RuntimeError):
            ticket.ask(prompt, key=prompt)
    ticket.ask("Something else")
    assert [ticket.ask("Hello", key="Hello") for _ in range(2)] == ["Second try"] * 2
    with pytest.raises(Cancelled, match="new key"):
        ticket.ask("Pay", key="Pay")
    assert app.paid() == [5]


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_key_follows_its_turn_through_an_approval(app, interrupted):
    ticket = app.ticket(call("refund", cents=30), *["Soon"] * interrupted, "Refunded")
    [approval] = ticket.talk("Refund", key="k").pending
    if interrupted:
        ticket.ask("Well?")
    assert ticket.talk("Refund", key="k").pending == [approval]
    ticket.agent.approve(approval.id)
    assert (ticket.ask("Refund", key="k"), app.paid()) == ("Refunded", [30])


def test_idempotency_keys_survive_a_rollback_and_differ_for_each_effect(app):
    keys = []

    @tool
    def charge(self, context: ToolContext, cents: int) -> None:
        keys.append(context.idempotency_key)

    def turn(row, **options):
        app.script(
            [call("charge", cents=1), call("charge", cents=1)], call("charge", cents=1), "ok"
        )
        row.ask("Charge", **options)
        return [keys.pop(0) for _ in range(3)]

    ticket = app.ticket(members={"charge": charge})
    undone = turn(ticket, key="k", commit=False)
    object_session(ticket).rollback()
    assert turn(ticket, key="k") == undone
    others = turn(ticket), turn(ticket), turn(app.another(2), key="k")
    assert len(set(undone).union(*others)) == 12


def test_an_approved_call_keeps_its_idempotency_key(app):
    keys = []

    def wire(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    ticket = app.ticket(call("wire"), tools=[wire], confirm=["wire"])
    [approval] = ticket.talk("Wire it").pending
    ticket.agent.approve(approval.id, commit=False)
    object_session(ticket).rollback()
    ticket.ask("Meanwhile")
    ticket.agent.approve(approval.id)
    assert keys == [keys[0]] * 2


def test_idempotency_keys_are_those_of_the_first_release(one_app):
    """A turn that one release began may be resumed by the next."""
    keys = []

    def charge(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    one_app.ticket(call("charge"), "ok", call("charge"), "ok", tools=[charge]).ask("Go", key="k")
    storage = Storage([{"type": "memory"}])
    Agent(name="bot", storage=storage, model=one_app.model, tools=[charge]).ask("Go", key="k")
    assert keys == ["b4d16c14fe4d289adae40e23b3da3a65", "961582dcf42b0040dd2930bd22354bfc"]
