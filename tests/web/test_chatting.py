"""Sending, reloading, stopping, regenerating and editing, with each real client."""

import threading

import pytest
from pydantic import BaseModel
from pydantic_ai import ThinkingPart

from sa_agent import tool
from sa_agent.testing import call
from tests.support.queues import echo, gated_model, rate_limited, refused, until

from .front_ends import file

pytestmark = pytest.mark.one_kind
PNG = b"\x89PNG\r\n"


def test_a_turn_reads_the_same_live_and_after_a_reload(app, kind, serve):
    same_id = [call("pay", cents=cents) for cents in (1, 2)]
    same_id[1].tool_call_id = same_id[0].tool_call_id
    first = [ThinkingPart("Hm"), "One moment", same_id[0], call("nothing"), call("nested")]
    members = {"nothing": tool(lambda self: None), "nested": tool(lambda self: {"a": [None]})}
    app.ticket(first, same_id[1], "All paid", "Bye", members=members, queue=True)
    site = serve(app, kind)
    tab = site.tab().send("Pay me").send("Thanks")
    lines = ["> Pay me", "~ Hm", "One moment", "pay(cents=1) -> paid 1", "nothing() -> null"]
    lines += ['nested() -> {"a":[null]}', "pay(cents=2) -> paid 2", "All paid", "> Thanks", "Bye"]
    site.check_reload(tab, lines)
    assert (tab.asked, app.paid()) == ([], [1, 2])
    assert [m.actor for m in app.load().agent.messages(roles="user")] == ["ann", "ann"]

    app.load().agent.prune(keep=2)
    assert site.tab().load().ids == tab.ids[-2:]


def test_a_turn_outlives_its_connection_and_text_comes_as_it_is_written(app, kind, serve):
    gate = threading.Event()
    app.ticket(model=gated_model(["One", gate, " two"]), queue=True)
    site = serve(app, kind)
    tab = site.tab().start("send", "Count").sees("One")
    tab.start("leave")
    assert site.statuses() == ["running"]
    gate.set()
    until(lambda: site.shown() == ["> Count", "One two"])
    assert site.http.get("/1/stream").status_code == 204


def test_a_prompt_waits_behind_a_reply_and_every_tab_shows_both(app, kind, serve):
    gate = threading.Event()
    app.ticket(model=gated_model(["One", gate, " two"], ["Three"], ["Four"]), queue=True, wait=0)
    site = serve(app, kind)
    first = site.tab().start("send", "A").sees("One")
    for waiting, text in enumerate("BC", 1):
        last = site.tab("bob").start("send", text)
        until(lambda: site.statuses() == ["running", *["waiting"] * waiting])  # noqa: B023
    late = site.tab().load()
    assert late.shown == ["> A", "> B", "> C"]
    late.start("rejoin").sees("One")
    gate.set()
    assert (first.settle().shown, last.settle().shown) == (["> A", "One two"], ["> C", "Four"])
    site.check_reload(late.settle(), ["> A", "One two", "> B", "Three", "> C", "Four"])


@pytest.mark.parametrize("kind", ["ai6", "ai7"])
def test_a_reply_that_ends_between_the_reload_and_the_rejoin_is_not_missed(one_app, kind, serve):
    gate = threading.Event()
    one_app.ticket(model=gated_model(["One", gate, " two"]), queue=True)
    site = serve(one_app, kind)
    first = site.tab().start("send", "Count").sees("One")
    tab = site.tab().load()
    gate.set()
    first.settle()
    assert tab.rejoin().shown == ["> Count"]
    site.check_reload(tab.rejoin(tab.ids[-1]), ["> Count", "One two"])


def test_files_reach_the_model_and_come_back(app, kind, serve):
    app.ticket(queue=True)
    site = serve(app, kind)
    tab = site.tab().send(
        "Look", [file("a.png", "image/png", PNG), file("b.csv", "text/csv", b"1")]
    )
    sent = app.model.requests[-1].messages[-1].parts[-1].content
    files = [(item.media_type, item.data) for item in sent if hasattr(item, "data")]
    assert files == [("image/png", PNG), ("text/plain", b"1")]
    lines = [f"> [a.png] {PNG!r}", "> [b.csv] b'1'", "> Look", "ok", f"> [c.png] {PNG!r}", "ok"]
    site.check_reload(tab.send("", [file("c.png", "image/png", PNG)]), lines)

    app.script("Again")
    site.check_reload(site.tab().load().regenerate(), [*lines[:-1], "Again"])
    assert len(app.load().agent.messages(roles="user", superseded=True)) == 2


def test_stop_ends_the_reply_and_keeps_what_it_had_said(app, kind, serve):
    app.ticket(model=gated_model(["One", threading.Event()], ["Two"]), queue=True)
    site = serve(app, kind)
    tab = site.tab().start("send", "Count").sees("One")
    site.stop()
    site.check_reload(tab.settle(), ["> Count", "One"])
    assert site.statuses() == ["stopped"]
    site.stop()
    site.check_reload(tab.regenerate(), ["> Count", "Two"])


