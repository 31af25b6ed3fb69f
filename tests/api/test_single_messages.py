"""Reading, annotating and redacting one message, and the numbers that name them."""

import pytest
from pydantic_ai import BinaryContent, ImageUrl, ModelResponse, TextPart, ThinkingPart, Tool
from sqlalchemy.orm import object_session

from sa_agent import Agent, Attachment, InputError, Recall, tool
from sa_agent.events import TextEvent
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import APIS, Answer, Call

pytestmark = pytest.mark.core

PDF = b"%PDF-1 \xff\xfe"


@tool(deferred=True)
def check(about: str = "") -> None:
    pass


def test_a_message_gives_its_attachments_and_reasoning(app):
    def chart():
        return ["Here", BinaryContent(b"GIF8", media_type="image/gif")]

    thought = ModelResponse([ThinkingPart("Let me see"), TextPart("A bill")])
    ticket = app.ticket(call("chart"), thought, tools=[chart])
    named = BinaryContent(PDF, media_type="application/pdf", identifier="bill.pdf")
    url = "http://127.0.0.1/cat.png"
    ticket.ask("Look", attachments=[named, ImageUrl(url), b"plain"])
    prompt, _, result, answer = app.load().agent.messages()
    assert prompt.attachments == [
        Attachment("bill.pdf", "application/pdf"),
        Attachment("cat.png", "image/png", url),
        Attachment(None, "text/plain"),
    ]
    assert (result.attachments, answer.attachments) == ([Attachment(None, "image/gif")], [])
    assert (prompt.reasoning, answer.reasoning) == ("", "Let me see")
    with_files = app.load().agent.messages(files=True)
    assert [a.data for m in with_files for a in m.attachments] == [PDF, None, b"plain", b"GIF8"]


def told(events):
    return [(event.type, event.seq) for event in events]


def test_every_way_into_a_turn_streams_the_same_events_with_their_seq(app):
    calls = [call("refund", cents=30), call("refund", cents=40), call("check")]
    agent = app.ticket(calls, RuntimeError(), "a b", "c", "d", tools=[check]).agent
    *events, done = agent.stream("Go", name="Ana")
    assert told(events) == [
        *[("tool_call", 2)] * 3,
        *[("approval_needed", 2)] * 2,
        ("result_needed", 2),
    ]
    (first, second), [deferred] = done.reply.pending, done.reply.deferred
    waiting = [("approval_needed", 2), ("result_needed", 2), ("done", 2)]
    assert told(agent.stream_approve(first.id, by="ana")) == [("tool_result", 3), *waiting]
    assert told(agent.stream_deny(second.id, "No")) == [("tool_result", 4), *waiting[1:]]
    stream = agent.stream_resolve(deferred.id, 710)
    assert next(stream).message.text == "710"
    with pytest.raises(RuntimeError):
        next(stream)
    assert told(agent.stream_resume()) == [("text", 6), ("text", 6), ("done", 6)]
    assert told(agent.stream_resume()) == []
    assert told(agent.stream_regenerate()) == [("text", 7), ("done", 7)]
    text, done = agent.stream_edit(1, "Stop")
    assert (text, text.seq, done.reply.prompt_seq) == (TextEvent("d"), 9, 8)


async def test_the_streams_have_async_twins(async_app):
    await async_app.aticket(call("refund", cents=30), "Paid", "Again")
    async with async_app.AsyncSession() as session:
        ticket = await session.get(async_app.Ticket, 1)
        aio, [approval] = ticket.agent.aio, (await ticket.atalk("Refund")).pending
        events = [event async for event in aio.stream_approve(approval.id)]
        events += [event async for event in aio.stream_regenerate()]
        await aio.annotate(5, thumb="up")
        await aio.redact(1)
    assert told(events) == [("tool_result", 3), ("text", 4), ("done", 4), ("text", 5), ("done", 5)]


def test_the_seq_of_text_allows_for_what_a_tool_enqueues():
    def remind(ctx) -> None:
        ctx.enqueue("A note")

    agent = Agent(model=ScriptedModel(call("remind"), "Done"), tools=[Tool(remind, takes_ctx=True)])
    *_, text, _ = agent.stream("Go")
    assert text.seq == agent.messages()[-1].seq == 5


def test_annotate_merges_metadata(app):
    ticket = app.ticket()
    reply = ticket.talk("Hi", metadata={"channel": "web"})
    app.load().agent.annotate(reply.seq, thumb="up", why={"a": "\x00"})
    ticket.agent.annotate(reply.seq, thumb="down")
    ticket.agent.annotate(reply.prompt_seq, self=1)
    ticket.agent.annotate(reply.seq, lost=True, commit=False)
    object_session(ticket).rollback()
    ticket.agent.regenerate()
    assert [message.metadata for message in ticket.agent.messages(superseded=True)] == [
        {"channel": "web", "self": 1},
        {"thumb": "down", "why": {"a": "\x00"}},
        {},
    ]
    for wrong, cause in ({"approval": {}}, "sa_agent's own"), ({"at": object()}, "not JSON"):
        with pytest.raises(InputError, match=cause):
            ticket.agent.annotate(1, **wrong)


def test_a_thumb_does_not_wait_for_a_turn_nor_is_it_lost_to_it(table_app):
    ticket = table_app.ticket("Old", call("close"), "New")
    ticket.ask("Hi")
    for event in ticket.agent.stream_regenerate():
        if event.type == "tool_result":
            for seq in 2, event.seq:
                table_app.load().agent.annotate(seq, thumb=seq, wait=0)
    messages = ticket.agent.messages(superseded=True)
    assert [message.metadata.get("thumb") for message in messages] == [None, 2, None, 4, None]


