import asyncio
import dataclasses
import logging
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic_ai import ModelRetry, RunContext, ToolCallPart, ToolReturn, UsageLimitExceeded
from pydantic_ai.capabilities import AbstractCapability
from sqlalchemy import select
from sqlalchemy.orm import object_session

from sa_agent import ConfigError, ToolContext, ToolError, tool
from sa_agent.testing import call

pytestmark = pytest.mark.core


def test_a_method_uses_the_row_and_its_relationships(app):
    ticket = app.ticket([call("pay", cents=10), call("pay", cents=20), call("close")], "Done")
    ticket.ask("Pay twice and close")
    assert app.model.requests[-1].results == ["paid 10", "paid 20", "closed"]
    assert app.paid() == [10, 20]
    assert (vars(ticket)["balance"], app.load().status) == (70, "closed")


def test_two_turns_on_stale_objects_both_take_their_ten(app):
    first = app.ticket(call("pay", cents=10), "paid", call("pay", cents=10), "paid")
    second = app.load()
    assert (first.refunds, second.refunds, second.balance) == ([], [], 100)
    first.ask("one")
    second.ask("two", commit=False)
    object_session(second).commit()
    assert (app.load().balance, app.paid()) == (80, [10, 10])


def test_a_tool_sees_other_objects_afresh(app):
    @tool
    def peek(self) -> int:
        return other.balance

    ticket = app.ticket(call("peek"), "seen", members={"peek": peek})
    app.another(2)
    object_session(ticket).commit()
    other = object_session(ticket).get(app.Ticket, 2)
    app.sql("UPDATE tickets SET balance = 5 WHERE id = 2")
    ticket.ask("look")
    assert app.model.requests[-1].results == [5]


@pytest.mark.parametrize("commit", ["auto", False])
@pytest.mark.parametrize("fault", ["raise", "constraint", "commit", "delete"])
def test_a_failing_tool_is_undone_and_only_the_log_learns_why(app, caplog, commit, fault):
    @tool
    def risky(self) -> str:
        self.pay(99)
        session = object_session(self)
        session.flush()
        if fault == "constraint":
            self.refunds.append(app.Refund(cents=None))
        elif fault == "delete":
            session.delete(self)
        elif fault == "commit":
            session.commit()
        else:
            raise RuntimeError("password=hunter2")
        return "fine"

    ticket = app.ticket([call("pay", cents=1), call("risky")], "Sorry", members={"risky": risky})
    assert ticket.ask("Try", commit=commit) == "Sorry"
    assert vars(ticket)["balance"] == 99
    object_session(ticket).commit()

    assert app.paid() == [1]
    assert "failed" in app.model.requests[-1].results[1]
    assert "hunter2" not in ticket.agent.save()
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert record.getMessage() == "The tool risky of Ticket 1 failed."
    assert record.exc_info is not None


def test_a_tool_that_rolls_back_ends_the_turn_with_a_clear_error(app):
    @tool
    def risky(self) -> None:
        self.pay(5)
        object_session(self).rollback()

    ticket = app.ticket(call("risky"), members={"risky": risky})
    with pytest.raises(ConfigError, match=r"session\.rollback"):
        ticket.ask("Try")
    assert (ticket.ask("Next", wait=0), app.paid()) == ("ok", [])


def test_model_retry_undoes_the_writes_and_tells_the_model(app):
    @tool
    def picky(self) -> None:
        self.pay(5)
        raise ModelRetry("Use euros")

    app.ticket(call("picky"), "fine", members={"picky": picky}).ask("Try")
    assert (app.model.requests[-1].results, app.paid()) == (["Use euros"], [])


def test_broken_arguments_and_unknown_tools_are_answered(app):
    ticket = app.ticket([ToolCallPart("pay", '{"cents": '), call("nope")], "Oops")
    ticket.ask("Try")
    app.load().ask("Again")
    _, asked, broken, unknown, *_ = ticket.agent.messages()
    assert asked.tool_calls[0].args == {}
    assert "Invalid JSON" in broken.text
    assert "Unknown tool" in unknown.text


def test_call_ids_pair_within_one_response_only(app):
    def pay(cents):
        return ToolCallPart("pay", {"cents": cents}, "call_0")

    ticket = app.ticket(pay(1), [pay(2), pay(3)], "done", pay(4), "done")
    ticket.ask("one")
    app.load().ask("two")
    assert app.paid() == [1, 2, 3, 4]
    assert [text for text in app.sent if "paid" in text] == [f"paid {n}" for n in (1, 2, 3, 4)]


@dataclasses.dataclass
class Point:
    y: int
    x: str


def test_results_become_json(app):
    def values() -> dict:
        return {
            "decimal": Decimal("1.10"),
            "time": datetime(2020, 1, 1, tzinfo=UTC),
            "uuid": uuid.UUID(int=1),
            "nan": float("nan"),
            "bytes": b"\xff",
            "point": Point(1, "a\ud83d"),
            "a\x00\ud83d": "a\x00b",
        }

    ticket = app.ticket(call("values"), "seen", tools=[values])
    ticket.ask("Go")
    expected = {
        "decimal": "1.10",
        "time": "2020-01-01T00:00:00Z",
        "uuid": "00000000-0000-0000-0000-000000000001",
        "nan": None,
        "bytes": "_w==",
        "point": {"y": 1, "x": "a\ufffd"},
        "a\x00\ufffd": "a\x00b",
    }
    assert app.model.requests[-1].results == [expected]
    assert app.load().agent.model_messages()[2].parts[0].content == expected


