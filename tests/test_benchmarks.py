"""The benchmarks' own code still runs, and would notice a contender that cheats."""

import uuid
from contextlib import closing

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from benchmarks import BrokenRun, archive, model, page, plans
from benchmarks.app import ACTIONS, App
from benchmarks.contenders import COLUMN_SYNC, TABLE_ASYNC, TABLE_SYNC, Kind
from benchmarks.database import Database
from benchmarks.parts import PARTS, features, queries
from benchmarks.referee import Referee
from sa_agent.testing import ScriptedModel, use_model


@pytest.fixture(scope="module")
def model_url():
    with model.serving() as address:
        yield model.base_url(address)


@pytest.fixture
def database(postgres_url):
    server, name = Database(postgres_url), f"bench_{uuid.uuid4().hex}"
    yield server.create(name)
    server.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("entrant", [TABLE_ASYNC, COLUMN_SYNC], ids=lambda entrant: entrant.name)
def test_our_contender_sends_the_window_and_stores_the_turn(entrant, database, model_url):
    with closing(Referee(entrant, database, model_url)) as referee:
        conversations = [referee.seed(12, kind) for kind in Kind]
        assert len(referee.time_turns(conversations[0], 2)) == 2
        referee.time_together(conversations)
        referee.check_stored()


def test_a_contender_that_lost_a_turn_is_caught(database, model_url):
    with closing(Referee(TABLE_SYNC, database, model_url)) as referee:
        conversation = referee.seed(12)
        database.run("DELETE FROM tickets_agent_messages WHERE turn = 21")
        with pytest.raises(BrokenRun, match="did not store"):
            referee.check_stored()
        with pytest.raises(BrokenRun, match="did not send"):
            referee.time_turns(conversation, 1)


def test_the_apps_transactions_run():
    with closing(App({"SQLite": "sqlite://"}, with_agent=True)) as app:
        for action in ACTIONS:
            assert len(app.time("SQLite", "agent", action, 2)) == 2
    with pytest.raises(BrokenRun, match="was imported"):
        App({}, with_agent=False)


def test_the_queries_run_and_their_plans_are_read(database):
    engine = create_engine(database.url)
    archive.fill(engine, 2000)
    with Session(engine) as session:
        found = {case.name: case.call(session) for case in queries.cases()}
    with Session(engine) as session:
        everything = archive.Ticket.agent.stats()
        reading = plans.explain(engine, archive.HISTORY, lambda: session.execute(everything))
    engine.dispose()
    assert len(found["`long.agent.messages(limit=20)`"]) == 20
    assert reading.rows == 2000


@pytest.mark.parametrize("part", [*PARTS, "machine"])
def test_a_part_rewrites_only_its_own_figures(part):
    published = page.PAGE.read_text(encoding="utf-8")
    once = page.with_figures(published, part, "first figures")
    assert page.with_figures(once, part, "new figures") == once.replace("first fig", "new fig")
    assert all(f"<!-- /{other} -->" in once for other in PARTS)


def test_each_features_turn_goes_as_scripted(database, model_url, monkeypatch):
    monkeypatch.setattr(features, "FACTS", 3)
    monkeypatch.setattr(features, "PDF_BYTES", 100)
    bench = features.Bench(database)
    with features.answered_by(model_url):
        for measured, _ in features.pairs().values():
            bench.seed(measured)
        measured.wants_tool = False
        with (
            use_model(features.Support, ScriptedModel("short", cost="0.01")),
            pytest.raises(BrokenRun),
        ):
            bench.turn(measured)
    bench.engine.dispose()
