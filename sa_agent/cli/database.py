"""Runs a command's work on the app's database, in one way for sync and async drivers."""

from __future__ import annotations

import argparse
import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path

from sqlalchemy import URL, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker

from ..errors import ConfigError
from ..orm.binding import binding_of
from ..sql.compat import greenlet_spawn
from ..sql.dialects import sqlite
from . import flask_app, project, terminal
from .errors import Status, explained
from .rows import Rows, Sessions

Work = Callable[[Rows, argparse.Namespace], Status | None]


def on_rows(failure: str) -> Callable[[Work], Callable[[argparse.Namespace], Status]]:
    """Makes a command's ``run``, which fails if it had to skip a row. ``failure`` begins errors."""

    def decorate(work: Work) -> Callable[[argparse.Namespace], Status]:
        @wraps(work)
        def run(arguments: argparse.Namespace) -> Status:
            config = project.alembic_config(arguments.config)
            # Before the app is loaded, since its .env must not change which database is meant.
            named = project.named_url(arguments.url, config)
            sys.path[:0] = config.get_prepend_sys_paths_list() or []
            app = None
            if arguments.url is None or arguments.app is not None:
                app = flask_app.find(arguments, config, needed=named is None)
            elif hasattr(arguments, "language_model") and flask_app.is_in_sight(config):
                terminal.warn("With --url alone, tools run outside the Flask app. Add --app.")
            if app is None:
                project.database_url(named)  # a mistake here is reported ahead of the model's
            with flask_app.running(app, arguments, config):
                cls = project.load(arguments.model)

            def connected(sessions: Sessions) -> Status:
                rows = Rows(cls, sessions)
                return work(rows, arguments) or (Status.FAILED if rows.skipped else Status.DONE)

            with explained(failure):
                if app and app.has_sessions and not _is_on_database(app, cls, arguments, named):
                    app = None  # a tool's db.session would write to another database than the row's
                with flask_app.running(app, arguments, config):
                    if app and app.has_sessions:
                        _refuse_missing_file(app.url(cls))
                        return connected(app.session)
                    url = project.database_url(named or project.named_url(None, config))
                    return _connect(url, connected)

        return run

    return decorate


def _is_on_database(
    app: flask_app.FlaskApp,
    cls: type,
    arguments: argparse.Namespace,
    named: project.NamedUrl | None,
) -> bool:
    """Whether the app's database is the one meant."""
    binding_of(cls)  # refuses what is no agent model
    if arguments.url is not None:
        app.require_url(arguments.url, cls)
    if arguments.app is not None or named is None or app.uses(named.text, cls):
        return True
    terminal.warn(
        f"The Flask app has another database than {named.source}, so it is left out. To use the "
        "app and its database, pass --app."
    )
    return False


def _connect(url: URL, work: Callable[[Sessions], Status]) -> Status:
    _refuse_missing_driver(url)
    _refuse_missing_file(url)
    if url.get_dialect().is_async:
        return asyncio.run(_run_async(url, work))
    return _run(url, work)


def _run(url: URL, work: Callable[[Sessions], Status]) -> Status:
    engine = create_engine(url)
    try:
        return work(sessionmaker(engine))
    finally:
        engine.dispose()


async def _run_async(url: URL, work: Callable[[Sessions], Status]) -> Status:
    engine = create_async_engine(url)
    try:
        return await greenlet_spawn(work, partial(_behind_async_session, engine))
    finally:
        await engine.dispose()


@contextmanager
def _behind_async_session(engine: AsyncEngine) -> Iterator[Session]:
    """The ``AsyncSession`` stays alive, for tools that ask for ``async_object_session(self)``."""
    outer = AsyncSession(engine)
    with outer.sync_session as session:
        yield session


def _refuse_missing_driver(url: URL) -> None:
    try:
        url.get_dialect().import_dbapi()
    except ImportError as error:
        driver = url.get_driver_name()
        package = '"sa-agent[postgres]"' if driver == "psycopg" else driver
        raise ConfigError(f"The URL needs a driver ({error}): pip install {package}") from error


def _refuse_missing_file(url: URL) -> None:
    """SQLite would make an empty one."""
    file = None if "uri" in url.query else sqlite.file_of(url)
    if file is not None and file not in sqlite.IN_MEMORY and not Path(file).exists():
        raise ConfigError(f"There is no database file {file}. `alembic upgrade head` makes one.")
