"""The commands in a project of Flask, Flask-SQLAlchemy and Flask-Migrate."""

import io
import json
import os
import re
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from flask.cli import FlaskGroup
from sqlalchemy import Engine

from scripts import ROOT
from tests.migrations.project import Database, listening

# Flask-Migrate's own env.py calls it.
pytestmark = pytest.mark.filterwarnings("ignore:'get_engine' is deprecated")

MODEL = "app.models:Ticket"
WRITE = f"sa-agent migration {MODEL}"

FACTORY = """\
import os

from flask import Flask
from flask_migrate import Migrate
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy()
print("loading the app")

def create_app(currency="EUR"):
    from . import models

    web = Flask(__name__, instance_path=os.path.abspath("instance"))
    web.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("DATABASE_URL", "sqlite:///app.db")
    web.config["SQLALCHEMY_BINDS"] = {"desk": "sqlite:///desk.db"}
    web.config["CURRENCY"] = currency
    db.init_app(web)
    Migrate(web, db)
    return web
"""

MODELS = '''\
from flask import current_app
from sqlalchemy.orm import Mapped, mapped_column

from sa_agent import acts_as_agent, tool
from sa_agent.testing import ScriptedModel, call

from . import db

def currency() -> str:
    """The shop's currency."""
    return current_app.config["CURRENCY"]

def respond(request):
    return f"Said: {request.results[0]}" if request.results else call(request.prompt)

class Refund(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    currency: Mapped[str]

@acts_as_agent(model=ScriptedModel(default=respond), tools=[currency], history="table")
class Ticket(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)

    @tool(confirm=True)
    def refund(self) -> str:
        """Refund the customer."""
        db.session.add(Refund(currency=currency()))
        return "paid"
'''


@pytest.fixture(autouse=True)
def own_environment():
    """Flask sets variables, and an app's engines outlive its command."""
    engines = set()
    with (
        patch.dict(os.environ),
        listening("engine_connect", lambda c: engines.add(c.engine), Engine),
    ):
        os.environ.pop("FLASK_APP", None)
        yield
    for engine in engines:
        engine.dispose()


@pytest.fixture
def flask(shell, capsys):
    """Runs a line that starts with ``flask``, in a project that has the app and no more."""
    Path("app/__init__.py").write_text(FACTORY)
    shell.models.write_text(MODELS)

    def run(line):
        program, *arguments = shlex.split(line)
        assert program == "flask"
        try:
            assert not FlaskGroup().main(arguments, standalone_mode=False)
        finally:
            for name in ("app", "app.models", "wsgi"):
                sys.modules.pop(name, None)
        capsys.readouterr()

    return run


@pytest.fixture
def database(flask):
    """Migrated by Flask-Migrate, with ticket 1."""
    for command in ("init", "migrate", "upgrade"):
        flask(f"flask db {command}")
    database = Database("sqlite:///instance/app.db")
    database.sql("INSERT INTO ticket (id) VALUES (1)")
    return database


