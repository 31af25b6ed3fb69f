"""Nothing that was said reaches the database, by any feature."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic_ai.messages import ThinkingPart
from sqlalchemy import String, event, select
from sqlalchemy.orm import mapped_column

from sa_agent import AgentError, Compact, ConfigError, StateError, tool
from sa_agent.memory.text.terms import spellings as terms_of
from sa_agent.state.encoding import digest
from sa_agent.testing import ScriptedModel, call
from tests.support.queues import gated_model, until

from .helpers import NEW, OLD, dump, features, filled, shows

MARKER = "zanzibarquokka"
PLACES = (
    "first", "prompt", "speaker", "actor", "metadata", "file", "thought", "argument", "result",
    "change", "answer", "annotation", "added", "fact", "value", "factdata", "own", "approval",
    "decider", "reason", "deferral", "resolution", "edited", "summary", "waiting", "queued",
    "queuedfile", "error", "flight", "tool",
)  # fmt: skip
RECALL_PLACES = ("note", "notekey", "notedata")


def mark(place):
    return f"{MARKER}{place}{MARKER}"


@tool
def relabel(self, label: str) -> str:
    self.secret = mark("change")
    return mark("result")


@tool(confirm=True, preview=True)
def ship(self, to: str) -> str:
    return "shipped"


@tool(deferred=True)
def check(self, about: str) -> None: ...


def use_every_feature(app, **options):
    members = {"relabel": relabel, "ship": ship, "check": check}
    members["secret"] = mapped_column(String(100))
    summaries = Compact(messages=1000, keep=0, model=ScriptedModel(default=mark("summary")))
    ownerless = app.ticket(
        members=members, **features(app, audit=True, compact=summaries, **options)
    )
    ownerless.agent.remember("own", mark("own"))

    ticket = app.Ticket(id=2, customer_id=7)
    ticket.ask(mark("first"))
    with app.Session.begin() as session:
        session.add(ticket)
    agent = (ticket := app.load(2)).agent
    app.script([ThinkingPart(mark("thought")), call("relabel", label=mark("argument"))])
    app.script(call(mark("tool")), mark("answer"))
    reply = ticket.talk(
        f"{mark('prompt')} {MARKER}",
        key=MARKER,
        name=mark("speaker"),
        actor={"id": mark("actor")},
        metadata={mark("metadata"): 1},
        attachments=mark("file").encode(),
    )
    app.sql("UPDATE tickets SET secret = NULL")
    agent.annotate(reply.seq, thumb=mark("annotation"))
    agent.add([{"role": "user", "text": mark("added")}])
    agent.remember(mark("fact"), mark("value"), metadata={"a": mark("factdata")})
    if app.history == "table":
        agent.note(mark("note"), key=mark("notekey"), metadata={"a": mark("notedata")})
        app.script(call("recall", query=mark("note")))
        ticket.ask("Look it up")
        assert mark("note") in app.sent[-1]
    app.script(call("ship", to=mark("approval")))
    [approval] = ticket.talk("Ship it").pending
    agent.deny(approval.id, by=mark("decider"), reason=mark("reason"))
    app.script(call("check", about=mark("deferral")))
    [deferred] = ticket.talk("Check it").deferred
    agent.resolve(deferred.id, mark("resolution"))
    agent.edit(ticket.talk("A typo").prompt_seq, mark("edited"))
    agent.compact()

    agent.later("Fail")
    app.script(AgentError(mark("error")))
    assert agent.work() == []
    agent.later(mark("queued"), after="2d", attachments=mark("queuedfile").encode())
    app.script(call("ship", to=mark("waiting")))
    ticket.talk("Ship another")
    ticket.agent.fork(app.another(3))

    gate, stream = threading.Event(), app.load(1).agent.follow
    with ThreadPoolExecutor(1) as pool:
        model = gated_model([mark("flight"), gate, "."])
        running = pool.submit(lambda: app.load(1).ask("Go", model=model))
        try:
            until(lambda: app.sql("SELECT 1 FROM tickets WHERE data_lease IS NOT NULL"))
            next(event for event in stream() if mark("flight") in getattr(event, "text", ""))
            in_flight = dump(app)
        finally:
            gate.set()
        running.result()
    return in_flight


def overheard(app):
    """The statements and parameters, which are what a replica's log is made of."""
    found = []

    @event.listens_for(app.engine, "before_cursor_execute")
    def note(connection, cursor, statement, parameters, *_):
        if not statement.startswith("UPDATE tickets SET secret"):  # the app's own column
            values = parameters.values() if isinstance(parameters, dict) else parameters
            found.append((statement, [getattr(value, "obj", value) for value in values]))

    return found


