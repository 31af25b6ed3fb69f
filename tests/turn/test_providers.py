"""The real provider clients, against a server that refuses what the providers refuse."""

import asyncio
import base64
import itertools
import json
import logging
import sys
from decimal import Decimal

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelHTTPError, ModelResponse, TextPart, ToolCallPart
from pydantic_core import to_json

from sa_agent import Agent, ConfigError
from sa_agent.testing import ScriptedModel
from tests.support.providers import (
    API_KEY,
    APIS,
    MODEL_NAMES,
    Answer,
    Call,
    ContextOverflow,
    HttpError,
)

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture(params=["psycopg-column", "psycopg-table"])
def pg(request, make_app):
    return make_app(request.param)


def figures() -> dict:
    """Some figures."""
    return {"zebra": 1, "a": 1.0, "big": 1e22, "nul": "a\x00b"}


class Triage(BaseModel):
    team: str


def test_after_a_reload_the_provider_gets_the_same_bytes(pg, server, api, stream):
    broken = '{"cents": "many"}' if api == "google" else '{"cents": 1'  # Google sends no bad JSON
    calls = [Call("refund", '{"cents":  5}'), Call("figures"), Call("pay", broken)]
    server.script(Answer("Let me see.", "I should look.", calls), Answer("Done", "Fine."), "Again")
    ticket = pg.ticket(
        model=server.model(api), tools=[figures], instructions="Help.", stream=stream
    )
    [approval] = ticket.talk("a\x00b").pending
    assert pg.load().agent.approve(approval.id).text == "Done"
    pg.load().ask("More")

    first, second, third = (json.dumps(request.messages)[:-1] for request in server.requests)
    assert (third[: len(second)], second[: len(first)]) == (second, first)
    as_text = r"{\"zebra\":1,\"a\":1.0,\"big\":1e+22,\"nul\":\"a\\u0000b\"}"
    as_text = as_text.replace("1e+22", to_json(1e22).decode())  # Pydantic 2.12 writes no plus
    assert (json.dumps(figures()) if api == "google" else as_text) in third
    for field in ("system", "instructions", "tools"):
        assert len({json.dumps(request.body.get(field)) for request in server.requests}) == 1


@pytest.mark.parametrize(("first", "then"), list(itertools.permutations(APIS, 2)))
def test_a_conversation_with_thinking_and_repeated_ids_changes_provider(server, first, then):
    ids = ["call_0", "call_0"] if first != "anthropic" else [None, None]
    for id in ids:
        server.script(Answer(thinking="hmm", calls=[Call("figures", id=id)]), Answer("ok", "hmm"))
    server.script("from the other", "and back")
    agent = Agent(model=server.model(first), tools=[figures])
    agent.ask("one")
    agent.ask("two")
    assert agent.ask("three", model=server.model(then)) == "from the other"
    assert agent.ask("four") == "and back"


@pytest.mark.parametrize("status", [429, 500])
def test_a_retry_does_not_double_the_prompt(pg, server, api, status):
    server.script(HttpError(status), Answer(), "At last", "ok")
    ticket = pg.ticket(model=server.model(api))
    with pytest.raises(ModelHTTPError) as caught:
        ticket.ask("Hello?")
    assert caught.value.status_code == status
    assert pg.load().ask("Hello?") == "At last"
    pg.load().ask("More")
    assert pg.texts() == ["Hello?", "At last", "More", "ok"]
    assert server.requests[-1].raw.count(b"Hello?") == 1


def test_every_way_of_closing_a_turn_leaves_a_valid_history(one_app, server, api):
    server.script(
        Answer(thinking="hmm", calls=[Call("refund", {"cents": 5}), Call("nope")]),
        Answer("Still waiting", "hmm"),
        Answer("It was paid", "hmm"),
        Answer(thinking="hmm", calls=[Call("final_result", {"team": "billing"})]),
        Answer("one two three four five six", "hmm", chunk_delay=0.01),
        "half \ud83d",
        "ok",
    )
    ticket = one_app.ticket(model=server.model(api))
    ticket.agent.add([{"role": "assistant", "text": "Welcome"}, {"role": "system", "text": "VIP"}])
    [approval] = ticket.talk("Refund").pending
    ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert ticket.ask("Triage", schema=Triage).team == "billing"
    next(event for event in ticket.agent.stream("Count") if event.type == "text")
    assert ticket.ask("half \ud83d") == "half \ufffd"
    assert one_app.load().ask("Last") == "ok"