@pytest.fixture
def chat(shell, monkeypatch):
    def say(typed, options=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        return shell(f"sa-agent chat {MODEL} 1 {options}")

    return say


def error(shell, line):
    status, _, err = shell.run(line)
    assert status != 0
    [said] = err.replace("loading the app\n", "").splitlines()
    return said


@pytest.mark.core
@pytest.mark.parametrize(
    ("option", "upgrade"),
    [
        ("", "flask db upgrade"),
        ("-c migrations/alembic.ini", "flask db upgrade"),
        ("--app app:create_app", "flask --app app:create_app db upgrade"),
    ],
)
def test_migration_writes_a_revision_that_flask_migrate_runs(shell, flask, option, upgrade):
    flask("flask db init")
    assert shell(f"{WRITE} {option}").endswith(f"Next: {upgrade}\n")
    assert f"Run `{upgrade}` first" in error(shell, f"{WRITE} {option}")
    flask(upgrade)
    assert Database("sqlite:///instance/app.db").tables() == {"ticket", "ticket_agent_messages"}
    assert "Nothing to do" in error(shell, f"{WRITE} {option}")
    flask("flask db migrate")
    flask(upgrade)
    flask("flask db check")


def test_the_apps_own_folder_and_command_name(shell, flask):
    shell.edit("app/__init__.py", "(web, db)", "(web, db, directory='schema', command='sql')")
    assert "Run `flask --app app sql init` first" in error(shell, f"{WRITE} --app app")
    flask("flask --app app sql init")
    out = shell(f"{WRITE} --app app")
    assert out.startswith("Wrote schema/versions/")
    assert out.endswith("Next: flask --app app sql upgrade\n")


def test_advice_names_flask_migrates_commands(shell, flask, database):
    assert "then `flask db upgrade`" in shell.fails("sa-agent init")
    database.sql("DROP TABLE ticket_agent_messages")
    for line in ("check", "list", "list --url sqlite:///instance/app.db"):
        command, _, options = line.partition(" ")
        status, out, err = shell.run(f"sa-agent {command} {MODEL} {options}")
        assert status == 1
        assert "(or `flask db migrate`), then `flask db upgrade`" in out + err


def test_tools_run_in_the_apps_context_and_on_its_session(shell, database, chat):
    assert "Said: EUR" in chat("currency\n")
    chat("refund\n\n")
    [waiting] = json.loads(shell(f"sa-agent pending {MODEL} --json"))
    out = shell(f"""sa-agent approve {MODEL} 1 {waiting["id"]} --app 'app:create_app("CHF")'""")
    assert "Said: paid" in out
    assert database.sql("SELECT currency FROM refund") == [("CHF",)]
    url = f"sqlite:///{Path('instance/app.db').absolute()}"
    assert "Add --app" in shell.run(f"sa-agent deny {MODEL} 1 gone --url {url}")[2]


@pytest.mark.parametrize("how", ["variable", ".flaskenv"])
def test_the_app_is_found_as_flask_finds_it(database, chat, how):
    if how == "variable":
        os.environ["FLASK_APP"] = "app:create_app('CHF')"
    else:
        Path(".flaskenv").write_text("FLASK_APP=app:create_app('CHF')\n")
    Path("migrations").rename("elsewhere")
    assert "Said: CHF" in chat("currency\n")


def test_a_model_with_a_bind_key(shell, flask, database, chat):
    shell.edit(shell.models, "Ticket(db.Model):", 'Ticket(db.Model):\n    __bind_key__ = "desk"')
    assert "has a bind key" in error(shell, WRITE)
    Path("instance/app.db").rename("instance/desk.db")
    assert "Said: EUR" in chat("currency\n")
    assert "no problems" in shell(f"sa-agent check {MODEL}")
    shell(f"sa-agent export {MODEL} --output saved.jsonl")
    shell(f"sa-agent import {MODEL} saved.jsonl --key 2 --create")
    assert len(Database("sqlite:///instance/desk.db").sql("SELECT id FROM ticket")) == 2


def test_an_app_without_flask_sqlalchemy_lends_only_its_context(shell, database, chat):
    shell.edit("app/__init__.py", "    db.init_app(web)\n    Migrate(web, db)\n", "")
    assert "Said: EUR" in chat("currency\n", "--app app --url sqlite:///instance/app.db")
    assert "has no Migrate(app, db)" in error(shell, WRITE)


def test_a_named_database_is_never_exchanged_for_the_apps(shell, database, chat):
    Path("copy.db").write_bytes(Path("instance/app.db").read_bytes())
    chat("currency\n")
    check, copy = f"sa-agent check {MODEL}", f"sqlite:///{Path('copy.db').absolute()}"
    assert "Checked 0 rows" in shell(f"{check} --url {copy}")
    assert "Checked 0 rows" in shell(f"{check} --url {copy} --app app")
    os.environ["DATABASE_URL"] = "sqlite:///app.db"  # which the app takes to be in instance/
    assert "Checked 1 row" in shell(check)

    shell.edit("app/__init__.py", '"DATABASE_URL"', '"ANOTHER"')
    os.environ["DATABASE_URL"] = copy
    _, out, err = shell.run(check)
    assert "Checked 0 rows" in out
    assert "pass --app" in err
    assert "Checked 1 row" in shell(f"{check} --app app")
    for line in (f"{check} --app app", WRITE):
        assert "ignores --url" in error(shell, f"{line} --url {copy}")


def test_the_apps_dotenv_does_not_replace_the_database_of_alembic_ini(shell, database):
    Path("copy.db").write_bytes(Path("instance/app.db").read_bytes())
    Path(".env").write_text("FLASK_APP=app\nDATABASE_URL=sqlite:///instance/app.db\n")
    Path(".flaskenv").touch()
    Path("alembic.ini").write_text("[alembic]\nsqlalchemy.url = sqlite:///copy.db\n")
    database.sql("DROP TABLE ticket")
    assert "no problems" in shell(f"sa-agent check {MODEL}")


def test_an_app_that_cannot_be_loaded(shell, database):
    check = f"sa-agent check {MODEL}"
    assert "Could not import 'nothing'. Name it with --app" in error(
        shell, f"{check} --app nothing"
    )
    shell.edit("app/__init__.py", "= currency", '= os.environ["NO_SUCH_SETTING"]')
    for line in (check, WRITE):
        assert "'NO_SUCH_SETTING' (app/__init__.py, line" in error(shell, line)
    os.environ["DATABASE_URL"] = database.url
    status, out, err = shell.run(check)
    assert (status, out) == (0, "Checked 0 rows: no problems.\n")
    assert "Going on without it" in err


@pytest.mark.parametrize("name", ["commands.md", "existing-app.md"])
def test_the_recipe_in_the_manual(shell, flask, name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    flask("flask db init")
    [session] = re.findall(r"```(?:console|sh)\n([^`]*db upgrade[^`]*)```", page)
    for line in session.replace("$ ", "").splitlines():
        (flask if line.startswith("flask") else shell)(line)
    assert "ticket_agent_messages" in Database("sqlite:///instance/app.db").tables()
