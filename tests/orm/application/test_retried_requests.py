"""What a client does next: the same key after a dropped stream, the same prompt after ``Busy``."""

import asyncio

import pytest

from sa_agent import Busy, Cancelled, LeaseLost
from sa_agent.testing import call

LONG = "one two three four"


def drop_stream(ticket, prompt, **options):
    events = ticket.agent.stream(prompt, **options)
    next(event for event in events if event.type == "text")
    events.close()


def test_the_same_key_answers_the_stored_prompt(app):
    ticket = app.ticket(LONG, LONG, LONG)
    drop_stream(ticket, "hi", key="k")
    [prompt, cut] = ticket.agent.messages()
    drop_stream(ticket, "hi", key="k")
    assert [ticket.ask("hi", key="k") for _ in range(2)] == [LONG, LONG]
    assert (cut.metadata, app.sent) == ({"interrupted": True}, ["hi"])
    assert (app.texts(), ticket.agent.messages()[0]) == (["hi", LONG], prompt)


def test_the_same_key_goes_on_from_the_tools_that_ran(app):
    ticket = app.ticket(call("pay", cents=5), LONG, LONG)
    drop_stream(ticket, "Pay", key="k")
    assert ticket.ask("Pay", key="k") == LONG
    assert (app.texts(), app.paid()) == (["Pay", "", "paid 5", LONG], [5])


def test_the_same_key_after_other_turns_moves_the_prompt_to_the_end(app):
    ticket = app.ticket(LONG, "between", LONG)
    drop_stream(ticket, "hi", key="k")
    ticket.ask("other")
    assert [ticket.ask("hi", key="k") for _ in range(2)] == [LONG, LONG]
    assert app.texts() == ["other", "between", "hi", LONG]


def test_the_same_key_after_other_turns_repeats_no_tool(one_app):
    ticket = one_app.ticket(call("pay", cents=5), LONG)
    drop_stream(ticket, "Pay", key="k")
    ticket.ask("other")
    with pytest.raises(Cancelled, match="new key"):
        ticket.ask("Pay", key="k")


def take_over(app, rival):
    """A response during which the lease runs out, and ``rival`` has the row."""

    async def respond(request):
        def work():
            app.sql("UPDATE tickets SET data_lease = '2000-01-01 00:00:00.000000'")
            with app.fresh() as ticket:
                rival(ticket)

        await asyncio.to_thread(work)
        return "too late"

    return respond


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("paid_by", ["nobody", "this turn", "the rival"])
def test_busy_is_raised_only_where_asking_again_pays_once(sync_app, limits, paid_by, key):
    limits(heartbeat=60)
    app, pay = sync_app, call("pay", cents=5)
    app.model.default = lambda request: "Done" if request.results else pay
    replies = {
        "nobody": [take_over(app, lambda ticket: ticket.ask("other")), "fine"],
        "this turn": [pay, take_over(app, lambda ticket: ticket.agent.resume())],
        "the rival": [take_over(app, lambda ticket: ticket.agent.resume())],
    }
    ticket = app.ticket(*replies[paid_by], lease=600)
    is_safe = key or paid_by == "nobody"
    with pytest.raises(LeaseLost if is_safe else Cancelled, match="taken over") as raised:
        ticket.ask("Pay", key=key)
    if isinstance(raised.value, Busy):
        assert ticket.ask("Pay", key=key) == "Done"
    assert app.paid() == [5]


@pytest.mark.parametrize("paid_by", ["nobody", "this turn", "the rival"])
def test_an_edit_without_a_key_is_busy_only_where_it_pays_once(sync_app, limits, paid_by):
    limits(heartbeat=60)
    app, pay = sync_app, call("pay", cents=5)

    def pay_and_move_on(ticket):
        with pytest.raises(ZeroDivisionError):
            ticket.agent.resume()
        ticket.ask("other")

    moved_on = take_over(app, lambda ticket: ticket.ask("other"))
    replies = {
        "nobody": [moved_on, "fine", pay, "Done"],
        "this turn": [pay, moved_on, "fine"],
        "the rival": [take_over(app, pay_and_move_on), pay, ZeroDivisionError(), "fine"],
    }
    ticket = app.ticket("Hello", *replies[paid_by], lease=600)
    seq = ticket.talk("Hi").prompt_seq
    with pytest.raises(LeaseLost if paid_by == "nobody" else Cancelled, match="taken over"):
        ticket.agent.edit(seq, "Pay")
    if paid_by == "nobody":
        assert ticket.agent.edit(seq, "Pay").text == "Done"
    assert app.paid() == [5]


def test_an_edit_that_raised_lease_lost_leaves_the_paused_turn_as_it_was(sync_app, limits):
    limits(heartbeat=60)
    app = sync_app
    remembers = take_over(app, lambda rival: rival.agent.remember("a", 1))
    ticket = app.ticket(call("pay", cents=5), remembers, "Done", confirm=["pay"], facts=True)
    paused = ticket.talk("Pay")
    with pytest.raises(LeaseLost):
        ticket.agent.edit(paused.prompt_seq, "Never mind")
    ticket.agent.approve(paused.pending[0].id)
    assert (app.texts(), app.paid()) == (["Pay", "", "paid 5", "Done"], [5])


def test_a_turn_that_raised_lease_lost_is_not_left_for_a_resume_to_pay(sync_app, limits):
    limits(heartbeat=60)
    app = sync_app
    ticket = app.ticket(take_over(app, lambda rival: rival.agent.remember("a", 1)), facts=True)
    with pytest.raises(LeaseLost):
        ticket.ask("Pay")
    assert app.load().agent.resume() is None
