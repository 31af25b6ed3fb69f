"""Any order of talking, failing, cancelling, deciding, resuming, rolling back and reloading."""

import itertools
from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pydantic_ai import ModelHTTPError, ToolCallPart
from sqlalchemy import select
from sqlalchemy.orm import object_session

from sa_agent import Window

plans = st.lists(
    st.lists(st.sampled_from(["pay", "refund", "nope"]), min_size=1, max_size=3), max_size=2
)
endings = st.sampled_from(["answer", "answer", "fail", "refuse", "blank"])


def machine_for(app):
    ids, amounts = itertools.count(2), itertools.count(1)

    class Conversation(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.id = next(ids)
            self.ticket = app.another(self.id)
            self.prompts, self.approved = [], set()
            self.committed = ([], set())
            self.asked_refunds = set()

        def script(self, plan, ending):
            """Every call has an amount of its own, and the ids that providers repeat."""
            app.model.replies.clear()
            for names in plan:
                cents = [next(amounts) for _ in names]
                self.asked_refunds |= {
                    c for c, n in zip(cents, names, strict=True) if n == "refund"
                }
                app.script(
                    [
                        ToolCallPart(name, {"cents": amount}, f"call_{at}")
                        for at, (name, amount) in enumerate(zip(names, cents, strict=True))
                    ]
                )
            failures = {"fail": ModelHTTPError(500, "m"), "refuse": ModelHTTPError(400, "m")}
            app.script(failures.get(ending, "" if ending == "blank" else "one two three"))

        def new_prompt(self):
            self.prompts.append(f"prompt {next(amounts)}")
            return self.prompts[-1]

        @rule(plan=plans, ending=endings, joined=st.booleans(), keyed=st.booleans())
        def talk(self, plan, ending, joined, keyed):
            self.script(plan, ending)
            prompt = self.new_prompt()
            for _ in range(1 + keyed):
                with suppress(ModelHTTPError):
                    key = prompt if keyed else None
                    self.ticket.talk(prompt, key=key, commit=False if joined else "auto", wait=0)

        @rule(plan=plans, events=st.integers(1, 5))
        def leave_a_stream(self, plan, events):
            self.script(plan, "answer")
            stream = self.ticket.agent.stream(self.new_prompt(), wait=0)
            list(itertools.islice(stream, events))
            stream.close()

        @rule()
        def cancel(self):
            self.ticket.agent.cancel()

        @precondition(lambda self: self.ticket.agent.pending())
        @rule(data=st.data(), approve=st.booleans(), ending=endings, times=st.integers(1, 2))
        def decide(self, data, approve, ending, times):
            pending = self.ticket.agent.pending()
            approval = pending[data.draw(st.integers(0, len(pending) - 1))]
            self.script([], ending)
            if approve:
                self.approved.add(approval.args["cents"])
            for _ in range(times):
                with suppress(ModelHTTPError):
                    agent = self.ticket.agent
                    (agent.approve if approve else agent.deny)(approval.id, wait=0)

        @rule(ending=endings)
        def resume(self, ending):
            self.script([], ending)
            with suppress(ModelHTTPError):
                self.ticket.agent.resume(wait=0)

        @rule()
        def rollback(self):
            object_session(self.ticket).rollback()
            self.prompts, self.approved = list(self.committed[0]), set(self.committed[1])

        @rule()
        def commit_and_reload(self):
            object_session(self.ticket).commit()
            app.close_sessions()
            self.ticket = app.load(self.id)
            object_session(self.ticket).commit()

        @invariant()
        def nothing_is_lost_or_doubled(self):
            session = object_session(self.ticket)
            joined = session.in_transaction()
            messages = self.ticket.agent.messages()
            assert [m.text for m in messages if m.role == "user"] == self.prompts
            paid = session.scalars(select(app.Refund.cents).filter_by(ticket_id=self.id)).all()
            told = [int(m.text.rpartition("paid ")[2]) for m in messages if "paid " in m.text]
            assert Counter(paid) == Counter(told) == Counter(set(paid))
            assert set(paid) & self.asked_refunds == self.approved
            if not joined:
                session.commit()
                self.committed = list(self.prompts), set(self.approved)

        def teardown(self):
            app.close_sessions()

    return Conversation


def test_no_invalid_request_lost_turn_or_doubled_write(app):
    app.ticket(window=Window(messages=7))  # its model refuses an invalid request
    app.close_sessions()
    run_state_machine_as_test(
        machine_for(app),
        settings=settings(
            max_examples=8,
            stateful_step_count=14,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
