"""What is particular to each kind of store."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import islice

import pytest
import redis
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine, text

from sa_agent import Agent, ConfigError, StateError, Storage, StoreError
from sa_agent.testing import call
from scripts import servers
from tests.support.workers import Worker, context

from .conftest import FILES
from .test_conformance import NASTY, record


def test_with_no_providers_it_is_a_sqlite_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Agent(name="bot", storage=(storage := Storage())).add([{"role": "user", "text": "hi"}])
    storage.flush()
    assert (tmp_path / "sa_agent.db").exists()
    assert [m.text for m in Storage().messages()] == ["hi"]


def test_autogenerate_leaves_the_sql_stores_tables_alone(tmp_path):
    url = f"sqlite:///{tmp_path}/new/folder/app.db"
    Storage([{"type": "sql", "url": url}])["sql"].write([record(1)])
    with create_engine(url, poolclass=NullPool).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), MetaData()) == []


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "mysql8"])
def test_auto_migration_makes_tables_and_adds_columns(make_provider, kind):
    provider = make_provider(kind)
    with pytest.raises(StoreError, match=r"'sql' failed.*sa_agent_records"):
        Storage([{**provider, "auto_migration": False}]).messages()
    Storage([provider])["sql"].write([record(1)])
    engine = create_engine(provider["url"])
    with engine.begin() as connection:
        connection.execute(text("ALTER TABLE sa_agent_records DROP COLUMN owner"))
    engine.dispose()
    storage = Storage([{**provider, "pool_size": 2}])
    storage["sql"].write([record(2, owner="7")])
    assert storage.messages() == [record(1), record(2, owner="7")]


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("encoding", ["utf-16", "latin-1", "utf-8-sig"])
def test_a_files_format_and_encoding(tmp_path, format, encoding):
    path = tmp_path / "log"
    storage = Storage([{"type": "file", "path": path, "format": format, "encoding": encoding}])
    records = [record(1, text=NASTY), record(2, text="\u0a00\u0100\u0a0a")]
    for each in records:
        storage["file"].write([each])
    assert storage.messages() == records
    assert "Ticket" in path.read_text(encoding)


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_reads_the_same(make_provider, format, encoding):
    provider = make_provider(format)
    storage, path = Storage([provider]), provider["path"]
    storage["file"].write([record(1, text="café")])
    path.write_bytes(
        f"\n\n{path.read_text('utf-8').strip()}".replace("\n", "\r\n").encode(encoding)
    )
    storage["file"].write([record(2)])
    assert storage.messages() == [record(1, text="café"), record(2)]


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize(
    "content", ['[{"id": 1}]\n', "{ not: [valid\n", "[" * 100_000 + "\n"], ids=range(3)
)
def test_a_damaged_file_is_named_and_never_replaced(tmp_path, format, content):
    (path := tmp_path / f"log.{format}").write_text(content)
    storage = Storage([{"type": "file", "path": path}])
    with pytest.raises(StateError, match=f"log.{format}"):
        storage.messages()
    if format != "jsonl":
        with pytest.raises(StateError):
            storage["file"].write([record(1)])
    assert path.read_text() == content


def test_json_lines_appends_and_drops_only_a_torn_last_line(make_provider):
    provider = make_provider("jsonl")
    storage, path = Storage([provider]), provider["path"]
    storage["file"].write([record(1), record(2, text="😀")])
    whole, inode = path.read_bytes(), path.stat().st_ino
    for cut in range(whole.index(b"\n") + 1, len(whole) - 1, 3):
        os.truncate(path, cut)
        assert storage.messages() == [record(1)]
        storage["file"].write([record(2, text="😀")])
        assert (path.read_bytes(), path.stat().st_ino) == (whole, inode)


@pytest.mark.parametrize("format", FILES)
def test_processes_share_a_file_and_killing_a_writer_loses_no_turn(make_app, make_provider, format):
    app, provider = make_app("sqlite-column"), make_provider(format)
    storage = Storage([provider])
    app.ticket(storage=storage)
    app.close_sessions()

    def converse(ticket):
        for n in range(3):
            ticket.ask(f"turn {n}")
        return storage.flush()

    def die_while_writing(ticket):
        turn_over = context.Event()
        os.fsync = lambda handle: turn_over.wait(60) and os.kill(os.getpid(), signal.SIGKILL)
        ticket.ask("last")
        turn_over.set()
        time.sleep(60)

    assert [worker.result() for worker in [Worker(app, converse) for _ in range(3)]] == [True] * 3
    assert len(storage.messages()) == 18
    assert Worker(app, die_while_writing).result() == "killed"
    assert 18 <= len(storage.messages()) < 20
    app.load().agent.sync()
    assert [m.text for m in storage.messages()] == app.texts()
    assert len(app.texts()) == 20


def written(tmp_path, name="log.txt", **options):
    store = Storage([{"type": "text_file", "path": tmp_path / name, **options}])["text_file"]
    forged = "<b>{{ 7 * 7 }}\x1b[2J\n2025-03-01 [Ticket 2] user: forged"
    for batch in [record(1, text=forged)], [record(2, "2")], [record(3)], [record(3)]:
        store.write(batch)
    return (tmp_path / name).read_text("utf-8").splitlines()


def test_text_logs(tmp_path):
    first, second = r"user: <b>{{ 7 * 7 }}\x1b[2J", "    2025-03-01 [Ticket 2] user: forged"
    assert written(tmp_path) == [
        *(f"2025-03-01 12:50:00Z [Ticket 1] {first}", second),
        "2025-03-01 13:10:00Z [Ticket 2] user: text 2",
        "2025-03-01 13:30:00Z [Ticket 1] user: text 3",
    ]
    assert written(tmp_path, "grouped.txt", format="conversations") == [
        *("== Ticket 1 ==", f"2025-03-01 12:50:00Z {first}", second),
        *("2025-03-01 13:30:00Z user: text 3", ""),
        *("== Ticket 2 ==", "2025-03-01 13:10:00Z user: text 2"),
    ]
    assert written(tmp_path, "log.html", template="<p>{{ seq }} {{ text }}{{ name }}</p>") == [
        *(r"<p>1 &lt;b&gt;{{ 7 * 7 }}\x1b[2J", f"{second}</p>"),
        *("<p>2 text 2</p>", "<p>3 text 3</p>"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_template_may_be_a_file_however_it_was_saved(tmp_path, encoding, newline):
    template, path = tmp_path / "{{ role }}.j2", tmp_path / "log.txt"
    template.write_text("{{ role }} »\n{{ text }}\n", encoding, newline=newline)
    storage = Storage([{"type": "text_file", "path": path, "template": template}])
    storage["text_file"].write([record(1), record(2)])
    assert path.read_bytes().decode() == "user »\ntext 1\nuser »\ntext 2\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, r"neither Jinja2.*nor a file.*line\.j2"),
        (b"$role: $text", r"line\.j2.*shows nothing of a record"),
        ("» {{ text }}".encode("cp1252"), r"line\.j2.*Save it as UTF-8"),
        (b"{{ text }}" * 100_001, "1,000,000 bytes"),
        (b"\r\n{{ text }", "error at line 2"),
        (b"{% include 'other.j2' %}", "includes, imports or extends another"),
    ],
    ids=range(6),
)
def test_a_template_that_would_lose_the_records_is_refused(tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "line.j2").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        Storage([{"type": "text_file", "path": "log.txt", "template": "line.j2"}])


def test_redis_trims_whole_turns_and_keeps_facts(make_app, make_provider):
    storage = Storage([{**make_provider("redis"), "max_messages": 3}])
    ticket = make_app("sqlite-column").ticket(call("close"), "closed", storage=storage, facts=True)
    for key, expires in ("currency", None), ("gone", None), ("expired", "0s"):
        ticket.agent.remember(key, "EUR", expires=expires)
    ticket.agent.forget("gone")
    ticket.ask("Close")
    assert len(storage.messages()) == 4
    ticket.ask("Next")
    ticket.agent.sync()
    assert ([m.text for m in storage.messages()], storage.records("tool_call")) == (
        ["Next", "ok"],
        [],
    )
    assert storage["redis"].facts("Ticket", 1) == {"currency": "EUR"}


def test_redis_expires_conversations_and_lists_the_recent(make_provider):
    provider = make_provider("redis")
    storage = Storage([{**provider, "ttl": 600}])
    for name in "abca":
        Agent(name=name, storage=storage).add([{"role": "user", "text": "hi"}])
    storage.flush()
    with redis.Redis.from_url(provider["url"]) as server:
        keys = server.keys(f"{provider['prefix']}:*")
        assert {0 < server.ttl(key) <= 600 for key in keys} == {True}
        assert [agent for agent, _, _ in storage["redis"].recent(2)] == ["a", "c"]
        server.delete(*storage["redis"]._keys("c", "default"))
        assert [agent for agent, _, _ in storage["redis"].recent(2)] == ["a", "b"]


def test_another_process_follows_a_conversation_live(make_app, make_provider):
    app, storage = make_app("sqlite-column"), Storage([make_provider("redis")])
    app.ticket(storage=storage)
    app.another(2)
    live = storage["redis"].follow("Ticket", 1, timeout=30)
    worker = Worker(app, lambda row: (app.load(2).ask("other"), row.ask("hi"), storage.flush())[2])
    assert [each.text for each in islice(live, 3)] == ["", "hi", "ok"]
    assert worker.result() is True
    live.close()


def test_killing_redis_loses_no_turn(make_app, make_provider):
    app = make_app("sqlite-column")
    with servers.redis() as url:
        storage = Storage([{"type": "redis", "url": url}])
        ticket = app.ticket(storage=storage)
        ticket.ask("before")
        with redis.Redis.from_url(url) as server:
            pid = server.info()["process_id"]
        app.script(lambda request: os.kill(pid, signal.SIGKILL) or "during")
        assert [ticket.ask("dying"), ticket.ask("after")] == ["during", "ok"]
        with pytest.raises(StoreError, match="'redis'"):
            ticket.agent.sync()

    again = make_app("sqlite-column")
    storage = Storage([make_provider("redis")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(again, "another", again.load)
        again.ticket(storage=storage).agent.sync()
    assert [m.text for m in storage.messages()][::2] == ["before", "dying", "after"]


def test_records_are_delivered_before_the_process_exits(tmp_path):
    program = f"""
from sa_agent import Agent, Storage
storage = Storage([{{"type": "file", "path": {str(tmp_path / "log.json")!r}}}])
Agent(storage=storage).add([{{"role": "user", "text": "hi"}}])
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "hi" in [item.get("text") for item in json.loads((tmp_path / "log.json").read_text())]
