"""Each race has one winner, and a clear answer for the loser."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import event
from sqlalchemy.orm import object_session

from sa_agent import AgentError, Cancelled, InputError, OverBudget, ToolContext, tool
from sa_agent.testing import call


def race(app, *runners):
    """What each of these functions of the ticket gives or raises, when they start together."""
    start = threading.Barrier(len(runners))

    def run(runner):
        with app.fresh() as ticket:
            start.wait(60)
            try:
                return runner(ticket)
            except AgentError as error:
                return error

    with ThreadPoolExecutor(len(runners)) as pool:
        return list(pool.map(run, runners))


@tool(deferred=True)
def check() -> None:
    pass


def test_two_different_edits_of_one_approval(sync_app):
    app = sync_app
    [approval] = app.ticket(call("refund", cents=500)).talk("Refund").pending
    amounts = [100, 200, 300]
    edits = [lambda t, n=n: t.agent.approve(approval.id, args={"cents": n}) for n in amounts]
    outcomes = dict(zip(amounts, race(app, *edits), strict=True))
    [paid] = app.paid()
    assert outcomes.pop(paid).text == "ok"
    assert all(f'with the arguments {{"cents":{paid}}}' in str(lost) for lost in outcomes.values())


@pytest.mark.parametrize("expires", ["while it waits for the row", "while its tool runs"])
def test_approve_against_expiry(sync_app, days_pass, expires):
    app, is_asked, is_waiting = sync_app, threading.Event(), threading.Event()

    @tool(confirm=True, expires="1d")
    def refund(self, cents: int) -> str:
        days_pass(2)
        return self.pay(cents)

    def slowly(request):
        is_asked.set()
        assert is_waiting.wait(60)
        days_pass(2 if "waits" in expires else 0)
        return "Soon"

    def approve(ticket):
        assert is_asked.wait(60)
        threading.Timer(0.05, is_waiting.set).start()
        return ticket.agent.approve(approval.id)

    ticket = app.ticket(call("refund", cents=30), slowly, members={"refund": refund})
    [approval] = ticket.talk("Refund").pending
    _, outcome = race(app, lambda ticket: ticket.ask("Well?"), approve)
    ticket.ask("And?")
    told = [sum(word in text for text in app.sent) for word in ("paid 30", "expired")]
    if "waits" in expires:
        assert (type(outcome), app.paid(), told) == (InputError, [], [0, 1])
    else:
        assert (outcome.text, app.paid(), told) == ("ok", [30], [1, 0])


def test_resolve_against_cancel_and_itself(sync_app):
    app = sync_app
    ticket = app.ticket(tools=[check])
    for round in range(6):
        app.script(call("check"))
        [deferred] = ticket.talk(f"Check {round}").deferred

        def resolve(ticket, id=deferred.id):
            return ticket.agent.resolve(id, "scored")

        *resolved, cancelled = race(app, resolve, resolve, lambda ticket: ticket.agent.cancel())
        status = ticket.agent.outcome(deferred.id).metadata["deferred"]["status"]
        if status == "cancelled":
            assert cancelled
            assert all("was cancelled" in str(error) for error in resolved)
        else:  # cancel() may still have stopped the answer
            assert not any(isinstance(outcome, InputError) for outcome in resolved)
            assert cancelled or [reply.text for reply in resolved] == ["ok", "ok"]
        assert app.texts().count("scored") == (status == "resolved")
        ticket.agent.clear()


@pytest.mark.parametrize("rival", ["resolve", "cancel"])
def test_a_result_or_a_cancel_that_comes_while_the_body_runs(sync_app, rival):
    app, has_begun, ids = sync_app, threading.Event(), []

    @tool(deferred=True)
    def check(self, context: ToolContext) -> None:
        self.pay(5)
        ids.append(context.id)
        has_begun.set()
        threading.Event().wait(0.2)

    def meanwhile(ticket):
        assert has_begun.wait(60)
        return ticket.agent.cancel() if rival == "cancel" else ticket.agent.resolve(ids[0], 710)

    ticket = app.ticket(call("check"), members={"check": check})
    asked, outcome = race(app, lambda ticket: ticket.talk("Check"), meanwhile)
    assert (app.paid(), ticket.agent.deferred()) == ([5], [])
    if rival == "resolve":
        assert (asked.deferred[0].id, outcome.text) == (ids[0], "ok")
    else:
        assert outcome is True
        assert isinstance(asked, Cancelled) or asked.deferred
        with pytest.raises(InputError, match="was cancelled"):
            ticket.agent.resolve(ids[0], 710)


def test_regenerate_against_a_new_prompt_and_itself(sync_app):
    app = sync_app
    ticket = app.ticket()
    for _ in range(4):
        seq = ticket.talk("One").seq

        def regenerate(ticket, seq=seq):
            return ticket.agent.regenerate(seq)

        *outcomes, _ = race(app, regenerate, regenerate, lambda ticket: ticket.ask("Two"))
        won = [outcome for outcome in outcomes if "not in the last turn" not in str(outcome)]
        assert [reply.prompt_seq for reply in won] in ([], [seq - 1])
        assert app.texts() == ["One", "ok", "Two", "ok"]
        assert len(ticket.agent.messages(superseded=True)) == 4 + len(won)
        ticket.agent.clear()


def test_simultaneous_annotations_are_all_kept(sync_app):
    app = sync_app
    app.ticket().ask("Hi")
    thumbs = [lambda t, n=n: t.agent.annotate(2, **{f"by{n}": n}) for n in range(4)]
    race(app, *thumbs, lambda ticket: ticket.agent.regenerate())
    assert app.load().agent.messages(superseded=True)[1].metadata == {f"by{n}": n for n in range(4)}


def test_an_annotation_that_comes_as_a_turn_rewrites_its_message_is_kept(make_app):
    app, pool, thumbs = make_app("sqlite-table"), ThreadPoolExecutor(), []
    ticket = app.ticket()
    ticket.ask("Hi")

    def thumb():
        with app.fresh() as other:
            other.agent.annotate(2, thumb="up")

    @event.listens_for(app.engine, "before_cursor_execute")
    def meanwhile(connection, cursor, statement, *_):
        if statement.startswith(
            "SELECT tickets_agent_messages.seq, tickets_agent_messages.metadata"
        ):
            has_read.append(True)
        elif has_read and not thumbs and statement.startswith("UPDATE tickets SET"):
            thumbs.append(pool.submit(thumb))
            wait(thumbs, timeout=0.3)  # it cannot end, if the turn has its lock

    has_read = []
    with pool:
        ticket.agent.regenerate()
    thumbs[0].result()
    assert ticket.agent.messages(superseded=True)[1].metadata == {"thumb": "up"}


def test_turns_that_share_a_budget_overshoot_by_one_response_each(sync_app):
    app, together = sync_app, threading.Barrier(3)

    def account(ticket):
        return object_session(ticket).get(app.Ticket, 1)

    def charge(ticket, usage):
        account(ticket).balance = app.Ticket.balance - int(usage.cost)

    def ask(id):
        def runner(_):
            with app.fresh(id) as ticket:
                return ticket.ask("Go")

        return runner

    app.model.default, app.model.cost = lambda request: (together.wait(60), call("close"))[1], 150
    app.ticket(budget=lambda ticket: account(ticket).balance, on_usage=charge)
    for id in 2, 3, 4:
        app.another(id)
    assert [type(error) for error in race(app, *map(ask, (2, 3, 4)))] == [OverBudget] * 3
    assert app.load().balance == 100 - 3 * 150
