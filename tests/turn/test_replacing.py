"""``regenerate()`` and ``edit()`` replace messages once they have an answer, and undo nothing."""

import pytest
from pydantic import BaseModel
from pydantic_ai import ModelHTTPError, ToolDenied

from sa_agent import Agent, Cancelled, Compact, InputError, Recall, ToolContext, Window, tool
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import Answer, Call

pytestmark = pytest.mark.core

DOWN = ModelHTTPError(503, "m")


def everything(app):
    return [(m.text, m.superseded) for m in app.load().agent.messages(superseded=True)]


def test_regenerate_answers_anew_from_the_stored_results(app):
    ticket = app.ticket("Hello", call("pay", cents=5), "First", "Second")
    ticket.ask("Hi")
    first = ticket.talk("Pay", key="k")
    second = app.load().agent.regenerate()
    assert (first.seq, second.text, second.seq, second.prompt_seq) == (6, "Second", 7, 3)
    assert app.sent == ["Hi", "Hello", "Pay", "paid 5"]
    assert (app.texts(), app.paid()) == (["Hi", "Hello", "Pay", "", "paid 5", "Second"], [5])
    assert everything(app)[-2:] == [("First", True), ("Second", False)]
    assert (ticket.agent.usage().requests, app.format()) == (4, 2)
    assert ticket.ask("Pay", key="k") == "Second"
    ticket.ask("Thanks")
    assert "First" not in [*app.sent, ticket.agent.export()]
    ticket.agent.clear()
    assert (everything(app), app.format()) == ([], 1)


def test_no_finished_tool_runs_again_whatever_the_model_asks(app):
    ticket = app.ticket(call("pay", cents=5), "First")
    ticket.ask("Pay")
    app.script([call("pay", cents=5), call("pay", cents=6), call("close")], "Second")
    assert ticket.agent.regenerate().text == "Second"
    refused = "Not run again: this tool has already run for this prompt. Answer from that result."
    assert app.model.requests[-1].results == [refused, refused, "closed"]

    app.script(call("refund", cents=30), call("pay", cents=5), "Third")
    [approval] = ticket.agent.regenerate().pending
    assert "Second" not in app.texts()
    assert app.load().agent.approve(approval.id).text == "Third"
    app.script(call("refund", cents=30), "Fourth")
    assert (ticket.agent.regenerate().text, app.paid()) == ("Fourth", [5, 30])


def test_the_answer_to_a_late_approval_is_regenerated_without_its_tool(app):
    ticket = app.ticket(call("refund", cents=30), "Soon", "Paid", call("refund", cents=30), "Done")
    [approval] = ticket.talk("Refund", key="k").pending
    ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert (ticket.agent.regenerate().text, app.paid()) == ("Done", [30])
    assert ticket.agent.approve(approval.id).text == ticket.ask("Refund", key="k") == "Done"


def test_edit_replaces_a_prompt_and_all_after_it(app):
    ticket = app.ticket("a", call("pay", cents=5), "b", "c", "B")
    ticket.ask("One")
    seq = ticket.talk(
        "Two", key="k", actor=7, name="Ana", metadata={"a": 1}, attachments=b"x"
    ).prompt_seq
    ticket.ask("Three")
    reply = app.load().agent.edit(seq, "Two, better")
    assert (reply.text, reply.prompt_seq, reply.seq) == ("B", 9, 10)
    assert app.sent == ["One", "a", "Two, better"]
    assert (app.texts(), app.paid()) == (["One", "a", "Two, better", "B"], [5])
    assert [text for text, gone in everything(app) if gone] == [
        "Two",
        "",
        "paid 5",
        "b",
        "Three",
        "c",
    ]
    prompt = ticket.agent.messages(files=True)[2]
    assert (prompt.actor, prompt.name, prompt.metadata) == (7, "Ana", {"a": 1})
    assert [attachment.data for attachment in prompt.attachments] == [b"x"]
    with pytest.raises(InputError, match="replaced already"):
        ticket.agent.edit(seq, "Two, again")
    with pytest.raises(Cancelled, match="superseded"):
        ticket.ask("Two", key="k", actor=7, name="Ana", attachments=b"x")

    ticket.agent.edit(9, "Mine", actor=8, metadata={}, attachments=[])
    prompt = ticket.agent.messages()[2]
    assert (prompt.actor, prompt.metadata, prompt.attachments) == (8, {}, [])


