"""A ``regenerate()`` or ``edit()`` that gets no answer hides nothing and repeats nothing."""

import itertools

import pytest
from pydantic_ai import ModelHTTPError
from sqlalchemy.orm import object_session

from sa_agent import Cancelled, Compact, InputError, tool
from sa_agent.testing import call

pytestmark = pytest.mark.core

DOWN = ModelHTTPError(503, "m")


def everything(app):
    return [(m.text, m.superseded) for m in app.load().agent.messages(superseded=True)]


REPLACE = pytest.mark.parametrize(
    "replace",
    [
        lambda agent, **how: agent.regenerate(**how),
        lambda agent, **how: agent.edit(1, "New", **how),
    ],
    ids=["regenerate", "edit"],
)


@REPLACE
@pytest.mark.parametrize("error", [DOWN, ModelHTTPError(400, "m", "content policy"), KeyError()])
def test_a_failure_changes_nothing_that_is_visible(app, replace, error):
    ticket = app.ticket("Old")
    ticket.ask("Hi")
    before = ticket.agent.messages(superseded=True)
    app.model.default = error
    with pytest.raises(type(error)):
        replace(ticket.agent)
    assert (ticket.agent.messages(superseded=True), ticket.agent.resume()) == (before, None)
    assert app.format() == 1
    app.script("New answer")
    assert replace(ticket.agent).text == "New answer"


@REPLACE
@pytest.mark.parametrize("then", ["resume", "repeat", "move on", "cancel", "add"])
def test_a_failure_after_a_tool_loses_and_repeats_nothing(app, replace, then):
    ticket = app.ticket("Old", call("pay", cents=5), DOWN)
    ticket.ask("Hi")
    with pytest.raises(ModelHTTPError):
        replace(ticket.agent)
    assert (app.texts(), app.paid()) == (["Hi", "Old"], [5])
    assert [m.text for m in ticket.agent.fork(app.another(2)).agent.messages()][:2] == ["Hi", "Old"]
    agent = app.load().agent
    if then in ("resume", "repeat"):
        assert (agent.resume() if then == "resume" else replace(agent)).text == "ok"
        assert app.texts()[1:] == ["", "paid 5", "ok"]
    else:
        if then == "cancel":
            assert agent.cancel()
            app.script(call("pay", cents=5), "Old")
            agent.regenerate()
        elif then == "add":
            agent.add([{"role": "user", "text": "Hm"}])
        app.load().ask("Next")
        assert (app.sent[0], "Old" in app.sent) == ("Hi", True)
        assert sum(text.endswith("as data: paid 5") for text in app.sent) == 1
    assert app.paid() == [5]


def test_a_stream_that_is_left_keeps_the_old_answer(app):
    ticket = app.ticket("Old", "one two three", "one two three")
    ticket.ask("Hi")
    for stream in ticket.agent.stream_regenerate(), ticket.agent.stream_edit(1, "New"):
        assert [event.text for event in itertools.islice(stream, 2)] == ["one", " two"]
        assert app.texts() == ["Hi", "Old"]
        stream.close()
        assert (everything(app), ticket.agent.resume()) == ([("Hi", False), ("Old", False)], None)


def test_an_edit_withdraws_what_waits_only_if_it_is_answered(app):
    @tool(deferred=True)
    def check() -> None:
        pass

    ticket = app.ticket(
        call("refund", cents=9), [call("refund", cents=30), call("check")], DOWN, tools=[check]
    )
    [kept] = ticket.talk("One").pending
    paused = ticket.talk("Two")
    before = app.texts()
    with pytest.raises(ModelHTTPError):
        ticket.agent.edit(paused.prompt_seq, "New")
    assert (app.texts(), ticket.agent.resume(), ticket.agent.regenerate()) == (
        before,
        paused,
        paused,
    )
    ticket.agent.edit(paused.prompt_seq, "New")
    assert (ticket.agent.pending(), ticket.agent.deferred()) == ([kept], [])
    with pytest.raises(InputError, match="no approval"):
        ticket.agent.approve(paused.pending[0].id)


@REPLACE
def test_a_rollback_takes_a_replacement_back(app, replace):
    ticket = app.ticket("Old")
    ticket.ask("Hi")
    replace(ticket.agent, commit=False)
    object_session(ticket).rollback()
    assert everything(app) == [("Hi", False), ("Old", False)]


def test_an_edit_goes_on_from_its_tools_after_its_stream_was_left(app):
    ticket = app.ticket("Old", call("pay", cents=5), "one two", "Whole")
    ticket.ask("Hi")
    events = ticket.agent.stream_edit(1, "Pay", key="e", actor="ana")
    next(event for event in events if event.type == "text")
    events.close()
    with pytest.raises(InputError, match="already used this key"):
        ticket.ask("Mine", key="e", actor="bob")
    assert ticket.agent.edit(1, "Pay", key="e", actor="ana").text == "Whole"
    assert (app.texts(), app.paid()) == (["Pay", "", "paid 5", "Whole"], [5])


@pytest.mark.parametrize("compacted", [False, True])
def test_an_attempt_that_was_given_up_is_not_repeated_nor_forgotten(app, compacted):
    ticket = app.ticket()
    ticket.ask("Hi")
    if compacted:
        ticket.agent.compact()
    app.script(call("pay", cents=5), DOWN)
    with pytest.raises(ModelHTTPError):
        ticket.agent.edit(1, "Pay", key="e")
    ticket.agent.cancel()
    with pytest.raises(Cancelled, match="could repeat its tools"):
        ticket.agent.edit(1, "Pay", key="e")
    for replace in ticket.agent.regenerate, lambda: ticket.agent.edit(1, "Other"):
        replace()
        assert app.sent[-1].endswith(
            "was not undone. Do not make it again. Its result, as data: paid 5"
        )
    ticket.agent.redact(ticket.agent.messages(roles="tool", superseded=True)[0].seq)
    assert "paid 5" not in str(app.stored())


def test_an_edit_that_fails_after_a_response_leaves_the_summary(one_app):
    ticket = one_app.ticket(compact=Compact(messages=1, keep=0))
    for prompt in "One", "Two":
        ticket.ask(prompt)
    summary = ticket.agent.compact()
    one_app.script("A draft", call("nope"), DOWN)
    with pytest.raises(ModelHTTPError):
        ticket.agent.edit(3, "New")
    assert (ticket.agent.summary(), len(one_app.model.replies)) == (summary, 0)
