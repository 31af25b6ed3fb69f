"""Approvals and the browser's own tools, with each real client."""

import pytest

from sa_agent import tool
from sa_agent.testing import call
from tests.support.queues import refused, until

pytestmark = pytest.mark.one_kind
DEFERRED = {
    "locate": tool(deferred=True)(lambda self: None),
    "check_credit": tool(deferred=True)(lambda self: None),
    "scan": tool(deferred=True, confirm=True)(lambda self: None),
}
PAID = "refund(cents=5) -> paid 5"


def test_an_approval_survives_a_reload_and_goes_on_in_its_message(app, kind, serve):
    app.ticket(["Asking", call("refund", cents=5)], "Refunded", queue=True)
    site = serve(app, kind)
    first = site.tab("staff").send("Refund me")
    site.check_reload(first, ["> Refund me", "Asking", "refund(cents=5)"])
    tab = site.tab("staff").load().rejoin()
    [approval] = app.load().agent.pending()
    assert tab.approvals == first.approvals == [approval.id]

    for each in (tab, first):  # the second is the same decision again
        site.check_reload(each.approve(), ["> Refund me", "Asking", PAID, "Refunded"])
    record = app.load().agent.outcome(approval.id).metadata["approval"]
    assert (app.paid(), record["by"], tab.approvals) == ([5], "staff", [])


@pytest.mark.one_kind
def test_an_encrypted_chat_reloads_and_is_approved(app, kind, serve):
    app.ticket(call("refund", cents=5), "Refunded", queue=True, encryption_keys=[bytes(32)])
    site = serve(app, kind)
    site.tab("staff").send("Refund me")
    tab = site.tab("staff").load().rejoin().approve()
    site.check_reload(tab, ["> Refund me", PAID, "Refunded"])
    assert "Refund me" not in str(app.stored())


def test_two_calls_are_decided_in_one_request(app, kind, serve):
    app.ticket([call("refund", cents=5), call("refund", cents=6)], "Done", queue=True)
    site = serve(app, kind)
    tab = site.tab("staff").send("Refund me")
    one, other = tab.approvals
    tab.decide([{"id": one, "approved": True}, {"id": other, "approved": False, "reason": "No"}])
    denied = "refund(cents=6) -> The tool call was denied."
    site.check_reload(tab, ["> Refund me", PAID, denied, "Done"])
    assert (app.paid(), "A person denied this call: No" in app.sent) == ([5], True)


def test_a_customer_cannot_decide_and_can_chat_on(app, kind, serve):
    app.ticket(call("refund", cents=5), "Not yet", "It is paid", queue=True)
    site = serve(app, kind)
    tab = site.tab().send("Refund me")
    [approval] = app.load().agent.pending()
    assert tab.approvals == []
    for approved in (True, False):
        refused = site.tab().load().decide([{"id": approval.id, "approved": approved}])
        assert "You may not decide" in refused.error
    site.check_reload(tab.send("News?"), ["> Refund me", "refund(cents=5)", "> News?", "Not yet"])
    assert app.paid() == []

    app.load().agent.approve(approval.id)
    assert site.shown() == ["> Refund me", PAID, "> News?", "Not yet", "It is paid"]


def test_a_decision_after_the_chat_has_moved_on_is_answered(app, kind, serve):
    app.ticket(call("refund", cents=5), "Not yet", "It is paid", "Paid, yes", queue=True)
    site = serve(app, kind)
    site.tab("staff").send("Refund me").send("News?")
    tab = site.tab("staff").load().rejoin().approve()
    lines = ["> Refund me", PAID, "> News?", "Not yet", "It is paid"]
    assert (tab.error, sorted(tab.shown), site.shown()) == (None, sorted(lines), lines)
    assert (app.paid(), set(site.statuses())) == ([5], {"done"})
    if kind != "ag-ui":  # where regenerating names a prompt, and this reply has none
        site.check_reload(tab.load().regenerate(), [*lines[:-1], "Paid, yes"])


def test_a_decision_that_comes_second_or_too_late_changes_nothing(one_app, kind, serve, days_pass):
    app = one_app
    slow = tool(confirm=True, expires="1h")(lambda self: "ran")
    app.ticket(call("refund", cents=5), "No", call("slow"), members={"slow": slow}, queue=True)
    site = serve(app, kind)
    tab = site.tab("staff").send("Refund me")
    app.load().agent.deny(*tab.approvals)
    assert "no longer waiting" in tab.approve().error

    tab = site.tab("staff").load().send("Slowly")
    days_pass(1)
    assert "no longer waiting" in tab.approve().error
    assert (site.shown()[-1], app.paid()) == ("slow() -> The request for approval expired.", [])
    assert site.statuses() == ["done", "stopped"]


