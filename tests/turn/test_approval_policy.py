"""Conditions, edited arguments, expiry and ``unique_by``."""

from datetime import timedelta

import pytest
from pydantic_ai import (
    ApprovalRequired,
    FunctionToolset,
    ModelHTTPError,
    ModelRetry,
    Tool,
    ToolCallPart,
)

from sa_agent import Agent, Cancelled, ConfigError, InputError, ToolContext, tool
from sa_agent.testing import ScriptedModel, call

pytestmark = pytest.mark.core


def policy(**options):
    @tool(**options)
    def refund(self, cents: int, order_id: int = 1, reason: str = "") -> str:
        return self.pay(cents)

    return {"refund": refund}


def refund(cents, id="c", **args):
    return ToolCallPart("refund", {"cents": cents, **args}, id)


def large(self, cents, order_id, reason):
    return cents > 50


def test_only_calls_that_meet_the_condition_wait(app):
    ticket = app.ticket(refund("5"), refund(60), members=policy(confirm=large))
    [approval] = ticket.talk("Refund").pending
    assert (app.paid(), approval.call_id, approval.expires_at, app.format()) == ([5], "c", None, 1)
    ticket.agent.deny(approval.id)
    assert app.model.requests[-1].results == ["A person denied this call."]


def test_the_condition_sees_the_row_as_the_tool_will(app):
    members = policy(confirm=lambda self, cents, **_: cents > self.balance)
    ticket = app.ticket([refund(60, "a"), refund(61, "b")], members=members)
    [approval] = ticket.talk("Refund").pending
    ticket.agent.approve(approval.id)
    assert (approval.args, app.paid()) == ({"cents": 61}, [60, 61])


@pytest.mark.parametrize("is_method", [False, True])
def test_a_condition_that_raises_runs_nothing(app, is_method, caplog):
    ran = []

    @tool(confirm=lambda row, cents: 1 / 0)
    def wire(cents: int) -> None:
        ran.append(cents)

    members = policy(confirm=lambda self, **_: 1 / 0)
    ticket = app.ticket(
        call("refund" if is_method else "wire", cents=5), members=members, tools=[wire]
    )
    assert (ticket.talk("Refund").pending, app.paid(), ran) == ([], [], [])
    assert "ZeroDivisionError" in caplog.text


def test_a_function_has_a_condition_too():
    ran = []

    @tool(confirm=lambda agent, cents, order: cents > 50, unique_by=["order"])
    def wire(cents: int, order: int) -> None:
        ran.append(cents)

    calls = [call("wire", cents=c, order=o) for c, o in [(5, 1), (60, 2), (6, 2)]]
    agent = Agent(model=ScriptedModel(calls, "ok"), tools=[wire])
    [approval] = agent.talk("Go").pending
    agent.approve(approval.id, args={"cents": 55})
    assert ran == [5, 55]


def test_edited_arguments_run_and_are_recorded_and_told(app, moved_on):
    seen = []

    @tool(confirm=True)
    def pays(self, context: ToolContext, cents: int, reason: str) -> str:
        seen.append((context.approval.args, context.approval.by))
        return self.pay(cents)

    ticket = app.ticket(call("pays", cents=500, reason="late"), members={"pays": pays})
    [approval] = ticket.talk("Refund").pending
    assert ticket.agent.outcome(approval.id) is None
    if moved_on:
        ticket.ask("Well?")
    for _ in range(2):
        assert app.load().agent.approve(approval.id, args={"cents": 100}, by="ana").text == "ok"
    ran = {"cents": 100, "reason": "late"}
    assert (app.paid(), seen) == ([100], [(ran, "ana")])
    record = ticket.agent.outcome(approval.id).metadata["approval"]
    assert (record["args"], record["asked_args"], record["outcome"]) == (
        ran,
        approval.args,
        "success",
    )
    assert 'with other arguments, as pays({"cents":100,"reason":"late"})' in app.sent[-1]
    for other in {"cents": 200}, None:
        with pytest.raises(InputError, match=r'already approved by ana .* \{"cents":100'):
            ticket.agent.approve(approval.id, args=other)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"cents": "lots"}, "cents: Input should be a valid integer"),
        ({"cent": 5}, "cent: Extra inputs"),
        ({"cents": None}, "cents: Input should be"),
        ({"cents": object()}, "args is not JSON"),
        ([5], "args must be a dict"),
    ],
)
def test_arguments_that_do_not_validate_decide_nothing(app, args, cause, moved_on):
    ticket = app.ticket(refund(30))
    [approval] = ticket.talk("Refund").pending
    if moved_on:
        ticket.ask("Well?")
    before = app.stored()
    with pytest.raises(InputError, match=cause):
        ticket.agent.approve(approval.id, args=args)
    assert (app.stored(), ticket.agent.pending()) == (before, [approval])


