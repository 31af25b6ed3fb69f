"""Requests that come late, twice, from a stale tab, or between other people's."""

import asyncio
import base64
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic_ai.capabilities import AbstractCapability

from sa_agent.testing import call
from tests.support.queues import gated_model, refused, until

from .bodies import data_url, decision, post, prompt
from .test_waiting_calls import DEFERRED


@pytest.fixture(params=["ai7", "ag-ui"])
def kind(request):
    return request.param


def test_two_calls_that_look_alike_get_their_own_results(one_app, kind, serve):
    one_app.ticket(call("locate"), call("locate"), members=DEFERRED, queue=True)
    site = serve(one_app, kind, client_tools=["locate"])
    tab = site.tab().send("A").send("B").send("C")
    first, second = tab.asked
    assert tab.resolve(second, [2]).resolve(first, [1]).error is None
    assert site.shown()[:4] == ["> A", "locate() -> [1]", "> B", "locate() -> [2]"]


def test_late_decisions_are_answered_in_order_and_survive_redaction(one_app, kind, serve):
    calls = [call("refund", cents=cents) for cents in (5, 6, 7)]
    one_app.ticket(calls, "Wait", "R5", "R6", "R7", queue=True)
    site = serve(one_app, kind)
    tab = site.tab("staff").send("A").send("B").load().rejoin()
    decisions = [{"id": id, "approved": at < 2} for at, id in enumerate(tab.approvals)]
    for some in [decisions] if kind == "ag-ui" else [decisions[:2], decisions[2:]]:
        tab.decide(some)
    assert (tab.error, sorted(tab.shown)) == (None, sorted(site.shown()))
    assert (one_app.paid(), site.shown()[-3:]) == ([5, 6], ["R5", "R6", "R7"])
    for seq in (2, 3):
        one_app.load().agent.redact(seq)
    outcomes = [line.partition(" -> ")[2] for line in site.shown() if " -> " in line]
    assert [outcome == "The tool call was denied." for outcome in outcomes] == [False, False, True]
    assert not any("not" in outcome for outcome in outcomes)


def test_a_late_outcome_from_a_release_without_marks_is_found(one_app, serve):
    ticket = one_app.ticket(call("refund", cents=5), queue=True)
    [approval] = ticket.talk("A").pending
    ticket.ask("B")
    one_app.sql("UPDATE tickets SET data = json_remove(data, '$.messages[2].marks.awaits')")
    site = serve(one_app, "ai7")
    assert ("awaits" in str(one_app.stored()), site.tab("staff").load().approvals) == (
        False,
        [approval.id],
    )
    one_app.load().agent.approve(approval.id)
    assert site.shown()[1] == "refund(cents=5) -> paid 5"


