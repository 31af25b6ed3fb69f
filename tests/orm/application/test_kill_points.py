"""``kill -9`` before and after each commit of late results, edits, replacements and charges.

Then the caller tries again, a sweeper resumes, or someone else speaks first. The ledger, the
history and the charges must agree whichever it is.
"""

import itertools
from collections import Counter

import pytest
from sqlalchemy import Integer
from sqlalchemy.orm import mapped_column

from sa_agent import InputError, ToolContext, tool
from sa_agent.testing import call
from tests.support.workers import Worker, context, die_at, expire_lease, prepared, read

pytestmark = pytest.mark.one_kind

THEN = pytest.mark.parametrize("then", ["retry", "resume", "move on"])


def respond(request):
    """Makes the calls that its prompt names, as in "pay 5"."""
    name, _, cents = request.prompt.partition(" ")
    return call(name, cents=int(cents)) if cents.isdigit() and not request.results else "Done"


def charge(ticket, usage):
    ticket.charged = type(ticket).charged + int(usage.cost)


@pytest.fixture
def told_id():
    """What the outside world has heard from a deferred tool, committed or not."""
    return context.RawArray("c", 32)


@pytest.fixture
def desk(sync_app, told_id):
    @tool(deferred=True)
    def check(self, context: ToolContext, cents: int) -> None:
        self.pay(cents)
        told_id.value = context.id.encode()

    @tool(confirm=lambda self, cents: cents > 10, when=lambda self: self.agent.actor == 7)
    def refund(self, cents: int) -> str:
        return self.pay(cents)

    @tool(confirm=True, deferred=True)
    def order(self, context: ToolContext, cents: int) -> None:
        self.check(context, cents)

    @tool(confirm=True, expires="1d")
    def wire(self, cents: int) -> str:
        return self.pay(cents)

    @tool(confirm=True, preview=True)
    def repay(self, cents: int) -> str:
        return self.pay(cents)

    members = {method.__name__: method for method in (check, refund, order, wire, repay)}
    members["charged"] = mapped_column(Integer, default=0)
    options = {"budget": lambda ticket: 1, "on_usage": charge, "audit": True}
    sync_app.model.default, sync_app.model.cost = respond, 1
    return prepared(sync_app, members=members, **options)


def at_every_point(app, set_up, act, check, least, is_audited=True):
    """``act`` gets what ``set_up`` gave, and dies. So does ``check``, which is to recover."""

    def recover():
        expire_lease(app)
        check(given)
        ticket = app.load()
        assert ticket.charged == ticket.agent.usage().cost
        if is_audited:
            assert [c.new for c in ticket.agent.changes() if c.column == "cents"] == app.paid()
        assert (ticket.agent.resume(), ticket.ask("Still there?")) == (None, "Done")
        ticket.agent.erase()
        app.sql("DELETE FROM refunds")
        app.sql("UPDATE tickets SET charged = 0")

    def doomed(ticket):
        die_at(app, point)
        act(ticket, given)
        return "survived"

    for point in itertools.count():  # noqa: B007
        given = read(app, set_up)
        outcome = Worker(app, doomed).result()
        read(app, recover)
        if outcome != "killed":
            break
    assert (outcome, point >= least) == ("survived", True)


def recover(app, then, retry):
    if then == "move on":
        app.load().ask("Anyone there?")
    retry(app.load()) if then == "retry" else app.load().agent.resume()


@THEN
def test_an_edited_approval(desk, then):
    def approve(ticket, id):
        ticket.agent.approve(id, args={"cents": 20})

    def check(id):
        recover(desk, then, lambda ticket: approve(ticket, id))
        if desk.load().agent.pending():
            approve(desk.load(), id)
        record = desk.load().agent.outcome(id).metadata["approval"]
        assert (desk.paid(), record["args"], record["actor"]) == ([20], {"cents": 20}, 7)

    at_every_point(
        desk, lambda: desk.load().talk("refund 30", actor=7).pending[0].id, approve, check, 12
    )


