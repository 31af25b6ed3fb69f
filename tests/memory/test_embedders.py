import asyncio
import math
import uuid
from types import SimpleNamespace

import pytest
from openai import AsyncOpenAI
from pydantic_ai import ModelHTTPError
from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy.orm import DeclarativeBase

from sa_agent import ConfigError, Recall
from tests.support.apps import declare
from tests.support.embedding_server import SIZE, embedding_server

from .helpers import bag_of_words, found, said


@pytest.fixture
def server():
    with embedding_server() as server:
        yield server


def hosted(server, name="text-embedding-3-small"):
    """With a name of its own, since what a provider has shown is remembered by name."""
    client = AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0)
    return OpenAIEmbeddingModel(
        f"{name}:{uuid.uuid4()}", provider=OpenAIProvider(openai_client=client)
    )


def embedded(app):
    query = "SELECT count(DISTINCT passage_id) FROM tickets_agent_vectors WHERE dimensions > 0"
    return app.sql(query)[0][0]


def test_a_refused_batch_is_split_and_a_bad_text_holds_up_no_other(table_app, server, caplog):
    app = table_app
    ticket = app.ticket(recall=Recall(hosted(server), chunk=100))
    texts = [f"text {n}" for n in range(70)]
    ticket.agent.add(said(*texts[:40], "secret poison", "begin" + " " * 300 + "end", *texts[40:]))
    assert embedded(app) == 71
    assert ("refuses a text of Ticket 1" in caplog.text, "secret" in caplog.text) == (True, False)

    server.requests.clear()
    ticket.ask("Any news of the secret?")
    assert [request["input"] for request in server.requests][1:] == [
        ["Any news of the secret?", "ok"]
    ]
    assert "secret poison" in found(ticket, "secret", 2)
    assert ("holds vectors of" in caplog.text, ticket.agent.reindex()) == (False, 0)
    assert ["secret poison"] in [request["input"] for request in server.requests]


@pytest.mark.parametrize(("status", "requests"), [(429, 1), (401, 1), (500, 2)])
def test_an_outage_is_not_taken_for_bad_texts(sqlite, server, status, requests):
    ticket = sqlite.ticket(recall=Recall(hosted(server)))
    server.outage = status
    ticket.agent.add(said(*(f"text {n}" for n in range(20))))
    assert (len(server.requests), embedded(sqlite)) == (requests, 0)
    with pytest.raises(ModelHTTPError):
        ticket.agent.reindex()
    server.outage = None
    ticket.ask("Hi")
    assert embedded(sqlite) == 22


def test_one_bad_moment_condemns_no_text(sqlite):
    errors = [ModelHTTPError(500, "m")]

    def embed(texts):
        if errors:
            raise errors.pop()
        return bag_of_words(texts)

    sqlite.ticket(recall=Recall(embed)).agent.note("parrot")
    assert embedded(sqlite) == 1


def test_a_long_text_of_bad_chunks_costs_few_requests(sqlite, server):
    ticket = sqlite.ticket(recall=Recall(hosted(server), chunk=100))
    ticket.agent.add(said(" ".join(f"poison {n}" for n in range(2000)), "fine", "also fine"))
    assert (embedded(sqlite), len(server.requests) < 25) == (2, True)


def test_a_function_with_its_own_words_for_input_type_keeps_them(sqlite):
    seen = set()

    def embed(texts, input_type="search_document"):
        seen.add(input_type)
        return bag_of_words(texts)

    sqlite.ticket(recall=Recall(embed)).ask("parrot")
    assert seen == {"search_document"}


def test_what_was_embedded_before_an_outage_is_kept(sqlite):
    calls = []

    def embed(texts):
        if len(calls) > 1:
            raise ConnectionError
        calls.append(texts)
        return bag_of_words(texts)

    sqlite.ticket(recall=Recall(embed)).agent.add(said(*(f"text {n}" for n in range(200))))
    assert embedded(sqlite) == 128


