"""From what the caller names as the source to its conversations."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable
from contextlib import nullcontext
from typing import Any

from sqlalchemy import URL, Engine
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.orm import Session

from ..api.snapshots import StrPath
from ..errors import InputError, mentioning
from ..sql.compat import in_greenlet
from . import files, tables
from .source_conversation import SourceConversation

Source = Engine | AsyncEngine | URL | StrPath | Iterable[StrPath]


def conversations(
    session: Session, source: Source, table: str | None
) -> Generator[SourceConversation]:
    if isinstance(source, AsyncEngine):
        source = _usable(source.sync_engine)
    if isinstance(source, URL) or (isinstance(source, str) and "://" in source):
        engine = _usable(tables.engine_for(source))
        try:
            yield from tables.conversations(engine.connect, table)
        finally:
            engine.dispose()
    elif isinstance(source, Engine):
        # On SQLite, a second connection could wait for ever on the session's own writes.
        own = source is session.bind
        connect = (lambda: nullcontext(session.connection())) if own else source.connect
        yield from tables.conversations(connect, table)
    else:
        if table is not None:
            message = "table= is for a database, and the source is not an engine or a URL."
            raise mentioning("table=", InputError(message))
        source = [source] if isinstance(source, str) else source
        paths: list[Any] = list(source) if isinstance(source, Iterable) else [source]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(
                "The source must be an engine, a database URL, a path or a list of paths, "
                f"not {type(source).__name__}."
            )
        for file in files.listed(paths):
            yield from files.conversations(file)


def _usable(engine: Engine) -> Engine:
    if engine.dialect.is_async and not in_greenlet():
        raise InputError(
            f"The source's driver, {engine.driver}, is async and the target's is not. "
            "Name the source with a sync driver."
        )
    return engine