def test_context_overflow_compacts_and_retries_once(server, api):
    server.script("Hello", ContextOverflow(), "They said hi.", "Fits now")
    server.script(ContextOverflow(), "Summary two.", ContextOverflow())
    agent = Agent(model=server.model(api))
    agent.ask("A long greeting")
    assert agent.ask("Next") == "Fits now"
    sent = server.requests[-1].raw.decode()
    assert ("They said hi." in sent, "A long greeting" in sent) == (True, False)
    with pytest.raises(ModelHTTPError):
        agent.ask("Too long by itself")
    assert len(server.requests) == 7


def test_usage_and_cost_add_up_in_python_and_in_sql(app, server):
    server.always(Answer("ok", usage=(1000, 100)))
    ticket = app.ticket(model=f"anthropic:{MODEL_NAMES['anthropic']}")
    reply = ticket.talk("one")
    ticket.ask("two")
    assert (reply.usage.total_tokens, reply.usage.cost) == (1100, Decimal("0.0045"))
    assert app.load().agent.messages()[1].usage == reply.usage
    assert ticket.agent.usage().cost == Decimal("0.009")
    assert app.ids_where(app.Ticket.agent.cost == Decimal("0.009")) == [1]
    assert app.ids_where(app.Ticket.agent.total_tokens == 2200) == [1]


def test_set_provider_gives_each_tenant_its_key_and_no_key_is_kept(one_app, server, caplog):
    from pydantic_ai.providers.openai import OpenAIProvider

    def set_provider(row):
        url = server.base_url("openai-chat")
        return OpenAIProvider(base_url=url, api_key=f"sk-tenant-{row.id}")

    server.always("ok")
    server.api_keys |= {"sk-tenant-1", "sk-tenant-2"}
    options = {"model": "openai-chat:any", "tracer": logging.getLogger("app")}
    with caplog.at_level(logging.DEBUG, "app"), caplog.at_level(logging.DEBUG, "sa_agent"):
        one_app.ticket(members={"set_provider": set_provider}, **options).ask("hi")
        one_app.another(2).ask("hi")
    assert [request.api_key for request in server.requests] == ["sk-tenant-1", "sk-tenant-2"]
    assert "sk-" not in str(one_app.stored()) + caplog.text


def test_a_key_in_the_base_url_is_not_stored():
    url = "https://user:sk-one@llm.example/v1?key=sk-two"
    agent = Agent(model=ScriptedModel(ModelResponse([TextPart("ok")], provider_url=url)))
    agent.ask("hi")
    assert agent.model_messages()[1].provider_url == "https://llm.example/v1"


def test_the_configured_model_wins_and_the_stored_one_is_the_fallback(server):
    server.always("ok")
    first = Agent(model="openai-chat:first")
    first.ask("hi")
    for agent in Agent(model="openai-chat:second"), Agent():
        agent.restore(string=first.save())
        agent.ask("hi")
    assert [request.body["model"] for request in server.requests] == ["first", "second", "first"]
    assert {request.api_key for request in server.requests} == {API_KEY}
    with pytest.raises(ConfigError, match="has no model"):
        Agent().ask("hi")


@pytest.mark.parametrize("by_name", [True, False])
def test_one_model_serves_sync_calls_and_successive_event_loops(server, by_name):
    server.always("ok")
    agent = Agent(model="openai-chat:any" if by_name else server.model("openai-chat"))
    for _ in range(3):
        assert (asyncio.run(agent.aask("async")), agent.ask("sync")) == ("ok", "ok")


