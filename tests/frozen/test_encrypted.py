"""What an earlier release encrypted still opens: with sa_agent, and by the manual alone."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import create_engine, update
from sqlalchemy.orm import Session

from sa_agent import Agent, Storage
from sa_agent.testing import use_model
from tests.support.apps import StrictModel
from tests.test_docs import ROOT, blocks

from .models_encrypted import KEYS, Chat, Ticket


@pytest.fixture
def sample(tmp_path):
    return shutil.copy(Path(__file__).with_name("encrypted.sqlite"), tmp_path)


@pytest.fixture
def midway(tmp_path):
    """A session on the second sample, which was copied while work was under way."""
    path = shutil.copy(Path(__file__).with_name("encrypted_midway.sqlite"), tmp_path)
    with Session(engine := create_engine(f"sqlite:///{path}")) as session:
        yield session
    engine.dispose()


def test_all_of_it_opens(sample):
    engine = create_engine(f"sqlite:///{sample}")
    with Session(engine) as session, use_model(object, StrictModel("Refunded")):
        agent = (ticket := session.get(Ticket, 1)).agent
        assert ticket.ask("My parcel is late", key="k", attachments=b"a,b") == "Sorry"
        assert agent.messages(files=True)[0].attachments[0].data == b"a,b"
        assert [agent.recall(query)[0].text for query in ("parcels", "ring")] == [
            "My parcel is late",
            "Ring twice",
        ]
        assert agent.approve(agent.pending()[0].id).text == "Refunded"
        assert (agent.facts(), agent.remove_note("bell")) == ({"colour": "teal"}, True)
        assert [(q.prompt, q.error) for q in agent.queued("failed")] == [("Fail", "AgentError: No")]
        assert [queued.prompt for queued in agent.queued()] == ["Any news?"]
        assert [m.text for m in session.get(Chat, ("Zoë", 2)).agent.messages()] == ["Hi", "Hello"]
    engine.dispose()


def test_the_format_page_is_enough_to_decrypt_it(sample):
    [recipe] = blocks(ROOT / "docs/format.md", "python")
    exec(recipe, names := {})

    def decrypt(envelope, *place, subject=("row", "tickets", "1")):
        return names["decrypt"](envelope, KEYS, subject, place)

    with closing(sqlite3.connect(sample)) as database:

        def one(columns, table, where="1"):
            return database.execute(f"SELECT {columns} FROM {table} WHERE {where}").fetchone()

        data = json.loads(*one("data", "tickets"))
        assert decrypt(data["sealed"], "document", data["seq"])["approvals"][0]["args"] == {
            "cents": 5
        }
        detail, files, *place = one(
            "detail, files, seq, turn, role", "tickets_agent_messages", "seq = 1"
        )
        envelope = json.loads(detail)["marks"]["sealed"]
        assert decrypt(envelope, "message", *place)["text"] == "My parcel is late"
        assert decrypt(*json.loads(files), "files", 1)[0]["data"] == "YSxi"

        name, digest = one("name, digest", "tickets_agent_facts")
        assert decrypt(name, "fact", digest, subject=("owner", "tickets", "Zoë"))["value"] == "teal"
        text, at = one("text, created_at", "tickets_agent_passages", "kind = 'note'")
        assert decrypt(text, "passage", "note", at.replace(" ", "T"))["text"] == "Ring twice"
        content, files, id = one("content, files, id", "tickets_agent_queue", "status = 'waiting'")
        assert decrypt(content, "prompt", id)["text"] == "Any news?"
        assert decrypt(files, "prompt files", id)[0]["data"] == "Yyxk"
        error, id = one("error, id", "tickets_agent_queue", "status = 'failed'")
        assert decrypt(error, "error", id) == "AgentError: No"

        [_, answer] = json.loads(*one("data", "chats"))["messages"]
        place, subject = ("message", 2, 1, "assistant"), ("row", "chats", "Zoë", "2")
        assert decrypt(answer["marks"]["sealed"], *place, subject=subject)["text"] == "Hello"


@pytest.mark.parametrize("decrypt", [False, True])
def test_a_row_that_was_half_decrypted_can_go_either_way(midway, decrypt):
    ticket = midway.get(Ticket, 1)
    for is_left in (True, False):
        assert [m.text for m in ticket.agent.messages()] == [
            *("My parcel is late", "Sorry", "When?", "Soon")
        ]
        assert ticket.ask("My parcel is late", key="k") == "Sorry"
        assert ticket.agent.rekey(decrypt=decrypt) == is_left


def test_a_summary_and_a_quotation(midway):
    source, asker = (midway.get(Ticket, id).agent for id in (2, 3))
    assert source.summary().text == asker.recall("parrot")[0].text == "They spoke of parrots"
    assert json.loads(asker.messages()[2].text)[0]["text"] == "The lamp is broken"


def test_text_in_flight(midway):
    held = update(Ticket).where(Ticket.id == 4).values(data_lease=datetime(2999, 1, 1, tzinfo=UTC))
    midway.execute(held)
    midway.commit()
    with closing(midway.get(Ticket, 4).agent.follow()) as events:
        assert next(events).text == "Half "


def test_a_named_agent(midway):
    storage = Storage([{"type": "sql", "url": str(midway.bind.url)}])
    options = {"encryption_keys": KEYS, "allow_unencrypted": ["storage"]}
    agent = Agent(name="bot", conversation="Zoë", storage=storage, **options)
    assert [message.text for message in agent.messages()] == ["Hi", "Hello"]