@THEN
def test_a_preview(desk, then):
    def ask(ticket, _=None):
        ticket.talk("repay 5", key="k")

    def check(_):
        recover(desk, then, ask)
        assert (desk.paid(), desk.load().balance) == ([], 100)
        pending = desk.load().agent.pending()
        assert len(pending) == 1 if then == "retry" else len(pending) <= 1
        for approval in pending:
            assert "tickets 1: balance 100 → 95" in map(str, approval.changes)
            desk.load().agent.deny(approval.id)

    at_every_point(desk, lambda: None, ask, check, 6)


@pytest.mark.parametrize("then", ["resume", "move on"])
@pytest.mark.parametrize("late", [False, True])
def test_an_approval_whose_preview_no_longer_holds(desk, then, late):
    def set_up():
        [approval] = desk.load().talk("repay 5").pending
        if late:
            desk.load().ask("Well?")
        desk.sql("UPDATE tickets SET balance = balance + 1")
        return approval.id

    def approve(ticket, id):
        [new] = ticket.agent.approve(id).pending
        ticket.agent.approve(new.id)

    def check(id):
        recover(desk, then, None)
        for _ in range(2):
            desk.load().agent.resume()
            for approval in desk.load().agent.pending():
                assert desk.paid() == []
                desk.load().agent.approve(approval.id)
        record = desk.load().agent.outcome(id).metadata["approval"]
        assert (desk.paid(), record["id"], record["outcome"]) == ([5], f"{id}r1", "success")

    at_every_point(desk, set_up, approve, check, 16)


@pytest.mark.parametrize("approved", ["", "at once", "late"])
def test_a_result_that_comes_for_a_tool_whose_worker_died(desk, told_id, approved):
    def set_up():
        told_id.value = b""
        if approved:
            [approval] = desk.load().talk("order 5").pending
            if approved == "late":
                desk.load().ask("Well?")
            return approval.id
        return None

    def start(ticket, id):
        ticket.agent.approve(id) if approved else ticket.talk("check 5", key="k")

    def check(id):
        if not told_id.value:
            start(desk.load(), id)
        for _ in range(2):
            assert desk.load().agent.resolve(told_id.value.decode(), "scored").text == "Done"
        assert (desk.paid(), sum(text.endswith("scored") for text in desk.texts())) == ([5], 1)

    at_every_point(desk, set_up, start, check, 8)


@THEN
@pytest.mark.parametrize("late", [False, True])
def test_resolve(desk, then, late):
    def set_up():
        [deferred] = desk.load().talk("check 5").deferred
        if late:
            desk.load().ask("Well?")
        return deferred.id

    def resolve(ticket, id):
        ticket.agent.resolve(id, "scored")

    def check(id):
        recover(desk, then, lambda ticket: resolve(ticket, id))
        resolve(desk.load(), id)
        assert (desk.paid(), sum(text.endswith("scored") for text in desk.texts())) == ([5], 1)

    at_every_point(desk, set_up, resolve, check, 6)


@THEN
def test_regenerate(desk, then):
    old = ["pay 5", "", "paid 5", "Done"]

    def regenerate(ticket, _=None):
        desk.script(call("pay", cents=5), "Again")
        ticket.agent.regenerate()

    def check(_):
        assert desk.texts() == old or desk.texts()[-1] == "Again"
        recover(desk, then, regenerate)
        desk.model.replies.clear()
        assert (desk.paid(), desk.texts()[:3]) == ([5], old[:3])

    at_every_point(desk, lambda: desk.load().ask("pay 5"), regenerate, check, 10)


@THEN
def test_edit(desk, then):
    old, new = (["pay " + n, "", "paid " + n, "Done"] for n in "56")

    def edit(ticket, seq):
        ticket.agent.edit(seq, "pay 6", key="k")

    def check(seq):
        assert desk.texts() in (old, new)
        recover(desk, then, lambda ticket: edit(ticket, seq))
        told = sum(text.endswith("paid 6") for text in desk.texts())
        assert Counter(desk.paid()) == Counter({5: 1, 6: told})
        assert told == 1 if then == "retry" else told <= 1

    at_every_point(desk, lambda: desk.load().talk("pay 5").prompt_seq, edit, check, 12)