@pytest.mark.parametrize("fault", ["too slow", "cut short", "not a number", "any error"])
def test_other_ways_to_refuse(sqlite, fault):
    async def embed(texts):
        if fault == "too slow" and len(texts) > 4:
            await asyncio.Event().wait()
        if fault == "any error" and len(texts) > 4:
            raise RuntimeError("out of memory")
        made = [[math.nan if fault == "not a number" and t == "t3" else 1.0] for t in texts]
        return made[:4] if fault == "cut short" else made

    ticket = sqlite.ticket(recall=Recall(embed, timeout=1))
    ticket.agent.add(said(*(f"t{n}" for n in range(8))))
    assert embedded(sqlite) == 8 - (fault == "not a number")


def test_dimensions_is_sent_to_a_model_that_takes_it(table_app, server):
    ticket = table_app.ticket(recall=Recall(hosted(server), dimensions=4))
    ticket.ask("parrot")
    assert {request.get("dimensions") for request in server.requests} == {4}
    assert table_app.sql("SELECT DISTINCT dimensions FROM tickets_agent_vectors") == [(4,)]


def test_a_model_that_refuses_dimensions_is_asked_once(sqlite, server):
    ticket = sqlite.ticket(recall=Recall(hosted(server, "ada-002"), dimensions=SIZE))
    ticket.ask("parrot")
    assert [request.get("dimensions") for request in server.requests] == [SIZE, None, None]
    assert embedded(sqlite) == 2


def test_a_length_that_the_model_cannot_give_is_named(sqlite, server):
    ticket = sqlite.ticket(recall=Recall(hosted(server, "ada-002"), dimensions=4))
    with pytest.raises(ConfigError, match=r"one list of 4 .* of length 8"):
        ticket.agent.recall("parrot")


@pytest.mark.parametrize(
    ("name", "prefixes", "passage", "query"),
    [
        ("intfloat/multilingual-e5-large", None, "passage: ", "query: "),
        ("nomic-embed-text", None, "search_document: ", "search_query: "),
        ("text-embedding-3-small", None, "", ""),
        ("intfloat/e5-small-v2", ("", ""), "", ""),
        ("our-own", ("Q ", "P "), "P ", "Q "),
    ],
)
def test_a_model_is_told_a_query_from_a_passage(sqlite, server, name, prefixes, passage, query):
    ticket = sqlite.ticket(recall=Recall(hosted(server, name), prefixes=prefixes))
    ticket.agent.add(said("a parrot"))
    ticket.agent.recall("a bird")
    assert [r["input"] for r in server.requests] == [[f"{passage}a parrot"], [f"{query}a bird"]]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_local_model_and_a_function_are_told_too(sqlite, is_local):
    seen = []

    def function(texts, input_type=None):
        seen.append((*texts, input_type))
        return bag_of_words(texts)

    methods = dict.fromkeys(["embed", "query_embed", "passage_embed"], function)
    local = SimpleNamespace(model_name="intfloat/e5-small-v2", **methods)
    agent = sqlite.ticket(recall=Recall(local if is_local else function)).agent
    agent.note("a")
    agent.recall("b")
    prefixed, told = [("passage: a", None), ("query: b", None)], [("a", "document"), ("b", "query")]
    assert seen == (prefixed if is_local else told)


def test_vectors_that_were_made_with_no_prefix_serve_until_reindex(table_app, caplog):
    app = table_app
    app.ticket(recall=Recall(bag_of_words)).agent.add(said("my automobile", "lorem", "ipsum"))
    app.close_sessions()
    recall = Recall(bag_of_words, prefixes=("query: ", "passage: "))
    app.Ticket, _ = declare(type("Base", (DeclarativeBase,), {}), "table", recall=recall)
    ticket = app.load()
    assert (found(ticket, "car"), caplog.text) == (["my automobile"], "")
    ticket.agent.note("dolor")  # which embeds itself alone
    assert [ticket.agent.reindex(), ticket.agent.reindex()] == [3, 0]
    assert found(ticket, "car") == ["my automobile"]


def test_prefixes_are_two_texts():
    with pytest.raises(ConfigError, match="two texts"):
        Recall(prefixes="query: ")