def test_a_model_that_pydantic_ai_uses_too_serves_sync_calls(server):
    server.always("ok")
    model = server.model("openai-chat")
    agent, theirs = Agent(model=model), pydantic_ai.Agent(model)

    async def both():
        return (await theirs.run("Hello")).output, agent.ask("sync"), await agent.aask("async")

    assert [asyncio.run(both()) for _ in range(3)] == [("ok",) * 3] * 3


def test_a_missing_extra_is_named(monkeypatch):
    for name in [
        name for name in sys.modules if name.startswith("pydantic_ai.providers.anthropic")
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(ConfigError, match=r'pip install "sa-agent\[anthropic\]"'):
        Agent(model="anthropic:claude-sonnet-4-6").ask("hi")


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "openai-responses"])
def test_attachments_reach_the_provider_again_after_a_reload(pg, server, api, tmp_path):
    server.always("ok")
    (tmp_path / "photo.PNG").write_bytes(PNG)
    (tmp_path / "notes.sql").write_bytes("caf\xe9\r\nau lait".encode("utf-16"))
    files = [tmp_path / "photo.PNG", str(tmp_path / "notes.sql"), PNG, "https://img.example/a.jpg"]
    pg.ticket(model=server.model(api)).ask("Look", attachments=files)
    (tmp_path / "photo.PNG").unlink()
    pg.load().ask("Again")

    first, second = server.requests
    assert second.messages[0] == first.messages[0]
    assert first.raw.count(base64.b64encode(PNG)) == 2
    assert b"https://img.example/a.jpg" in first.raw
    assert pg.texts()[0] == "Look"
    assert pg.load().agent.model_messages()[0].parts[0].content[2].data == "café\nau lait".encode()


def test_a_tool_that_is_never_called_changes_nothing_that_is_stored(server, api):
    def converse(tools):
        server.script(Answer("one", "hmm", usage=(900, 90)), Answer(), "half \ud83d", "three")
        agent = Agent(model=server.model(api), instructions=" Help.\n", tools=tools)
        replies = [agent.talk(prompt) for prompt in "abc"]
        assert replies[0].usage.cost > 0
        return [(m.role, m.text, m.model, m.usage and m.usage.requests) for m in agent.messages()]

    stored = converse([])
    assert [text for _, text, *_ in stored] == ["a", "one", "b", "half \ufffd", "c", "three"]
    assert converse([figures]) == stored


@pytest.mark.parametrize("tools", [[], [figures]], ids=["no tools", "a tool"])
def test_a_suspended_response_is_continued(tools):
    first = ModelResponse([TextPart("half ")], state="suspended", provider_response_id="a")
    model = ScriptedModel(first, ModelResponse([TextPart("rest")], provider_response_id="b"))
    agent = Agent(model=model, tools=tools)
    assert agent.ask("Go") == "half rest"
    assert [message.text for message in agent.messages()] == ["Go", "half rest"]


@pytest.mark.parametrize("tools", [[], [figures]], ids=["no tools", "a tool"])
async def test_a_client_that_another_agent_closed_is_opened_again(server, api, tools):
    server.always("ok")
    model = server.model(api)
    async with pydantic_ai.Agent(model) as other:
        await other.run("Hello")
    assert await Agent(model=model, tools=tools).aask("Hello") == "ok"


def test_an_untidy_history_is_mended_for_the_provider_and_kept_as_it_was(server, api):
    def silent() -> str:
        return ""

    agent = Agent(
        model=ScriptedModel(ToolCallPart("silent", {}, "functions.u:0"), "ok"), tools=[silent]
    )
    agent.add([{"role": "system", "text": "VIP"}, {"role": "assistant", "text": "Welcome"}])
    agent.ask("Go")
    server.script("Fine")
    assert agent.ask("More", model=server.model(api)) == "Fine"
    assert [(m.text, m.tool_call_id) for m in agent.messages(roles="tool")] == [
        ("", "functions.u:0")
    ]
