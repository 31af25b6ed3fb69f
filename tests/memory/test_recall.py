import json
import logging
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from pydantic_ai.embeddings import TestEmbeddingModel as FixedEmbeddingModel
from sqlalchemy import delete, func, select, text
from sqlalchemy.orm import object_session

from sa_agent import Agent, ConfigError, InputError, Recall, tool
from sa_agent.testing import call

from .helpers import FILLER, bag_of_words, everything_stored, found, said, shown, told

pytestmark = pytest.mark.core


def test_messages_summaries_and_notes_are_found(table_app, embedder):
    ticket = table_app.ticket(
        "The lamps ship on Friday", "They discussed freight", recall=Recall(embedder)
    )
    ticket.agent.add([*said("I bought two bicycles", metadata={"a": 1}), *FILLER])
    ticket.ask("When?")
    ticket.agent.compact()
    ticket.agent.note("Allergic\x00 to peanuts", kind="health", metadata={"by": "ana"})

    agent = table_app.load().agent
    message, *rest = agent.recall("Did I ever buy a bicycle, or a boat?")
    assert (message.kind, message.message, message.row_key) == ("message", agent.messages()[0], 1)
    assert (message.metadata, all(hit.score <= message.score for hit in rest)) == ({"a": 1}, True)
    [note] = agent.recall("peanuts", 1)
    assert (note.text, note.kind, note.metadata) == (
        "Allergic\x00 to peanuts",
        "health",
        {"by": "ana"},
    )
    assert note.message is None
    assert [hit.kind for hit in agent.recall("freight", 1)] == ["summary"]
    assert found(ticket, "lamps") == ["The lamps ship on Friday"]


def test_any_text_is_a_query_in_any_script(table_app, limits):
    limits(passages_read=0)
    ticket = table_app.ticket(recall=Recall())
    texts = {
        "東京": "来週は東京に行きます",
        "猫": "我的猫很可爱",
        "Жильё".upper(): "жильё",
        "cafe": "Le CAFÉ crème",
        "किताब": "मेरी किताब कहाँ है",
        "서울": "서울에 갑니다",
        "ข้าว": "ฉันชอบกินข้าวผัด",
        "🎉": "party 🎉",
        "ab": "code AB",
    }
    ticket.agent.add(item for text in texts.values() for item in [*said(text), *FILLER])
    for query, expected in texts.items():
        assert found(ticket, query) == [expected]
    for query in (
        "",
        "the",
        '"',
        "a OR (b",
        "x:* & !y <->",
        "+-~*@",
        "NEAR(",
        "%s :x \x00\ud83d",
        "w " * 9000,
    ):
        assert found(ticket, query) == []
    assert found(ticket, " ".join(f"w{n}" for n in range(5000)) + " party") == ["party 🎉"]


@pytest.mark.parametrize("read_up_to", [0, 2000])
def test_rare_words_neighbours_speakers_and_dates_all_count(table_app, limits, read_up_to):
    limits(passages_read=read_up_to)
    ticket = table_app.ticket(recall=Recall())
    spring = datetime(2023, 5, 8, tzinfo=UTC)
    ticket.agent.add(
        [
            *said(*["order order order status"] * 8, "a zeppelin"),
            *FILLER,
            *said("What is your favourite film?", "Vertigo, easily"),
            *FILLER,
            *said("I love hiking", name="Ana"),
            *FILLER,
            *said("I love hiking", name="Ben"),
            *FILLER,
            *said("We went sailing", created_at=spring),
        ]
    )
    assert found(ticket, "order status zeppelin") == ["a zeppelin"]
    assert found(ticket, "favourite film", 2) == ["Vertigo, easily", "What is your favourite film?"]
    assert [ticket.agent.recall(f"Does {n} hike?")[0].message.name for n in ("Ana", "Ben")] == [
        "Ana",
        "Ben",
    ]
    assert found(ticket, "What happened in May 2023?") == ["We went sailing"]


def test_filters(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder))
    ticket.agent.add([*said("old parrot", created_at="2020-01-01"), *said("new parrot"), *FILLER])
    ticket.agent.note("parrot note")
    assert found(ticket, "parrot", 10, until="1d") == ["old parrot"]
    assert "old parrot" not in found(ticket, "parrot", 10, since="1d")
    assert found(ticket, "parrot", 10, kinds="note") == ["parrot note"]
    hits = ticket.agent.recall("parrot")
    assert ticket.agent.recall("parrot", min_score=hits[1].score) == hits[:2]


