"""Pydantic AI's own features work on a row, across reloads, as they do in one of its runs."""

import asyncio

import pytest
from pydantic_ai import CallDeferred, ModelHTTPError, Tool, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, Capability, SelectModel
from pydantic_ai.exceptions import SkipModelRequest, SkipToolExecution
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.huggingface import HuggingFaceModel
from pydantic_ai.providers.huggingface import HuggingFaceProvider

from sa_agent import Agent, ConfigError, ToolError
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import API_KEY, Answer, Call, HttpError, Refuse


def weather() -> str:
    """Tell the weather."""
    return "sunny"


def offered(app):
    return ["weather" in request.tools for request in app.model.requests]


def test_a_deferred_tool_is_offered_once_found_and_in_later_turns(app):
    tools = [Tool(weather, defer_loading=True)]
    replies = call("search_tools", queries=["weather"]), call("weather"), "Sunny", "Still"
    assert app.ticket(*replies, tools=tools).ask("Weather?") == "Sunny"
    app.load().ask("And now?")
    assert offered(app) == [False, True, True, True]


def test_so_is_one_that_another_tool_reveals(app):
    def unlock() -> ToolReturn:
        return ToolReturn("unlocked", tools=["weather"])

    tools = [unlock, Tool(weather, defer_loading=True)]
    app.ticket(call("unlock"), "Done", "Still", tools=tools).ask("Unlock")
    app.load().ask("And now?")
    assert offered(app) == [False, True, True]
    assert app.texts() == ["Unlock", "", "unlocked", "Done", "And now?", "Still"]


def test_a_loaded_capability_stays_loaded_and_its_tool_runs_after_a_late_approval(app):
    sky = Capability(id="sky", description="The sky", tools=[weather], defer_loading=True)
    replies = call("load_capability", id="sky"), call("weather"), "Wait", "Sunny"
    ticket = app.ticket(*replies, capabilities=[sky], confirm=["weather"])
    [approval] = ticket.talk("Weather?").pending
    app.load().ask("Hello?")
    assert app.load().agent.approve(approval.id).text == "Sunny"
    assert offered(app) == [False, True, True, True]
    assert app.texts()[-2].endswith("sunny")


@pytest.mark.parametrize("in_capability", [False, True])
def test_an_approved_deferred_tool_runs_after_its_loading_has_left_the_window(app, in_capability):
    if in_capability:
        sky = Capability(id="sky", description="The sky", tools=[weather], defer_loading=True)
        load, options = call("load_capability", id="sky"), {"capabilities": [sky]}
    else:
        load = call("search_tools", queries=["weather"])
        options = {"tools": [Tool(weather, defer_loading=True)]}
    ticket = app.ticket(load, call("weather"), confirm=["weather"], window=2, **options)
    [approval] = ticket.talk("Weather?").pending
    app.load().ask("Hello?")
    app.load().agent.approve(approval.id)
    assert app.texts()[-2].endswith("sunny")


