"""With a window, a turn leaves the rest of a large column in the database."""

import json
import random
import sys
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import Integer
from sqlalchemy.orm import Session, mapped_column, object_session

from sa_agent import Agent, AgentError, Compact, InputError, StateError, Window
from sa_agent.orm.binding import binding_of
from sa_agent.orm.repository import RowRepository
from sa_agent.testing import ScriptedModel, call
from tests.support.apps import ASYNC, PG8000, SYNC

KINDS = [kind for kind in SYNC + ASYNC if kind.endswith("column")]
OLD_KEY, NEW_KEY = bytes(range(32)), bytes(32)
AWKWARD = ['"]}', "]", "}", "a\x00b", "\\", "😀 é", "%s :most {0} ?", '{"seq": 1}', "'; --"]
PDF = b"%PDF" + random.Random(0).randbytes(2_000_000)


@pytest.fixture(params=[*KINDS, PG8000])
def app(request, make_app):
    return make_app(request.param)


def chatter(turns, size=1000):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "text": f"m{n}".ljust(size, ".")} for n in range(2 * turns)]


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.core
@pytest.mark.parametrize(
    "options",
    [
        {"window": 4},
        {"window": Window(tokens=1000), "encryption_keys": [NEW_KEY]},
        {"compact": Compact(messages=8, keep=2)},
    ],
    ids=["messages", "tokens", "compact"],
)
def test_what_is_not_sent_never_reaches_python(app, options):
    ticket = app.ticket(**options)
    ticket.ask("Read this", attachments=PDF)
    ticket.agent.add(chatter(10))
    ticket.ask("Warm up", key="first")
    app.script(call("close"), "done")
    assert peak_bytes(lambda: ticket.ask("Close it", key="second")) < len(PDF) // 2
    assert app.texts()[-4:] == ["Close it", "", "closed", "done"]
    assert app.load().agent.messages(files=True)[0].attachments[0].data == PDF


