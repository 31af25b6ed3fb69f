"""Write an Alembic revision with one agent's changes, and no others."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL, make_url

from ...errors import ConfigError
from ...orm.binding import binding_of
from .. import flask_app, options, project
from ..errors import explained

if TYPE_CHECKING:
    from alembic.config import Config

_FAILURE = "Cannot write the revision"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-m", "--message", help="the revision's title")


def run(arguments: argparse.Namespace) -> None:
    config = project.alembic_config(arguments.config)
    folder = flask_app.migrate_folder(config)
    if arguments.url is not None:
        project.given_url(arguments.url)  # refuses a wrong one before the app meets it
    app = None
    if arguments.app is not None or folder or not config.get_alembic_option("script_location"):
        app = flask_app.find(arguments, config, needed=folder is not None)
    with flask_app.running(app, arguments, config):
        if app and arguments.flask_db:
            path = _write_for_flask(app, folder if config.config_file_name else None, arguments)
        else:
            path = write(arguments.model, arguments.url, arguments.config, arguments.message)
    print(f"Wrote {os.path.relpath(path)}")
    print(flask_app.respelled("Next: alembic upgrade head", arguments))
    upgrade = path.read_text(encoding="utf-8").partition("def downgrade")[0]
    if "`sa-agent reindex " in upgrade:
        named = [] if arguments.app is None else ["--app", arguments.app]
        print("Then:", shlex.join(["sa-agent", "reindex", arguments.model, *named]))


def write(
    model: str, url: str | None, config_path: str | None = None, message: str | None = None
) -> Path:
    config = project.alembic_config(config_path)
    if not config.get_alembic_option("script_location"):
        if config.config_file_name:
            raise ConfigError(f"{config.config_file_name} has no script_location under [alembic].")
        raise ConfigError("Alembic is not set up in this folder. Run `sa-agent init` first.")
    chosen = project.given_url(url)
    # env.py may have a source of its own, so a missing URL matters only once it fails.
    failure = _FAILURE
    if not (chosen or project.configured_url(config)):
        failure = "Neither --url, DATABASE_URL nor alembic.ini names a database, and env.py failed"
    with project.running_env(config, chosen):
        return _write(config, model, message, make_url(url) if url else None, failure)


def _write_for_flask(
    app: flask_app.FlaskApp, folder: Path | None, arguments: argparse.Namespace
) -> Path:
    """Flask-Migrate's env.py takes its database from the app."""
    config, cls = app.alembic_config(folder), project.load(arguments.model)
    binding_of(cls)  # refuses what is no agent model
    with explained(_FAILURE):
        if app.has_sessions and arguments.url is not None:
            app.require_url(arguments.url, cls)
        if app.has_sessions and app.url(cls) != app.url():
            raise ConfigError(
                f"{cls.__name__} has a bind key, so it is not in the app's default database. "
                "Use `alembic revision --autogenerate`, with Flask-Migrate's --multidb layout."
            )
    insisted = make_url(arguments.url) if arguments.url and not app.has_sessions else None
    with project.running_env(config, None):
        return _write(config, arguments.model, arguments.message, insisted, _FAILURE)


def _write(config: Config, model: str, message: str | None, url: URL | None, failure: str) -> Path:
    from alembic.script import ScriptDirectory

    from ...migrations.generate import write_revision

    with explained("Cannot read the revisions"):
        script = ScriptDirectory.from_config(config)  # also extends sys.path, for the model
        script.get_heads()
    cls = project.load(model)
    with explained(failure):
        return write_revision(config, script, cls, message=message, url=url)
