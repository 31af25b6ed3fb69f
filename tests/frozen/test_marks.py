"""Each mark, record and half-done step in ``format2_marks.sqlite`` still means what it did.

Up to id 10, and at 13, ``in_column`` and ``in_table`` have the same conversations.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from celery import Celery
from sqlalchemy import create_engine, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker
from starlette.testclient import TestClient

from sa_agent import InputError, Storage, acts_as_agent
from sa_agent.celery import AgentJobs
from sa_agent.core import outbox
from sa_agent.testing import call, use_model
from sa_agent.web import chat_app
from tests.support.apps import StrictModel
from tests.test_docs import ROOT
from tests.web import bodies

from .models2_marks import Chat, InColumn, InTable

HERE = Path(__file__).parent
WRITTEN = datetime(2027, 1, 2, tzinfo=UTC)
SCRIPTED = "function:scripted"


@pytest.fixture
def url(tmp_path, days_pass):
    days_pass((WRITTEN - datetime.now(UTC)).days)  # or its fact would expire one day
    return f"sqlite:///{shutil.copy(HERE / 'format2_marks.sqlite', tmp_path)}"


@pytest.fixture
def session(url):
    with Session(engine := create_engine(url)) as session:
        yield session
    engine.dispose()


@pytest.fixture
def model():
    with use_model(object, StrictModel(default="ok")) as model:
        yield model


@pytest.fixture(params=[InColumn, InTable])
def load(request, session, model):
    return lambda id: session.get(request.param, id)


def texts(agent, **filters):
    return [message.text for message in agent.messages(**filters)]


def test_what_was_blocked_or_refused_is_still_withheld(load, model):
    row = load(1)
    assert [(m.text, m.withheld) for m in row.agent.messages()] == [
        ("Blocked", {"*": "all"}),
        ("Forbidden", {SCRIPTED: "all"}),
        *((said, {}) for said in ("Hello", "ok", "Doubtful")),
    ]
    row.ask("Next")
    assert model.requests[-1].texts == ["Hello", "ok", "Doubtful", "Next"]


def test_a_suspect_is_left_out_of_a_summary(load, model):
    agent = load(1).agent
    agent.add([{"role": "user", "text": "Next"}, {"role": "assistant", "text": "Yes"}])
    agent.compact()
    assert re.findall("Hello|Doubtful|Next", model.requests[-1].prompt) == ["Hello", "Next"]


def test_a_refused_summary_is_still_withheld(load, model):
    summary = (row := load(2)).agent.summary()
    assert (summary.text, summary.withheld) == ("A forbidden summary", {SCRIPTED: "all"})
    row.ask("Next")
    assert model.requests[-1].texts == ["Again", "ok", "Next"]


def test_a_file_a_loaded_tool_and_an_answer_whose_consumer_left(load, model):
    prompt, cut, *_, left = (row := load(3)).agent.messages()
    assert [(file.name, file.media_type) for file in prompt.attachments] == [
        ("order.csv", "text/plain")
    ]
    assert (cut.truncated, cut.usage.cost) == (True, Decimal("0.25"))
    assert (left.text, left.metadata) == ("One", {"interrupted": True})
    assert (row.ask("Tip", key="k"), row.paid) == ("ok", 1)
    assert texts(row.agent, limit=4) == ["Tip", "", "tipped", "ok"]
    assert "weather" in model.requests[-1].tools
    assert row.agent.model_messages()[0].parts[-1].part_kind == "instruction-baseline"


def test_the_records_of_late_outcomes(load, model):
    agent = load(4).agent
    *approvals, deferred = (m.metadata for m in agent.messages() if m.metadata)
    expired, approved, denied = records = [each["approval"] for each in approvals]
    assert [(r["status"], r["by"], r["reason"], r.get("outcome"), r["actor"]) for r in records] == [
        ("expired", None, None, None, 7),
        ("approved", "ana", None, "success", 7),
        ("denied", "bo", "Too old", "denied", 7),
    ]
    assert (approved["asked_args"], approved["args"]) == ({"cents": 9}, {"cents": 5})
    assert [str(change).partition(": ")[2] for change in agent.changes()] == ["paid 0 → 5"]

    id = deferred["deferred"]["id"]
    again = agent.approve(approved["id"], args={"cents": 5}), agent.deny(denied["id"])
    again += (agent.resolve(id, {"score": 710}),)
    assert [(reply.seq, reply.prompt_seq) for reply in again] == [(10, 1), (12, 1), (14, 1)]
    with pytest.raises(InputError, match="another result"):
        agent.resolve(id, {"score": 0})
    with pytest.raises(InputError, match="expired"):
        agent.approve(expired["id"])
    assert model.requests == []


def test_a_call_with_a_late_outcome_is_not_made_again_by_regenerate(load, model):
    model.replies.append(call("refund", cents=1))
    assert load(4).agent.regenerate().pending == []
    assert model.requests[-1].results[0].startswith("Not run again")


def test_deferred_calls_that_failed_and_were_cancelled(load):
    agent = load(13).agent
    failed, cancelled = (m.metadata["deferred"] for m in agent.messages(roles="tool"))
    assert (failed["status"], agent.resolve(failed["id"], error="Closed").text) == ("failed", "ok")
    with pytest.raises(InputError, match="cancelled"):
        agent.resolve(cancelled["id"], 710)


def test_a_deferred_call_that_was_approved_and_has_written(load):
    [waiting] = (row := load(5)).agent.deferred()
    assert row.talk("Wire", key="k").deferred == [waiting]
    assert row.agent.resolve(waiting.id, "sent").text == "ok"
    outcome = row.agent.outcome(waiting.id)
    assert (outcome.metadata["approval"]["by"], outcome.changes[0].new, row.paid) == ("ana", 40, 40)


def test_a_notice_that_an_edit_repeated_is_redacted_with_the_first(load):
    agent = load(5).agent
    first, copy = agent.messages(roles="system", superseded=True)
    assert (first.superseded, copy.superseded, copy.text[-3:]) == (True, False, "710")
    agent.redact(first.seq)
    assert texts(agent, roles="system", superseded=True) == ["[redacted]"] * 2


def test_a_regenerate_that_was_under_way_runs_no_finished_tool(load, model):
    assert texts((row := load(6)).agent) == ["Tip", "", "tipped", "Old"]
    model.replies.append(call("tip"))
    assert (row.agent.resume().text, row.paid) == ("ok", 1)
    assert texts(row.agent)[:5] == ["Tip", "", "tipped", "", "looked"]


def test_a_result_that_came_before_its_call_was_saved(load):
    assert (agent := load(7).agent).resume().deferred == []
    assert texts(agent) == ["Check", "", "710", "ok"]


def test_a_late_approval_whose_call_had_not_ended(load):
    assert ((row := load(8)).agent.pending(), row.paid) == ([], 0)
    assert (row.ask("Refund", key="k"), row.paid) == ("ok", 5)
    assert texts(row.agent)[-2].endswith("refunded by ana")


def test_a_preview_from_a_real_run_holds_though_the_clock_has_moved(load):
    [approval] = (row := load(9)).agent.pending()
    assert (approval.tried, approval.id[-2:]) == (True, "r1")
    assert [change.column for change in approval.changes] == ["reference", "until", "seen_at"]
    assert (row.agent.approve(approval.id).pending, row.reference) == ([], "R-1")


def test_a_fact_that_expires(load):
    fact = load(10).agent.fact("currency")
    assert (fact.value, fact.metadata, fact.expires_at.year) == ("EUR", {"source": "form"}, 2036)


def test_quotations_are_looked_up_until_their_source_goes(session):
    source, asker = (session.get(Chat, id).agent for id in (1, 2))
    *_, result, answer = asker.messages()
    assert (answer.usage.cache_read_tokens, answer.usage.cache_write_tokens) == (4, 3)
    first = json.loads(result.text)[0]
    assert (first["from"], first["text"]) == ("Ana", "The Zeppelin leaves at noon")
    source.redact(1)
    assert json.loads(asker.messages()[2].text)[0]["text"] == "[not kept here; search again]"


def test_a_note_keeps_its_key_and_a_refused_text_is_found_by_its_words(session):
    agent = session.get(Chat, 1).agent
    [note] = agent.recall("walnut", 1)  # by the vector of its second chunk
    assert (note.kind, note.note_key, note.metadata) == ("health", "diet", {"by": "ana"})
    assert agent.recall("gibberish", 1)[0].text == "Some gibberish"
    agent.note("No allergies", "health", key="diet")
    assert [hit.text for hit in agent.recall("allergic", kinds="health")] == ["No allergies"]


def test_a_job_finishes_the_turn_of_one_that_may_come_back(session, model):
    celery = Celery(broker="memory://", set_as_current=False)
    celery.conf.task_always_eager = True
    jobs = AgentJobs(celery, sessionmaker(session.bind), models=[InColumn])
    jobs.enqueue(row := session.get(InColumn, 11), "Second")
    session.commit()
    assert texts(row.agent) == ["First", "ok", "Second", "ok"]


def test_a_front_end_knows_its_prompt_and_its_run(session, model):
    sessions = sessionmaker(session.bind)
    app = chat_app(InTable, sessions, protocol="ag-ui", authorize=lambda *_: "ann", work=False)
    with TestClient(app) as client:
        assert '"id":"m1"' in client.get("/11").text
        assert "Hello" in client.post("/", json=bodies.prompt("ag-ui", chat="11")).text
    assert texts(session.get(InTable, 11).agent, superseded=True) == ["Hi", "Hello"]


def test_a_parked_turn_is_left_to_the_app(session, model):
    agent = session.get(InTable, 1).agent
    assert (agent.work(), agent.resume().text) == ([], "ok")


def test_text_in_flight_reaches_a_follower(session):
    session.execute(text("UPDATE in_table SET data_lease = '2999-01-01 00:00:00' WHERE id = 12"))
    session.commit()
    with closing(session.get(InTable, 12).agent.follow()) as events:
        assert ((event := next(events)).text, event.seq) == ("Half ", 2)


@pytest.mark.parametrize("provider", ["sql", "file"])
def test_the_records_of_the_further_stores(url, tmp_path, provider):
    log = shutil.copy(HERE / "format2_marks.jsonl", tmp_path)
    storage = Storage([{"type": "sql", "url": url}, {"type": "file", "path": log}])

    def said(kind, **filters):
        return [(r.name, r.text) for r in storage.records(kind, provider=provider, **filters)]

    assert said("message", owner=7) == [(None, "Hello"), (None, "Newer")]
    assert [t for _, t in said("message", owner=7, superseded=True)[:3]] == ["Hi", "Old", "New"]
    assert said("message", owner=8) == [(None, "[redacted]"), (None, "ok")]
    assert said("command") == [("regenerate", ""), ("edit", ""), ("redact", "")]
    assert said("context") == [("note", "Calls at five"), ("remove_note", "")]


def test_a_stores_marks_turn_away_records_from_before_an_erasure(url, monkeypatch):
    storage = Storage([{"type": "sql", "url": url}])

    class Base(DeclarativeBase):
        pass

    @acts_as_agent(owner="customer_id", storage=storage)
    class Ticket(Base):
        __tablename__ = "tickets"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int | None]

    monkeypatch.setattr(outbox, "stamp", lambda: 1)
    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session:
        # Message 1 of the first was redacted, the second was erased, and so was the third's owner.
        session.add_all(rows := [Ticket(id=2), Ticket(id=3), Ticket(id=4, customer_id=9)])
        session.commit()
        for row in rows:
            row.agent.add([{"role": "user", "text": f"Late {seq}"} for seq in (1, 2)])
    engine.dispose()
    late = storage.messages(contains="Late")
    assert [(record.conversation, record.text) for record in late] == [("2", "Late 2")]


def test_every_mark_on_the_format_page_is_in_a_sample():
    page = (ROOT / "docs/format.md").read_text()
    table = page.partition("| Mark | Says |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", table, re.MULTILINE))))
    frozen = set()
    for sample in ("format1", "format2", "format2_marks"):
        uri = f"{(HERE / sample).with_suffix('.sqlite').as_uri()}?immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            for table in ["in_table", "chats"] if sample == "format2_marks" else ["in_table"]:
                for [detail] in database.execute(f"SELECT detail FROM {table}_agent_messages"):
                    frozen.update(json.loads(detail or "{}").get("marks", ()))
            for [data] in database.execute("SELECT data FROM in_column"):
                frozen.update(*(m.get("marks", ()) for m in json.loads(data)["messages"]))
    assert frozen == listed
