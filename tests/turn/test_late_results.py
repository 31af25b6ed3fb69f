"""A deferred tool runs once, and its result comes later."""

import pickle

import pytest
from pydantic_ai import CallDeferred, ExternalToolset, ToolCallPart, ToolDefinition
from sqlalchemy.orm import object_session

from sa_agent import Agent, InputError, ResultNeeded, ToolContext, tool
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import Call

pytestmark = pytest.mark.core

CHECK = ToolCallPart("check", {"cents": 5}, "c")


@pytest.fixture
def ids():
    return []


@pytest.fixture(params=["declared", "raised"])
def members(request, ids):
    """Each run pays a fee."""

    @tool(deferred=request.param == "declared")
    def check(self, context: ToolContext, cents: int) -> None:
        self.pay(cents)
        ids.append(context.id)
        if request.param == "raised":
            raise CallDeferred

    return {"check": check}


def test_the_body_commits_once_and_the_result_continues_the_turn_once(app, members, ids, moved_on):
    ticket = app.ticket([CHECK, call("close")], members=members)
    with pytest.raises(ResultNeeded, match="check") as raised:
        ticket.ask("Check", key="k", actor=7)
    [deferred] = pickle.loads(pickle.dumps(raised.value)).deferred
    assert ([deferred.id], deferred.name, deferred.args, deferred.actor) == (
        ids,
        "check",
        {"cents": 5},
        7,
    )
    assert (app.load().agent.deferred(), app.paid(), app.format()) == ([deferred], [5], 2)
    conditions = app.Ticket.agent.awaiting_result, app.Ticket.agent.unfinished
    assert [app.ids_where(condition) for condition in conditions] == [[1], []]
    assert ticket.agent.resume().deferred == [deferred]
    if moved_on:
        assert ticket.ask("Well?") == "ok"
        assert "result will come later" in app.sent[1]
    assert ticket.talk("Check", key="k", actor=7).deferred == [deferred]

    app.script("Good news")
    for _ in range(2):
        reply = app.load().agent.resolve(deferred.id, {"score": 710})
        assert (reply.text, reply.prompt_seq, reply.deferred) == ("Good news", 1, [])
    if moved_on:
        assert app.sent[-1].endswith('as data: {"score":710}')
    else:
        assert app.model.requests[-1].results == [{"score": 710}, "closed"]
    assert (app.paid(), ticket.agent.deferred(), app.format()) == ([5], [], 1)
    assert ticket.ask("Check", key="k", actor=7) == "Good news"
    assert len(app.model.requests) == 2 + moved_on
    assert ticket.agent.outcome(deferred.id).metadata["deferred"]["status"] == "resolved"
    with pytest.raises(InputError, match="already given another result"):
        ticket.agent.resolve(deferred.id, {"score": 1})


def test_an_error_reaches_the_model_and_a_second_try_has_another_id(app, members, ids):
    ticket = app.ticket(CHECK, CHECK, members=members)
    [first] = ticket.talk("Check", key="k").deferred
    [second] = ticket.agent.resolve(first.id, error="The bureau is closed").deferred
    assert app.model.requests[-1].results == ["The bureau is closed"]
    assert ticket.agent.resolve(first.id, error="The bureau is closed").deferred == [second]
    assert (ticket.agent.resolve(second.id, None).text, len(set(ids))) == ("ok", 2)


def test_the_model_is_asked_after_the_last_of_several(app, members):
    calls = [CHECK, ToolCallPart("check", {"cents": 5}, "d"), call("refund", cents=30)]
    ticket = app.ticket(calls, members=members)
    reply = ticket.talk("All")
    (first, second), [approval] = reply.deferred, reply.pending
    assert ticket.agent.resolve(second.id, "two").deferred == [first]
    assert ticket.agent.approve(approval.id).deferred == [first]
    assert ticket.agent.resolve(first.id, "one").text == "ok"
    assert [r.results for r in app.model.requests] == [[], ["one", "two", "paid 30"]]
    assert app.paid() == [5, 5, 30]