def _step(chance, number, seq):
    text = f"{chance.choice(AWKWARD)} {number} {chance.choice(AWKWARD)}"
    key, at = str(chance.randrange(6)), chance.randint(1, seq + 1)
    return chance.choice(
        [
            *[lambda row: row.ask(text, metadata={"ratio": number / 7})] * 5,
            *[lambda row: row.ask(f"keyed {key}", key=key)] * 3,
            lambda row: row.agent.add([{"role": "user", "text": text}]),
            lambda row: row.agent.regenerate().text,
            lambda row: row.agent.edit(at, text).text,
            lambda row: row.agent.annotate(at, thumb=text),
            lambda row: row.agent.redact(at),
            lambda row: row.agent.rewind(max(seq - 3, 0)),
            lambda row: row.agent.prune(keep=15),
            lambda row: row.agent.compact(keep=2) and None,
            lambda row: row.agent.remember(key, text),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_behaves_as_a_conversation_that_is_read_whole(app, limits, seed):
    limits(large_document=0)
    chance, model = random.Random(seed), ScriptedModel(default="ok")
    options = {"window": [3, Window(tokens=60), Window(messages=6, step=3)][seed], "facts": True}
    keys = {"encryption_keys": [NEW_KEY]} if seed == 1 else {}
    app.ticket(**options, **keys)
    whole = Agent(model=model, **options)

    def seen(row, step):
        outcome = "refused"
        with suppress(AgentError):
            outcome = step(row)
        messages = row.agent.messages(superseded=True)
        return outcome, [(m.seq, m.text, m.superseded, str(sorted(m.metadata))) for m in messages]

    for number in range(40):
        last = whole.agent.messages(limit=1)
        step = _step(chance, number, last[0].seq if last else 0)
        with app.fresh() as ticket:
            assert seen(ticket, step) == seen(whole, step)
    assert [r.texts for r in app.model.requests] == [r.texts for r in model.requests]
    assert app.load().agent.facts() == whole.agent.facts()


def test_a_key_from_long_ago_gives_its_reply(app):
    ticket = app.ticket("the first", window=2)
    ticket.ask("Hello", key="k")
    ticket.agent.add(chatter(20))
    assert (ticket.ask("Hello", key="k"), len(app.model.requests)) == ("the first", 1)


def test_an_approval_continues_a_turn_longer_than_the_window(app):
    ticket = app.ticket(*[call("pay", cents=1)] * 3, call("refund", cents=5), "done", window=2)
    ticket.agent.add(chatter(20))
    [approval] = ticket.talk("Go").pending
    assert app.load().agent.approve(approval.id).text == "done"
    assert [text[:3] for text in app.sent[:3]] == ["m38", "m39", "Go"]
    assert (app.paid(), len(app.texts())) == ([1, 1, 1, 5], 50)


def test_a_joined_turn_is_undone_whole_and_the_attribute_follows(app):
    ticket = app.ticket(window=2)
    ticket.agent.add(chatter(20))
    before = app.stored()
    ticket.ask("Hello", commit=False)
    assert [message["text"] for message in ticket.data["messages"][-2:]] == ["Hello", "ok"]
    object_session(ticket).rollback()
    assert app.stored() == before


def test_a_turn_brings_all_of_it_under_the_first_key(app):
    keys = ["clear"]
    ticket = app.ticket(window=2, encryption_keys=lambda row: list(keys))
    ticket.agent.add(chatter(20))
    for keys[:] in ([OLD_KEY], [NEW_KEY, OLD_KEY], ["clear", NEW_KEY]):
        ticket.ask("Hello")
        del keys[1:]
        assert app.texts()[0].startswith("m0.")
        assert ("m0." in app.stored()[0][0]) == (keys == ["clear"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: {**stored, "messages": stored["messages"][0], "x": stored["messages"]},
        lambda stored: {**stored, "messages": [*stored["messages"], "text"]},
        lambda stored: {**stored, "messages": stored["messages"][::-1]},
        lambda stored: {**stored, "sa_agent": 99},
        lambda stored: {"messages": stored["messages"], "mine": 1},
        lambda stored: stored["messages"],
        lambda stored: "x" * 40_000,
    ],
    ids=["no list", "no message", "out of order", "newer", "the app's", "a list", "a string"],
)
@pytest.mark.one_kind
def test_damage_is_refused_untouched(app, damage):
    app.ticket(window=2).agent.add(chatter(20))
    app.sql(
        "UPDATE tickets SET data = :data", data=json.dumps(damage(json.loads(app.stored()[0][0])))
    )
    before = app.stored()
    with pytest.raises(StateError, match="Ticket 1"):
        app.load().ask("Hello")
    assert app.stored() == before


@pytest.mark.parametrize("format", ["json", "string"])
def test_the_other_formats(app, format):
    ticket = app.ticket(window=2, format=format)
    ticket.agent.add(chatter(20))
    ticket.ask("Hello")
    assert (len(app.sent), len(app.texts())) == (3, 42)


def test_the_limit_on_size_holds(app, limits):
    ticket = app.ticket(window=2)
    ticket.agent.add(chatter(20))
    limits(document_size=60_000)
    with pytest.raises(InputError, match="would pass the limit"):
        ticket.ask("x" * 20_000)
    assert len(app.texts()) == 40


@pytest.mark.parametrize(("chosen", "used"), [("default", "lz4"), ("pglz", "pglz")])
def test_postgresql_compresses_it_quickly_unless_the_column_says_otherwise(make_app, chosen, used):
    app = make_app("psycopg-column", pool_size=1)
    ticket = app.ticket(window=2)
    object_session(ticket).commit()
    app.sql(f"ALTER TABLE tickets ALTER data SET COMPRESSION {chosen}")
    ticket.agent.add(chatter(20))
    ticket.ask("Hello")
    found = "SELECT pg_column_compression(data), current_setting('default_toast_compression')"
    assert app.sql(f"{found} FROM tickets") == [(used, "pglz")]


@pytest.mark.parametrize("kind", ["pymysql-column", "mysql8-column"])
def test_a_snapshot_older_than_the_claim_gives_no_stale_tail(make_app, kind):
    app = make_app(kind)
    app.ticket(window=2).agent.add(chatter(20))
    mode = {"join_transaction_mode": "create_savepoint"}
    with app.engine.begin() as connection, Session(connection, **mode) as session:
        ticket = session.get(app.Ticket, 1)
        app.load().ask("rival")
        ticket.ask("mine")
    assert app.texts()[40:] == ["rival", "ok", "mine", "ok"]


def test_steps_that_add_up_to_mariadbs_packet_are_refused_and_lose_nothing(make_app):
    app = make_app("pymysql-column", connect_args={"sql_mode": "NO_ENGINE_SUBSTITUTION"})
    [(limit,)] = app.sql("SELECT @@max_allowed_packet")

    def page() -> str:
        return "漢" * (limit // 24)

    ticket = app.ticket(*[call("page")] * 9, window=2, tools=[page])
    ticket.agent.add(chatter(20))
    with pytest.raises(InputError, match="max_allowed_packet"):
        ticket.ask("Read")
    assert app.texts()[0].startswith("m0.")


def test_the_apps_columns_may_have_any_name_and_the_window_any_size(app):
    names = ["new_messages", "new_data", "key", "value", "size", "most"]
    members = {name: mapped_column(Integer, default=7) for name in names}
    ticket = app.ticket(members=members, window=sys.maxsize)
    ticket.agent.add(chatter(20))
    ticket.ask("Hello")
    assert (len(app.sent), {getattr(app.load(), name) for name in names}) == (41, {7})


def test_clear_messages_from_a_history_table_are_sealed_for_good(one_app):
    app = one_app
    ticket = app.ticket(window=2, encryption_keys=[NEW_KEY])
    ticket.agent.add(chatter(20))
    stored = json.loads(app.stored()[0][0])
    first = {name: stored["messages"][0][name] for name in ("seq", "turn", "role", "created_at")}

    def put_in_a_clear_one():
        edit = "json_set(data, '$.messages[0]', json(:message))"
        message = json.dumps({**first, "text": "in the clear"})
        app.sql(f"UPDATE tickets SET data = {edit}", message=message)

    def as_after_the_move():
        """Encryption began at the second message, which no public call can arrange here."""
        with app.fresh() as row:
            repository = RowRepository(binding_of(app.Ticket), row, object_session(row), "auto")
            document = repository.load(lambda read: read)
            repository.codec.sealing = replace(repository.codec.sealing, since=2)
            data = repository.codec.stored(document)
        app.sql("UPDATE tickets SET data = :data", data=json.dumps(data))
        put_in_a_clear_one()

    as_after_the_move()
    app.load().ask("Hello")
    assert "in the clear" not in app.stored()[0][0]
    as_after_the_move()
    assert app.load().agent.rekey()
    put_in_a_clear_one()
    with pytest.raises(StateError):
        app.texts()


@pytest.mark.parametrize(
    "stored", ["", '{"messages": [], "schema_version": 1, "model": "\\u0000"}']
)
def test_a_column_that_is_not_jsonb_yet_is_not_parsed_by_postgresql(make_app, stored):
    app = make_app("psycopg-column")
    object_session(app.ticket(window=2)).close()
    app.sql("ALTER TABLE tickets ALTER data TYPE TEXT")
    app.sql("UPDATE tickets SET data = :data", data=stored)
    assert app.load().ask("Hello") == "ok"


def test_a_server_that_has_revoked_set_config_saves_without_it(make_app):
    app = make_app("psycopg-column")
    ticket, function = app.ticket(), "FUNCTION set_config(text, text, boolean)"
    app.sql(f"REVOKE EXECUTE ON {function} FROM PUBLIC")
    try:
        ticket.agent.add(chatter(20))
    finally:
        app.sql(f"GRANT EXECUTE ON {function} TO PUBLIC")
    assert app.sql("SELECT pg_column_compression(data) FROM tickets") == [("pglz",)]
