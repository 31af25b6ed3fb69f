"""Set up Alembic in a project that has none."""

from __future__ import annotations

import argparse
from pathlib import Path

from sqlalchemy import MetaData, make_url

from ...errors import ConfigError
from ...sql.compat import has_async_driver
from .. import flask_app, project
from ..errors import explained


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="?",
        metavar="MODULE:CLASS",
        help="your Base or any model, as in app.models:Base, for alembic revision --autogenerate",
    )
    parser.add_argument("--url", help="the database, to be written into alembic.ini")
    parser.add_argument(
        "--async",
        dest="is_async",
        action="store_true",
        help="write an async env.py (the default if the URL has an async driver)",
    )
    parser.add_argument("--directory", default="migrations", help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    from ...migrations.environment import write_environment

    config = project.alembic_config()
    if config.get_alembic_option("script_location"):
        source = config.config_file_name or config.toml_file_name
        raise ConfigError(f"Alembic is already set up, in {source}. Nothing was changed.")
    if flask_app.migrate_folder(config) == Path(arguments.directory):
        raise ConfigError(
            f"Flask-Migrate is already set up, in {arguments.directory}/. Nothing was changed. "
            "Run `sa-agent migration MODULE:CLASS`, then `flask db upgrade`."
        )
    url = project.given_url(arguments.url)
    is_async = _is_async(url) or arguments.is_async
    if is_async and url and not has_async_driver(make_url(url)):
        raise ConfigError(
            f"--async needs an async driver, and {make_url(url).drivername}:// is not one. "
            "Try postgresql+psycopg://, sqlite+aiosqlite:// or mysql+aiomysql://."
        )
    models = _models(arguments.models) if arguments.models else None
    with explained("Cannot set up Alembic"):
        ini, folder = write_environment(
            Path("alembic.ini"),
            Path(arguments.directory),
            url=arguments.url,
            models=models,
            is_async=is_async,
        )
    print(f"Wrote {ini} and {folder}/, with {'an async' if is_async else 'a sync'} env.py.")
    if url is None:
        print(f"Name your database in {project.URL_VARIABLE}, or in {ini}.")
    elif arguments.url and make_url(url).password:
        print(f"{ini} holds the password. To keep it out of there, use {project.URL_VARIABLE}.")
    if models is None:
        print(f"For `alembic revision --autogenerate`, set target_metadata in {folder}/env.py.")
    print(f"Next: sa-agent migration {_example(arguments.models)}")


def _is_async(url: str | None) -> bool:
    return url is not None and make_url(url).get_dialect().is_async


def _models(reference: str) -> tuple[str, str]:
    if not isinstance(getattr(project.load(reference), "metadata", None), MetaData):
        raise ConfigError(f"{reference} has no metadata. Name your Base, or one of your models.")
    module, _, name = reference.partition(":")
    return module, name


def _example(reference: str | None) -> str:
    if reference and hasattr(project.load(reference), "__agent__"):
        return reference
    return f"{(reference or 'app.models').partition(':')[0]}:YourModel"
