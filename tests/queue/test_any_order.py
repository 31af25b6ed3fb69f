"""Whatever the app does, and whatever fails, in seeded orders."""

import random
from contextlib import suppress

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from sa_agent.testing import call
from tests.support.queues import due, rate_limited, rows, time_comes


@pytest.mark.one_kind
@pytest.mark.parametrize("seed", range(8))
def test_each_prompt_is_answered_once_or_is_on_record(app, seed):
    dice, ticket, is_calm = random.Random(seed), app.ticket(queue=True), False
    agent, sent, paid = ticket.agent, [], []

    def model(request):
        if not is_calm and dice.random() < 0.35:
            return dice.choice([rate_limited(), rate_limited(), ModelHTTPError(401, "m")])
        number = request.prompt.removeprefix("q")
        if number.isdecimal() and int(number) % 2 and number not in paid:
            paid.append(number)
            return call(dice.choice(["pay", "refund"]), cents=int(number))
        return f"re: {request.prompt}"

    def send():
        sent.append(f"q{len(sent)}")
        agent.later(sent[-1], key=dice.choice([None, sent[-1]]))

    app.model.default = model
    steps = [send] * 4 + [lambda: agent.work(limit=dice.choice([1, None]))] * 4
    steps += [lambda: time_comes(app)] * 2 + [agent.resume, agent.compact]
    steps += [lambda: ticket.ask("direct"), lambda: agent.add([{"role": "user", "text": "added"}])]
    steps += [lambda: [agent.approve(approval.id) for approval in agent.pending()]]
    for _ in range(40):
        with suppress(ModelHTTPError):
            dice.choice(steps)()
    is_calm = True
    time_comes(app)
    agent.work()

    said, failed = app.texts(), {queued.prompt for queued in agent.queued("failed")}
    asked = [text for text in said if text in sent]
    assert (sorted(asked), len(app.paid())) == (sorted(sent), len(set(app.paid())))
    assert [q for q in asked if q not in failed] == [q for q in sent if q not in failed]
    paused = {
        f"q{c.args['cents']}" for m in agent.messages() for c in m.tool_calls if c.name == "refund"
    }
    assert all(said.count(f"re: {q}") == 1 for q in set(sent) - failed - paused)
    assert (due(app), {row[2] for row in rows(app)} <= {"failed", "turn"}) == ([], True)