def test_a_hook_can_answer_for_a_tool_or_for_the_model(one_app):
    class Cache(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            raise SkipToolExecution("cached")

        async def before_model_request(self, ctx, request_context):
            if "cached" in str(request_context.messages[-1]):
                raise SkipModelRequest(ModelResponse([TextPart("From the cache")]))
            return request_context

    ticket = one_app.ticket(call("pay", cents=5), capabilities=[Cache()])
    assert ticket.ask("Pay") == "From the cache"
    assert (one_app.texts(), one_app.paid()) == (["Pay", "", "cached", "From the cache"], [])


@pytest.mark.parametrize("kind", ["external", "question"])
def test_a_deferred_call_waits_for_its_result(kind):
    def later() -> str:
        raise CallDeferred(kind=kind)

    agent = Agent(model=(model := ScriptedModel(call("later"), "Thanks")), tools=[later])
    [deferred] = agent.talk("Go").deferred
    assert agent.resolve(deferred.id, "Here").text == "Thanks"
    assert model.requests[-1].results == ["Here"]


@pytest.mark.parametrize(
    ("priority", "stored"),
    [("asap", ["noted", "A note", "One"]), ("when_idle", ["noted", "One", "A note", "Two"])],
)
def test_what_a_tool_enqueues_is_stored_and_sent_once(app, priority, stored, stream):
    def remind(ctx) -> str:
        ctx.enqueue("A note", priority=priority)
        return "noted"

    tools = [Tool(remind, takes_ctx=True)]
    app.ticket(call("remind"), "One", "Two", tools=tools, stream=stream).ask("Go")
    assert app.texts() == ["Go", "", *stored]
    assert app.sent.count("A note") == 1
    app.load().ask("More")
    assert app.sent.count("A note") == 1


def test_it_outlasts_a_failed_request_and_a_pause(app):
    def remind(ctx) -> str:
        ctx.enqueue("A note")
        return "noted"

    replies = call("remind"), ConnectionError(), [call("remind"), call("refund", cents=5)], "Done"
    ticket = app.ticket(*replies, tools=[Tool(remind, takes_ctx=True)])
    with pytest.raises(ConnectionError):
        ticket.ask("Go")
    [approval] = app.load().agent.resume().pending
    assert app.sent.count("A note") == 1
    assert app.load().agent.approve(approval.id).text == "Done"
    assert (app.sent.count("A note"), app.texts().count("A note")) == (2, 2)


@pytest.mark.parametrize("priority", ["asap", "when_idle"])
@pytest.mark.parametrize("mishap", ["outage", "pause"])
def test_it_outlasts_either_on_a_strict_provider(one_app, server, api, priority, mishap):
    def remind(ctx) -> str:
        ctx.enqueue("A note", priority=priority)
        return "noted"

    both = Answer(calls=[Call("remind"), Call("refund", {"cents": 5})])
    server.script(*([both] if mishap == "pause" else [Call("remind"), HttpError(503)]))
    server.always("ok")
    ticket = one_app.ticket(model=server.model(api), tools=[Tool(remind, takes_ctx=True)])
    if mishap == "pause":
        ticket.agent.approve(ticket.talk("Go").pending[0].id)
    else:
        with pytest.raises(ModelHTTPError):
            ticket.ask("Go")
    one_app.load().ask("More")
    assert server.requests[-1].text.count("A note") == 1


def test_select_model_is_a_config_error():
    chooser = SelectModel(lambda ctx: ScriptedModel())
    with pytest.raises(ConfigError, match="Give model= a function of the row"):
        Agent(model=ScriptedModel(), capabilities=[chooser]).ask("Go")


def test_what_a_hook_enqueues_is_stored_with_the_response(app):
    class Once(AbstractCapability):
        notes = ["A note"]

        async def before_model_request(self, ctx, request_context):
            if self.notes:
                ctx.enqueue(self.notes.pop())
            return request_context

    app.ticket(capabilities=[Once()]).ask("Go")
    app.load().ask("More")
    assert app.sent == ["Go", "A note", "ok", "More"]


def test_a_response_that_the_provider_keeps_is_continued_from(one_app, server, stream):
    server.script(Answer(thinking="Hm.", calls=[Call("pay", {"cents": 5})]), "Paid", "Two")
    server.script(Refuse("unexplained"))  # as when it has forgotten the response
    server.always(lambda r: Refuse("unexplained") if "previous_response_id" in r.body else "Three")
    settings = {"openai_previous_response_id": "auto"}
    model = server.model("openai-responses")
    one_app.ticket(model=model, settings=settings, stream=stream).ask("Pay")
    one_app.load().ask("Second")
    chained = [("previous_response_id" in r.body, len(r.messages)) for r in server.requests]
    assert chained == [(False, 1), (True, 1), (True, 1)]
    assert one_app.load().ask("Third") == "Three"
    assert "Second" in server.requests[-1].text
    assert not any(message.withheld for message in one_app.load().agent.messages())


def test_a_hugging_face_model_serves_every_event_loop(server):
    server.always("ok")
    provider = HuggingFaceProvider(base_url=server.base_url("openai"), api_key=API_KEY)
    agent = Agent(model=HuggingFaceModel("gpt-4o", provider=provider))

    async def ask_from_two_loops_at_once():
        async with provider:  # Pydantic AI keeps the client while the provider is in use
            return [await agent.aask("Two"), await asyncio.to_thread(agent.ask, "Three")]

    assert [agent.ask("One"), *asyncio.run(ask_from_two_loops_at_once())] == ["ok"] * 3
    assert agent.ask("Four") == "ok"


@pytest.mark.parametrize("value", [{"kind": "binary", "data": 12}, [{"kind": "image-url"}]])
def test_a_result_that_looks_like_a_file_is_data(app, value):
    def describe() -> object:
        return value

    app.ticket(call("describe"), "Done", tools=[describe]).ask("Go")
    app.load().ask("More")
    assert app.model.requests[-1].messages[2].parts[0].content == value


def test_a_result_is_refused_as_soon_as_it_passes_the_limit():
    rows = ({"text": "x" * 1000} for _ in range(1_000_000))

    def export() -> object:
        return rows

    with pytest.raises(ToolError, match="more than 4,000,000 characters"):
        Agent(model=ScriptedModel(call("export")), tools=[export]).ask("Go")
    assert sum(1 for _ in rows) > 995_000