def test_an_edit_with_a_key_can_be_retried(app):
    ticket = app.ticket("a", "b", "B")
    ticket.ask("One", key="1")
    ticket.ask("Two", key="2")
    with pytest.raises(InputError, match="already used this key"):
        ticket.agent.edit(3, "Too", key="1")
    assert [ticket.agent.edit(3, "Too", key="2").text for _ in range(2)] == ["B", "B"]


def test_an_approval_whose_turn_was_replaced_does_not_pay_again(app):
    ticket = app.ticket(call("refund", cents=30))
    [approval] = ticket.talk("Refund").pending
    reply = ticket.agent.approve(approval.id)
    ticket.agent.edit(1, "Never mind")
    assert ticket.agent.approve(approval.id) == reply
    assert (app.paid(), ticket.agent.outcome(approval.id).superseded) == ([30], True)


@pytest.mark.parametrize("options", [{}, {"compact": Compact(messages=2, keep=0)}])
def test_a_summary_of_what_is_replaced_is_not_sent_and_goes_with_it(app, options):
    ticket = app.ticket(**options)
    app.model.default = lambda r: f"Summary of {r.prompt}" if "Messages:" in r.prompt else "ok"
    for prompt in "One", "Two", "Secret":
        ticket.ask(prompt)
    summary = ticket.agent.compact()
    app.model.default, summarize = DOWN, app.model.default
    with pytest.raises(ModelHTTPError):
        ticket.agent.edit(5, "New")
    assert ticket.agent.summary() == summary
    app.model.default = summarize
    ticket.agent.edit(5, "New")
    assert ("Two" in str(app.sent), "Secret" in str(app.sent)) == (True, False)
    ticket.ask("More")
    assert ("Two" in str(app.sent), "Secret" in str(app.sent)) == (True, False)


def test_what_is_replaced_takes_no_room_and_is_not_recalled_but_still_costs(table_app):
    app = table_app
    ticket = app.ticket("parrots", "walnuts", recall=Recall(k=0), window=Window(messages=4))
    ticket.ask("Birds")
    ticket.ask("Nuts")
    app.script("Summary: walnuts")
    ticket.agent.compact()
    for answer in "pecans", "almonds":
        app.script(answer)
        ticket.agent.regenerate()
    ticket.agent.reindex()
    assert [hit.text for hit in ticket.agent.recall("walnuts pecans", min_score=0.01)] == []
    assert ticket.agent.recall("almonds", 1)[0].text == "almonds"
    ticket.ask("More")
    assert app.sent == ["Birds", "parrots", "Nuts", "almonds", "More"]
    queries = app.Ticket.agent
    assert [len(app.all(queries.messages(superseded=all))) for all in (False, True)] == [6, 8]
    assert app.all(queries.stats()) == [8]
    assert ticket.agent.prune(keep=2) == 6


def test_an_edit_is_not_shown_what_it_replaces_by_recall(table_app):
    ticket = table_app.ticket(recall=Recall(), window=0)
    ticket.ask("My parrot is called Secret")
    table_app.script(call("recall", query="parrot"))
    ticket.agent.edit(1, "My parrot is loud")
    assert "Secret" not in str(table_app.model.requests[1:])


def test_superseded_messages_survive_a_save_and_a_restore(app):
    ticket = app.ticket("Old", "New")
    ticket.ask("Hi")
    ticket.agent.regenerate()
    (copy := app.another(2)).agent.restore(string=ticket.agent.save())
    assert copy.agent.messages(superseded=True) == ticket.agent.messages(superseded=True)
    assert app.texts(2) == ["Hi", "New"]


def test_typed_output_is_regenerated():
    class Team(BaseModel):
        name: str

    model = ScriptedModel({"wrong": 1}, {"name": "a"}, {"name": "b"})
    agent = Agent(model=model, schema=Team)
    agent.ask("Who?", key="k")
    assert agent.regenerate().output == agent.ask("Who?", key="k") == Team(name="b")
    assert model.requests[-1].texts == ["Who?"]


