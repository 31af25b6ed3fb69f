"""Moving messages between the data column and the history table."""

import json
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Engine, Integer, make_url
from sqlalchemy.orm import mapped_column

from sa_agent import LeaseLost, tool
from sa_agent.testing import ScriptedModel, call, use_model

from .project import AWKWARD, Database, Project, listening, model

HISTORY = "tickets_agent_messages"


@pytest.fixture
def in_column():
    return model(format="string")


@pytest.fixture
def in_table():
    return model(format="string", history="table")


def prepare(project, database, old, new, batch_size=2):
    """The database is at ``old``, and the revision to ``new`` is written but has not run."""
    project.migrate(database, old)
    path = Path(project.generate(database, new).path)
    path.write_text(path.read_text().replace("('tickets')", f"('tickets', {batch_size=})"))


def run_again(project, database):
    config = project.config(database.url)
    command.stamp(config, ScriptDirectory.from_config(config).get_revision("head").down_revision)
    project.upgrade(database)


def inline(database):
    rows = database.sql("SELECT id, data FROM tickets WHERE data IS NOT NULL")
    return {key: len(json.loads(data)["messages"]) for key, data in rows}


@pytest.mark.core
def test_a_whole_conversation_goes_there_and_back_unchanged(project, database):
    def version(**options):
        look = tool(lambda self, b, a: {"z": 1e-9, "a": AWKWARD})
        look.__name__ = "look"
        return model(columns={"look": look}, **options)

    in_column, in_table = version(), version(history="table")
    prepare(project, database, in_column, in_table)
    scripted = ScriptedModel(call("look", b=1, a=AWKWARD), "seen")
    with use_model(in_column, scripted), database.row(in_column) as ticket:
        ticket.ask(AWKWARD, key="once")
        ticket.agent.add([{"role": "user", "text": "tagged", "metadata": {"k": [1]}}])
        messages, saved = ticket.agent.messages(), ticket.agent.save()

    project.upgrade(database)
    assert database.sql(f"SELECT count(*) FROM {HISTORY}") == [(5,)]
    assert "seen" not in str(database.sql("SELECT data FROM tickets"))
    assert database.messages(in_table) == messages
    project.downgrade(database)
    with database.row(in_column) as ticket:
        assert json.loads(ticket.agent.save()) == json.loads(saved)


def test_superseded_messages_move_too(project, database, in_column, in_table):
    prepare(project, database, in_column, in_table)
    with use_model(in_column, ScriptedModel("Old", "New")), database.row(in_column) as ticket:
        ticket.ask("Hi")
        ticket.agent.regenerate()
        messages = ticket.agent.messages(superseded=True)
    for move, model_now in (project.upgrade, in_table), (project.downgrade, in_column):
        move(database)
        with database.row(model_now) as ticket:
            assert ticket.agent.messages(superseded=True) == messages
            assert [message.text for message in ticket.agent.messages()] == ["Hi", "New"]


def test_batches_reach_every_row_of_a_composite_key(project, database):
    def version(**options):
        return model(columns={"n": mapped_column(Integer, primary_key=True)}, **options)

    prepare(project, database, old := version(), version(history="table"))
    keys = [(name, n) for name in "ab" for n in (3, 1, 2)]
    for key in keys:
        database.say(old, str(key), key=key)
    project.upgrade(database)
    moved = database.sql(f"SELECT parent_id, parent_n, text FROM {HISTORY} ORDER BY 1, 2")
    assert moved == [(*key, str(key)) for key in sorted(keys)]


def upgrade_until_killed(project, database, statement, count):
    def kill(connection, cursor, sql, *_):
        nonlocal count
        count -= sql.startswith(statement)
        if count == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def upgrade():
        with listening("after_cursor_execute", kill, Engine):
            project.upgrade(database)

    process = multiprocessing.get_context("fork").Process(target=upgrade)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("towards", ["table", "column"])
def test_a_killed_move_keeps_its_batches_and_resumes(
    project, database, in_column, in_table, towards
):
    old, new = (in_column, in_table) if towards == "table" else (in_table, in_column)
    prepare(project, database, old, new)
    for key in "abcde":
        database.say(old, f"{key}1", f"{key}2", key=key)

    upgrade_until_killed(project, database, "UPDATE tickets", 4)
    done, waiting = (0, 2) if towards == "table" else (2, 0)
    assert inline(database) == {"a": done, "b": done, "c": waiting, "d": waiting, "e": waiting}
    upgrade_until_killed(project, database, "UPDATE alembic_version", 1)
    project.upgrade(database)

    project.check(database, new)
    assert inline(database) == dict.fromkeys("abcde", done)
    for key in "abcde":
        assert database.texts(new, key) == [f"{key}1", f"{key}2"]


def test_a_turn_in_progress_is_fenced_and_can_be_asked_again(
    project, database, in_column, in_table
):
    prepare(project, database, in_column, in_table)
    thinking, moved = Event(), Event()

    def slowly(request):
        thinking.set()
        moved.wait(30)
        return "too late"

    def turn():
        with use_model(in_column, ScriptedModel(slowly)), database.row(in_column) as ticket:
            ticket.ask("hello")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(turn)
        assert thinking.wait(30)
        try:
            project.upgrade(database)
        finally:
            moved.set()
        with pytest.raises(LeaseLost):
            running.result()
    with database.row(in_table) as ticket:
        ticket.ask("hello", wait=0)
    assert database.texts(in_table) == ["hello", "ok"]