def test_a_late_result_that_a_guard_rewrites_is_never_sent(one_app, kind, serve):
    class Guard(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            await asyncio.sleep(0.1)  # so that several looks fall before it
            return "scrubbed"

    ticket = one_app.ticket(call("refund", cents=5), queue=True, capabilities=[Guard()])
    [approval] = ticket.talk("A").pending
    ticket.ask("B")
    said = post(serve(one_app, kind), decision(kind, approval.id), "staff").text
    assert ("paid 5" in said, "scrubbed" in said) == (False, True)


def test_the_browser_is_asked_to_run_a_call_once(one_app, serve):
    one_app.ticket([call("locate"), call("refund", cents=5)], members=DEFERRED, queue=True)
    tab = serve(one_app, "ai7", client_tools=["locate"]).tab("staff").send("A").approve()
    assert (len(tab.asked), one_app.paid()) == (1, [5])


@pytest.mark.parametrize("removal", ["redact", "erase"])
def test_a_stale_tab_does_not_bring_back_what_was_removed(one_app, kind, serve, removal):
    one_app.ticket(queue=True)
    site = serve(one_app, kind)
    tab = site.tab().send("My card is 4111").load()
    getattr(one_app.load().agent, removal)(*[1] if removal == "redact" else [])
    tab.regenerate()
    assert "4111" not in str(one_app.stored())


def test_an_ag_ui_run_after_a_reload_in_mid_reply_regenerates_nothing(one_app, serve):
    gate = threading.Event()
    one_app.ticket(model=gated_model(["One", gate]), queue=True)
    site = serve(one_app, "ag-ui")
    first = site.tab().start("send", "A").sees("One")
    tab = site.tab("bob").load()
    gate.set()
    first.settle()
    site.check_reload(tab.run(), ["> A", "One"])


def test_only_the_last_turn_is_tried_again(one_app, kind, serve):
    one_app.ticket(refused(), queue=True)
    site = serve(one_app, kind)
    stale = site.tab().send("A")
    site.tab().send("B")
    assert ("has changed" in stale.regenerate().error, one_app.texts()) == (True, ["A", "B", "ok"])


def test_an_edit_that_fails_after_a_tool_is_not_shown_and_can_go_on(one_app, kind, serve):
    one_app.ticket("Hi", call("pay", cents=5), refused(), "Paid", queue=True)
    site = serve(one_app, kind)
    tab = site.tab().send("A")
    assert "as it was" in tab.edit(tab.ids[0], "B").error
    assert tab.load().shown == ["> A", "Hi"]
    site.check_reload(tab.edit(tab.ids[0], "B"), ["> B", "pay(cents=5) -> paid 5", "Paid"])
    assert one_app.paid() == [5]


def test_an_edit_keeps_the_apps_data_and_removes_nobody_elses_words(one_app, kind, serve):
    ticket = one_app.ticket(queue=True)
    ticket.ask("A", name="Ann", metadata={"channel": "mail"})
    tab = serve(one_app, kind).tab().load()
    tab.edit(tab.ids[0], "B")
    [edited] = ticket.agent.messages(roles="user")
    assert (edited.name, edited.metadata, edited.actor) == ("Ann", {"channel": "mail"}, "ann")
    for write in (
        lambda: ticket.agent.add([{"role": "assistant", "text": "Hi", "name": "Bo"}]),
        lambda: (ticket.agent.rewind(0), tab.load().send("C"), ticket.ask("D", actor="staff")),
    ):
        write()
        assert "Someone else has written" in tab.edit(tab.ids[0], "E").error


def test_stop_ends_only_what_is_the_browsers_to_end(one_app, serve):
    one_app.ticket(call("check_credit"), call("locate"), members=DEFERRED, queue=True)
    site = serve(one_app, "ai7", client_tools=["locate"])
    for text in "AB":
        site.tab().send(text)
        site.stop()
    assert [call.name for call in one_app.load().agent.deferred()] == ["check_credit"]


@pytest.mark.one_kind
def test_a_stop_that_names_its_reply_stops_no_other(app, serve):
    gate = threading.Event()
    app.ticket(model=gated_model(["One", threading.Event()], ["Two", gate]), queue=True)
    site, tabs = serve(app, "ai7"), []
    for text in "ABC":
        tabs.append(site.tab().start("send", text))
        until(lambda: len(tabs[-1].ids) == 2)
    tabs[0].sees("One")
    for tab in (tabs[2], tabs[0]):
        site.http.post("/1/stop", params={"reply": tab.ids[1]}).raise_for_status()
    tabs[1].sees("Two")
    site.http.post("/1/stop", params={"reply": tabs[0].ids[1]}).raise_for_status()
    gate.set()
    tabs[1].settle()
    assert (site.shown(), site.statuses()) == (["> A", "One", "> B", "Two"], ["stopped", "done"])


def test_stop_passes_over_a_failed_turn_and_a_timer(one_app, serve):
    ticket = one_app.ticket(refused(), queue=True)
    ticket.agent.later("A")
    ticket.agent.work()
    ticket.agent.later("Timer")
    site = serve(one_app, "ai7", work=False)
    tab = site.tab().start("send", "B")
    until(lambda: len(tab.ids) == 2)
    site.stop()
    assert site.statuses() == ["failed", "stopped", "waiting"]


def test_a_stream_does_not_wait_for_ever_for_money_or_a_worker(one_app, serve, limits):
    limits(stream_patience=0.1)
    one_app.model.cost = 1
    one_app.ticket(queue=True, budget=lambda ticket: 0, wait=0.2)
    assert "The reply is delayed" in serve(one_app, "ai7").tab().send("A").error


def test_a_row_that_is_deleted_in_mid_stream_is_no_such_chat(one_app, kind, serve):
    one_app.ticket(model=gated_model(["One", threading.Event()]), queue=True)
    tab = serve(one_app, kind).tab().start("send", "A").sees("One")
    one_app.sql("DELETE FROM tickets")
    assert tab.settle().error == "There is no such chat."


def test_files_past_a_pages_share_are_links_that_an_edit_can_keep(one_app, kind, serve, limits):
    limits(bytes_on_a_page=30)
    one_app.ticket(queue=True)
    one_app.another(2, customer_id=7)
    site, page = serve(one_app, kind), b"<script>alert(1)</script>"
    for id in ("m1", "m2"):
        post(site, prompt(kind, id=id, files=[data_url(page, "text/html")]))
    history = site.http.get("/1").text
    [link] = re.findall(r'"(/chat/1/files/[^"]*)"', history)
    assert history.count(base64.b64encode(page).decode()) == 1
    served = site.http.get(path := link.removeprefix("/chat"))
    assert (served.content, served.headers["Content-Type"][:10]) == (page, "text/plain")
    assert "sandbox" in served.headers["Content-Security-Policy"]
    assert site.http.get(path, headers={"user": ""}).status_code == 401
    for wrong in (path.replace("/1/", "/2/"), path[:-1] + "1", "/1/files/x/0"):
        assert site.http.get(wrong, headers={"user": "customer-7"}).status_code == 404

    assert post(site, prompt(kind, id="m3", files=[link])).status_code == 422
    post(site, prompt(kind, "New", files=[link], messageId="m1", runId="r2"))
    assert site.shown() == [f"> [None] {page!r}", "> New", "ok"]


def test_more_requests_than_threads_or_connections_all_get_through(make_app, serve):
    app = make_app("psycopg-table")
    app.ticket(queue=True)
    pool = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 10}
    site = serve(app, "ai7", pool=pool, concurrency=1, authorize=lambda _, row: len(row.refunds))
    with ThreadPoolExecutor(40) as threads:
        assert set(threads.map(lambda _: site.http.get("/1").status_code, range(40))) == {200}