def test_an_approval_whose_preview_no_longer_holds_is_asked_again(app, kind, serve):
    def halve(self):
        self.balance //= 2

    members = {"halve": tool(confirm=True, preview=True)(halve)}
    app.ticket(call("halve"), "Halved", members=members, queue=True)
    site = serve(app, kind)
    tab = site.tab("staff").send("Halve it")
    [old] = tab.approvals
    app.sql("UPDATE tickets SET balance = 60")
    assert (tab.approve().error, tab.approvals) == (None, [f"{old}r1"])
    site.check_reload(tab.approve(), ["> Halve it", "halve() -> null", "Halved"])
    assert app.load().balance == 30


def test_an_approved_call_is_shown_as_paid_though_the_reply_fails(app, kind, serve):
    app.ticket(call("refund", cents=5), refused(), "Refunded", queue=True)
    site = serve(app, kind)
    tab = site.tab("staff").send("Refund me").approve()
    assert (tab.shown, "The reply failed" in tab.error) == (["> Refund me", PAID], True)
    tab = site.tab("staff").load().regenerate()
    site.check_reload(tab, ["> Refund me", PAID, "Refunded"])
    assert app.paid() == [5]


def test_edited_arguments_are_checked_by_may_approve_and_by_the_tool(one_app, serve):
    one_app.ticket(call("refund", cents=5), queue=True)
    tab = serve(one_app, "ag-ui").tab("staff").send("Refund me")
    assert "You may not decide" in tab.approve(editedArgs={"cents": 1001}).error
    assert "does not take these" in tab.approve(editedArgs={"euros": 1}).error
    assert (tab.approve(editedArgs={"cents": 3}).error, one_app.paid()) == (None, [3])


def test_the_browser_runs_its_tools_and_no_others(app, kind, serve):
    calls = [call("pay", cents=1), call("locate")]
    app.ticket(calls, call("locate"), "Lost", members=DEFERRED, queue=True)
    site = serve(app, kind, client_tools=["locate"])
    tab = site.tab().send("Where am I?")
    [first] = tab.asked
    [_, second] = tab.resolve(first, {"city": "Porto"}).asked
    assert app.model.requests[-1].results[-1] == {"city": "Porto"}
    lines = ["> Where am I?", "pay(cents=1) -> paid 1", 'locate() -> {"city":"Porto"}']
    assert tab.resolve(second, "No GPS", "No GPS").shown[:3] == lines
    assert site.shown() == [*lines, "locate() -> No GPS", "Lost"]
    assert (tab.error, tab.shown[-1], len(tab.asked)) == (None, "Lost", 2)


def test_a_result_after_the_chat_has_moved_on_is_answered(app, kind, serve):
    app.ticket(call("locate"), "Waiting", "In Porto", members=DEFERRED, queue=True)
    site = serve(app, kind, client_tools=["locate"])
    tab = site.tab().send("Where?").send("Well?")
    tab.resolve(tab.asked[0], {"city": "Porto"})
    lines = ["> Where?", 'locate() -> {"city":"Porto"}', "> Well?", "Waiting", "In Porto"]
    assert (tab.error, sorted(tab.shown), site.shown()) == (None, sorted(lines), lines)


def test_the_browser_cannot_answer_for_a_webhook(one_app, kind, serve):
    one_app.ticket(call("check_credit"), "Good", members=DEFERRED, queue=True)
    site = serve(one_app, kind, client_tools=["locate"])
    tab = site.tab().send("Check")
    assert tab.asked == []
    assert tab.resolve("sa-2-call-0", {"score": 999}).error
    [waiting] = one_app.load().agent.deferred()
    one_app.load().agent.resolve(waiting.id, 710)
    until(lambda: site.shown() == ["> Check", "check_credit() -> 710", "Good"])


def test_a_browsers_tool_that_needs_approval_runs_only_after_it(one_app, kind, serve, moved_on):
    one_app.ticket(call("scan"), members=DEFERRED, queue=True)
    site = serve(one_app, kind, client_tools=["scan"])
    tab = site.tab("staff").send("Scan")
    assert tab.asked == []
    if moved_on:
        tab = site.tab("staff").load().send("Well?").load().rejoin()
    assert site.tab().load().resolve("sa-2-call-0", "early").error
    [id] = tab.approve().asked
    assert tab.resolve(id, [1]).error is None
    assert (site.shown()[1], site.shown()[-1]) == ("scan() -> [1]", "ok")