def test_a_tool_annotates_with_its_step(app):
    @tool
    def flag(self, topic: str) -> None:
        self.agent.annotate(1, topic=topic)
        if topic == "wrong":
            raise RuntimeError

    calls = [call("flag", topic=topic) for topic in ("first", "billing", "wrong")]
    app.ticket(*calls, members={"flag": flag}).ask("Hi")
    assert app.load().agent.messages()[0].metadata == {"topic": "billing"}


def test_annotate_keeps_the_index(table_app):
    embedded = []
    recall = Recall(lambda texts: [embedded.append(text) or [1.0] for text in texts], k=0)
    ticket = table_app.ticket("parrots", "Summary", recall=recall)
    ticket.ask("Hi")
    ticket.agent.compact()
    ticket.agent.annotate(2, thumb="up")
    assert ticket.agent.reindex() == 0
    hits = {hit.text: hit.metadata for hit in ticket.agent.recall("parrots summary")}
    assert (hits["parrots"], hits["Summary"]) == ({"thumb": "up"}, {})


def test_redact_leaves_no_trace_and_a_valid_conversation(app):
    def lookup(card: str) -> list:
        return ["secret3", BinaryContent(b"secret3", media_type="text/plain")]

    response = ModelResponse(
        [ThinkingPart("secret2"), TextPart("secret2"), call("lookup", card="secret2")]
    )
    ticket = app.ticket(response, "secret4", "secret1 and the rest", tools=[lookup])
    ticket.ask(
        "secret1",
        key="k",
        actor=7,
        attachments=[BinaryContent(PDF, media_type="application/pdf", identifier="secret1.pdf")],
    )
    ticket.agent.compact()
    for seq in range(1, 5):
        assert f"secret{seq}" in str(app.stored())
        assert app.load().agent.redact(seq).remaining == {}
        assert f"secret{seq}" not in str(app.stored())
        assert ticket.ask(f"Go on {seq}") == "ok"
    messages = ticket.agent.messages(files=True)[:4]
    assert {(m.text, m.redacted, m.reasoning, len(m.attachments)) for m in messages} == {
        ("[redacted]", True, "", 0)
    }
    assert (messages[0].actor, messages[1].tool_calls[0].args, messages[1].usage.requests) == (
        7,
        {},
        1,
    )
    assert (ticket.agent.summary(), app.format()) == (None, 1)
    assert ticket.ask("secret1", key="k", actor=7) == "[redacted]"


def test_redact_reaches_the_index_and_superseded_messages(table_app):
    ticket = table_app.ticket("walnuts", "ok", "Summary: parrots", recall=Recall(k=0))
    ticket.ask("parrots")
    ticket.agent.regenerate()
    ticket.agent.compact()
    ticket.agent.redact(1)
    ticket.agent.redact(2)
    ticket.agent.reindex()
    assert [hit.text for hit in ticket.agent.recall("parrots walnuts redacted ok")] == ["ok"]
    assert "walnuts" not in str(table_app.stored())
    assert [m.superseded for m in ticket.agent.messages(superseded=True)] == [False, True, False]


@pytest.mark.parametrize("stage", ["waiting", "passed over", "ended", "ended late"])
def test_redact_removes_the_copies_of_a_calls_arguments(app, stage):
    @tool(confirm=True, unique_by=["cents"])
    def wire(card: str, cents: int) -> str:
        return "wired"

    calls = [call("wire", card="secret", cents=5), call("check", about="secret")]
    ticket = app.ticket(calls, tools=[wire, check])
    reply = ticket.talk("Wire")
    if stage in ("passed over", "ended late"):
        ticket.ask("Well?")
    if stage.startswith("ended"):
        ticket.agent.approve(reply.pending[0].id, args={"cents": 4})
        ticket.agent.resolve(reply.deferred[0].id, 710)
    ticket.agent.redact(reply.seq)
    assert "secret" not in str(app.stored())
    assert (ticket.agent.pending(), ticket.agent.resume(), ticket.ask("Next")) == ([], None, "ok")
    assert ticket.agent.resolve(reply.deferred[0].id, 710).text == "ok"


def test_redact_removes_what_an_error_quotes_of_the_arguments(app):
    ticket = app.ticket(call("pay", cents="secret"))
    ticket.ask("Pay")
    ticket.agent.redact(2)
    assert ("secret" in str(app.stored()), ticket.ask("More")) == (False, "ok")


def test_redact_leaves_another_turn_to_be_resumed(one_app):
    ticket = one_app.ticket(call("refund", cents=30), RuntimeError())
    seq = ticket.talk("Refund").seq
    with pytest.raises(RuntimeError):
        ticket.ask("Well?")
    ticket.agent.redact(seq)
    assert ticket.agent.resume().text == "ok"


def test_redact_removes_typed_output():
    agent = Agent(model=ScriptedModel({"a": "secret"}, {"a": "b"}), schema=dict[str, str])
    agent.redact(agent.talk("Go", key="k").seq)
    assert "secret" not in agent.save()
    assert agent.ask("More") == {"a": "b"}


@pytest.mark.parametrize("api", APIS)
def test_every_provider_takes_a_redacted_conversation(provider_server, api):
    def look(at: int) -> str:
        return "seen"

    agent = Agent(model=provider_server.model(api), tools=[look], send_names=True)
    first = Answer("Looking", "Hm", [Call("look", {"at": 1}), Call("look", {"at": "wrong"})])
    provider_server.script(first, Answer("Done", "Hm"))
    provider_server.always("ok")
    agent.ask("Look", name="Ana", attachments=b"text")
    for seq in range(5, 0, -1):
        agent.redact(seq)
        assert agent.ask("More") == "ok"
    assert provider_server.rejections == []