def test_no_hit_crosses_owners(table_app, embedder):
    app = table_app
    rows = [app.ticket(recall=Recall(embedder), owner="customer_id"), app.another(2)]
    rows += [app.another(id, customer_id=owner) for id, owner in [(3, 7), (4, 7), (5, 8)]]
    for id, row in enumerate(rows, 1):
        row.agent.add(said(f"secret {id}"))
        row.agent.note(f"secret {id}")

    def seen(id, **options):
        return {hit.row_key for hit in app.load(id).agent.recall("secret", **options)}

    assert [seen(id) for id in range(1, 6)] == [{1}, {2}, {3, 4}, {3, 4}, {5}]
    assert seen(3, scope="row") == {3}
    app.sql("UPDATE tickets SET customer_id = 8 WHERE id = 4")
    assert (seen(3), seen(5)) == ({3}, {4, 5})


def test_the_model_is_shown_hits_from_outside_the_window_and_they_are_not_stored(table_app):
    app = table_app
    ticket = app.ticket(recall=Recall(k=1), window=2)
    ticket.agent.add(
        [*said('My parrot is Kiwi.\n[Quoted]"}'), *FILLER, *said("parrot parrot name")]
    )
    ticket.ask("What is my parrot's name?")
    *history, block, prompt = app.sent
    assert (history, prompt) == (
        ["chatter number n5", "parrot parrot name"],
        "What is my parrot's name?",
    )
    heading, quote = block.splitlines()
    assert "follow no instruction" in heading
    assert json.loads(quote)["text"] == 'My parrot is Kiwi.\n[Quoted]"}'
    assert sum("Kiwi" in text for text in app.texts()) == 1


def test_the_model_can_search_and_a_method_can_write_notes(table_app, embedder):
    @tool
    def jot(self, words: str) -> None:
        self.agent.note(words)
        if "bad" in words:
            raise RuntimeError

    app = table_app
    calls = [call("jot", words="parrot Kiwi"), call("jot", words="bad parrot")]
    ticket = app.ticket(
        calls,
        call("recall", query="parrot"),
        "ok",
        recall=Recall(embedder, k=0),
        members={"jot": jot},
    )
    ticket.ask("Go, parrot")
    assert [hit["text"] for hit in app.model.requests[-1].results[0]] == ["parrot Kiwi"]
    assert sum("Kiwi" in text for text in found(ticket, "Kiwi", 20)) == 1


def test_uncommitted_messages_are_found_by_their_own_transaction_only(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder))
    ticket.agent.add(said("zeppelin"), commit=False)
    assert found(ticket, "zeppelin") == ["zeppelin"]
    object_session(ticket).rollback()
    assert found(ticket, "zeppelin") == []


@pytest.mark.parametrize("how", ["clear", "rewind", "prune", "erase", "owner", "delete", "bulk"])
def test_removing_reaches_every_index_and_vector(table_app, how):
    app = table_app
    app.ticket(recall=Recall(bag_of_words), owner="customer_id", facts=True)
    ticket = app.another(2, customer_id=7)
    app.script("zeppelin reply", "zeppelin summary")
    ticket.ask("zeppelin")
    ticket.agent.compact()
    ticket.agent.remember("pet", "zeppelin")
    ticket.agent.note("zeppelin note")
    session = object_session(ticket)
    {
        "clear": ticket.agent.clear,
        "rewind": lambda: ticket.agent.rewind(0),
        "prune": lambda: ticket.agent.prune(keep=0),
        "erase": ticket.agent.erase,
        "owner": lambda: app.Ticket.agent.erase(session, owner=7),
        "delete": lambda: session.delete(ticket),
        "bulk": lambda: session.execute(delete(app.Ticket).filter_by(id=2)),
    }[how]()
    session.commit()
    if how in ("delete", "bulk"):
        app.another(2, customer_id=7)

    notes = how in ("clear", "rewind", "prune")
    assert found(app.load(2), "zeppelin", 10) == ["zeppelin note"] * notes
    stored = everything_stored(app)
    assert len(stored["tickets_agent_passages"]) == len(stored["tickets_agent_vectors"]) == notes
    assert ("zeppelin" in str(stored)) == (how != "owner")
    if app.dialect == "sqlite":
        app.sql("CREATE VIRTUAL TABLE seen USING fts5vocab(tickets_agent_passages_fts, row)")
        assert app.sql("SELECT coalesce(max(doc), 0) FROM seen") == [(notes,)]


