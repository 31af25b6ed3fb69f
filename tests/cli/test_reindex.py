import sys
from pathlib import Path

import pytest
from sqlalchemy import make_url

from tests.migrations.project import Database
from tests.support.apps import new_database

ERASE_LINE, SHOW_CURSOR = "\x1b[2K", "\x1b[?25h"
REINDEX = "sa-agent reindex app.models:Ticket"
WRITE = "sa-agent migration app.models:Ticket"
RECALL = 'history="table", recall=Recall(embed, dimensions=2)'
EMBEDDER = """\
from pathlib import Path
from sa_agent import Recall, acts_as_agent

def embed(texts):
    if Path("down").exists() and Path("down").read_text() in texts:
        raise ConnectionError("no route")
    return [[float("dog" in text or "puppy" in text), 0.1] for text in texts]
"""


def ticket_class(shell):
    namespace = {"__name__": __name__}
    exec(shell.models.read_text(), namespace)
    return namespace["Ticket"]


def turn_recall_on(shell, url):
    """Three rows were talked to before the model had recall, and a fourth never."""
    shell(f"sa-agent init --url '{url}'")
    shell.edit(shell.models, "from sa_agent import acts_as_agent", EMBEDDER)
    shell.edit(shell.models, "agent()", "agent(wait=0)")
    assert "reindex" not in shell(WRITE)
    shell("alembic upgrade head")
    database, cls = Database(url), ticket_class(shell)
    for key in (1, 2, 3):
        database.say(cls, f"dog {key}", "weather", key=key)
    database.sql("INSERT INTO tickets (id) VALUES (4)")
    shell.edit(shell.models, "wait=0", f"wait=0, {RECALL}")
    assert f"Then: {REINDEX}" in shell(WRITE)
    assert "alembic upgrade head" in shell.fails(REINDEX)
    shell("alembic upgrade head")
    return database


@pytest.fixture
def database(shell):
    database = turn_recall_on(shell, "sqlite:///app.db")
    yield database
    database.engine.dispose()


@pytest.fixture(params=["aiosqlite", "asyncpg", "aiomysql"])
def urls(request):
    """One database, by a sync driver and by an async one."""
    if request.param == "aiosqlite":
        yield "sqlite:///app.db", "sqlite+aiosqlite:///app.db"
        return
    server = "postgres" if request.param == "asyncpg" else "mariadb"
    with new_database(request.getfixturevalue(f"{server}_url")) as url:
        other = make_url(url).set(drivername=f"{url.get_backend_name()}+{request.param}")
        yield tuple(each.render_as_string(hide_password=False) for each in (url, other))


@pytest.mark.core
def test_older_messages_are_recalled_afterwards(shell, urls, limits):
    limits(rows_in_a_batch=2)
    database = turn_recall_on(shell, urls[0])
    assert shell.run(f"{REINDEX} --url '{urls[1]}'") == (0, "Indexed 6 texts in 3 rows.\n", "")
    with database.row(ticket_class(shell), 3) as ticket:
        assert [hit.text for hit in ticket.agent.recall("puppy", 1)] == ["dog 3"]
    assert shell(REINDEX) == "Indexed 0 texts in 3 rows.\n"
    assert shell(f"{REINDEX} --everything") == "Indexed 6 texts in 3 rows.\n"

    shell.edit(shell.models, RECALL, "")
    assert "reindex" not in shell(WRITE)
    shell("alembic upgrade head")
    assert database.tables() == {"tickets"}
    database.engine.dispose()


def test_busy_and_damaged_rows_are_named_and_skipped(shell, database):
    database.sql("UPDATE tickets SET data_lease = '2999-01-01 00:00:00.000000' WHERE id = 1")
    database.sql("UPDATE tickets SET data = '{\"sa_agent\": 1' WHERE id = 2")
    status, out, err = shell.run(REINDEX)
    assert (status, out) == (1, "Indexed 2 texts in 1 row. Skipped 2.\n")
    busy, damaged = err.splitlines()
    assert "Ticket 1 is busy" in busy
    assert "Ticket 2 is damaged" in damaged


@pytest.mark.parametrize("driver", ["sqlite", "sqlite+aiosqlite"])
def test_it_goes_on_from_where_the_embedder_failed(shell, database, monkeypatch, driver):
    monkeypatch.setenv("DATABASE_URL", f"{driver}:///app.db")
    Path("alembic.ini").unlink()
    Path("down").write_text("dog 2")
    assert "embedder failed at Ticket 2: ConnectionError: no route" in shell.fails(REINDEX)
    Path("down").unlink()
    assert shell(REINDEX) == "Indexed 4 texts in 3 rows.\n"


def test_a_terminal_gets_a_progress_bar(shell, database, terminal):
    terminal(sys.stderr)
    _, _, err = shell.run(REINDEX)
    assert f"\r{ERASE_LINE}{'━' * 30} 3/3 rows" in err
    assert err.endswith(ERASE_LINE)
    assert err.index(SHOW_CURSOR) < err.index("3/3")


def test_mistakes(shell):
    assert "Neither --url, DATABASE_URL nor alembic.ini" in shell.fails(REINDEX)
    assert "Ticket has no recall" in shell.fails(f"{REINDEX} --url sqlite://")
    shell.edit(shell.models, "from sa_agent import acts_as_agent", EMBEDDER)
    shell.edit(shell.models, "agent()", f"agent({RECALL})")
    assert "no database file no/folder.db" in shell.fails(f"{REINDEX} --url sqlite:///no/folder.db")


def test_check_says_that_it_is_needed_until_it_is_done(shell, database):
    check = "sa-agent check app.models:Ticket"
    assert "Recall misses messages of 3 rows: run `sa-agent reindex`." in shell(check)
    assert '"unindexed": 3' in shell(f"{check} --json")
    shell(REINDEX)
    shell("sa-agent redact app.models:Ticket 1 1 --yes")
    assert shell(check) == "Checked 3 rows: no problems.\n"