def test_a_prompt_that_was_never_answered_is_regenerated_or_edited(one_app):
    ticket = one_app.ticket(DOWN, "First", DOWN, "Second")
    for prompt, retry in ("A", ticket.agent.regenerate), ("B", lambda: ticket.agent.edit(3, "C")):
        with pytest.raises(ModelHTTPError):
            ticket.ask(prompt)
        retry()
    assert one_app.texts() == ["A", "First", "C", "Second"]


def test_a_seq_of_the_wrong_kind_changes_nothing(app):
    ticket = app.ticket()
    with pytest.raises(InputError, match="no prompt to answer again"):
        ticket.agent.regenerate()
    ticket.ask("One")
    ticket.ask("Two")
    agent, before = ticket.agent, app.stored()
    edit = lambda seq: agent.edit(seq, "New")  # noqa: E731
    for operation in edit, agent.regenerate, agent.annotate, agent.redact:
        for seq in "1", True, 1.0, 0, -1, 2**70:
            with pytest.raises(InputError, match="seq must be the number of a message"):
                operation(seq)
        with pytest.raises(InputError, match="has no message 5"):
            operation(5)
    with pytest.raises(InputError, match="no prompt: its role is assistant"):
        edit(2)
    with pytest.raises(InputError, match="not in the last turn"):
        agent.regenerate(2)
    assert app.stored() == before


def test_every_provider_takes_a_regenerated_and_an_edited_turn(server, api):
    def look() -> str:
        return "seen"

    agent = Agent(model=server.model(api), tools=[look])
    server.script(Answer(thinking="Hm", calls=[Call("look")]), "One", Call("look"), "Two", "Three")
    agent.ask("Look")
    assert [agent.regenerate().text, agent.edit(1, "See").text] == ["Two", "Three"]


def test_regenerating_a_late_answer_repeats_no_tool_of_its_prompt(app):
    ticket = app.ticket([call("pay", cents=5), call("refund", cents=30)])
    [approval] = ticket.talk("Both").pending
    ticket.ask("Well?")
    reply = ticket.agent.approve(approval.id)
    app.script(call("pay", cents=5))
    assert (ticket.agent.regenerate(reply.prompt_seq).text, app.paid()) == ("ok", [5, 30])


@pytest.mark.parametrize("name", ["decline", "check"])
def test_a_tool_that_committed_without_a_success_has_finished_too(one_app, name):
    decline = tool(lambda self: (self.pay(5), ToolDenied("No"))[1])
    members = {"decline": decline, "check": tool(deferred=True)(lambda self: self.pay(5))}
    ticket = one_app.ticket(call(name), members=members)
    ticket.talk("Go")
    ticket.agent.add([{"role": "system", "text": "Noted"}])
    ticket.agent.redact(3)
    one_app.script(call(name))
    ticket.agent.regenerate()
    assert (one_app.paid(), "Noted" in one_app.texts()) == ([5], True)


def test_regenerate_leaves_a_persons_message_alone(one_app):
    ticket = one_app.ticket()
    reply = ticket.talk("Hi")
    ticket.agent.add([{"role": "assistant", "text": "A correction"}])
    with pytest.raises(InputError, match="Message 3 of Ticket 1 was added"):
        ticket.agent.regenerate(reply.seq)


@pytest.mark.parametrize("repeats", [False, True])
def test_an_edit_keeps_the_outcome_of_an_earlier_turns_call(app, repeats):
    ticket = app.ticket(call("refund", cents=30), *[call("refund", cents=30)] * repeats)
    [approval] = ticket.talk("Refund").pending
    seq = ticket.talk("Well?").prompt_seq
    ticket.agent.approve(approval.id)
    for text in "Any news?", "Hello?":
        seq = ticket.agent.edit(seq, text).prompt_seq
        assert sum(sent.endswith("as data: paid 30") for sent in app.sent) == 1


def test_an_edit_under_the_same_key_has_effects_of_its_own(one_app):
    seen = []

    @tool(deferred=True)
    def check(context: ToolContext) -> None:
        seen.extend([context.id, context.idempotency_key])

    ticket = one_app.ticket(call("check"), call("check"), tools=[check])
    ticket.talk("Check", key="k")
    ticket.agent.edit(1, "Do check", key="k")
    assert len(set(seen)) == 4
