"""What sa_agent needs of a database, and each does its own way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Index,
    Insert,
    Row,
    Select,
    Table,
    Update,
    exc,
    func,
    or_,
)
from sqlalchemy.exc import DataError, DBAPIError, SQLAlchemyError
from sqlalchemy.types import TypeEngine

from ...errors import AgentError, ConfigError
from ..names import name_on
from ..tables import Key

#: What a database that is away, or a pool that is empty, makes SQLAlchemy raise.
OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)


class RowMissing(AgentError):
    """The row is not in the database."""


class WouldBlockHolder(Exception):
    """Waiting in this transaction could never end with the holder's turn saved and seen."""


@dataclass
class LockAttempt:
    """One try at locking a row whose lease is free."""

    connection: Connection
    key: Key
    #: The same for this row in every process.
    name: str
    #: Selects only the ``revision``, and whether the lease is ``free``.
    peek: Select[Any]
    #: The claim's SELECT, and the same with a lock on the row if its lease is free.
    plain: Select[Any]
    locking: Select[Any]
    #: An UPDATE of the row, if its lease is free, for a database that locks only on a write.
    touch: Update
    joined: bool
    has_written: Callable[[], bool]
    #: Whether the holder is a turn on this same session, which our transaction cannot block.
    sibling_holds: Callable[[], bool]


def is_free(attempt: LockAttempt) -> bool:
    found = attempt.connection.execute(attempt.peek, attempt.key).first()
    if found is None:
        raise RowMissing
    return bool(found.free)


@dataclass(frozen=True, kw_only=True)
class Spellings:
    """The SQL of `sql.expressions`, as format strings over their compiled arguments."""

    now: str
    statement_time: str
    start_of_hour: str
    start_of_day: str
    position: str
    same_letters: str
    #: Of a column, and a path joined by dots and by commas.
    number_in_json: str
    number_in_text: str


@dataclass(frozen=True, kw_only=True)
class DocumentSpellings:
    """The SQL of `sql.documents`, in the same way. The first argument is the data column."""

    size: str
    head: str
    last_messages: str
    mentions: str
    appended: str


@dataclass(frozen=True)
class SearchIndex:
    """An index that only one kind of database has, and that SQLAlchemy cannot describe to all."""

    #: What it shows as when reflected: an index, or on SQLite a table and its shadow tables.
    name: str
    create: tuple[str, ...]
    #: Empty if it goes with its table.
    drop: tuple[str, ...] = ()


class VectorSupport(Protocol):
    """For a database that compares vectors itself."""

    #: The statement that must come before a table with vectors.
    enable: str

    def index(self, table: str, schema: str | None, size: int) -> SearchIndex: ...

    def negated_cosine(self, stored: Any, query: Sequence[float]) -> ColumnElement[float]:
        """Exact, of vectors of length 1."""

    def indexed_distance(self, stored: Any, query: Sequence[float]) -> ColumnElement[float]:
        """What the index can order by."""

    def keep_scanning(self, connection: Connection) -> None:
        """Or the index gives its first few neighbours, and a filter may drop them all."""


