"""Late results, expiry, regenerating, editing and redacting, in any order and with any failure."""

import itertools
import random
from collections import Counter
from contextlib import suppress

import pytest
from pydantic_ai import ModelHTTPError, ToolCallPart
from sqlalchemy import Integer
from sqlalchemy.orm import mapped_column

from sa_agent import InputError, Window, tool


class Desk:
    """Every call has an amount of its own, and is for the actor of the prompt that led to it."""

    def __init__(self, app, days_pass, seed):
        self.app, self.days_pass, self.chance = app, days_pass, random.Random(seed)
        self.amounts = itertools.count(1)
        self.approved, self.gated = set(), set()

        def paying(**options):
            return tool(**options)(lambda self, cents: self.pay(cents))

        def charge(ticket, usage):
            ticket.charged += int(usage.cost)

        members = {
            "refund": paying(confirm=True, expires="3d"),
            "check": paying(deferred=True),
            "order": paying(confirm=True, deferred=True),
            "charged": mapped_column(Integer, default=0),
        }
        app.model.cost = 1
        app.ticket(members=members, window=Window(messages=9), on_usage=charge, wait=0)

    def script(self):
        chance = self.chance
        self.app.model.replies.clear()
        for _ in range(chance.choice([0, 1, 1, 2])):
            names = chance.choices(
                ["pay", "refund", "check", "order", "nope"], k=chance.randint(1, 3)
            )
            calls = [
                ToolCallPart(n, {"cents": next(self.amounts)}, f"c{at}")
                for at, n in enumerate(names)
            ]
            self.gated |= {c.args["cents"] for c in calls if c.tool_name in ("refund", "order")}
            self.app.script(calls)
        self.app.script(ModelHTTPError(503, "m") if chance.random() < 0.3 else "one two")

    def step(self):
        self.app.close_sessions()
        self.script()
        ticket, chance = self.app.load(), self.chance
        agent = ticket.agent
        messages, pending, deferred = agent.messages(), agent.pending(), agent.deferred()
        prompts = [message.seq for message in messages if message.role == "user"]
        steps = [
            lambda: ticket.talk(
                f"prompt {next(self.amounts)}",
                actor=7,
                key=chance.choice([None, str(chance.random())]),
            ),
            lambda: self.days_pass(1),
            agent.resume,
            agent.cancel,
            agent.compact if chance.random() < 0.3 else agent.resume,
        ]
        if pending:
            steps += [lambda: self.decide(agent, chance.choice(pending))] * 3
        if deferred:
            steps += [lambda: agent.resolve(chance.choice(deferred).id, "scored")] * 2
        if prompts:
            steps += [
                lambda: self.replace(agent.regenerate, messages),
                lambda: self.replace(lambda: agent.edit(chance.choice(prompts), "new"), messages),
                lambda: self.leave(agent.stream_edit(prompts[-1], "streamed")),
                lambda: agent.redact(chance.choice(messages).seq),
            ]
        chosen = chance.choice(steps)
        if chosen == agent.compact:
            self.app.model.replies.clear()
        with suppress(ModelHTTPError):
            chosen()

    def decide(self, agent, approval):
        if self.chance.random() < 0.3:
            return agent.deny(approval.id)
        self.approved.add(approval.args["cents"])
        return agent.approve(approval.id)

    def replace(self, call, before):
        was_finished = not self.app.ids_where(self.app.Ticket.agent.unfinished)
        try:
            call()
        except InputError as error:
            assert "no prompt to answer again" in str(error)  # noqa: PT017
        except ModelHTTPError:
            shown = [message.seq for message in self.app.load().agent.messages()]
            assert not was_finished or shown[: len(before)] == [message.seq for message in before]

    def leave(self, stream):
        list(itertools.islice(stream, self.chance.randint(1, 5)))
        stream.close()

    def check(self):
        app = self.app
        ticket, paid = app.load(), app.paid()
        assert set(Counter(paid).values()) <= {1}
        assert set(paid) & self.gated <= self.approved
        assert ticket.charged == ticket.agent.usage().cost
        queries, agent = app.Ticket.agent, ticket.agent
        assert bool(app.ids_where(queries.awaiting_approval)) == bool(agent.pending())
        assert bool(app.ids_where(queries.awaiting_result)) == bool(agent.deferred())
        assert all(call.actor == 7 for call in [*agent.pending(), *agent.deferred()])


@pytest.mark.parametrize("seed", range(3))
def test_no_invalid_request_or_doubled_write_and_nothing_is_left_stuck(app, days_pass, seed):
    desk = Desk(app, days_pass, seed)  # its model refuses an invalid request
    for _ in range(40):
        desk.step()
        desk.check()
    app.model.replies.clear()
    agent = app.load().agent
    for approval in agent.pending():
        agent.deny(approval.id)
    for _ in range(10):
        agent.resume()
    for deferred in agent.deferred():
        agent.resolve(deferred.id, "scored")
    assert (agent.pending(), agent.deferred(), agent.resume()) == ([], [], None)
    assert app.load().ask("Still there?") == "ok"