@pytest.mark.parametrize("args", [{"cents": "lots"}, {"cent": 5}])
def test_edits_for_a_tool_of_a_toolset_are_checked_too(one_app, args, moved_on):
    ran = []

    def wire(cents: int) -> None:
        ran.append(cents)

    options = {"toolsets": [FunctionToolset([wire])], "confirm": ["wire"]}
    ticket = one_app.ticket(call("wire", cents=30), **options)
    [approval] = ticket.talk("Wire").pending
    if moved_on:
        ticket.ask("Well?")
    before = one_app.texts()
    with pytest.raises(InputError, match="does not take these args"):
        ticket.agent.approve(approval.id, args=args)
    assert (ticket.agent.pending(), one_app.texts()) == ([approval], before)
    ticket.agent.approve(approval.id, args={"cents": 7})
    assert ran == [7]


def test_an_approval_expires_with_no_job_and_no_model_call(app, days_pass, moved_on):
    ticket = app.ticket(refund(30), members=policy(confirm=True, expires="2d"))
    [approval] = ticket.talk("Refund").pending
    assert (approval.expires_at - approval.requested_at, app.format()) == (timedelta(days=2), 2)
    if moved_on:
        ticket.ask("Well?")
    awaiting, requests = app.Ticket.agent.awaiting_approval, len(app.model.requests)
    days_pass(1)
    assert (ticket.agent.pending(), app.ids_where(awaiting)) == ([approval], [1])
    days_pass(1)
    before = app.stored()
    assert (ticket.agent.pending(), app.ids_where(awaiting)) == ([], [])
    assert (app.ids_where(app.Ticket.agent.unfinished), ticket.agent.resume()) == ([], None)
    for decide in ticket.agent.approve, ticket.agent.deny:
        with pytest.raises(InputError, match="its approval expired at"):
            decide(approval.id)
    assert (app.stored(), len(app.model.requests)) == (before, requests)

    assert ticket.ask("Refund") == "ok"
    assert "expired" in app.sent[-2]
    assert ticket.agent.outcome(approval.id).metadata["approval"]["status"] == "expired"
    with pytest.raises(InputError, match="its approval expired at"):
        ticket.agent.approve(approval.id)
    ticket.ask("Again")
    assert (app.paid(), sum("expired" in text for text in app.sent), app.format()) == ([], 1, 1)


def test_a_call_that_is_made_again_after_it_expired_is_a_new_approval(app, days_pass):
    ticket = app.ticket(refund(30), refund(30), members=policy(confirm=True, expires="1d"))
    [first] = ticket.talk("Refund", key="k").pending
    days_pass(2)
    [second] = ticket.talk("Refund", key="k").pending
    ticket.agent.approve(second.id)
    assert (second.id != first.id, app.paid()) == (True, [30])


def test_one_of_two_calls_expires(app, days_pass):
    @tool(confirm=True)
    def close(self) -> str:
        return "closed"

    members = policy(confirm=True, expires="1d") | {"close": close}
    ticket = app.ticket([refund(30), call("close")], members=members)
    _, lasting = ticket.talk("Both").pending
    days_pass(2)
    assert app.ids_where(app.Ticket.agent.awaiting_approval) == [1]
    assert ticket.agent.approve(lasting.id).text == "ok"
    expired = "Not run: it needed a person's approval, and the request expired."
    assert (app.model.requests[-1].results, app.paid()) == ([expired, "closed"], [])


