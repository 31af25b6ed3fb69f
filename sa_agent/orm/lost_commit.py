"""Finding out whether a COMMIT landed, when the connection dropped before its answer."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine, Row, Select
from sqlalchemy.orm import Session

from ..core.backoff import backoff
from ..errors import StateError
from ..sql import compat
from ..sql.dialects import support_for
from ..sql.tables import Key


@dataclass(frozen=True)
class Trace:
    """How to tell from the row whether a transaction was committed."""

    query: Select[Any]
    key: Key
    #: None while the row is as it was. ``StateError`` if it can no longer tell.
    shows: Callable[[Row[Any]], bool | None]


def has_landed(
    trace: Trace, session: Session, engine: Engine, translation: Any, seconds: float
) -> bool | None:
    """None if it cannot be known within ``seconds``. The session is left as it is."""
    deadline = time.monotonic() + seconds
    errors = support_for(engine.dialect).errors
    for tries in itertools.count():
        try:
            with suppress(*errors), engine.connect() as connection:
                connection.execution_options(schema_translate_map=translation)
                compat.run_begin_hooks(session, connection)  # row-level security may need them
                if (landed := _look(trace, connection)) is not None:
                    return landed
        except StateError:
            break
        if time.monotonic() > deadline:
            break
        pause = backoff(tries, first=0.008, longest=0.3)
        compat.await_only(asyncio.sleep(pause)) if engine.dialect.is_async else time.sleep(pause)
    return None


def _look(trace: Trace, connection: Connection) -> bool | None:
    if (row := connection.execute(trace.query, trace.key).first()) is None:
        raise StateError("The row is gone.")
    if (landed := trace.shows(row)) is not None:
        return landed
    # The server may still be at work on the COMMIT. It has the row's lock for as long as it is.
    locking = trace.query.with_for_update(key_share=True, skip_locked=True)
    row = connection.execute(locking, trace.key).first()
    return None if row is None else bool(trace.shows(row))