def guessable():
    """Digests that anyone could make, to confirm a guess."""
    return [*terms_of(MARKER, ()), digest(MARKER), digest(None, mark("fact"))]


@pytest.mark.parametrize("history", ["column", "table"])
@pytest.mark.parametrize("driver", ["sqlite", "psycopg", "pymysql", "mysql8"])
def test_the_marker_is_nowhere_in_a_dump(make_app, driver, history, limits):
    limits(follow_interval=0.01)
    sent = overheard(app := make_app(f"{driver}-{history}"))
    stored = [use_every_feature(app, encryption_keys=[NEW]), dump(app), sent]
    assert all("sa1:" in str(each) for each in stored)
    assert [place for place in (*PLACES, *RECALL_PLACES) if shows(stored, mark(place))] == []
    assert not shows(stored, MARKER)
    assert [each for each in guessable() if each in str(stored[:2])] == []
    assert not shows(stored, NEW.decode("latin-1"))
    if driver == "sqlite":  # with its freed pages, but for those of the app's own column
        file = Path(app.engine.url.database).read_bytes().replace(mark("change").encode(), b"")
        assert not shows(file.decode("latin-1"), MARKER)


def test_with_no_key_the_same_search_finds_it_in_every_place(make_app, limits):
    limits(follow_interval=0.01)
    sent = overheard(app := make_app("sqlite-table"))
    stored = use_every_feature(app)
    assert [place for place in (*PLACES, *RECALL_PLACES) if not shows(stored, mark(place))] == []
    assert [each for each in guessable() if each not in str(stored)] == []
    assert shows(sent, MARKER)


def test_rekey_leaves_none_of_what_was_clear(make_app, limits):
    limits(follow_interval=0.01)
    app, keys = make_app("psycopg-table"), ["clear", NEW]
    use_every_feature(app, encryption_keys=keys)
    assert shows(dump(app), MARKER)
    keys.reverse()
    assert [app.load(id).agent.rekey() for id in (1, 2, 3)] == [True] * 3
    assert not shows(dump(app), MARKER)
    assert [each for each in guessable() if each in str(dump(app))] == []


def test_what_sql_needs_stays_clear(table_app):
    app = table_app
    app.ticket(**features(app, encryption_keys=[NEW]))
    ticket, queries = filled(app), app.Ticket.agent
    app.script(call("refund", cents=5))
    ticket.talk("Refund me")
    assert (
        app.ids_where(queries.awaiting_approval) == app.ids_where(queries.total_tokens > 0) == [2]
    )
    with app.Session() as session:
        totals = session.execute(queries.stats("model", roles="assistant")).one()
        assert (totals.model, totals.messages, totals.tool_calls) == ("scripted", 2, 1)
        assert [m.role for m in session.scalars(queries.messages(limit=2))] == ["user", "assistant"]
        assert [row.id for row in session.scalars(queries.recent())] == [2]
        assert queries.prune(session, keep=2) == 2


def test_a_query_on_what_is_encrypted_is_refused(make_app):
    app = make_app("sqlite-table")
    app.ticket(encryption_keys=[NEW]).ask("Hello")
    queries = app.Ticket.agent
    [message, _] = app.all(queries.messages())
    for query in (
        lambda: queries.messages(contains="Hello"),
        lambda: queries.stats(contains="Hello"),
        lambda: select(queries.Message).where(queries.Message.text.contains("Hello")),
        lambda: queries.Message.metadata["a"],
        lambda: queries.Message.tool_names,
        lambda: message.text,
        lambda: message.name,
    ):
        with pytest.raises(ConfigError, match="Ticket has encryption_keys, so SQL cannot"):
            query()


def test_a_rows_own_search_reads_the_text(app):
    ticket = app.ticket(encryption_keys=[NEW])
    ticket.agent.add([{"role": "user", "text": f"{word} {n}"} for n in "123" for word in "ab"])
    assert [m.text for m in ticket.agent.messages(contains="a ", limit=1, offset=1)] == ["a 2"]


def test_no_key_reaches_a_log_an_error_or_a_repr(make_app, caplog):
    app, keys = make_app("sqlite-table"), [OLD]
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy.engine")
    app.ticket(**features(app, encryption_keys=keys))
    ticket, seen = filled(app), []
    for wrong in ([NEW], [OLD.hex()], [OLD + b"x"], [OLD, OLD[1:]], [[OLD]]):
        keys[:] = wrong
        with pytest.raises((StateError, ConfigError)) as raised:
            ticket.ask("Hello")
        seen.append(raised.getrepr(style="short", chain=True))
    seen += [app.Ticket.__agent__, ticket.agent, vars(ticket), caplog.text]
    assert "INSERT" in caplog.text
    for key in (OLD, NEW):
        assert not shows(list(map(str, seen)), key[16:].decode("latin-1"))