def test_a_key_whose_approval_expired_in_a_closed_turn_repeats_nothing(one_app, days_pass):
    ticket = one_app.ticket(refund(30), members=policy(confirm=True, expires="1d"))
    ticket.talk("Refund", key="k")
    ticket.ask("Well?")
    days_pass(2)
    with pytest.raises(Cancelled):
        ticket.talk("Refund", key="k")


@pytest.mark.parametrize("confirm", [True, large])
def test_calls_that_agree_in_unique_by_are_one_approval(app, confirm, moved_on):
    ticket = app.ticket(
        [refund(60, "a", reason="late"), refund(70, "b", order_id=1), refund(5, "c")],
        refund(9, order_id="1", reason="very late"),
        members=policy(confirm=confirm, unique_by=["order_id"]),
    )
    [approval] = ticket.talk("Refund").pending
    assert ticket.talk("Refund it now").pending == [approval]
    assert any('What waits is refund({"cents":60,"reason":"late"})' in text for text in app.sent)
    if moved_on:
        ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert (app.paid(), ticket.agent.pending()) == ([60], [])
    assert '{"cents":60,"reason":"late"}' in app.sent[-1]


def test_calls_that_differ_in_unique_by_are_two(one_app):
    calls = [refund(5, "a"), refund(60, "b"), refund(60, "c", order_id=2)]
    ticket = one_app.ticket(calls, members=policy(confirm=large, unique_by=["order_id"]))
    assert ([a.call_id for a in ticket.talk("Refund").pending], one_app.paid()) == (["b", "c"], [5])