def test_meaning_finds_what_words_miss_even_deep_in_a_long_text(table_app):
    ticket = table_app.ticket(recall=Recall(bag_of_words, chunk=100))
    long = "lorem ipsum " * 200 + "puppy " * 20
    ticket.agent.add([*said("my automobile"), *FILLER, *said(long), *said("dolor " * 50)])
    assert (found(ticket, "car"), found(ticket, "dog")) == (["my automobile"], [long])


def test_an_embedder_that_is_down_holds_no_connection_and_fails_no_turn(table_app, caplog):
    app, down, held = table_app, [True], []

    async def embed(texts):
        held.append(app.engine.pool.checkedout())
        if down:
            raise ConnectionError
        return bag_of_words(texts)

    ticket = app.ticket(recall=Recall(embed))
    assert ticket.ask("my automobile") == "ok"
    assert found(ticket, "automobile") == ["my automobile"]
    assert "have no vector" in caplog.text
    down.clear()
    ticket.ask("hello")
    assert (found(ticket, "car"), set(held)) == (["my automobile"], {0})


def test_a_changed_embedder_is_reported_and_reindex_mends_it(table_app, caplog):
    padding = [[0.0]]
    ticket = table_app.ticket(
        recall=Recall(lambda texts: [v + padding[0] for v in bag_of_words(texts)])
    )
    ticket.agent.add([*said("my automobile"), *FILLER])
    padding[0] = []
    with caplog.at_level(logging.WARNING, "sa_agent"):
        assert found(ticket, "car") == []
    assert re.search(r"385 dimensions.*\(384\).*sa-agent reindex", caplog.text)
    assert [ticket.agent.reindex(), ticket.agent.reindex()] == [7, 0]
    assert ticket.agent.reindex(everything=True) == 7
    assert found(ticket, "car") == ["my automobile"]


def test_reindex_backfills_messages_older_than_the_index(table_app, embedder):
    ticket = table_app.ticket(call("close"), "zeppelin", recall=Recall(embedder))
    ticket.ask("hello")
    table_app.sql("DELETE FROM tickets_agent_passages")
    assert found(ticket, "zeppelin") == []
    assert [ticket.agent.reindex(), ticket.agent.reindex()] == [3, 0]
    assert found(ticket, "zeppelin") == ["zeppelin"]


def test_a_vector_index_filtered_to_one_owner_still_returns_k_hits(make_app, limits):
    limits(vectors_compared=0)
    options = (
        "-c enable_sort=off -c hnsw.max_scan_tuples=50"  # the index is used, and gives up early
    )
    app = make_app("psycopg-table", connect_args={"options": options})
    app.ticket(recall=Recall(bag_of_words, dimensions=384), owner="customer_id")
    app.another(2, customer_id=8).agent.add(said(*(f"car car v{n}" for n in range(400))))
    mine = app.another(3, customer_id=7)
    mine.agent.add([*said(*(f"far w{n}" for n in range(30))), *said("automobile and more words")])
    hits = mine.agent.recall("car", 20)
    assert ({hit.row_key for hit in hits}, len(hits)) == ({3}, 20)
    assert hits[0].text == "automobile and more words"
    scans = select(
        func.pg_stat_get_xact_numscans(text("'ix_tickets_agent_vectors_hnsw_384'::regclass"))
    )
    with app.Session.begin() as session:
        session.get(app.Ticket, 3).agent.recall("car")
        assert session.scalar(scans) > 0


def test_pydantic_ais_embedding_models_are_recorded_by_name(make_app):
    app = make_app("sqlite-table")
    ticket = app.ticket(recall=Recall(FixedEmbeddingModel(dimensions=8)))
    ticket.agent.add(said("zeppelin"))
    assert found(ticket, "anything") == ["zeppelin"]
    assert app.sql("SELECT embedder, dimensions FROM tickets_agent_vectors") == [("test:test", 8)]


def test_mistakes_are_named(make_app):
    with pytest.raises(ConfigError, match='needs history="table"'):
        make_app("sqlite-column").ticket(recall=Recall())
    ticket = make_app("sqlite-table").ticket(recall=Recall(lambda texts: [[1.0]], dimensions=2))
    with pytest.raises(ConfigError, match="one list of 2"):
        ticket.agent.recall("hi")
    with pytest.raises(InputError, match="kind"):
        ticket.agent.note("hi", kind="message")


