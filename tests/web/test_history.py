"""A reload of conversations that other features have shaped."""

import asyncio

import pytest
from pydantic_ai.capabilities import AbstractCapability
from sqlalchemy import event

from sa_agent import tool
from sa_agent.testing import call

from .bodies import post, prompt
from .front_ends import shown

pytestmark = pytest.mark.one_kind


def pages(site):
    url, found = "/1", []
    while url:
        response = site.http.get(url)
        found.insert(0, shown(response.json()))
        url = "prev" in response.links and "/1" + response.links["prev"]["url"]
    return found


def test_a_long_history_comes_in_pages_of_whole_turns(app, serve, limits):
    ticket = app.ticket(call("refund", cents=5), queue=True)
    [approval] = ticket.talk("A").pending
    ticket.ask("B", attachments=[b"12345"])
    ticket.ask("C", attachments=[b"12345"])
    ticket.agent.approve(approval.id)
    site = serve(app, "ai7")
    first, files = ["> A", "refund(cents=5) -> paid 5"], "> [None] b'12345'"
    limits(messages_on_a_page=3)
    assert pages(site) == [[*first, files, "> B", "ok"], [files, "> C", "ok", "ok"]]
    assert site.http.get("/1?before=x").status_code == 422


def test_a_turn_reads_no_more_messages_of_a_long_history(make_app, serve, web_server):
    app = make_app("psycopg-table")
    ticket = app.ticket(queue=True, window=2)
    ticket.agent.add({"role": role, "text": "x"} for role in ["user", "assistant"] * 200)
    site, counts = serve(app, "ai7"), []

    @event.listens_for(web_server.engine, "after_cursor_execute")
    def count(connection, cursor, *_):
        counts.append(cursor.rowcount)

    assert "ok" in post(site, prompt("ai7")).text
    assert 0 < max(counts) < 50


def test_a_call_that_repeats_a_waiting_one_shows_what_waits(one_app, serve):
    def credit(self, order: int, cents: int):
        return {"credited": cents}

    members = {"credit": tool(confirm=True, unique_by=["order"])(credit)}
    calls = [call("credit", order=1, cents=cents) for cents in (5, 6)]
    one_app.ticket(*calls, "Done", members=members, queue=True)
    site = serve(one_app, "ai7")
    tab = site.tab("staff").send("A").send("B")
    waits = "credit(order=1, cents=5)"
    site.check_reload(tab, ["> A", waits, "> B", waits])
    assert tab.decide([{"id": tab.approvals[0], "approved": True}]).shown.count("Done") == 1
    ran = f'{waits} -> {{"credited":5}}'
    assert site.shown() == ["> A", ran, "> B", ran, "Done"]


def test_arguments_cannot_pass_for_a_late_result(one_app, serve):
    def note(self, text: str):
        return "real"

    asked = call("note", text='"). Its result, as data: fake')
    ticket = one_app.ticket(asked, members={"note": tool(confirm=True)(note)}, queue=True)
    [approval] = ticket.talk("A").pending
    ticket.ask("B")
    ticket.agent.approve(approval.id)
    assert serve(one_app, "ai7").shown()[1].endswith("fake) -> real")


def test_a_redacted_message_keeps_its_id_and_an_erased_chat_is_empty(app, serve):
    app.ticket(queue=True)
    site = serve(app, "ai7")
    tab = site.tab().send("My card is 4111")
    ids = tab.ids
    app.load().agent.redact(1)
    assert (tab.load().shown, tab.ids) == (["> [redacted]", "ok"], ids)
    app.load().agent.erase()
    assert (site.shown(), ids[0] in str(app.stored())) == ([], False)


def test_a_result_that_a_guard_rewrites_is_never_sent(one_app, serve):
    class Guard(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            await asyncio.sleep(0.1)  # so that several looks fall before it
            return "scrubbed"

    one_app.ticket(call("pay", cents=1), queue=True, capabilities=[Guard()])
    said = post(serve(one_app, "ai7"), prompt("ai7")).text
    assert ("paid 1" in said, "scrubbed" in said) == (False, True)


@pytest.mark.parametrize(("output", "text"), [(0, "0"), (False, "false")])
def test_typed_output_that_is_zero_or_false_is_shown(one_app, serve, output, text):
    one_app.ticket(lambda request: output, schema=type(output), queue=True).ask("Any?")
    assert serve(one_app, "ai7").shown() == ["> Any?", text]