class DialectSupport:
    """One for each operation, since it may remember earlier tries at a lock."""

    spellings: ClassVar[Spellings]
    #: Whether a locking read sees newer rows than the plain reads of its transaction.
    reads_lag_locks = False
    #: Whether ``FOR UPDATE`` locks anything.
    locks_rows = True
    #: Whether inserting a row that refers to another keeps out updates of that one.
    references_lock_rows = False
    #: Whether deleting a row is sure to delete those that refer to it.
    cascades = True
    #: Whether an INSERT can select from an UPDATE, which makes one round trip of the two.
    inserts_from_update = False
    #: Whether a lone SELECT costs a BEGIN and a ROLLBACK, which AUTOCOMMIT spares at no cost.
    sends_begin = False
    has_row_security = False
    #: Whether it has `as_first_write`, which spares the statement of `has_written`.
    locks_as_first_write = False
    #: What using a connection may raise. SQLAlchemy does not wrap all that comes while it connects.
    errors: tuple[type[Exception], ...] = (SQLAlchemyError, OSError)
    vectors: VectorSupport | None = None

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def lock(self, attempt: LockAttempt) -> Row[Any] | None:
        """The claim's row, locked until the transaction ends. None if a rival has it."""
        raise NotImplementedError

    def is_contention(self, error: Any) -> bool:
        """Whether a driver's error only says that another transaction was in the way."""
        raise NotImplementedError

    def is_about_a_value(self, error: DBAPIError) -> bool:
        """Whether the database or its driver would not take one of a query's parameters."""
        return isinstance(error, DataError)

    def waiting_at_most(
        self, connection: Connection, seconds: float
    ) -> AbstractContextManager[None]:
        """Within it, waiting longer for a lock is contention, and undoes only the block."""
        raise NotImplementedError

    def ending_after(self, connection: Connection, seconds: float) -> AbstractContextManager[None]:
        """If the block takes longer, the transaction is undone without its help."""
        raise NotImplementedError

    def settings(self, connection: Connection, names: Collection[str]) -> dict[str, str]:
        """Those that choose the tables and rows a connection sees, with the app's own ``names``."""
        return {}

    def whereabouts(self, connection: Connection) -> tuple[str, str | None]:
        """The database's own name, and the path by which it finds tables, if not the usual one."""
        raise NotImplementedError

    def search_in(self, connection: Connection, path: str) -> None:
        """Find tables by this path until the transaction ends."""
        raise ConfigError(f"{self.dialect.name} has no search_path. Use a schema_translate_map.")

    def chooses_rows(self, connection: Connection, setting: str) -> bool:
        """Whether row-level security may depend on one of the app's own settings."""
        return False

    def is_under_policy(self, connection: Connection, table: Table) -> bool:
        """Whether row-level security may hide some of the table's rows from this connection."""
        return False

    def has_written(self, connection: Connection) -> bool:
        """Whether the database knows of a write that did not pass through SQLAlchemy."""
        return False

    def as_first_write(self, locking: Select[Any]) -> Select[Any]:
        """One row: whether nothing was written before, and only then what ``locking`` finds."""
        raise NotImplementedError

    def autocommits(self, connection: Connection) -> bool:
        raw = connection.connection.dbapi_connection
        try:
            return raw is not None and connection.dialect.detect_autocommit_setting(raw)
        except NotImplementedError:
            return connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT"

    def statement_limit(self, connection: Connection) -> int | None:
        """In bytes."""
        return None

    def document_spellings(self, stored_as: TypeEngine[Any]) -> DocumentSpellings | None:
        """None where a document in a column of this type must be read and written whole."""
        return None

    def for_large_value(self, connection: Connection, save: Update) -> Update:
        """The same UPDATE, in a form that is quicker for a value of many kilobytes."""
        return save

    def upsert(self, table: Table, changing: Sequence[str]) -> Insert:
        """An INSERT that, where the key is taken, updates the ``changing`` columns."""
        raise NotImplementedError

    def catch_up_sequence(self, connection: Connection, table: Table) -> None:
        """After inserts with given keys, where the numbering does not notice those."""

    def terms_index(self, table: str, schema: str | None) -> SearchIndex:
        """The full-text index on a table's column ``terms``."""
        raise NotImplementedError

    def changing_terms(
        self, connection: Connection, passages: Table, ids: Sequence[int]
    ) -> AbstractContextManager[None]:
        """Around an UPDATE of these passages, where the index does not notice one."""
        return nullcontext()

    def holds_any(self, passages: Table, terms: Sequence[str]) -> ColumnElement[bool]:
        """By reading each passage."""
        return or_(*(func.instr(passages.c.terms, term) > 0 for term in terms))

    def matches_any(
        self, passages: Table, terms: Sequence[str], has_written: Callable[[], bool]
    ) -> ColumnElement[bool]:
        """The same by the full-text index. ``has_written`` is asked of the transaction."""
        raise NotImplementedError


def index_names(dialect: Dialect, table: str, schema: str | None, suffix: str) -> tuple[str, str]:
    """An index's and its table's, as SQL."""
    preparer = dialect.identifier_preparer
    index = preparer.format_index(Index(name_on(table, "ix_", f"_{suffix}", dialect)))
    return index, schema_prefix(dialect, schema) + preparer.quote(table)


def schema_prefix(dialect: Dialect, schema: str | None) -> str:
    return f"{dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
