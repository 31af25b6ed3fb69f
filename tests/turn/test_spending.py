"""``budget=`` and ``on_usage=``. A ticket's balance is its credit, and a response costs 10."""

import asyncio
from decimal import Decimal

import pytest
from pydantic_ai import ModelResponse, ModelRetry, RequestUsage, TextPart
from pydantic_ai.capabilities import AbstractCapability, ModelFallback, NativeCompaction
from pydantic_ai.exceptions import (
    AgentRunError,
    ContentFilterError,
    SkipModelRequest,
    UnexpectedModelBehavior,
)
from pydantic_ai.messages import CompactionPart
from pydantic_ai.models.fallback import FallbackModel
from sqlalchemy.orm import object_session

from sa_agent import Agent, Compact, ConfigError, OverBudget
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import Answer, Cut

pytestmark = pytest.mark.core


def charge(ticket, usage):
    ticket.balance = type(ticket).balance - int(usage.cost)


def metered(app, *replies, credit=100, **options):
    app.model.cost = Decimal(10)
    ticket = app.ticket(*replies, **{"budget": lambda t: t.balance, "on_usage": charge} | options)
    app.sql("UPDATE tickets SET balance = :credit", credit=credit)
    return ticket


def ledger(app):
    with app.fresh() as ticket:
        return ticket.balance, ticket.agent.usage().cost


def test_a_turn_stops_when_the_money_is_gone_and_resumes_after_a_top_up(app, stream):
    ticket = metered(app, call("close"), call("close"), credit=15, stream=stream)
    with pytest.raises(OverBudget, match="Ticket 1 has used up its budget"):
        ticket.ask("Go")
    assert (ledger(app), ticket.balance, len(app.model.requests)) == ((-5, 20), -5, 2)
    with pytest.raises(OverBudget):
        ticket.agent.resume()
    app.sql("UPDATE tickets SET balance = balance + 10")
    assert (ticket.agent.resume().text, ledger(app)) == ("ok", (-5, 30))
    assert app.texts() == ["Go", "", "closed", "", "closed", "ok"]


def test_no_way_to_a_model_goes_around_the_budget(app):
    ticket = metered(app, call("refund", cents=0), credit=20, capabilities=[AbstractCapability()])
    [approval] = ticket.talk("Refund").pending
    ticket.ask("Well?")
    agent = ticket.agent
    for paid in (
        agent.compact,
        agent.regenerate,
        lambda: agent.edit(1, "New"),
        lambda: agent.approve(approval.id),
        lambda: ticket.ask("More"),
    ):
        with pytest.raises(OverBudget):
            paid()
    assert (len(app.model.requests), ledger(app), app.paid()) == (2, (0, 20), [0])
    assert not any(message.withheld for message in agent.messages())


def test_summaries_are_charged_and_stopped(app):
    ticket = metered(app, credit=30, compact=Compact(messages=1, keep=0))
    ticket.ask("One")
    app.script("", "A summary")
    with pytest.raises(OverBudget):
        ticket.ask("Two")
    assert (ledger(app), ticket.agent.summary().text) == ((0, 30), "A summary")


def test_a_summary_that_is_not_kept_is_charged(app):
    ticket = metered(app)
    ticket.ask("One")
    app.script(ModelResponse([TextPart("Cut")], finish_reason="length"))
    with pytest.raises(UnexpectedModelBehavior):
        ticket.agent.compact()
    assert ledger(app) == (80, 20)


