from pathlib import Path

import pytest

from tests.migrations.project import Database
from tests.support.apps import new_database


@pytest.mark.parametrize("driver", ["sqlite", "sqlite+aiosqlite"])
def test_it_leads_to_a_migrated_database(shell, driver):
    shell(f"sa-agent init app.models:Base --url {driver}:///100%.db")
    assert ("asyncio" in Path("migrations/env.py").read_text()) == ("aio" in driver)
    shell("alembic revision --autogenerate")
    shell("alembic upgrade head")
    shell("alembic check")
    assert Database("sqlite:///100%.db").tables() == {"customers", "tickets"}


@pytest.mark.parametrize("driver", ["sqlite", "sqlite+aiosqlite"])
def test_sqlite_can_alter_a_column(shell, driver):
    shell(f"sa-agent init app.models:Base --url {driver}:///app.db")
    shell.edit(shell.models, '"customers"', '"customers"\n    name: Mapped[str]')
    for _ in ("required", "optional"):
        shell("alembic revision --autogenerate")
        shell("alembic upgrade head")
        shell.models.write_text(shell.models.read_text().replace("[str]", "[str | None]"))
    assert Database("sqlite:///app.db").columns("customers")["name"]["nullable"]


def test_other_databases_get_no_batches(shell, postgres_url):
    with new_database(postgres_url) as url:
        shell(f"sa-agent init app.models:Base --url {url.render_as_string(hide_password=False)}")
        shell.edit(
            shell.models,
            '"customers"',
            '"customers"\n    n: Mapped[int] = mapped_column(index=True)',
        )
        shell("alembic revision --autogenerate")
    assert "op.create_index(op.f('ix_customers_n'), 'customers'" in shell.revisions()[0].read_text()


def test_a_url_from_the_environment_is_used_but_not_written_down(shell, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "sqlite+aiosqlite:///private.db")
    shell("sa-agent init --async --directory db/alembic")
    assert "private" not in Path("alembic.ini").read_text()
    assert "db/alembic/versions" in shell("sa-agent migration app.models:Ticket")
    shell("alembic upgrade head")
    assert Database("sqlite:///private.db").tables() == {"tickets"}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("alembic.ini", "[alembic]\nscript_location = db\n"),
        ("alembic.ini", "[other]\n"),
        ("pyproject.toml", '[tool.alembic]\nscript_location = "db"\n'),
        ("migrations/0001_django.py", "pass\n"),
    ],
)
def test_it_overwrites_nothing(shell, path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    before = set(Path().rglob("*"))
    assert "already" in shell.fails("sa-agent init")
    assert set(Path().rglob("*")) == before
    assert Path(path).read_text() == text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--url app.db", "--url is not a database URL"),
        ("--url postgres://me:secret@/app", "Try postgresql+psycopg://"),
        ("--async --url sqlite:///app.db", "needs an async driver"),
        ("app.models:Mapped", "has no metadata"),
        ("--colour", "unrecognized arguments"),
    ],
)
def test_a_mistake_writes_nothing(shell, arguments, said):
    line = shell.fails(f"sa-agent init {arguments}")
    assert said in line
    assert "secret" not in line
    assert [path.name for path in Path().iterdir()] == ["app"]