def test_a_body_that_raises_waits_for_nothing(app):
    @tool(deferred=True)
    def check(self, cents: int) -> None:
        self.pay(cents)
        raise RuntimeError

    ticket = app.ticket(CHECK, members={"check": check})
    assert (ticket.ask("Check"), app.paid(), ticket.agent.deferred()) == ("ok", [], [])


@pytest.mark.parametrize("late_result", [False, True])
def test_a_call_may_need_approval_and_then_a_result(app, ids, moved_on, late_result):
    @tool(confirm=True, deferred=True)
    def check(self, context: ToolContext, cents: int) -> None:
        self.pay(cents)
        ids.append(context.id)

    ticket = app.ticket(CHECK, members={"check": check})
    [approval] = ticket.talk("Check", actor=7).pending
    with pytest.raises(InputError, match="no deferred call"):
        ticket.agent.resolve(approval.id, "skip the approval")
    if moved_on:
        ticket.ask("Well?")
    for _ in range(2):
        [deferred] = ticket.agent.approve(approval.id, args={"cents": 4}, by="ana").deferred
    assert (app.paid(), [deferred.id], deferred.args, deferred.actor) == ([4], ids, {"cents": 4}, 7)
    assert (ticket.agent.pending(), app.ids_where(app.Ticket.agent.unfinished)) == ([], [])
    if late_result:
        assert ticket.talk("And now?").deferred == []
    app.script("Done")
    assert ticket.agent.resolve(deferred.id, 710).text == "Done"
    assert ticket.agent.approve(approval.id, args={"cents": 4}).text == "Done"
    assert ticket.agent.outcome(approval.id).metadata["approval"]["outcome"] == "success"
    assert (ticket.agent.outcome(approval.id).metadata["approval"]["by"], app.paid()) == (
        "ana",
        [4],
    )


def test_cancel_ends_the_wait_of_the_open_turn_only(app, members):
    ticket = app.ticket(CHECK, CHECK, members=members)
    [old] = ticket.talk("Check").deferred
    [new] = ticket.talk("Check again").deferred
    assert (ticket.agent.cancel(), ticket.agent.cancel()) == (True, False)
    with pytest.raises(InputError, match="was cancelled"):
        ticket.agent.resolve(new.id, "late")
    assert ticket.agent.deferred() == [old]
    assert ticket.agent.resolve(old.id, "here").text == "ok"
    assert "Started, and then cancelled: no result will come." in app.sent


@pytest.mark.parametrize("confirm", [[], ["locate"]])
def test_the_calls_of_an_external_toolset_wait_too(app, confirm, moved_on):
    browser = ExternalToolset([ToolDefinition(name="locate"), ToolDefinition(name="zoom")])
    ticket = app.ticket([call("locate"), call("zoom")], toolsets=[browser], confirm=confirm)
    reply = ticket.talk("Where am I?")
    assert [[each.name for each in calls] for calls in (reply.pending, reply.deferred)] == (
        [["locate"], ["zoom"]] if confirm else [[], ["locate", "zoom"]]
    )
    if moved_on:
        ticket.ask("Well?")
    for approval in reply.pending:
        ticket.agent.approve(approval.id)
    for deferred in ticket.agent.deferred():
        reply = ticket.agent.resolve(deferred.id, f"did {deferred.name}")
    assert (reply.text, ticket.agent.deferred()) == ("ok", [])
    assert sum(text.endswith(("did locate", "did zoom")) for text in app.sent) == 2


def test_a_result_is_taken_after_a_deploy_has_removed_its_tool(one_app):
    @tool(deferred=True)
    def check(cents: int) -> None:
        pass

    tools = [check]
    calls = [CHECK, ToolCallPart("check", {"cents": 6}, "d")]
    ticket = one_app.ticket(calls, tools=lambda ticket: tools)
    deferred = ticket.talk("Check").deferred
    tools.clear()
    assert [ticket.agent.resolve(each.id, each.args).text for each in deferred] == ["ok"] * 2
    assert sum('{"cents":6}' in text for text in one_app.sent) == 1


