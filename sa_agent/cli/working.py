"""`queue.worker` on a command's database: in threads, or with an async driver in greenlets."""

from __future__ import annotations

import argparse
import asyncio
import contextvars
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import tuple_
from sqlalchemy.orm import Session

from ..api.conversation import Conversation
from ..api.handles import backend_of
from ..api.turns import import_pydantic_ai
from ..errors import Busy
from ..orm import primary
from ..orm.callers_work import note_begin
from ..orm.keys import Key
from ..orm.queries import longest_due
from ..queue.worker import Worker
from ..sql.compat import await_only, begin_hooks, greenlet_spawn, in_greenlet
from ..sql.dialects import support_for
from . import terminal
from .errors import described
from .rows import Rows

T = TypeVar("T")

MOST_AT_ONCE = 200


class Shift:
    def __init__(self, rows: Rows, arguments: argparse.Namespace) -> None:
        self._rows = rows
        self._due = longest_due(rows.cls, arguments.concurrency)
        self._once = arguments.once
        self._options = {"model": arguments.language_model, "stream": False, "commit": True}
        self._threads = None if in_greenlet() else ThreadPoolExecutor(arguments.concurrency + 1)
        self._is_away = False
        self._worker = Worker(
            partial(self._call, self._find),
            partial(self._call, self._take),
            arguments.concurrency,
            arguments.interval,
            arguments.grace,
        )

    def run(self) -> None:
        self._rows.require_schema()
        if self._threads is None:
            await_only(self._until_signalled())
            return
        with self._threads:
            asyncio.run(self._until_signalled())

    async def _until_signalled(self) -> None:
        loop = asyncio.get_running_loop()

        def stop(*_: object) -> None:
            loop.call_soon_threadsafe(self._worker.stop)

        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGTERM, signal.SIGINT) if is_main else ():
                stack.callback(signal.signal, number, signal.signal(number, stop))
            await import_pydantic_ai()
            if not self._once:
                terminal.warn(f"Working on {self._rows.name}. Stop with Ctrl-C or SIGTERM.")
            await self._worker.run(once=self._once)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        if self._threads is None:
            return await greenlet_spawn(function, *args)
        in_context = partial(contextvars.copy_context().run, function, *args)
        return await asyncio.get_running_loop().run_in_executor(self._threads, in_context)

    def _find(self, without: list[Key]) -> list[Key]:
        query = self._due
        if without:
            query = query.where(tuple_(*self._rows.key_columns).not_in([k.parts for k in without]))
        try:
            with self._rows.session() as session, ExitStack() as stack:
                stack.callback(primary.pin(session))
                self._spare_transaction(session)
                due = [Key(tuple(found)) for found in session.execute(query)]
        except Exception as error:
            if self._once:
                raise
            if not self._is_away:
                terminal.warn(f"Waiting for the database: {described(error)}")
            self._is_away = True
            return []
        self._is_away = False
        return due

    def _spare_transaction(self, session: Session) -> None:
        """Unless the app sets something up in each, such as its tenant."""
        engine = session.get_bind(self._rows.cls).engine
        is_plain = begin_hooks(session, engine) == [note_begin]
        if is_plain and support_for(engine.dialect).sends_begin:
            session.connection({"bind": engine}, {"isolation_level": "AUTOCOMMIT"})

    def _take(self, key: Key) -> bool:
        """Whether the row may have more to do at once."""
        label = f"{self._rows.name} {key}"
        try:
            with self._rows.session() as session:
                if (row := session.get(self._rows.cls, key.parts)) is None:
                    return False
                backend = backend_of(row)
                bridge = backend.blocking_bridge("work")
                work = Conversation(backend, bridge).work(limit=1, wait=0, **self._options)
                replies = bridge.run(self._worker.unless_halted(work))
        except Busy:
            return False
        except Exception as error:
            # A worker that is told to stop has not failed, whatever it met in its days.
            (self._rows.skip if self._once else terminal.warn)(f"{label}: {described(error)}")
            return False
        for reply in replies or ():
            is_paused = reply.pending or (reply.deferred and reply.output is None)
            terminal.say(terminal.one_line(f"{'Paused' if is_paused else 'Answered'} {label}"))
        return replies is not None