def test_what_an_old_worker_writes_behind_the_move_is_not_dropped(
    project, database, in_column, in_table
):
    prepare(project, database, in_table, in_column)
    database.say(in_table, "first")
    pages = []

    def write_after_the_last_batch(connection, cursor, sql, *_):
        if "IS NOT NULL" in sql and "ORDER BY tickets.id" in sql:
            pages.append(sql)
            if len(pages) == 2:
                database.say(in_table, "late")

    with listening("before_cursor_execute", write_after_the_last_batch, Engine):
        project.upgrade(database)
    assert database.texts(in_column) == ["first", "late"]


def test_rows_left_by_a_deleted_parent_are_not_adopted(project, database, in_column, in_table):
    prepare(project, database, in_column, in_table)
    database.say(in_column, "mine")
    [(mine,)] = database.sql("SELECT data FROM tickets")
    project.upgrade(database)

    def leave_rows_behind():
        database.say(in_table, "a stranger's", "also a stranger's")
        database.sql("UPDATE tickets SET data = :mine", mine=mine)

    leave_rows_behind()
    run_again(project, database)
    assert database.sql(f"SELECT text FROM {HISTORY}") == [("mine",)]
    leave_rows_behind()
    project.downgrade(database)
    assert database.texts(in_column) == ["mine"]


@pytest.mark.parametrize("towards", ["table", "column"])
def test_messages_in_both_places_are_joined(project, make_database, in_column, in_table, towards):
    database = make_database("sqlite")
    prepare(project, database, in_column, in_table)
    database.say(in_column, "one", "two")
    document = json.loads(database.sql("SELECT data FROM tickets")[0][0])
    project.upgrade(database)
    database.sql(f"DELETE FROM {HISTORY} WHERE seq = 2")
    document |= {"in_table": 1, "messages": document["messages"][1:]}
    database.sql("UPDATE tickets SET data = :data", data=json.dumps(document))

    if towards == "table":
        run_again(project, database)
        assert database.sql(f"SELECT text FROM {HISTORY} ORDER BY seq") == [("one",), ("two",)]
    else:
        project.downgrade(database)
        assert database.texts(in_column) == ["one", "two"]


def test_a_damaged_document_is_named_and_left(project, database, in_column, in_table, caplog):
    prepare(project, database, in_column, in_table)
    database.say(in_column, "fine", key="b")
    database.sql("INSERT INTO tickets (id, data) VALUES ('a', '{\"sa_agent\": 1')")
    project.upgrade(database)
    assert "tickets row 'a' is damaged" in caplog.text
    assert database.sql("SELECT data, data_revision FROM tickets WHERE id = 'a'") == [
        ('{"sa_agent": 1', None)
    ]
    assert database.sql(f"SELECT text FROM {HISTORY}") == [("fine",)]


def test_the_table_stays_while_a_damaged_row_has_messages_in_it(
    project, database, in_column, in_table
):
    prepare(project, database, in_table, in_column)
    database.say(in_table, "stuck")
    database.say(in_table, "fine", key="b")
    [(whole,)] = database.sql("SELECT data FROM tickets WHERE id = 'a'")
    database.sql("UPDATE tickets SET data = :data WHERE id = 'a'", data=whole[:-1])
    with pytest.raises(CommandError, match=r"was kept.*tickets row 'a' is damaged"):
        project.upgrade(database)
    assert database.sql(f"SELECT text FROM {HISTORY}") == [("stuck",)]

    database.sql("UPDATE tickets SET data = :data WHERE id = 'a'", data=whole)
    project.upgrade(database)
    assert [database.texts(in_column, key) for key in "ab"] == [["stuck"], ["fine"]]


def test_the_way_back_refuses_to_run_offline(project, make_database, in_column, in_table):
    database = make_database("sqlite")
    prepare(project, database, in_table, in_column)
    with pytest.raises(CommandError, match="without --sql"):
        project.offline(database, "head")


@pytest.mark.parametrize(
    ("dialect", "driver"),
    [
        ("sqlite", "aiosqlite"),
        ("postgres", "asyncpg"),
        ("mariadb", "aiomysql"),
        ("mysql8", "aiomysql"),
    ],
)
def test_an_async_env(tmp_path, make_database, dialect, driver):
    project, database = Project(tmp_path, "async"), make_database(dialect)
    url = make_url(database.url).set(drivername=f"{database.dialect}+{driver}")
    url = url.difference_update_query(["ssl_disabled"])
    through_async = Database(url.render_as_string(hide_password=False))
    in_column, in_table = model(), model(history="table")
    prepare(project, through_async, in_column, in_table)
    for key in "abc":
        database.say(in_column, AWKWARD, key=key)
    project.upgrade(through_async)
    assert database.sql(f"SELECT count(*) FROM {HISTORY}") == [(3,)]
    project.downgrade(through_async)
    assert database.texts(in_column, "c") == [AWKWARD]


@pytest.mark.parametrize("dialect", ["postgres", "mariadb", "mysql8"])
def test_an_autocommit_env_still_moves_a_batch_whole(
    project, make_database, in_column, in_table, dialect
):
    database = make_database(dialect)
    prepare(project, database, in_column, in_table)
    database.say(in_column, "hello")
    env = project.folder / "env.py"
    env.write_text(env.read_text().replace("NullPool,", "NullPool, isolation_level='AUTOCOMMIT',"))
    upgrade_until_killed(project, database, "UPDATE tickets", 1)
    project.upgrade(database)
    assert database.texts(in_table) == ["hello"]


def test_a_transaction_that_env_py_opened_is_not_committed(
    project, make_database, in_column, in_table
):
    database = make_database("postgres")
    prepare(project, database, in_column, in_table)
    database.say(in_column, "hello")
    env = project.folder / "env.py"
    opened = "connectable.connect() as connection:\n        connection.begin()"
    env.write_text(env.read_text().replace("connectable.connect() as connection:", opened))
    project.upgrade(database)
    assert database.tables() == {"tickets"}
    assert inline(database) == {"a": 1}
