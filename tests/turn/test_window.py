"""Windows and summaries change what the model is sent, never what is stored."""

import asyncio

import pytest
from pydantic_ai import ModelContextWindowExceededError, ModelHTTPError
from pydantic_ai.profiles import ModelProfile

from sa_agent import Busy, Compact, ConfigError, Window
from sa_agent.testing import ScriptedModel, call

pytestmark = pytest.mark.core


def turns(count, size=0):
    for n in range(count):
        yield {"role": "user", "text": f"q{n}" + "x" * size}
        yield {"role": "assistant", "text": f"a{n}" + "x" * size}


def test_a_window_sends_the_latest_whole_turns(app):
    ticket = app.ticket(call("close"), "closed it", window=5)
    ticket.agent.add(turns(3))
    ticket.ask("Close")
    assert app.model.requests[0].texts == ["q1", "a1", "q2", "a2", "Close"]
    ticket.ask("Next")
    assert app.sent == ["Close", "closed", "closed it", "Next"]
    ticket.ask("Last")
    assert app.sent == ["Next", "ok", "Last"]
    assert len(app.texts()) == 14


@pytest.mark.parametrize(("tokens", "sent"), [(1, 0), (500, 8), (30_000, 554)])
def test_a_window_of_tokens(app, tokens, sent):
    ticket = app.ticket(window=Window(tokens=tokens))
    ticket.agent.add(turns(300, size=198))
    ticket.ask("Next")
    assert len(app.sent) - 1 == sent


def test_a_stepped_window_keeps_its_start_so_that_caches_hold(app):
    ticket = app.ticket(window=Window(messages=8, step=6))
    for n in range(12):
        ticket.ask(f"q{n}")
    starts = [request.texts[0] for request in app.model.requests]
    assert starts == ["q0"] * 5 + ["q3"] * 3 + ["q6"] * 3 + ["q9"]
    assert max(len(request.texts) for request in app.model.requests) == 9


def test_a_rolling_summary_with_its_own_model(app):
    summarizer = ScriptedModel("summary one", "summary two")
    ticket = app.ticket(compact=Compact(messages=6, keep=2, model=summarizer))
    ticket.agent.add(turns(3))
    ticket.ask("q3")
    assert ticket.agent.summary() is None
    ticket.ask("q4")
    assert "summary one" in app.sent[0]
    assert app.sent[1:] == ["q3", "ok", "q4"]
    for n in 5, 6, 7:
        app.load().ask(f"q{n}")

    first, second = (request.prompt for request in summarizer.requests)
    assert ("user: q0" in first, "assistant: a2" in first, "q3" in first) == (True, True, False)
    assert ("summary one" in second, "q3" in second, "q0" in second) == (True, True, False)
    summary = ticket.agent.summary()
    assert (summary.text, summary.first_seq, summary.last_seq) == ("summary two", 1, 12)
    assert (len(app.texts()), ticket.agent.usage().requests) == (16, 7)


@pytest.mark.parametrize("limit", [{"tokens": 400}, {"share": 0.1}, {}])
def test_a_summary_by_tokens_or_by_share_of_the_context(one_app, limit):
    one_app.model._profile = ModelProfile(context_window=4000 if limit else 530)
    rule = Compact(**limit, model=ScriptedModel(default="summary"))
    ticket = one_app.ticket(compact=rule)
    ticket.agent.add(turns(3, size=198))
    ticket.ask("within")
    assert ticket.agent.summary() is None
    ticket.agent.add(turns(1, size=198))
    ticket.ask("past")
    assert "summary" in one_app.sent[0]


def test_compact_on_demand_and_with_a_window(app):
    ticket = app.ticket("the summary", window=2)
    assert ticket.agent.compact() is None
    ticket.agent.add(turns(4))
    assert ticket.agent.compact(keep=5).last_seq == 4
    ticket.ask("Next")
    assert "the summary" in app.sent[0]
    assert app.sent[1:] == ["q3", "a3", "Next"]
    assert len(app.texts()) == 10


def test_compacting_leaves_a_paused_turn_alone(app):
    ticket = app.ticket("hello", call("refund", cents=5), "the summary", "Refunded")
    ticket.ask("Hi")
    [approval] = ticket.talk("Refund").pending
    assert ticket.agent.compact().last_seq == 2
    assert ticket.agent.approve(approval.id).text == "Refunded"
    assert app.sent[1:] == ["Refund", "paid 5"]


def test_history_too_long_to_summarise_goes_in_pieces(one_app):
    seen = []

    def small_model(request):
        if len(request.prompt) > 3000:
            return ModelContextWindowExceededError("scripted", "too long")
        seen.append(request.prompt.partition("Messages:\n")[2])
        return f"summary {len(seen)}"

    ticket = one_app.ticket(compact=Compact(model=ScriptedModel(default=small_model)))
    ticket.agent.add([*turns(20, size=500), {"role": "user", "text": "y" * 9000}])
    summary = ticket.agent.compact()
    assert (summary.text, summary.last_seq) == (f"summary {len(seen)}", 41)
    assert ("".join(seen).count("x"), "".join(seen).count("y")) == (20_000, 9000)


def test_a_failed_summary_does_not_fail_the_turn(app, caplog):
    rule = Compact(messages=2, model=ScriptedModel(default=ModelHTTPError(500, "scripted")))
    ticket = app.ticket(compact=rule)
    ticket.agent.add(turns(2))
    assert (ticket.ask("Next"), len(app.sent)) == ("ok", 5)
    assert "The summary of Ticket 1 failed" in caplog.text
    with pytest.raises(ModelHTTPError):
        ticket.agent.compact()
    assert ticket.ask("Free", wait=0) == "ok"


def test_nothing_crosses_a_summary_that_is_being_written(sync_app):
    app, refused = sync_app, []

    def clear():
        with pytest.raises(Busy), app.fresh() as other:
            other.agent.clear()
        refused.append(True)

    async def summarize(request):
        await asyncio.to_thread(clear)
        return "summary"

    ticket = app.ticket(summarize, wait=0)
    ticket.agent.add(turns(2))
    ticket.agent.compact()
    assert (refused, len(app.texts())) == ([True], 4)
    ticket.agent.clear()
    ticket.ask("Fresh")
    assert app.sent == ["Fresh"]


@pytest.mark.parametrize(
    "make", [Window, lambda: Window(messages=4, step=5), lambda: Compact(share=2.0)]
)
def test_bad_limits_are_refused(make):
    with pytest.raises(ConfigError):
        make()
