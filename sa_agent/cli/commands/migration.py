"""Write an Alembic revision with one agent's changes, and no others."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from sqlalchemy import make_url

from ...errors import ConfigError
from .. import options, project
from ..errors import explained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-m", "--message", help="the revision's title")


def run(arguments: argparse.Namespace) -> None:
    path = write(arguments.model, arguments.url, arguments.config, arguments.message)
    print(f"Wrote {os.path.relpath(path)}\nNext: alembic upgrade head")
    upgrade = path.read_text(encoding="utf-8").partition("def downgrade")[0]
    if "`sa-agent reindex " in upgrade:
        print(f"Then: sa-agent reindex {arguments.model}")


def write(
    model: str, url: str | None, config_path: str | None = None, message: str | None = None
) -> Path:
    from alembic.script import ScriptDirectory

    from ...migrations.generate import write_revision

    config = project.alembic_config(config_path)
    if not config.get_alembic_option("script_location"):
        if config.config_file_name:
            raise ConfigError(f"{config.config_file_name} has no script_location under [alembic].")
        raise ConfigError("Alembic is not set up in this folder. Run `sa-agent init` first.")
    chosen = project.given_url(url)
    # env.py may have a source of its own, so a missing URL matters only once it fails.
    failure = "Cannot write the revision"
    if not (chosen or project.configured_url(config)):
        failure = "Neither --url, DATABASE_URL nor alembic.ini names a database, and env.py failed"
    with project.running_env(config, chosen):
        with explained("Cannot read the revisions"):
            script = ScriptDirectory.from_config(config)  # also extends sys.path, for the model
            script.get_heads()
        cls = project.load(model)
        with explained(failure):
            insisted = make_url(url) if url else None
            return write_revision(config, script, cls, message=message, url=insisted)
