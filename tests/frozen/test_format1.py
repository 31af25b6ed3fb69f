"""What the first release stored still opens, whole, and carries on."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sa_agent import Agent, Storage
from sa_agent.testing import use_model
from tests.support.apps import StrictModel

from .models import InColumn, InTable, Triage

HERE = Path(__file__).parent
FIGURES = '{"zebra":1,"a":1.0,"big":1e+22}'
TEXTS = [
    *(
        "a\x00b 😀",
        "Hello",
        "Figures",
        "",
        FIGURES,
        "Done",
        "Triage",
        "",
        "Final result processed.",
    ),
    *("Refund", "", "Not run yet: it waits for a person's approval. You will be told the outcome."),
    *("Well?", "Soon", "My parrots are loud", "Unfinished", "", FIGURES),
]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{shutil.copy(HERE / 'format1.sqlite', tmp_path)}"


@pytest.fixture
def session(url):
    with Session(engine := create_engine(url)) as session:
        yield session
    engine.dispose()


def check_whole(agent):
    messages, (prompt, response, *_) = agent.messages(), agent.model_messages()
    assert [message.text for message in messages] == TEXTS
    assert (messages[14].name, messages[14].metadata) == ("Ana", {"a": 1})
    assert (prompt.parts[0].content[1].data, response.parts[0].signature) == (b"%PDF-1", "sig")
    assert (agent.summary().text, agent.usage().requests) == ("They said hello.", 8)


@pytest.mark.parametrize("cls", [InColumn, InTable])
def test_rows(session, cls):
    row = session.get(cls, 1)
    check_whole(row.agent)
    assert row.agent.facts() == {"currency": "EUR"}
    with use_model(cls, StrictModel("Resumed", "Paid")):
        assert row.ask("Triage", schema=Triage, key="k") == Triage(team="billing")
        assert row.agent.resume().text == "Resumed"
        [approval] = row.agent.pending()
        assert (row.agent.approve(approval.id).text, row.refunded) == ("Paid", 30)


def test_the_recall_index(session):
    agent = session.get(InTable, 1).agent
    assert agent.recall("a parrot", 1)[0].text == "My parrots are loud"
    assert agent.recall("walnut", 1)[0].text == "Allergic to peanuts"
    assert (agent.reindex() > 0, agent.reindex()) == (True, 0)
    assert agent.recall("walnut", 1)[0].text == "Allergic to peanuts"


def test_a_saved_file():
    agent = Agent()
    agent.restore(HERE / "format1.json")
    check_whole(agent)


def test_the_further_stores(url, tmp_path):
    log = shutil.copy(HERE / "format1.jsonl", tmp_path)
    storage = Storage([{"type": "sql", "url": url}, {"type": "file", "path": log}])
    check_whole(Agent(name="bot", storage=storage))
    for provider in "sql", "file":
        assert [message.text for message in storage.messages(provider=provider)] == TEXTS