@pytest.mark.parametrize("how", ["approve", "deny", "resolve", "resume", "regenerate", "edit"])
def test_a_stream_and_then_the_same_again(desk, how):
    def set_up():
        """Gives the arguments of the stream."""
        ticket = desk.load()
        if how == "resume":
            desk.script(call("pay", cents=5), ZeroDivisionError())
            with pytest.raises(ZeroDivisionError):
                ticket.ask("pay 5")
            return {}
        if how == "resolve":
            return {"id": ticket.talk("check 5").deferred[0].id, "result": "scored"}
        if how == "edit":
            return {"seq": ticket.talk("Hi").prompt_seq, "text": "pay 5", "key": "k"}
        if how == "regenerate":
            ticket.ask("pay 5")
            return {}
        return {"id": ticket.talk("wire 5").pending[0].id}

    def stream(ticket, arguments):
        list(getattr(ticket.agent, f"stream_{how}")(**arguments))

    def check(arguments):
        stream(desk.load(), arguments)
        roles = [message.role for message in desk.load().agent.messages()]
        assert roles == ["user", "assistant", "tool", "assistant"]
        assert (desk.paid(), desk.texts()[-1]) == ([] if how == "deny" else [5], "Done")

    at_every_point(desk, set_up, stream, check, 6)


@THEN
def test_a_hand_off(sync_app, then):
    @tool(when=lambda self: self.status == "open")
    def hand_off(self) -> str:
        self.status = "billing"
        return "handed off"

    @tool(when=lambda self: self.status == "billing")
    def refund(self, cents: int) -> str:
        return self.pay(cents)

    def respond(request):
        assert ("refund" in request.tools) == (request.instructions == "billing")
        if request.prompt != "Refund" or "paid 5" in request.results:
            return "Done"
        return call("refund", cents=5) if request.instructions == "billing" else call("hand_off")

    def ask(ticket, _=None):
        ticket.ask("Refund", key="k")

    def check(_):
        recover(app, then, ask)
        texts = app.texts()
        assert texts.count("handed off") == (app.load().status == "billing")
        assert app.paid() == [5] * texts.count("paid 5")
        assert app.paid() == [5] if then == "retry" else len(app.paid()) <= 1

    members = {"hand_off": hand_off, "refund": refund, "charged": mapped_column(Integer, default=0)}
    sync_app.model.default, sync_app.model.cost = respond, 1
    app = prepared(sync_app, members=members, instructions=lambda row: row.status, on_usage=charge)
    at_every_point(
        app, lambda: app.sql("UPDATE tickets SET status = 'open'"), ask, check, 12, False
    )


def test_a_person_takes_over_from_a_turn_that_waits(desk):
    said = [
        {"role": "user", "name": "Ana", "text": "Anyone?"},
        {"role": "assistant", "name": "Maria", "text": "Yes"},
    ]

    def take_over(ticket, _=None):
        ticket.agent.cancel()
        ticket.agent.add(said)

    def check(id):
        if "Anyone?" not in desk.texts():
            take_over(desk.load())
        with pytest.raises(InputError, match="cancelled"):
            desk.load().agent.resolve(id, "scored")
        assert (desk.paid(), desk.texts()[3:]) == ([5], ["Anyone?", "Yes"])

    at_every_point(desk, lambda: desk.load().talk("check 5").deferred[0].id, take_over, check, 4)


def test_an_expiry_is_told_once(desk, days_pass):
    def set_up():
        [approval] = desk.load().talk("wire 5").pending
        desk.load().ask("Well?")
        days_pass(2)
        return approval.id

    def check(id):
        with pytest.raises(InputError, match="expired"):
            desk.load().agent.approve(id)
        desk.load().ask("Now?")
        assert sum("expired" in text for text in desk.texts()) == 1

    at_every_point(desk, set_up, lambda ticket, _: ticket.ask("Now?"), check, 6)


def test_annotate_redact_and_compact(desk):
    def act(ticket, seq):
        ticket.agent.compact()
        ticket.agent.annotate(seq, thumb="up")
        ticket.agent.redact(seq)

    def check(seq):
        prompt, summary = desk.load().agent.messages()[0], desk.load().agent.summary()
        redacted = ("[redacted]", {"thumb": "up"}, None)
        assert prompt.text == "secret" or (prompt.text, prompt.metadata, summary) == redacted

    at_every_point(desk, lambda: desk.load().talk("secret").prompt_seq, act, check, 10)
