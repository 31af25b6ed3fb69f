import logging.config
import shlex
import sys
from pathlib import Path

import pytest
from alembic.config import main as alembic_main
from sqlalchemy import make_url

from sa_agent.cli import main
from tests.support.apps import ASYNC, DIALECTS, SYNC, server_of

from .desk import Desk

MODELS = """\
from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import acts_as_agent

class Base(DeclarativeBase):
    pass

class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)

@acts_as_agent()
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
"""


class Shell:
    """Runs ``sa-agent`` and ``alembic`` in this process, each with the models imported afresh."""

    def __init__(self, capsys):
        self._capsys = capsys
        self.models = Path("app/models.py")
        self.models.parent.mkdir()
        self.models.write_text(MODELS)

    def run(self, line):
        program, *arguments = shlex.split(line)
        try:
            status = {"sa-agent": main, "alembic": alembic_main}[program](arguments)
        except SystemExit as exit:
            status = exit.code
        finally:
            for name in ("app", "app.models"):
                sys.modules.pop(name, None)
        return status or 0, *self._capsys.readouterr()

    def __call__(self, line):
        status, out, err = self.run(line)
        assert status == 0, out + err
        return out

    def fails(self, line):
        """The one line that says why."""
        status, _, err = self.run(line)
        assert status != 0
        assert len(err.splitlines()) == 1, err
        return err

    def edit(self, path, old, new):
        text = Path(path).read_text()
        assert old in text
        Path(path).write_text(text.replace(old, new))

    def revisions(self):
        return sorted(Path("migrations/versions").glob("*.py"))


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path_importer_cache", {})  # it would remember another test's "."
    # env.py would take over the logging of the whole test run.
    monkeypatch.setattr(logging.config, "fileConfig", lambda *_, **__: None)
    for name in ("DATABASE_URL", "ALEMBIC_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return Shell(capsys)


@pytest.fixture
def terminal(monkeypatch):
    """``terminal(sys.stderr)`` makes that stream one, without colours."""

    def make(stream):
        monkeypatch.setattr(stream, "isatty", lambda: True)
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("NO_COLOR", "1")
        monkeypatch.setenv("COLUMNS", "60")

    return make


@pytest.fixture
def make_desk(shell, monkeypatch):
    desks = []

    def make(options='history="column"', url="sqlite:///app.db", command_url=None):
        desks.append(Desk(shell, monkeypatch, url, options, command_url))
        return desks[-1]

    yield make
    for desk in desks:
        desk.close()


@pytest.fixture
def one_desk(make_desk):
    """For behaviour that the database has no part in."""
    return make_desk()


@pytest.fixture
def desk_options():
    return ""


@pytest.fixture(params=SYNC + ASYNC)
def desk(request, make_desk, desk_options):
    """The commands use the driver named, and the test a sync one."""
    driver, history = request.param.split("-")
    server = server_of(driver)
    url = request.getfixturevalue(f"{server}_database") if server else make_url("sqlite:///app.db")
    urls = (url, url.set(drivername=DIALECTS[driver]))
    return make_desk(
        f'history="{history}", {desk_options}',
        *(each.render_as_string(hide_password=False) for each in urls),
    )