def test_stop_reaches_a_prompt_that_no_worker_has_taken(app, kind, serve):
    app.ticket(queue=True)
    site = serve(app, kind, work=False)
    tab = site.tab().start("send", "Hello")
    until(lambda: site.statuses() == ["waiting"])
    site.stop()
    site.check_reload(tab.settle(), ["> Hello"])
    assert (site.statuses(), app.load().agent.work(), app.texts()) == (["stopped"], [], ["Hello"])


def test_regenerate_runs_no_tool_again_and_an_edit_replaces_what_follows(app, kind, serve):
    app.ticket("Hi", call("pay", cents=5), "Paid", "It is paid", queue=True)
    site = serve(app, kind)
    tab = site.tab().send("Hello").send("Pay").regenerate()
    site.check_reload(tab, ["> Hello", "Hi", "> Pay", "pay(cents=5) -> paid 5", "It is paid"])
    assert app.paid() == [5]

    app.model.default = echo
    for text in ("Good day", "Good night"):
        site.check_reload(tab.edit(tab.ids[0], text), [f"> {text}", f"re: {text}"])
        assert app.sent == [text]


@pytest.mark.parametrize("key", [None, "the app's"])
def test_a_prompt_that_the_app_stored_can_be_edited_and_regenerated(one_app, kind, serve, key):
    one_app.ticket("Hi", "Hello", queue=True).ask("Hey", key=key)
    one_app.model.default = echo
    site = serve(one_app, kind)
    tab = site.tab().load()
    site.check_reload(tab.regenerate(), ["> Hey", "Hello"])
    for text in ("One", "Two"):
        site.check_reload(tab.edit(tab.ids[0], text), [f"> {text}", f"re: {text}"])
    one_app.script("Anew")
    site.check_reload(tab.regenerate(), ["> Two", "Anew"])


def test_a_stale_tab_cannot_regenerate_away_what_it_has_not_seen(one_app, kind, serve):
    one_app.ticket(queue=True)
    site = serve(one_app, kind)
    stale = site.tab().send("One")
    site.tab().load().send("Two")
    assert "The conversation has changed" in stale.regenerate().error
    assert one_app.texts() == ["One", "ok", "Two", "ok"]


@pytest.mark.parametrize("how", ["regenerate", "edit"])
def test_a_replacement_that_fails_says_so_and_changes_nothing(one_app, kind, serve, how):
    one_app.ticket("Hi", refused(), queue=True)
    site = serve(one_app, kind)
    tab = site.tab().send("Hello")
    ids = tab.ids
    tab.regenerate() if how == "regenerate" else tab.edit(ids[0], "Hey")
    assert "the conversation is as it was" in tab.error
    assert (tab.load().shown, tab.ids) == (["> Hello", "Hi"], ids)


def test_a_reload_during_an_edit_shows_the_edit_and_rejoins_it(app, kind, serve):
    gate = threading.Event()
    app.ticket(model=gated_model(["a"], ["b"], ["New", gate, "er"]), queue=True)
    site = serve(app, kind)
    tab = site.tab().send("A").send("B")
    tab.start("edit", tab.ids[0], "C").sees("New")
    other = site.tab().load().start("rejoin").sees("New")
    gate.set()
    for each in (tab, other):
        site.check_reload(each.settle(), ["> C", "Newer"])


def test_a_failed_reply_hides_its_cause_and_can_be_tried_again(app, kind, serve):
    app.ticket(call("pay", cents=5), refused("sk-secret"), "Paid", queue=True)
    app.model.replies[1] = RuntimeError("sk-secret")
    site = serve(app, kind)
    tab = site.tab().send("Pay")
    assert tab.error == "The reply failed. Your message is saved, so you can try again."
    assert (site.statuses(), "secret" in site.http.get("/1").text) == (["failed"], False)
    site.check_reload(tab.regenerate(), ["> Pay", "pay(cents=5) -> paid 5", "Paid"])
    assert (app.paid(), app.load().agent.queued("failed")) == ([5], [])


def test_text_of_a_try_that_failed_is_taken_back(app, kind, serve):
    broken, gate = threading.Event(), threading.Event()
    tries = ["Wrong", broken, rate_limited()], ["Right", gate, " so"]
    app.ticket(model=gated_model(*tries), queue=True)
    site = serve(app, kind)
    tab = site.tab().start("send", "Hi").sees("Wrong")
    broken.set()
    if kind == "ai6":  # which has no way to take text back
        assert "was written again" in tab.settle().error
        tab.start("rejoin")
    tab.sees("Right")
    gate.set()
    site.check_reload(tab.settle(), ["> Hi", "Right so"])


def test_a_retry_that_is_far_off_is_not_waited_for(one_app, kind, serve):
    one_app.ticket(rate_limited(retry_after=900), queue=True)
    site = serve(one_app, kind)
    assert "Your message is saved, and will be answered" in site.tab().send("Hi").error
    assert site.statuses() == ["retrying"]
    site.stop()
    assert site.statuses() == ["stopped"]


def test_typed_output_is_shown_as_its_json(one_app, kind, serve):
    class Triage(BaseModel):
        team: str

    one_app.ticket({"team": "billing"}, schema=Triage, queue=True)
    site = serve(one_app, kind)
    site.check_reload(site.tab().send("Hi"), ["> Hi", '{"team":"billing"}'])