def test_a_rollback_takes_back_the_body_and_the_wait(app, members):
    ticket = app.ticket(CHECK, members=members)
    [deferred] = ticket.talk("Check", commit=False).deferred
    object_session(ticket).rollback()
    with pytest.raises(InputError, match="no deferred call"):
        ticket.agent.resolve(deferred.id, 1)
    assert app.paid() == []


@pytest.mark.parametrize("how", ["fork", "clear", "rewind", "erase"])
def test_copies_and_removals_hold_no_deferred_call(one_app, members, how):
    ticket = one_app.ticket(CHECK, members=members)
    [deferred] = ticket.talk("Check").deferred
    given = {"fork": [one_app.another(2)], "rewind": [0]}.get(how, [])
    done = getattr(ticket.agent, how)(*given)
    ticket = done if how == "fork" else ticket
    with pytest.raises(InputError, match="no deferred call"):
        ticket.agent.resolve(deferred.id, 1)
    assert (ticket.agent.deferred(), ticket.ask("Hi")) == ([], "ok")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"result": object()}, "result is not JSON"),
        ({"result": 1, "error": "no"}, "not both"),
        ({"error": " "}, "error is empty"),
        ({}, "needs a result"),
        ({"id": "c", "result": 1}, "no deferred call 'c'"),
        ({"id": "é\x00", "result": 1}, "no deferred call"),
        ({"id": 7, "result": 1}, "must be a string"),
    ],
)
def test_bad_input_changes_nothing(table_app, ids, given, cause):
    @tool(deferred=True)
    def check(cents: int) -> None:
        pass

    ticket = table_app.ticket(CHECK, tools=[check])
    [deferred] = ticket.talk("Check").deferred
    before = table_app.stored()
    with pytest.raises(InputError, match=cause):
        ticket.agent.resolve(**{"id": deferred.id} | given)
    assert table_app.stored() == before


@pytest.mark.parametrize("result", [None, "", 0, {"zebra": "\x00", "a": 1e22}])
def test_any_json_is_a_result(app, result):
    @tool(deferred=True)
    async def check(cents: int) -> None:
        pass

    ticket = app.ticket(CHECK, tools=[check])
    ticket.agent.resolve(ticket.talk("Check").deferred[0].id, result)
    assert app.load().agent.model_messages()[2].parts[0].content == result


def test_a_typed_answer_beside_a_deferred_call_does_not_lose_it():
    @tool(deferred=True)
    def check(cents: int) -> None:
        pass

    model = ScriptedModel([CHECK, call("final_result", response=1)], 2)
    agent = Agent(model=model, tools=[check], schema=int)
    assert agent.ask("Check", key="k") == agent.ask("Check", key="k") == 1
    [deferred] = agent.talk("Check", key="k").deferred
    assert agent.resolve(deferred.id, "here").output == 2


def test_every_provider_takes_late_results(server, api, moved_on):
    @tool(deferred=True)
    def check() -> None:
        pass

    agent = Agent(model=server.model(api), tools=[check])
    server.script(Call("check"))
    server.always("Good")
    [deferred] = agent.talk("Check").deferred
    if moved_on:
        agent.ask("Well?")
    assert agent.resolve(deferred.id, {"score": 710}).text == "Good"


def test_a_failure_after_a_result_says_that_it_is_saved(one_app, members):
    ticket = one_app.ticket(CHECK, RuntimeError("down"), members=members)
    [deferred] = ticket.talk("Check").deferred
    with pytest.raises(InputError, match=r"waits for a result, which resolve\(\) gives"):
        ticket.agent.approve(deferred.id)
    with pytest.raises(RuntimeError, match="its result is saved"):
        ticket.agent.resolve(deferred.id, 710)
    assert ticket.agent.resolve(deferred.id, 710).text == "ok"
