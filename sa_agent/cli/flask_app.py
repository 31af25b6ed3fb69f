"""Finds a Flask project's app as ``flask`` does, and gives a command its context and sessions."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session, scoped_session

from ..errors import ConfigError
from . import project, terminal
from .errors import UsageError, described, explained

if TYPE_CHECKING:
    from alembic.config import Config
    from flask import Flask

_USUAL_FOLDER = Path("migrations")
#: What follows ``alembic`` in our advice, and what follows ``flask db`` in its place.
_COMMANDS = {
    "upgrade head": "upgrade",
    "revision --autogenerate": "migrate",
    "merge heads": "merge heads",
}


@dataclass(frozen=True)
class FlaskApp:
    app: Flask

    @property
    def has_sessions(self) -> bool:
        """Whether it uses Flask-SQLAlchemy."""
        return isinstance(getattr(self._db, "session", None), scoped_session)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """In a context of its own, as a request's is. A tool's ``db.session`` is this one."""
        with self.app.app_context():
            yield self._db.session()

    def url(self, cls: type | None = None) -> URL:
        """Of a model's database, or of the default one."""
        with self.session() as session:
            return session.get_bind(cls).engine.url

    def uses(self, url: str, cls: type) -> bool:
        """Flask-SQLAlchemy may have changed the URL, as it does a relative path for SQLite."""
        own = (self.url(cls), self.app.config.get("SQLALCHEMY_DATABASE_URI") or "")
        return any(_is_same(url, each) for each in own)

    def require_url(self, url: str, cls: type) -> None:
        if not self.uses(url, cls):
            raise UsageError(
                f"The Flask app ignores --url and connects to {self.url(cls)!r}. Leave out --url, "
                f"or have the app read {project.URL_VARIABLE}."
            )

    def alembic_config(self, folder: Path | None) -> Config:
        """As ``flask db migrate`` has it."""
        if (extension := self.app.extensions.get("migrate")) is None:
            raise ConfigError(
                f"The revisions are Flask-Migrate's, but the app {self.app.name} has no "
                "Migrate(app, db). Name the one that does with --app."
            )
        folder = folder or Path(extension.directory)
        if not (folder / "env.py").is_file():
            raise ConfigError(f"There is no {folder / 'env.py'}. Run `flask db init` first.")
        with explained(f"Cannot read {folder / 'alembic.ini'}"):
            config: Config = extension.migrate.get_config(folder, opts=["autogenerate", "quiet"])
        return config

    @property
    def _db(self) -> Any:
        return self.app.extensions.get("sqlalchemy")


def migrate_folder(config: Config) -> Path | None:
    """Flask-Migrate's, which has alembic.ini inside it and an env.py that needs the app."""
    if config.config_file_name:
        folder = Path(config.config_file_name).parent
    elif config.get_alembic_option("script_location"):
        return None
    else:
        folder = _USUAL_FOLDER
    env = folder / "env.py"
    has_files = (folder / "alembic.ini").is_file() and env.is_file()
    return folder if has_files and b"current_app" in env.read_bytes() else None


def is_in_sight(config: Config) -> bool:
    """Whether this looks like a Flask project, with no ``--app`` to say so."""
    named = os.environ.get("FLASK_APP") or Path(".flaskenv").is_file()
    return bool((named and find_spec("flask")) or migrate_folder(config))


def load(reference: str | None, url: str | None) -> FlaskApp:
    """``url`` is offered to the app in DATABASE_URL."""
    try:
        from flask import cli, helpers
    except ImportError as error:
        raise ConfigError("A Flask app needs Flask: pip install flask") from error
    os.environ["FLASK_RUN_FROM_CLI"] = "true"  # or an unguarded app.run() would start serving
    with explained("Cannot load the Flask app"), redirect_stdout(sys.stderr):
        if helpers.get_load_dotenv() and find_spec("dotenv"):
            cli.load_dotenv()
        try:
            with project.offering_url(url):
                return FlaskApp(cli.ScriptInfo(reference or os.environ.get("FLASK_APP")).load_app())
        except cli.NoAppException as error:
            # A failed import comes with its whole traceback.
            cause = error.message.strip().rpartition("\n")[2].partition(" Use the 'flask")[0]
            raise ConfigError(
                f"Cannot load the Flask app: {cause.rstrip('.')}. Name it with --app or "
                "FLASK_APP, as for `flask db`."
            ) from error


def find(arguments: argparse.Namespace, config: Config, *, needed: bool) -> FlaskApp | None:
    """Unless it is ``needed``, an app that ``--app`` did not name may be done without."""
    if arguments.app is None and not is_in_sight(config):
        return None
    try:
        return load(arguments.app, arguments.url)
    except ConfigError as error:
        if needed or arguments.app is not None:
            raise
        terminal.warn(f"{described(error)} Going on without it.")
        return None


@contextmanager
def running(app: FlaskApp | None, arguments: argparse.Namespace, config: Config) -> Iterator[None]:
    """In the app's context, and with advice that names the project's own commands."""
    extension = app and app.app.extensions.get("migrate")
    has_alembic = config.get_alembic_option("script_location") and not migrate_folder(config)
    if migrate_folder(config) or (extension and not has_alembic):
        named = [] if arguments.app is None else ["--app", arguments.app]
        group = extension.migrate.command if extension else "db"
        arguments.flask_db = shlex.join(["flask", *named, group])
    try:
        with app.app.app_context() if app else nullcontext():
            yield
    except ConfigError as error:
        error.args = (respelled(str(error), arguments),)
        raise


def respelled(advice: str, arguments: argparse.Namespace) -> str:
    """Within `running`: with Flask-Migrate's commands for Alembic's, where the project has it."""
    if arguments.flask_db:
        advice = advice.replace("`flask db init`", f"`{arguments.flask_db} init`")
        for alembics, flasks in _COMMANDS.items():
            advice = advice.replace(f"alembic {alembics}", f"{arguments.flask_db} {flasks}")
    if arguments.app is not None:
        own = f"`sa-agent migration --app {shlex.quote(arguments.app)} "
        advice = advice.replace("`sa-agent migration ", own)
    return advice


def _is_same(one: str | URL, other: str | URL) -> bool:
    """The user and the options count, since they may decide which rows are seen."""
    try:
        urls = [make_url(each) for each in (one, other)]
    except (ArgumentError, ValueError):
        return False
    first, second = ((u.username, u.host, u.port, u.database, dict(u.query)) for u in urls)
    return first == second
