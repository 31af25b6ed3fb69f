"""An index that the first release built keeps working, and ``reindex`` improves it."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from .models_recall import declare

BILL = "Please cancel INV-2024-0042, I was charged for it twice by mistake last month."
FLATS = "Мы продали обе квартиры в Казани."


@pytest.fixture(params=[0, 2000], ids=["by index", "by reading"])
def session(tmp_path, limits, request):
    limits(passages_read=request.param)
    path = shutil.copy(Path(__file__).parent / "recall.sqlite", tmp_path)
    with Session(engine := create_engine(f"sqlite:///{path}")) as session:
        yield session
    engine.dispose()


def first(agent, query):
    return [hit.text for hit in agent.recall(query, 1)]


def test_it_is_searched_as_it_is_and_better_after_reindex(session):
    agent = session.get(declare(languages=["en", "ru"]), 1).agent
    for is_reindexed in (False, True):
        assert first(agent, "INV-2024-0042") == [BILL]
        assert (first(agent, "квартиры"), first(agent, "CAFÉ")) == ([FLATS], ["Le café crème"])
        assert first(agent, "東京") == ["来週は東京に行きます"]
        assert first(agent, "What happened in May 2021?") == ["We went sailing"]
        assert first(agent, "2 lamps") == []
        password = [hit.text for hit in agent.recall("What is the wifi password?", 3)]
        assert ("heron" in password[0], len(set(password))) == (True, 3)
        assert first(agent, "Что с квартирой?") == [FLATS] * is_reindexed
        assert first(agent, "Who is Will?") == ["Will is my brother"] * is_reindexed
        assert bool(agent.reindex()) != is_reindexed


@pytest.mark.parametrize("reindex", [False, True])
def test_its_notes_can_be_replaced_and_removed(session, reindex):
    agent = session.get(declare(), 1).agent
    if reindex:
        agent.reindex()
    [note] = agent.recall("peanuts", kinds="health")
    assert note.metadata == {"by": "ana"}
    agent.note("Allergic to walnuts", "health", key=note.note_key)
    assert [hit.text for hit in agent.recall("allergic", kinds="health")] == ["Allergic to walnuts"]
    assert (agent.remove_note(note.note_key), agent.recall("allergic", kinds="health")) == (
        True,
        [],
    )


@pytest.mark.parametrize("how", ["erase", "reindex, then SQL"])
def test_a_stored_recall_result_loses_what_is_erased(session, how):
    Chat = declare()
    source, asker = (session.get(Chat, id).agent for id in (1, 2))
    assert "Zeppelin" in asker.messages()[2].text
    if how == "erase":
        source.erase()
    else:
        asker.reindex()
        assert "Zeppelin" in asker.messages()[2].text
        session.execute(text("DELETE FROM chats WHERE id = 1"))
    stored = session.execute(text("SELECT * FROM chats_agent_messages WHERE parent_id = 2")).all()
    assert "Zeppelin" not in str([stored, asker.messages(), asker.model_messages()])
