"""Listening on a session's connections while a tool runs.

A flush's statements are read there, and not through mapper events, which miss association tables
and do not know the old value of an attribute that was never loaded.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from sqlalchemy import Connection, CursorResult, Delete, Insert, Table, Update, event
from sqlalchemy.orm import Session

from ...sql import compat
from ...sql.statement_text import changes_data
from ..writes import Cell, StatementWrite, Write
from . import flushed, net
from .flushed import Touch
from .images import Source

_PLACING = ("schema_translate_map",)
_POSITION = re.compile(r"_m\d+$")


class Recorder:
    """For ``with``. ``connections`` are those that the session has already."""

    def __init__(
        self, session: Session, connections: Iterable[Connection], rules: net.Rules
    ) -> None:
        self._session = session
        self._first_connections = list(connections)
        self._rules = rules
        self._listeners = ExitStack()
        self._log: list[tuple[Connection, Touch | StatementWrite | None]] = []
        #: For each connection, the length of the log at each savepoint that is open.
        self._savepoints: dict[Connection, list[int]] = {}
        self._about_to: dict[Any, list[list[Touch] | None]] = defaultdict(list)
        self._folded: list[net.NetRow | StatementWrite] = []

    def __enter__(self) -> Self:
        for connection in self._first_connections:
            self._watch(connection)
        self._listen(self._session, "after_begin", lambda _, __, on: self._watch(on))
        return self

    def __exit__(self, *_: object) -> None:
        self._listeners.close()

    def writes(self) -> list[Write]:
        self._folded = net.folded(item for _, item in self._log if item)
        return net.writes_of(self._folded, self._rules)

    def lock_unchanged(self) -> bool:
        return net.lock_unchanged(self._folded)

    def _listen(self, target: Any, name: str, function: Any) -> None:
        event.listen(target, name, function)
        self._listeners.callback(event.remove, target, name, function)

    def _watch(self, connection: Connection) -> None:
        if connection in self._savepoints:
            return
        marks = self._savepoints[connection] = []
        self._listen(connection, "savepoint", lambda *_: marks.append(len(self._log)))
        self._listen(connection, "release_savepoint", lambda *_: marks and marks.pop())
        self._listen(connection, "rollback_savepoint", self._undo)
        self._listen(connection, "before_execute", self._before)
        self._listen(connection, "after_execute", self._after)
        self._listen(connection, "after_cursor_execute", self._after_driver_sql)

    def _undo(self, connection: Connection, *_: object) -> None:
        marks = self._savepoints[connection]
        mark = marks.pop() if marks else 0
        # Blanked, not removed, since other connections' marks count them.
        self._log[mark:] = [(on, None if on is connection else i) for on, i in self._log[mark:]]

    def _source(self, connection: Connection, statement: Any, options: Any) -> Source | None:
        """Of a flush's statement that writes to a table of the app's."""
        table = _table_of(statement)
        if table is None or not (compat.is_flushing(self._session) and self._rules.columns(table)):
            return None
        return Source(connection, table, {k: v for k, v in options.items() if k in _PLACING})

    def _before(
        self, connection: Connection, statement: Any, many: Any, one: Any, options: Any
    ) -> None:
        is_change = isinstance(statement, Update | Delete)
        if is_change and (source := self._source(connection, statement, options)):
            columns = self._rules.columns(source.table)
            touches = flushed.about_to_change(source, statement, many or [one], columns)
            self._about_to[statement].append(touches)

    def _after(
        self, connection: Connection, statement: Any, many: Any, one: Any, options: Any, result: Any
    ) -> None:
        touches = None
        if source := self._source(connection, statement, options):
            if isinstance(statement, Insert):
                touches = flushed.inserted(source, statement, many or [one], result)
            else:
                touches = self._about_to[statement].pop()
                if isinstance(statement, Delete) and result.rowcount == 0:
                    touches = touches and []  # another had deleted what a snapshot still has
        if touches is not None:
            self._log += [(connection, touch) for touch in touches]
        elif isinstance(result, CursorResult) and self._is_recorded(statement, result.context):
            context: Any = result.context
            defaults = {_column(column.key) for column in getattr(context.compiled, "prefetch", ())}
            given = getattr(context, "compiled_parameters", None) or []
            sets = [{k: v for k, v in each.items() if _column(k) not in defaults} for each in given]
            # SQLite counts the rows of a RETURNING only as they are fetched.
            rows = -1 if result.returns_rows and not result.rowcount else result.rowcount
            self._note(connection, _table_of(statement), context.statement, sets, rows)

    def _after_driver_sql(
        self, connection: Connection, cursor: Any, sql: str, given: Any, context: Any, many: bool
    ) -> None:
        if context is not None and context.compiled is None and changes_data(sql):
            sets = [
                dict(each) if isinstance(each, Mapping) else dict(enumerate(each or ()))
                for each in (given if many else [given])
            ]
            self._note(connection, None, sql, sets, cursor.rowcount)

    def _is_recorded(self, statement: Any, context: Any) -> bool:
        """What an agent writes of its own, for ``remember`` or another row's turn, is not."""
        if not changes_data(context.statement):
            return False
        if (table := _table_of(statement)) is None:
            return True
        private = self._rules.private(table)
        return len(private) < len(table.c) and private.isdisjoint(compat.keys_of_values(statement))

    def _note(
        self, connection: Connection, table: Table | None, sql: str, sets: list[Any], rows: int
    ) -> None:
        name, generated = None if table is None else table.fullname, self._rules.generated
        parameters = [
            [
                Cell(str(key), None, value, is_generated=generated.has(name, _column(key)))
                for key, value in each.items()
            ]
            for each in sets
        ]
        is_masked = self._rules.masked.may_be_in(sql)
        write = StatementWrite(name, sql, parameters, rows if rows >= 0 else None, is_masked)
        self._log.append((connection, write))


def _table_of(statement: Any) -> Table | None:
    table = statement.table if isinstance(statement, Insert | Update | Delete) else None
    return table.metadata.tables.get(table.key, table) if isinstance(table, Table) else None


def _column(parameter: object) -> str:
    """In an INSERT of several rows, each name has the row's number."""
    return _POSITION.sub("", str(parameter))