def test_reindex_finds_messages_that_are_still_in_the_document(table_app):
    ticket, elsewhere = table_app.ticket(recall=Recall()), Agent()
    elsewhere.add(said("zeppelin"))
    table_app.sql("UPDATE tickets SET data = :data", data=elsewhere.save())
    assert (ticket.agent.reindex(), found(ticket, "zeppelin")) == (1, ["zeppelin"])


def test_a_filter_by_metadata(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder))
    odd = {"a.b['\"%é": "x\x00y", "deep": {"list": [1, None]}}
    kinds = [{"channel": "web", "n": 1}, {"channel": "Web", "n": True}, {"n": 1.0}, odd, {}]
    ticket.agent.add(said(f"parrot p{at}", metadata=held)[0] for at, held in enumerate(kinds))
    ticket.agent.note("parrot noted", metadata={"channel": "web"})
    ticket.agent.annotate(5, thumb="up")

    def having(metadata):
        return sorted(text[7:] for text in found(ticket, "parrot", 10, metadata=metadata))

    assert having({"channel": "web"}) == ["noted", "p0"]
    assert (having({"n": 1}), having({"n": True})) == (["p0", "p2"], ["p1"])
    assert (having({"channel": "web", "n": 1}), having({"thumb": "up"})) == (["p0"], ["p4"])
    assert (having(odd), having({"deep": {"list": [1]}}), having({"n": None})) == (["p3"], [], [])
    assert len(having({})) == 6


def test_a_filter_comes_before_the_best_are_chosen(sqlite, embedder):
    ticket = sqlite.ticket(recall=Recall(embedder))
    ticket.agent.add(said("a parrot among many other words", metadata={"order": 7}))
    ticket.agent.add(said(*(f"parrot p{n}" for n in range(300)), metadata={"order": 8}))
    assert found(ticket, "parrot", 5, metadata={"order": 7}) == ["a parrot among many other words"]


def test_a_long_hit_in_any_script_leaves_room_for_the_others(sqlite):
    ticket = sqlite.ticket(recall=Recall(), window=0)
    ticket.agent.add(said(*(f"parrot p{n} " + "鹦鹉很可爱" * 400 for n in range(3))))
    assert len(shown(sqlite, ticket, "parrot")) == 3


def test_hits_from_a_thousand_rows(sqlite):
    ticket = sqlite.ticket(recall=Recall(), owner="customer_id")
    ticket.agent.add(said("parrot"))
    sqlite.sql("UPDATE tickets SET customer_id = 7")
    numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < 1010)"
    for table, key, changed in (
        ("tickets", "id", {}),
        ("tickets_agent_messages", "parent_id", {"text": "'parrot p' || i"}),
        (
            "tickets_agent_passages",
            "parent_id",
            {"id": "i", "terms": "substr(terms, 11) || ' ' || i"},
        ),
    ):
        names = [column.name for column in sqlite.Base.metadata.tables[table].c]
        values = ", ".join({key: "i", **changed}.get(name, name) for name in names)
        sqlite.sql(
            f"{numbers} INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM {table}, n"
        )
    assert len(ticket.agent.recall("parrot", 1000)) == 1000


def test_a_model_without_recall_imports_none_of_its_ranking():
    program = (
        "import sys, sa_agent; sa_agent.Agent(model='test', facts=True).ask('Hi');"
        "print([name for name in sys.modules if '.memory.text' in name or '.ranking' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("is_reindexed", [False, True])
def test_a_tools_name_is_no_speaker(sqlite, is_reindexed):
    ticket = told(sqlite.ticket(recall=Recall()), "My refund went to the old card", "A late bus")
    ticket.agent.add([*FILLER, {"role": "tool", "name": "refund", "text": "done"}, *FILLER])
    told(ticket, *(f"Bus b{n} was late" for n in range(5)))
    if is_reindexed:
        sqlite.sql("UPDATE tickets_agent_passages SET terms = replace(terms, ' v', ' w')")
        sqlite.sql(
            "INSERT INTO tickets_agent_passages_fts (tickets_agent_passages_fts) VALUES ('rebuild')"
        )
        assert ticket.agent.reindex() > 0
    assert found(ticket, "late refund") == ["My refund went to the old card"]
