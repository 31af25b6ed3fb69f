"""An approval that is decided on a release whose tools have changed."""

import pytest
from fastmcp import FastMCP
from pydantic_ai import FunctionToolset, ModelRetry
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.mcp import MCPToolset
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import ConfigError, acts_as_agent, tool
from sa_agent.testing import call


@tool(confirm=True)
def renamed(self, cents: int) -> str:
    return "ran"


@tool(confirm=True, name="refund")
def other_argument(self, amount: int) -> str:
    return "ran"


@tool(confirm=True, name="refund")
def other_type(self, cents: list[int]) -> str:
    return "ran"


@tool(confirm=True, name="refund")
def one_more_argument(self, cents: int, reason: str) -> str:
    return "ran"


def refund(amount: int) -> str:
    return "ran"


def served(row):
    (server := FastMCP("payments")).tool(refund)
    return [MCPToolset(server)]


RELEASES = {
    "no tools": ({}, {}),
    **{
        f.__name__: ({"f": f}, {}) for f in (renamed, other_argument, other_type, one_more_argument)
    },
    "a toolset": ({}, {"toolsets": [FunctionToolset([refund])], "confirm": ["refund"]}),
    "an MCP server": ({}, {"toolsets": served, "confirm": ["refund"]}),
}


def last_said(app):
    """Pydantic AI 2.84 and later add a note that the tool has gone."""
    gone = "<system>The following tool(s) are no longer available: `refund`</system>"
    return app.sent[-2] if app.sent[-1] == gone else app.sent[-1]


def deploy(app, members, options):
    """Ticket 1 as the next release has it."""

    @acts_as_agent(model=app.model, history=app.history, **options)
    class Next(type("Members", (), members), type("Base", (DeclarativeBase,), {})):
        __tablename__ = "tickets"
        id: Mapped[int] = mapped_column(primary_key=True)

    return app.Session().get(Next, 1)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_approve_raises_and_the_approval_stays_for_the_old_release(one_app, release, late):
    app = one_app
    ticket = app.ticket(call("refund", cents=5))
    [approval] = ticket.talk("Refund me").pending
    if late:
        ticket.ask("Meanwhile")
    before, requests, new = app.texts(), len(app.model.requests), deploy(app, *RELEASES[release])
    for _ in range(4):
        with pytest.raises(ConfigError, match=f"call of refund.*{approval.id} is still pending"):
            new.agent.approve(approval.id)
    assert (new.agent.pending(), app.texts()) == ([approval], before)
    assert (len(app.model.requests), app.ids_where(app.Ticket.agent.unfinished)) == (requests, [])
    assert (ticket.agent.approve(approval.id).text, app.paid()) == ("ok", [5])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_deny_always_works(one_app, release, late):
    app = one_app
    ticket = app.ticket(call("refund", cents=5))
    [approval] = ticket.talk("Refund me").pending
    if late:
        ticket.ask("Meanwhile")
    new = deploy(app, *RELEASES[release])
    with pytest.raises(ConfigError):
        new.agent.approve(approval.id)
    assert new.agent.deny(approval.id, "Too much").text == "ok"
    assert "A person denied this call: Too much" in last_said(app)
    assert (new.agent.pending(), app.paid()) == ([], [])


def test_a_decision_that_a_crash_left_unrun_is_not_spent_by_resume(sync_app):
    app, crashes = sync_app, [KeyboardInterrupt]

    @tool(confirm=True)
    def refund(self, cents: int) -> str:
        if crashes:
            raise crashes.pop()
        return self.pay(cents)

    ticket = app.ticket(call("refund", cents=5), members={"refund": refund})
    [approval] = ticket.talk("Refund me").pending
    with pytest.raises(KeyboardInterrupt):
        ticket.agent.approve(approval.id)
    with pytest.raises(ConfigError, match=r"still pending.*earlier try.*unknown"):
        deploy(app, *RELEASES["renamed"]).agent.resume()
    assert ticket.agent.pending() == [approval]
    assert (ticket.agent.approve(approval.id).text, app.paid()) == ("ok", [5])


def test_of_two_calls_the_one_that_still_fits_runs_and_the_other_waits(one_app):
    app, ran = one_app, []

    @tool(confirm=True)
    def cancel_order(self) -> str:
        ran.append("cancel")
        return "cancelled"

    members = {"cancel_order": cancel_order}
    ticket = app.ticket([call("refund", cents=5), call("cancel_order")], members=members)
    gone, kept = ticket.talk("Both").pending
    new = deploy(app, members, {})
    with pytest.raises(ConfigError, match=gone.id):
        new.agent.approve(gone.id)
    new.agent.approve(kept.id)
    assert (ran, new.agent.pending()) == (["cancel"], [gone])
    ticket.agent.approve(gone.id)
    assert (app.paid(), ticket.agent.pending()) == ([5], [])


def test_the_denial_of_a_call_that_had_begun_does_not_say_that_it_never_ran(one_app):
    @tool(confirm=True)
    def refund(self, cents: int) -> str:
        raise KeyboardInterrupt

    ticket = one_app.ticket(call("refund", cents=5), members={"refund": refund})
    [approval] = ticket.talk("Refund me").pending
    with pytest.raises(KeyboardInterrupt):
        ticket.agent.approve(approval.id)
    new = deploy(one_app, *RELEASES["renamed"])
    with pytest.raises(ConfigError):
        new.agent.resume()
    new.agent.deny(approval.id)
    assert "the outcome of that is unknown" in last_said(one_app)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("verdict", [ModelRetry, ToolFailed])
def test_a_call_that_ran_is_spent_whatever_a_capability_says_of_it(one_app, verdict, late):
    sent = []

    def wire(cents: int) -> str:
        sent.append(cents)
        return "sent"

    class Objects(AbstractCapability):
        async def after_tool_execute(self, ctx, **_):
            raise verdict("Not like that")

    options = {"tools": [wire], "confirm": ["wire"], "capabilities": [Objects()]}
    ticket = one_app.ticket(call("wire", cents=5), **options)
    [approval] = ticket.talk("Wire it").pending
    if late:
        ticket.ask("Meanwhile")
    assert ticket.agent.approve(approval.id).text == "ok"
    assert (sent, ticket.agent.pending()) == ([5], [])


def test_a_tool_that_comes_back_runs_though_the_model_was_told_that_it_had_gone(one_app):
    app = one_app
    ticket = app.ticket(call("refund", cents=5), "Meanwhile", call("pay", cents=6))
    [approval] = ticket.talk("Refund me").pending
    deploy(app, *RELEASES["renamed"]).ask("Meanwhile")
    ticket.agent.approve(approval.id)
    assert app.paid() == [5, 6]
