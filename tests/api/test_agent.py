"""The agent with no database: files, tracing, MCP and attachments."""

import json
import logging
import os
import pickle

import pytest
from fastmcp import FastMCP
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.mcp import MCPToolset

from sa_agent import Agent, ApprovalNeeded, ConfigError, InputError, StateError, tool
from sa_agent.testing import ScriptedModel, call


@pytest.fixture
def agent():
    agent = Agent(model=ScriptedModel(default="ok"))
    agent.ask("café")
    return agent


def texts(agent):
    return [message.text for message in agent.messages()]


async def test_the_async_twins(agent):
    assert await agent.aask("more") == "ok"
    await agent.aio.add([{"role": "user", "text": "added"}])
    assert [m.text for m in await agent.aio.messages(limit=2)] == ["ok", "added"]


def test_a_subclass_has_tool_methods():
    class Counter(Agent):
        count = 0

        @tool(confirm=True)
        def bump(self) -> None:
            self.count += 1

    counter = Counter(model=ScriptedModel(call("bump"), "done"))
    with pytest.raises(ApprovalNeeded) as caught:
        counter.ask("Bump")
    [approval] = pickle.loads(pickle.dumps(caught.value)).pending
    assert (counter.approve(approval.id).text, counter.count) == ("done", 1)


def test_options_of_rows_are_refused():
    with pytest.raises(ConfigError, match="history is an option of rows"):
        Agent(history="table")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_file_reads_however_an_editor_saved_it(agent, tmp_path, encoding):
    pretty = json.dumps(json.loads(agent.save()), indent=2, ensure_ascii=False)
    (tmp_path / "a.json").write_bytes(f"\n{pretty}\n\n".replace("\n", "\r\n").encode(encoding))
    for source in ({"path": tmp_path / "a.json"}, {"string": "\ufeff" + pretty}):
        copy = Agent()
        copy.restore(**source)
        assert copy.save() == agent.save()


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        ({}, InputError, "exactly one"),
        ({"path": "missing.json"}, InputError, "missing.json"),
        ({"path": '{"sa_agent": 1}'}, InputError, "string="),
        ({"string": ""}, StateError, "damaged"),
        ({"string": "null"}, StateError, "no saved conversation"),
        ({"string": "[" * 100_000}, StateError, "nested too deeply"),
        ({"data": {"sa_agent": 3}}, StateError, "Upgrade sa_agent"),
        ({"data": {"sa_agent": 1, "messages": [], "in_table": 1}}, StateError, "history table"),
    ],
    ids=range(8),
)
def test_a_bad_source_restores_nothing(agent, source, error, cause):
    with pytest.raises(error, match=cause):
        agent.restore(**source)
    assert texts(agent) == ["café", "ok"]


def test_a_failed_save_leaves_the_old_file_whole(agent, tmp_path, monkeypatch):
    path = tmp_path / "chat.json"
    old = agent.save(path)
    agent.ask("more")

    def disk_full(handle):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        agent.save(path)
    assert (path.read_text("utf-8"), list(tmp_path.iterdir())) == (old, [path])


@pytest.mark.parametrize(
    ("attachment", "cause"),
    [
        (b"", "nothing in it"),
        (b"\x00\xff\x01", "BinaryContent"),
        (b"%PDF" + bytes(32_000_000), "32,000,000 bytes"),
        ("https://files.example/download", "no known extension"),
        (5, "a path, a URL or bytes"),
    ],
    ids=range(5),
)
def test_a_bad_attachment_is_refused(agent, attachment, cause):
    with pytest.raises(InputError, match=cause):
        agent.ask("Look", attachments=attachment)
    assert texts(agent) == ["café", "ok"]


def test_attachments_that_the_client_cannot_send_are_left_out_of_later_turns():
    def reply(request):
        has_file = any(not isinstance(p.content, str) for p in request.messages[0].parts)
        return RuntimeError("cannot read this file") if has_file else "ok"

    agent = Agent(model=(model := ScriptedModel(default=reply)))
    with pytest.raises(RuntimeError):
        agent.ask("Look", attachments=b"%PDF-broken")
    agent.ask("Never mind")
    assert model.requests[-1].texts == ["Look [attachments left out]", "Never mind"]
    assert agent.model_messages()[0].parts[0].content[1].data == b"%PDF-broken"


def test_mcp_tools_are_steps_like_any_other(one_app):
    server, sent = FastMCP("mail"), []

    @server.tool
    def send(to: str) -> str:
        sent.append(to)
        return f"sent to {to}"

    options = {"toolsets": lambda row: [MCPToolset(server)], "confirm": ["send"]}
    ticket = one_app.ticket(call("send", to="ana"), "Sent", **options)
    [approval] = ticket.talk("Mail Ana").pending
    assert sent == []
    one_app.load().agent.approve(approval.id)
    assert (sent, one_app.texts()[2:]) == (["ana"], ["sent to ana", "Sent"])


def test_edited_arguments_are_checked_before_an_mcp_server_gets_them(one_app):
    server, sent = FastMCP("mail"), []

    @server.tool
    def send(copies: int) -> None:
        sent.append(copies)

    options = {"toolsets": lambda row: [MCPToolset(server)], "confirm": ["send"]}
    agent = (ticket := one_app.ticket(call("send", copies=9), **options)).agent
    [approval] = ticket.talk("Mail").pending
    with pytest.raises(InputError, match="copies: 'two' is not of type 'integer'"):
        agent.approve(approval.id, args={"copies": "two"})
    agent.approve(approval.id, args={"copies": 2})
    assert sent == [2]


def test_a_misspelt_confirm_never_lets_a_toolsets_tool_run(one_app):
    server = FastMCP("mail")
    server.tool(lambda: pytest.fail("it ran"), name="send")
    ticket = one_app.ticket(call("send"), toolsets=[MCPToolset(server)], confirm=["sned"])
    with pytest.raises(ConfigError, match="confirm names 'sned'"):
        ticket.ask("Mail Ana")


def test_a_logger_gets_the_steps_and_none_of_the_words(one_app, caplog):
    ticket = one_app.ticket(call("close"), "private reply", tracer=logging.getLogger("app"))
    with caplog.at_level(logging.INFO, "app"):
        ticket.ask("private prompt")
    assert [" ".join(line.split()[:4]) for line in caplog.messages] == [
        "Ticket 1: turn began",
        "Ticket 1: response from",
        "Ticket 1: call to",
        "Ticket 1: result from",
        "Ticket 1: response from",
        "Ticket 1: turn ended",
    ]
    assert "private" not in caplog.text


def test_opentelemetry_spans_nest_under_the_callers(one_app):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    ticket = one_app.ticket(call("close"), "done", members={"set_tracer": lambda row: provider})
    with provider.get_tracer("app").start_as_current_span("request"):
        ticket.ask("Close it")
    finished = spans.get_finished_spans()
    assert {"chat scripted", "execute_tool close", "invoke_agent Ticket"} < {
        s.name for s in finished
    }
    assert len({span.context.trace_id for span in finished}) == 1