@pytest.mark.parametrize(
    "options",
    [
        {"expires": "soon"},
        {"expires": 5},
        {"expires": "0s"},
        {"expires": "9" * 400 + "d"},
        {"unique_by": "order_id"},
    ],
)
def test_a_wrong_option_is_refused_where_it_is_written(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        tool(**options)


def test_unique_by_must_name_arguments(one_app):
    ticket = one_app.ticket(members=policy(confirm=True, unique_by=["order"]))
    with pytest.raises(ConfigError, match="'order', which is not one of its arguments: cents"):
        ticket.ask("Hi")


@pytest.mark.parametrize("again", [False, True])
def test_a_method_may_ask_for_approval_but_only_once(app, again, moved_on):
    @tool(expires="1d")
    def pays(self, context: ToolContext, cents: int) -> str:
        said = self.pay(cents)
        if again or context.approval is None:
            raise ApprovalRequired
        return said

    ticket = app.ticket(call("pays", cents=30), members={"pays": pays})
    [approval] = ticket.talk("Pay").pending
    assert (app.paid(), approval.expires_at is None) == ([], False)
    if moved_on:
        ticket.ask("Well?")
    if again:
        with pytest.raises(ConfigError, match="raised ApprovalRequired again"):
            ticket.agent.approve(approval.id)
        assert (ticket.agent.pending(), app.ids_where(app.Ticket.agent.unfinished)) == (
            [approval],
            [],
        )
    assert (ticket.agent.deny if again else ticket.agent.approve)(approval.id).text == "ok"
    assert app.paid() == [30] * (not again)
    assert "interrupted" not in app.sent[-1]


def test_a_failure_after_the_tool_says_that_only_the_reply_is_missing(app, moved_on):
    ticket = app.ticket(refund(30))
    [approval] = ticket.talk("Refund").pending
    if moved_on:
        ticket.ask("Well?")
    app.script(ModelHTTPError(503, "m"))
    with pytest.raises(ModelHTTPError, match="refund has run, and its result is saved"):
        ticket.agent.approve(approval.id)
    outcome = app.load().agent.outcome(approval.id)
    assert (outcome.text[-7:], outcome.metadata["approval"]["outcome"]) == ("paid 30", "success")
    assert (ticket.agent.resume().text, app.paid()) == ("ok", [30])


def test_a_late_turn_has_idempotency_keys_of_its_own(one_app):
    keys = []

    def notify(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    ticket = one_app.ticket(call("notify"), refund(30), "Soon", call("notify"), tools=[notify])
    [approval] = ticket.talk("Refund", key="k").pending
    ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert len(set(keys)) == 2


def test_a_twin_of_a_call_that_ran_gets_an_approval_of_its_own(app):
    members = policy(confirm=lambda self, cents, **_: cents > self.balance)
    ticket = app.ticket([refund(60, "a"), refund(60, "b")], members=members)
    [approval] = ticket.talk("Refund").pending
    ticket.agent.approve(approval.id)
    assert app.paid() == [60, 60]


def test_an_edit_files_an_approval_of_its_own(app):
    members = policy(confirm=True, unique_by=["order_id"])
    ticket = app.ticket(refund(500), refund(30), members=members)
    [old] = ticket.talk("Refund 500", actor="ana").pending
    [new] = ticket.agent.edit(1, "Refund 30", actor="bob").pending
    assert (new.id != old.id, new.actor, ticket.agent.pending()) == (True, "bob", [new])
    ticket.agent.approve(new.id)
    assert app.paid() == [30]


@pytest.mark.parametrize("how", ["rewind", "edit", "redact"])
def test_removing_only_the_repeat_of_a_call_leaves_its_approval(app, how):
    ticket = app.ticket(refund(30), refund(30))
    [approval] = ticket.talk("Refund").pending
    repeat = ticket.talk("Do refund")
    given = {"rewind": [3], "edit": [repeat.prompt_seq, "Hello"], "redact": [repeat.seq]}
    getattr(ticket.agent, how)(*given[how])
    assert ticket.agent.pending() == [approval]
    assert (ticket.agent.approve(approval.id).prompt_seq, app.paid()) == (1, [30])


def test_an_expired_request_does_not_answer_for_a_new_one(app, days_pass):
    ticket = app.ticket(refund(30), refund(30), members=policy(confirm=True, expires="1d"))
    ticket.talk("Refund")
    ticket.agent.add([{"role": "system", "text": "Noted"}])
    days_pass(2)
    ticket.agent.approve(ticket.agent.regenerate().pending[0].id)
    assert (app.paid(), ticket.agent.resume()) == ([30], None)


def test_edits_that_a_tools_own_validator_refuses_spend_no_approval(moved_on):
    def positive(ctx, cents):
        if cents < 0:
            raise ModelRetry("It must be positive")

    wire = Tool(lambda cents: "wired", name="wire", args_validator=positive)
    agent = Agent(
        model=ScriptedModel(call("wire", cents=5), default="ok"), tools=[wire], confirm=["wire"]
    )
    [approval] = agent.talk("Wire").pending
    if moved_on:
        agent.ask("Well?")
    with pytest.raises(InputError, match="It must be positive"):
        agent.approve(approval.id, args={"cents": -1})
    assert agent.pending() == [approval]


def test_approving_again_goes_on_from_a_stream_that_was_left(app, moved_on):
    ticket = app.ticket(refund(30))
    [approval] = ticket.talk("Refund").pending
    if moved_on:
        ticket.ask("Well?")
    app.script("one two", "Whole")
    events = ticket.agent.stream_approve(approval.id)
    next(event for event in events if event.type == "text")
    events.close()
    assert (ticket.agent.approve(approval.id).text, app.paid()) == ("Whole", [30])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"confirm": lambda self, cents: True},
            r"confirm of .* must take \(row, cents, order_id, reason\)",
        ),
        ({"deferred": True, "expires": "1d"}, "expires of .* is for its approval"),
    ],
)
def test_a_rule_that_could_never_work_is_refused_before_the_prompt(one_app, options, cause):
    with pytest.raises(ConfigError, match=cause):
        one_app.ticket(members=policy(**options)).ask("Hi")
    assert one_app.texts() == []