def test_rejected_and_refused_responses_are_charged_once_each(app, stream):
    class Picky(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if response.text == "rude":
                raise ModelRetry("Be nice")
            return response

    ticket = metered(app, "rude", "", "nice", capabilities=[Picky()], stream=stream)
    assert (ticket.ask("Hi"), ledger(app)) == ("nice", (70, 30))
    app.model.default = ModelResponse([TextPart("No")], finish_reason="content_filter")
    with pytest.raises((ContentFilterError, OverBudget)):
        ticket.ask("Bad")
    spent = 10 * len(app.model.requests)
    assert ledger(app) == (100 - spent, spent)


def test_a_stream_that_is_left_is_charged(app):
    events = metered(app, "one two three").agent.stream("Hi")
    next(events)
    events.close()
    assert ledger(app) == (90, 10)


@pytest.mark.parametrize("as_capability", [False, True])
@pytest.mark.parametrize("second", ["good", "bad"])
def test_a_response_that_a_fallback_rejects_is_charged(as_capability, second):
    def is_bad(response: ModelResponse) -> bool:
        return response.text == "bad"

    costs, models = [], [ScriptedModel("bad", cost=1), ScriptedModel(second, cost=2)]
    options = {"model": FallbackModel(*models, fallback_on=is_bad)}
    if as_capability:
        options = {
            "model": models[0],
            "capabilities": [ModelFallback(models[1], fallback_on=is_bad)],
        }
    agent = Agent(on_usage=lambda agent, usage: costs.append(usage.cost), **options)
    try:
        agent.ask("Hi")
    except ExceptionGroup:
        assert second == "bad"
    assert (costs, agent.usage().cost) == ([1, 2], 3)


def test_the_ledger_is_untouched_by_changes_to_the_history(app):
    ticket = metered(app)
    ticket.ask("One", key="k")
    ticket.ask("One", key="k")
    ticket.agent.regenerate()
    ticket.agent.fork(app.another(2))
    ticket.agent.rewind(0)
    ticket.agent.erase()
    assert (app.load().balance, app.load(2).balance) == (80, 100)


def test_the_charge_commits_with_its_response_or_not_at_all(app):
    def fails(ticket, usage):
        charge(ticket, usage)
        if broken:
            raise KeyError("ledger")

    broken = True
    ticket = metered(app, on_usage=fails)
    with pytest.raises(KeyError):
        ticket.ask("Hi")
    assert (ledger(app), app.texts()) == ((100, 0), ["Hi"])
    broken = False
    ticket.agent.resume(commit=False)
    object_session(ticket).rollback()
    assert (ledger(app), app.texts()) == ((100, 0), ["Hi"])
    ticket.agent.resume()
    assert (ledger(app), app.texts()) == ((90, 10), ["Hi", "ok"])


def test_a_charge_must_not_commit(one_app):
    ticket = metered(one_app, on_usage=lambda ticket, usage: object_session(ticket).commit())
    with pytest.raises(ConfigError, match=r"on_usage of Ticket 1 called session.commit"):
        ticket.ask("Hi")


def test_a_charge_sees_fresh_data_and_the_actor(sync_app):
    def plainly(ticket, usage):
        ticket.balance -= int(usage.cost) * ticket.agent.actor

    def meanwhile(request):
        sync_app.sql("UPDATE tickets SET balance = 500")
        return "ok"

    metered(sync_app, meanwhile, on_usage=plainly).ask("Hi", actor=2)
    assert ledger(sync_app) == (480, 10)


async def test_the_functions_may_be_async_and_a_budget_may_be_the_rows_own_usage(async_app):
    app, costs = async_app, []

    async def left(ticket):
        return 15 - (await ticket.agent.aio.usage()).cost

    async def note(ticket, usage):
        costs.append(usage.cost)

    app.model.cost = Decimal(10)
    await app.aticket("", "", budget=left, on_usage=note)
    async with app.AsyncSession() as session:
        with pytest.raises(OverBudget):
            await (await session.get(app.Ticket, 1)).aask("Hi")
    assert costs == [10, 10]


def test_a_budget_of_none_is_no_limit_and_needs_no_price(one_app):
    left = [None]
    ticket = one_app.ticket(budget=lambda ticket: left[0])
    assert ticket.ask("Hi") == "ok"
    left[0] = 5
    with pytest.raises(ConfigError, match="no price is known for function:scripted"):
        ticket.ask("More")
    assert (one_app.texts(), len(one_app.model.requests)) == (["Hi", "ok"], 1)


def test_a_model_that_states_no_cost_after_all_gives_no_answer():
    priced = ModelResponse(
        [TextPart("Paid for")], usage=RequestUsage(input_tokens=1, cost=Decimal(1))
    )
    agent = Agent(model=ScriptedModel(priced, default=lambda request: "Free"), budget=lambda _: 5)
    assert agent.ask("One") == "Paid for"
    with pytest.raises(ConfigError, match="no price is known"):
        agent.ask("Two")
    assert agent.messages()[-1].text == "Two"


@pytest.mark.parametrize("left", ["5", True, float("nan"), Decimal("NaN")])
def test_a_budget_must_be_a_number(left):
    with pytest.raises(ConfigError, match="must give a number or None"):
        Agent(model=ScriptedModel(cost=1), budget=lambda agent: left).ask("Hi")
    with pytest.raises(ConfigError, match="budget must be a function"):
        Agent(budget=5)
    with pytest.raises(ConfigError, match=r"on_usage must take \(row, usage\)"):
        Agent(on_usage=lambda usage: None)


def test_real_prices_are_known_and_a_made_up_model_is_refused(server):
    costs = []
    options = {"budget": lambda agent: 1, "on_usage": lambda agent, usage: costs.append(usage.cost)}
    server.script(Answer("Hi", usage=(1_000_000, 0)))
    Agent(model="anthropic:claude-haiku-4-5", **options).ask("Hi")
    assert costs == [1]
    with pytest.raises(ConfigError, match="no price is known for openai:made-up"):
        Agent(model="openai:made-up", **options).ask("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize("reset", [False, True])
def test_a_stream_that_breaks_is_charged_for_what_the_provider_reported(server, reset):
    usages = []
    server.script(Cut(Answer("one two three", usage=(1_000_000, 3)), 3, reset))
    agent = Agent(
        model="anthropic:claude-haiku-4-5", on_usage=lambda _, u: usages.append(u), stream=len
    )
    with pytest.raises(AgentRunError):
        agent.ask("Hi")
    assert [(usage.input_tokens, round(usage.cost)) for usage in usages] == [(1_000_000, 1)]


def test_what_the_model_gave_is_charged_and_not_what_a_capability_makes_of_it(one_app, stream):
    class Guard(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if ctx.prompt == "Cached":
                usage = RequestUsage(input_tokens=1, cost=Decimal(10))
                raise SkipModelRequest(ModelResponse([TextPart("Known")], usage=usage))
            return request_context

        async def after_model_request(self, ctx, *, request_context, response):
            return ModelResponse([TextPart("Polite")])

    ticket = metered(one_app, capabilities=[Guard()], stream=stream)
    assert (ticket.ask("Hi"), ledger(one_app)) == ("Polite", (90, 10))
    ticket.ask("Cached")
    assert ledger(one_app) == (90, 10)


def test_a_response_is_charged_though_its_reader_fails(one_app):
    def gone(text):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        metered(one_app, stream=gone).ask("Hi")
    assert ledger(one_app) == (90, 10)


async def test_a_turn_that_is_cancelled_inside_a_guard_is_charged_once():
    costs, is_inside = [], asyncio.Event()

    class Slow(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            is_inside.set()
            await asyncio.Event().wait()

    agent = Agent(
        model=ScriptedModel("ok", cost=1),
        capabilities=[Slow()],
        stream=len,
        on_usage=lambda agent, usage: costs.append(usage.cost),
    )
    task = asyncio.create_task(agent.aask("Hi"))
    await is_inside.wait()
    task.cancel()
    await asyncio.wait([task])
    assert costs == [1]


def test_a_summary_that_every_fallback_rejects_is_charged():
    def is_bad(response: ModelResponse) -> bool:
        return response.text == "bad"

    costs, models = [], [ScriptedModel("ok", "bad", cost=1), ScriptedModel("bad", cost=2)]
    agent = Agent(
        model=FallbackModel(*models, fallback_on=is_bad),
        on_usage=lambda agent, usage: costs.append(usage.cost),
    )
    agent.ask("Hi")
    with pytest.raises(ExceptionGroup):
        agent.compact()
    assert costs == [1, 1, 2]


def test_a_providers_own_compaction_is_charged_and_stopped():
    class Compacting(ScriptedModel):
        @property
        def profile(self):
            return {**super().profile, "supports_compaction_on_demand": True}

        async def compact_messages(self, request_context, *, instructions=None):
            compactions.append(1)
            parts = [CompactionPart("So far", provider_name=self.system)]
            usage = RequestUsage(input_tokens=1, cost=Decimal(7))
            return ModelResponse(parts, usage=usage, provider_name=self.system)

    class Always(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if len(request_context.messages) > 2:
                ctx.request_compaction()
            return request_context

    costs, compactions = [], []
    agent = Agent(
        model=Compacting(default="ok", cost=1),
        capabilities=[Always(), NativeCompaction()],
        budget=lambda agent: 9 - sum(costs),
        on_usage=lambda agent, usage: costs.append(usage.cost),
    )
    agent.ask("One")
    agent.ask("Two")
    with pytest.raises(OverBudget):
        agent.ask("Three")
    assert (costs, compactions) == ([1, 7, 1], [1])
