"""Workers that are killed, paused and cut off, on a database that crashes. No cent goes astray."""

import os
import random
import signal
import time
from collections import Counter

import pytest
from sqlalchemy import Integer
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import mapped_column, object_session

from sa_agent import Busy, Cancelled, tool
from sa_agent.testing import call
from tests.support.apps import App
from tests.support.workers import Worker, context

ROWS, WORKERS = [1, 2], 3
MISHAPS = ["kill"] * 8 + ["pause"] * 3 + ["cut"] * 6 + ["crash"] * 2


def pays_the_prompt(request):
    last = request.texts[-1]
    return call("pay", cents=int(last)) if last.isdigit() else "Done"


def charge(ticket, usage):
    ticket.charged += int(usage.cost)


@tool(when=lambda self: self.agent.actor is not None)
def pay(self, cents: int) -> str:
    assert self.agent.actor == cents
    self.balance -= cents
    self.refunds.append(type(self).refunds.property.mapper.class_(cents=cents))
    object_session(self).flush()
    time.sleep(0.01)
    return f"paid {cents}"


class Client:
    """Sends numbered requests, each until it has an answer. Its place outlives its process."""

    def __init__(self, app, number, stop):
        self._app, self._number, self._stop = app, number, stop
        self._sent = context.RawValue("i", 0)
        self._answered = context.RawArray("b", 10_000)
        self.start()

    def start(self):
        self.worker = Worker(self._app, self._work, load=False)

    def _cents(self, request):
        return 1 + request * WORKERS + self._number

    @property
    def answered(self):
        return [self._cents(n) for n in range(self._sent.value) if self._answered[n]]

    def _work(self):
        while not self._stop.value:
            request = self._sent.value
            cents = self._cents(request)
            try:
                with self._app.fresh(ROWS[cents % len(ROWS)]) as ticket:
                    answer = ticket.ask(str(cents), key=str(cents), actor=cents)
                    self._answered[request] = answer == "Done"
            except (Busy, SQLAlchemyError):
                time.sleep(0.02)
                continue
            except Cancelled:  # another prompt closed its turn after the tool had been called
                pass
            self._sent.value += 1
        return "stopped"


@pytest.mark.parametrize(("history", "seed"), [("column", 1), ("table", 2)])
def test_the_ledger_agrees_with_the_history(private_postgres, proxies, history, seed):
    proxy, chance = proxies(private_postgres.url), random.Random(seed)
    app, stop = App(proxy.url, history), context.RawValue("b", 0)
    app.model.default = pays_the_prompt
    app.model.cost = 1
    spending = {"budget": lambda ticket: 10**6 - ticket.charged, "on_usage": charge}
    members = {"pay": pay, "charged": mapped_column(Integer, default=0)}
    app.ticket(members=members, lease=0.4, wait=5, window=4, **spending)
    app.another(2)
    app.close_sessions()
    app.engine.dispose()
    clients = [Client(app, number, stop) for number in range(WORKERS)]

    def wait_for_an_answer():
        before, deadline = sum(len(c.answered) for c in clients), time.monotonic() + 60
        while sum(len(c.answered) for c in clients) == before:
            assert time.monotonic() < deadline, "no request is answered any more"
            time.sleep(0.01)

    try:
        for mishap in chance.sample(MISHAPS, len(MISHAPS)):
            wait_for_an_answer()
            time.sleep(chance.uniform(0, 0.1))
            client = chance.choice(clients)
            if mishap == "kill":
                client.worker.process.kill()
                assert client.worker.result() == "killed"
                client.start()
            elif mishap == "pause":
                os.kill(client.worker.process.pid, signal.SIGSTOP)
                time.sleep(0.6)
                os.kill(client.worker.process.pid, signal.SIGCONT)
            elif mishap == "cut":
                proxy.lose_answer_to_commit()
            else:
                private_postgres.restart()
    finally:
        stop.value = 1
        outcomes = [client.worker.result() for client in clients]
    proxy.loses = lambda data, target: False
    try:
        assert outcomes == ["stopped"] * WORKERS
        for id in ROWS:
            app.load(id).agent.resume()
            told = [int(text[5:]) for text in app.texts(id) if text.startswith("paid ")]
            assert [refund.cents for refund in sorted(app.load(id).refunds, key=_id)] == told
            assert app.load(id).balance == 100 - sum(told)
            responses = len(app.load(id).agent.messages(roles="assistant"))
            assert app.load(id).charged == app.load(id).agent.usage().cost == responses
            prompts = Counter(m.text for m in app.load(id).agent.messages(roles=["user"]))
            assert set(prompts.values()) == {1}
        ledger, answered = Counter(app.paid()), {n for c in clients for n in c.answered}
        assert (set(ledger.values()), answered <= ledger.keys()) == ({1}, True)
        assert len(answered) >= len(MISHAPS)
    finally:
        app.close()


def _id(refund):
    return refund.id