@pytest.mark.parametrize("kind", ["row", "deep", "long"])
def test_a_result_that_cannot_be_stored_raises_naming_the_tool(one_app, kind):
    @tool
    def odd(self):
        self.pay(5)
        deep = []
        for _ in range(200):
            deep = [deep]
        return {"row": self, "deep": deep, "long": "x" * 4_000_001}[kind]

    ticket = one_app.ticket(call("odd"), members={"odd": odd})
    with pytest.raises(ToolError, match="The tool odd of Ticket 1"):
        ticket.ask("Go")
    assert (ticket.agent.resume().text, one_app.paid()) == ("ok", [])
    assert "undone" in one_app.sent[-1]


def test_tools_can_ask_for_a_context_that_the_model_does_not_see(one_app):
    def plain(context: ToolContext, n: int) -> int:
        return context.row.id + n

    def native(context: RunContext) -> int:
        return context.deps.id

    @tool(name="renamed")
    def method(self, context: "ToolContext") -> bool:
        return context.row is self

    calls = [call("plain", n=1), call("native"), call("renamed")]
    one_app.ticket(calls, "ok", tools=[plain, native], members={"method": method}).ask("Go")
    assert one_app.model.requests[-1].results == [2, 1, True]


def test_methods_run_on_the_callers_thread(one_app):
    def where(self) -> int:
        return threading.get_ident()

    ticket = one_app.ticket(
        call("where"), "ok", members={"where": where}, tools=lambda r: [r.where]
    )
    ticket.ask("Go")
    assert one_app.model.requests[-1].results == [threading.get_ident()]


@pytest.mark.parametrize(("concurrency", "expected"), [(1, 1), (2, 2), (None, 4)])
def test_concurrency_bounds_plain_tools(one_app, concurrency, expected):
    running, most = set(), []

    async def slow(n: int) -> None:
        running.add(n)
        most.append(len(running))
        for _ in range(6000):
            if max(most) >= expected:
                break
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.03)
        running.remove(n)

    calls = [call("slow", n=n) for n in range(4)]
    one_app.ticket(calls, "ok", tools=[slow], concurrency=concurrency).ask("Go")
    assert max(most) == expected


def test_max_steps_ends_a_turn_that_loops(one_app):
    ticket = one_app.ticket(*[call("close")] * 3, max_steps=3)
    with pytest.raises(UsageLimitExceeded):
        ticket.ask("Loop")
    assert len(one_app.model.requests) == 3
    assert ticket.agent.resume() is None
    assert ticket.ask("Next") == "ok"


def test_a_tool_may_ask_another_row_but_not_its_own(app):
    @tool
    def consult(self) -> list:
        with pytest.raises(ConfigError, match="cannot start a turn"):
            self.ask("myself")
        other = object_session(self).scalars(select(app.Ticket).filter_by(id=2)).one()
        return [other.ask("colleague"), len(self.agent.messages())]

    ticket = app.ticket(call("consult"), "advice", "done", members={"consult": consult})
    app.another(2)
    ticket.ask("Go")
    assert app.model.requests[-1].results == [["advice", 2]]
    assert app.texts(2) == ["colleague", "advice"]


def test_what_a_capability_makes_of_a_result_is_what_is_stored(app):
    class Redact(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return "[redacted]"

    ticket = app.ticket(call("pay", cents=5), "done", capabilities=[Redact()])
    ticket.ask("Go")
    assert app.texts() == ["Go", "", "[redacted]", "done"]


def test_a_result_can_bring_further_content(app):
    def rich() -> ToolReturn:
        return ToolReturn("value", content="More to read")

    app.ticket([call("rich"), call("close")], "done", tools=[rich]).ask("Go")
    assert app.sent == ["Go", "value", "closed", "More to read"]
    app.load().ask("Again")
    assert app.sent[:4] == ["Go", "value", "closed", "More to read"]


def test_an_async_method_on_a_sync_session_says_what_to_use(one_app):
    @tool
    async def later(self) -> None: ...

    with pytest.raises(ConfigError, match=r"later .* AsyncSession"):
        one_app.ticket(call("later"), members={"later": later}).ask("Go")


def test_mistakes_in_tools_are_named_before_the_model_is_called(one_app):
    ticket = one_app.ticket(confirm=["refnud"])
    with pytest.raises(ConfigError, match="confirm names 'refnud'"):
        ticket.ask("Go")
    assert one_app.texts() == []


def test_a_tool_that_fails_leaves_no_row_in_a_collection_that_it_read(app):
    @tool
    def slip(self) -> None:
        object_session(self).add(app.Refund(ticket_id=1, cents=5))
        assert len(self.refunds) == 1
        raise RuntimeError

    ticket = app.ticket(call("slip"), members={"slip": slip})
    ticket.ask("Go")
    assert ticket.refunds == []
