"""What was stored in format 2 still opens, whole, and carries on."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sa_agent import Agent
from sa_agent.testing import call, use_model
from tests.support.apps import StrictModel

from .models2 import InColumn, InTable
from .models2_previews import Ticket

HERE = Path(__file__).parent
WRITTEN = datetime(2026, 12, 29, tzinfo=UTC)


@pytest.fixture(params=[InColumn, InTable])
def row(request, tmp_path, days_pass):
    days_pass((WRITTEN - datetime.now(UTC)).days)  # or its approval would expire one day
    engine = create_engine(f"sqlite:///{shutil.copy(HERE / 'format2.sqlite', tmp_path)}")
    with Session(engine) as session, use_model(request.param, StrictModel(default="ok")) as model:
        row = session.get(request.param, 1)
        row.model = model
        yield row
    engine.dispose()


def check_whole(agent):
    prompt, old, new = agent.messages(superseded=True)[:3]
    assert (prompt.text, prompt.redacted, prompt.actor, prompt.name) == (
        "[redacted]",
        True,
        7,
        "Ana",
    )
    assert [(m.text, m.superseded) for m in (old, new)] == [("Old", True), ("New", False)]
    assert (new.metadata, agent.messages()[4].text[:12]) == ({"thumb": "up"}, "Not run yet:")


def test_an_edit_that_was_under_way_goes_on(row):
    check_whole(row.agent)
    assert [message.text for message in row.agent.messages()[-2:]] == ["Check", ""]
    assert row.agent.resume().text == "ok"
    assert [message.text for message in row.agent.messages()[-4:]] == ["Tip", "", "tipped", "ok"]
    assert (row.refunded, row.agent.deferred()) == (1, [])


def test_the_calls_that_waited_still_do(row):
    [approval], [deferred] = row.agent.pending(), row.agent.deferred()
    assert (approval.actor, approval.expires_at.year, deferred.actor) == ({"id": 8}, 2036, 9)
    assert row.agent.resolve(deferred.id, 710).text == "ok"
    row.model.replies.append(call("refund", order_id=1, cents=99))
    assert row.talk("Refund more").pending == [approval]
    row.agent.approve(approval.id)
    assert (row.refunded, row.agent.outcome(approval.id).text) == (31, "refunded for {'id': 8}")


def test_a_saved_file():
    agent = Agent()
    agent.restore(HERE / "format2.json")
    check_whole(agent)


def test_an_audit_and_a_preview_that_still_holds(tmp_path):
    engine = create_engine(f"sqlite:///{shutil.copy(HERE / 'format2_previews.sqlite', tmp_path)}")
    with Session(engine) as session, use_model(Ticket, StrictModel(default="ok")):
        ticket = session.get(Ticket, 1)
        [approval] = ticket.agent.pending()
        assert (approval.args, str(approval.changes[-1])) == (
            {"cents": 60},
            "insert refunds [new 1]: cents 60",
        )
        assert ticket.agent.approve(approval.id).pending == []
        written = [c.new for c in ticket.agent.changes() if c.column in ("pin", "cents")]
        assert written == ["[masked]", 5, "[masked]", 60]
    engine.dispose()
