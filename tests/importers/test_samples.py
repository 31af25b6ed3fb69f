"""What the real tools wrote comes in whole, and can be continued."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import select

from sa_agent import Agent, StateError
from tests.support.providers import APIS

from .outlines import AGENTS_SDK, CONVERSATIONS, LANGCHAIN, SAMPLES, outline, restored


def sample(name):
    return restored(**CONVERSATIONS[name][0])


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_every_sample_imports_whole(name):
    assert outline(sample(name)) == CONVERSATIONS[name][1]


@pytest.mark.parametrize("api", APIS)
def test_every_sample_can_be_continued(provider_server, api):
    provider_server.always("Go on.")
    agent = Agent(model=provider_server.model(api))
    for name, (source, expected) in CONVERSATIONS.items():
        if api in ("google", "bedrock") and any("https://" in text for _, text in expected):
            continue  # their clients would download the link
        agent.restore(**source)
        assert agent.ask("And now?") == "Go on.", name
        sent = json.dumps(provider_server.requests[-1].body, ensure_ascii=False)
        for kind, text in expected:
            if kind != "reasoning":
                assert json.dumps(text, ensure_ascii=False)[1:-1] in sent, name
    assert provider_server.rejections == []


@pytest.mark.parametrize("history", ["column", "table"])
def test_every_sample_is_the_same_on_a_row(make_app, history):
    app = make_app(f"psycopg-{history}")
    ticket = app.ticket()
    for name, (source, expected) in CONVERSATIONS.items():
        ticket.agent.restore(**source)
        assert outline(ticket.agent) == expected, name


@pytest.mark.parametrize(
    ("name", "model", "weather", "tokens"),
    [
        ("llmrb_openai_tools.json", "gpt-5.4-mini", '{"city":"Oslo","celsius":14}', 208),
        ("pydantic_ai_tools.json", "gpt-4o-mini", '{"city":"Oslo","celsius":14}', 260),
        (f"{LANGCHAIN}-ticket-1", "gpt-4o-mini", '{"city": "Oslo", "celsius": 14}', 260),
        (f"{AGENTS_SDK}-ticket-1", None, "{'city': 'Oslo', 'celsius': 14}", 0),
    ],
)
def test_arguments_results_models_and_usage_come_too(name, model, weather, tokens):
    agent = sample(name)
    asked, _, result, _ = agent.messages(limit=4)
    assert [call.args for call in asked.tool_calls] == [{"city": "Paris"}, {"city": "Oslo"}]
    assert (result.name, result.text) == ("get_weather", weather)
    assert result.tool_call_id == asked.tool_calls[1].id
    assert (asked.model, agent.usage().total_tokens) == (model, tokens)


def test_times_and_cost_come_where_the_source_has_them():
    agent = sample("pydantic_ai_pending.json")
    assert agent.messages()[0].created_at == datetime(2026, 12, 25, 9, 1, 46, 743458, UTC)
    assert agent.usage().cost == Decimal("0.0000132")
    [first, *_] = sample(f"{AGENTS_SDK}-ticket-1").messages()
    assert first.created_at == datetime(2026, 12, 25, 9, 1, 42, tzinfo=UTC)
    before = datetime.now(UTC)
    assert sample("llmrb_openai_plain.json").messages()[0].created_at >= before


def put_in_column(app, name="llmrb_anthropic_tools.json", **changes):
    state = json.loads((SAMPLES / name).read_text("utf-8")) | changes
    app.sql("UPDATE tickets SET data = :data", data=json.dumps(state))


def test_a_column_of_llmrb_opens_as_it_is_and_the_next_turn_converts_it(sync_app):
    app = sync_app
    app.ticket()
    put_in_column(app)
    ticket = app.load()
    before, expected = app.stored(), CONVERSATIONS["llmrb_anthropic_tools.json"][1]
    messages = ticket.agent.messages()
    assert outline(ticket.agent) == expected
    assert ticket.agent.resume() is None
    assert app.load().agent.messages() == messages
    assert app.stored() == before

    ticket.ask("More")
    assert app.load().agent.messages()[:-2] == messages
    called = sorted({name for kind, name in expected if kind == "tool_call"})
    gone = ["tools_removed", called]  # which Pydantic AI notes from 2.84 on
    found = [line for line in outline(app.load().agent) if line != gone]
    assert found == [*expected, ["user", "More"], ["assistant", "ok"]]
    [data] = app.all(select(app.Ticket.data))
    assert (data["sa_agent"], bool(data["messages"])) == (1, app.history == "column")


def test_a_call_that_llmrb_left_open_is_never_run(one_app):
    ran = []

    def order_status(order_id: int) -> str:
        """Look an order up."""
        ran.append(order_id)
        return "shipped"

    ticket = one_app.ticket(tools=[order_status], format="string")
    put_in_column(one_app, "llmrb_deepseek_pending.json")
    assert (ticket.agent.resume(), ticket.agent.pending()) == (None, [])
    assert ticket.ask("Where is order 42?") == "ok"
    assert ran == []
    assert ticket.agent.messages(roles="tool")[0].metadata == {"unanswered": True}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"schema_version": 2}, "schema_version 2"),
        ({"colour": "red"}, "not sa_agent's"),
        ({"messages": [{"role": "user", "content": 5}]}, "message 1, is damaged"),
    ],
)
def test_a_column_that_only_resembles_llmrbs_is_left_alone(one_app, changes, cause):
    ticket = one_app.ticket()
    put_in_column(one_app, **changes)
    before = one_app.stored()
    with pytest.raises(StateError, match=f"Ticket 1.*{cause}"):
        ticket.ask("hi")
    assert one_app.stored() == before


def test_other_tools_json_does_not_open_in_a_column(one_app):
    ticket = one_app.ticket()
    one_app.sql("UPDATE tickets SET data = :data", data='{"messages": [{"role": "user"}]}')
    with pytest.raises(StateError, match="not sa_agent's"):
        ticket.agent.messages()
