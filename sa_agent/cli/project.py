"""Finds the user's models, database and Alembic settings, starting from the current folder."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from ..errors import ConfigError
from .errors import UsageError, explained

if TYPE_CHECKING:
    from alembic.config import Config

URL_VARIABLE = "DATABASE_URL"

#: What ``alembic init`` leaves in alembic.ini.
_PLACEHOLDER = "driver://"


def load(reference: str) -> Any:
    """The object that ``app.models:Ticket`` names."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), *name.split("."))):
        raise UsageError(f"Name the model as in app.models:Ticket, not {reference!r}.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    # What the app prints as it loads must not end up in an export.
    with explained(f"Cannot import {module_name}"), redirect_stdout(sys.stderr):
        module = importlib.import_module(module_name)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ConfigError(f"{module_name} has no {name}.") from None


class NamedUrl(NamedTuple):
    """Unchecked, since a Flask app may make a URL of what is none to SQLAlchemy."""

    text: str
    source: str


def named_url(option: str | None, config: Config) -> NamedUrl | None:
    if option is not None:
        parse_url(option, "--url")
        return NamedUrl(option, "--url")
    if text := os.environ.get(URL_VARIABLE):
        return NamedUrl(text, URL_VARIABLE)
    return NamedUrl(text, "sqlalchemy.url") if (text := configured_url(config)) else None


def database_url(named: NamedUrl | None) -> URL:
    if named is None:
        raise ConfigError("Neither --url, DATABASE_URL nor alembic.ini names a database.")
    return parse_url(*named)


def given_url(option: str | None) -> str | None:
    """From ``--url``, or else from the environment."""
    # An empty --url, as from an unset variable, must not fall through to another database.
    url = option if option is not None else os.environ.get(URL_VARIABLE) or None
    if url is not None:
        parse_url(url, URL_VARIABLE if option is None else "--url")
    return url


def configured_url(config: Config) -> str | None:
    url = config.get_main_option("sqlalchemy.url")
    return url if url and not url.startswith(_PLACEHOLDER) else None


def parse_url(text: str, source: str) -> URL:
    """The errors never quote the URL, which may hold a password."""
    mistake = UsageError if source == "--url" else ConfigError
    try:
        url = make_url(text)
        url.get_dialect()
    except NoSuchModuleError:
        raise mistake(
            f"SQLAlchemy has no {url.drivername}://, which {source} asks for. "
            "Try postgresql+psycopg://, mysql+pymysql:// or sqlite:///."
        ) from None
    except (ArgumentError, ValueError):
        raise mistake(f"{source} is not a database URL, such as sqlite:///app.db.") from None
    return url


def alembic_config(path: str | None = None) -> Config:
    """What ``alembic`` itself would read here."""
    from alembic.config import Config

    named = path or os.environ.get("ALEMBIC_CONFIG")
    if named and not Path(named).is_file():
        raise ConfigError(f"There is no file {named}.")
    is_toml = bool(named and named.endswith(".toml"))
    ini = named if named and not is_toml else "alembic.ini"
    toml = named if is_toml else "pyproject.toml"
    # env.py and its hooks look here for what `alembic revision --autogenerate` would have set.
    options = argparse.Namespace(autogenerate=True, quiet=True, x=None)
    config = Config(ini if Path(ini).is_file() else None, toml_file=toml, cmd_opts=options)
    with explained(f"Cannot read {ini}"):
        if not config.file_config.has_section(config.config_ini_section):
            config.file_config.add_section(config.config_ini_section)
        config.get_section(config.config_ini_section)
    with explained(f"Cannot read {toml}"):
        config.get_alembic_option("script_location")
    return config


@contextmanager
def running_env(config: Config, url: str | None) -> Iterator[None]:
    """Offer env.py the URL in both places where it may look, and hush Alembic's progress."""
    hushed = logging.root.manager.disable
    if url is not None:
        config.set_main_option("sqlalchemy.url", url.replace("%", "%%"))
    logging.disable(max(hushed, logging.INFO))
    try:
        with offering_url(url):
            yield
    finally:
        logging.disable(hushed)


@contextmanager
def offering_url(url: str | None) -> Iterator[None]:
    """In the environment, where the project's own code may look for it."""
    previous = os.environ.get(URL_VARIABLE)
    if url is not None:
        os.environ[URL_VARIABLE] = url
    try:
        yield
    finally:
        if url is not None:
            os.environ.pop(URL_VARIABLE, None)
        if previous is not None:
            os.environ[URL_VARIABLE] = previous
