"""The rows that a command works on, each in a session of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, func, inspect, select, tuple_
from sqlalchemy.exc import StatementError
from sqlalchemy.orm import Session

from ..api.handles import Handle, backend_of
from ..errors import Busy, Cancelled, ConfigError, InputError, StateError, ToolError
from ..orm import hidden_rows
from ..orm.binding import binding_of
from ..orm.keys import Key, value_for
from ..orm.queries import ModelQueries, has_begun
from ..orm.statements import is_free
from ..sql.dialects import support_for
from ..sql.expressions import same
from . import terminal
from .errors import NoSuchRow, TurnFailed, UsageError, described
from .progress import counting

T = TypeVar("T")
Condition = ColumnElement[bool]
Sessions = Callable[[], AbstractContextManager[Session]]

BATCH = 200


@dataclass(frozen=True)
class Row:
    key: Key
    label: str
    owner: Any
    agent: Handle


class Rows:
    def __init__(self, cls: Any, sessions: Sessions) -> None:
        self.cls = cls
        self.session = sessions
        self.binding = binding = binding_of(cls)
        self.queries = ModelQueries(cls)
        self.name = binding.spec.name
        #: The name of the owner's attribute, if the model has one.
        self.owner = binding.spec.config.owner
        self.skipped = 0
        #: Whether to reach the rows that the app's loader criteria hide.
        self.with_hidden = False
        self.key_columns = [getattr(cls, name) for name in binding.identity_names]
        lease = getattr(cls, binding.schema.attributes[2])
        self.running: Condition = ~is_free(lease)
        self.stale: Condition = lease.is_not(None) & is_free(lease)
        self._begun: Condition = has_begun(cls)
        self._schema_checked = False

    def of_owner(self, text: str | None) -> list[Condition]:
        return [] if text is None else [same(self.owner_column(), self.owner_named(text))]

    def owner_named(self, text: str) -> Any:
        with _as_usage():
            return value_for(self.owner_column(), text)

    def owner_column(self) -> Any:
        if self.owner is None:
            raise UsageError(f'{self.name} has no owner. Name its column, as in owner="user_id".')
        return getattr(self.cls, self.owner)

    @contextmanager
    def one(self, text: str) -> Iterator[Row]:
        with _as_usage():
            key = Key.parse(text, self.key_columns)
        self.require_schema()
        with self.session() as session, ExitStack() as stack:
            try:
                row = stack.enter_context(self._loaded(session, key))
            except (OverflowError, StatementError) as error:
                if not re.search("out of .*range|too large", described(error)):
                    raise
                row = None
            if row is None:
                raise NoSuchRow(f"There is no {self.name} {key}.")
            yield row

    def each(self, work: Callable[[Row], T], *where: Condition) -> Iterator[T]:
        """``work`` on the rows with a conversation. One with a trouble of its own is skipped."""
        with counting(self.count(*where)) as advance:
            for key in self.keys(*where):
                try:
                    with self.session() as session, self._loaded(session, key) as row:
                        results = [work(row)] if row else []  # it may be gone by now
                except (Busy, Cancelled, TurnFailed, StateError, ToolError) as error:
                    self.skip(described(error))
                else:
                    yield from results
                advance()

    def each_chosen(
        self, work: Callable[[Row], T], key: str | None, owner: str | None, *where: Condition
    ) -> Iterator[T]:
        """``work`` on the row that KEY names, where every error counts, or else as in `each`."""
        if key is None:
            yield from self.each(work, *self.of_owner(owner), *where)
            return
        if owner is not None:
            raise UsageError("Give either KEY or --owner.")
        with self.one(key) as row:
            result = work(row)
        yield result

    @property
    def database(self) -> str:
        """Its name, with nothing that could be a secret."""
        with self.session() as session:
            url = session.get_bind(self.binding.mapper).engine.url
        return f"{url.database} on {url.host}" if url.host else str(url.database)

    @property
    def is_under_policy(self) -> bool:
        with self.session() as session:
            connection = hidden_rows.past_hooks(session, self.binding.mapper)
            support = support_for(connection.dialect)
            return support.is_under_policy(connection, self.binding.schema.table)

    @property
    def skipped_note(self) -> str:
        return f" Skipped {self.skipped:,}." if self.skipped else ""

    def skip(self, why: str) -> None:
        self.skipped += 1
        terminal.warn(f"Skipped: {why}")

    def count(self, *where: Condition) -> int:
        self.require_schema()
        with self.session() as session:
            count = select(func.count()).select_from(self._keys(where).subquery())
            return self._reader(session).scalar(count) or 0

    def keys(self, *where: Condition) -> Iterator[Key]:
        self.require_schema()
        page = first = self._keys(where).order_by(*self.key_columns).limit(BATCH)
        while True:
            with self.session() as session:
                keys = [Key(tuple(found)) for found in self._reader(session).execute(page)]
            yield from keys
            if len(keys) < BATCH:
                return
            page = first.where(tuple_(*self.key_columns) > keys[-1].parts)

    def missing_schema(self) -> list[str]:
        """The agent's tables and columns that the database lacks."""
        schema, missing = self.binding.schema, []
        wanted = {schema.table: [schema.data, schema.revision, schema.lease]}
        wanted |= {table: list(table.c) for table in schema.own_tables}
        with self.session() as session:
            inspector = inspect(session.connection(bind_arguments={"mapper": self.binding.mapper}))
            for table, columns in wanted.items():
                if not inspector.has_table(table.name, table.schema):
                    missing.append(f"table {table.fullname}")
                    continue
                found = {c["name"].lower() for c in inspector.get_columns(table.name, table.schema)}
                absent = (column for column in columns if column.name.lower() not in found)
                missing += [f"column {table.fullname}.{column.name}" for column in absent]
        return missing

    def require_schema(self) -> None:
        if not self._schema_checked and self.missing_schema():
            raise ConfigError(self.binding.migration_advice)
        self._schema_checked = True

    def _keys(self, where: tuple[Condition, ...]) -> Select[Any]:
        return select(*self.key_columns).where(self._begun, *where)

    def _reader(self, session: Session) -> Session | Connection:
        return hidden_rows.past_hooks(session, self.binding.mapper) if self.with_hidden else session

    @contextmanager
    def _loaded(self, session: Session, key: Key) -> Iterator[Row | None]:
        with (
            hidden_rows.reached(session, self.binding, key.parts)
            if self.with_hidden
            else nullcontext(session.get(self.cls, key.parts))
        ) as found:
            yield None if found is None else self._row(found)

    def _row(self, found: Any) -> Row:
        key = Key(inspect(found).identity)
        owner = getattr(found, self.owner) if self.owner else None
        return Row(key, f"{self.name} {key}", owner, Handle(backend_of(found)))


@contextmanager
def _as_usage() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UsageError(error) from None
