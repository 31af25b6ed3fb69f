"""PostgreSQL, with pgvector for recall by meaning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Float,
    Index,
    Insert,
    Row,
    Select,
    Table,
    Update,
    bindparam,
    cast,
    func,
    literal,
    select,
    text,
    true,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from .. import compat
from ..types import Embedding, PgVector
from .base import (
    DialectSupport,
    DocumentSpellings,
    LockAttempt,
    SearchIndex,
    Spellings,
    WouldBlockHolder,
    index_names,
    is_free,
    schema_prefix,
)

# A policy reads a setting itself, or through a view or a function.
_MAY_BE_READ_BY_A_POLICY = text("""
SELECT EXISTS (SELECT FROM pg_policy) AND EXISTS (
  SELECT FROM (
    SELECT concat(qual, with_check) FROM pg_policies
    UNION ALL SELECT definition FROM pg_views
      WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
    UNION ALL SELECT CASE WHEN prokind = 'f' THEN pg_get_functiondef(oid) END FROM pg_proc
      WHERE prorettype <> to_regtype('trigger') AND pronamespace <> to_regnamespace('pg_catalog')
  ) AS readers (source) WHERE strpos(lower(source), :setting) > 0
)""")


# Not where the server was built without it, has been told what to use, or lets nobody choose.
_MAY_USE_LZ4 = text("""
SELECT 'lz4' = ANY (enumvals) AND source = 'default'
  AND has_function_privilege('public', 'set_config(text, text, boolean)', 'execute')
FROM pg_settings WHERE name = 'default_toast_compression'""")
_MAY_READ_SETTINGS = text("SELECT has_table_privilege('pg_catalog.pg_settings', 'select')")
_USE_LZ4 = text("set_config('default_toast_compression', 'lz4', true) IS NOT NULL")
_uses_lz4: WeakKeyDictionary[Dialect, bool] = WeakKeyDictionary()

# A column whose migration to JSONB has yet to run has no size, and the casts only let this parse.
# The empty path unpacks the stored value, several times as quickly as the other operators do.
_JSONB = "(CAST({0} AS JSONB) #> '{{}}')"
_IN_JSONB = DocumentSpellings(
    size=f"CASE WHEN pg_typeof({{0}}) = CAST('jsonb' AS REGTYPE) THEN pg_column_size({_JSONB}) END",
    head=f"CASE WHEN {_JSONB} @? 'strict $.messages[0]' "
    f"THEN CAST({_JSONB} - 'messages' AS TEXT) END",
    last_messages=f"CAST(jsonb_path_query_array({_JSONB}, '$.messages[last - $n + 1 to last]', "
    "jsonb_build_object('n', CAST({1} AS INTEGER))) AS TEXT)",
    mentions=f"jsonb_path_exists({_JSONB}, '$.messages[*] ? (@.key == $key)', "
    "jsonb_build_object('key', CAST({1} AS TEXT)))",
    appended="jsonb_set(CAST({1} AS JSONB), '{{messages}}', (CAST({0} AS JSONB) -> 'messages') "
    "|| CAST('[' || substr({2}, 2) || ']' AS JSONB))",
)


class PostgreSQL(DialectSupport):
    spellings = Spellings(
        now="clock_timestamp()",
        statement_time="statement_timestamp()",
        start_of_hour="date_trunc('hour', {0}, 'UTC')",
        start_of_day="date_trunc('day', {0}, 'UTC')",
        position="strpos({0}, {1})",
        same_letters="({0} = {1})",
        number_in_json="CAST({0} #>> '{{{2}}}' AS NUMERIC)",
        number_in_text="CASE WHEN strpos({0}, '\"sa_agent\"') > 0 AND right({0}, 1) = '}}' "
        "THEN CAST(CAST({0} AS JSONB) #>> '{{{2}}}' AS NUMERIC) END",
    )
    inserts_from_update = locks_as_first_write = sends_begin = True
    has_row_security = True

    _WRITTEN = text("SELECT pg_current_xact_id_if_assigned() IS NOT NULL")
    _MINE = text("SELECT CAST(CAST(pg_current_xact_id_if_assigned() AS TEXT) AS BIGINT)")
    _STATUS = text("SELECT pg_xact_status(CAST(CAST(:xid AS TEXT) AS XID8))")

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.vectors = PgVectorSupport(dialect)
        if dialect.driver == "asyncpg":  # SQLAlchemy 2.0 wraps these only once it has connected
            driver = import_module(dialect.driver)
            self.errors += (driver.PostgresError, driver.InterfaceError)

    def lock(self, attempt: LockAttempt) -> Row[Any] | None:
        row = attempt.connection.execute(attempt.locking, attempt.key).first()
        held = row is None and not is_free(attempt)
        if held and attempt.joined and not attempt.sibling_holds() and self._cannot_wait(attempt):
            raise WouldBlockHolder
        return row

    def _cannot_wait(self, attempt: LockAttempt) -> bool:
        connection = attempt.connection
        if connection.scalar(text("SHOW transaction_isolation")) != "read committed":
            return True  # this snapshot will show the lease for ever
        mine = connection.scalar(self._MINE)
        if mine is None:
            return False
        table = attempt.plain.get_final_froms()[0]
        versions = attempt.peek.with_only_columns(
            text("CAST(xmin AS TEXT)"), text("CAST(xmax AS TEXT)")
        ).select_from(table)
        writer, locker = map(int, connection.execute(versions, attempt.key).one())
        # A version we can see whose writer has not ended is our own, or a savepoint's of ours.
        writer = mine + (writer - mine + 2**31) % 2**32 - 2**31
        status = connection.scalar(self._STATUS, {"xid": str(writer)})
        return bool(locker == mine % 2**32 or status == "in progress")

    @contextmanager
    def waiting_at_most(self, connection: Connection, seconds: float) -> Iterator[None]:
        with connection.begin_nested():
            before = connection.scalar(select(func.current_setting("lock_timeout")))
            _set_local(connection, lock_timeout=_milliseconds(seconds))
            yield
            _set_local(connection, lock_timeout=str(before))

    @contextmanager
    def ending_after(self, connection: Connection, seconds: float) -> Iterator[None]:
        """These hold until the commit, since a worker may freeze just after the block."""
        limit = _milliseconds(seconds)
        if (self.dialect.server_version_info or ()) >= (17,):
            _set_local(connection, transaction_timeout="0")  # or a running timer would stay
            _set_local(connection, transaction_timeout=limit)
        else:
            _set_local(
                connection, idle_in_transaction_session_timeout=limit, statement_timeout=limit
            )
        yield

    def settings(self, connection: Connection, names: Collection[str]) -> dict[str, str]:
        wanted = ["search_path", "role", "session_authorization", *sorted(names)]
        values = connection.execute(select(*(func.current_setting(n, True) for n in wanted))).one()
        return {name: value or "" for name, value in zip(wanted, values, strict=True)}

    def whereabouts(self, connection: Connection) -> tuple[str, str | None]:
        asked = select(func.current_database(), func.current_setting("search_path"))
        database, path = connection.execute(asked).one()
        return database, None if path == '"$user", public' else path

    def search_in(self, connection: Connection, path: str) -> None:
        _set_local(connection, search_path=path)

    def chooses_rows(self, connection: Connection, setting: str) -> bool:
        return bool(connection.scalar(_MAY_BE_READ_BY_A_POLICY, {"setting": setting.lower()}))

    def is_under_policy(self, connection: Connection, table: Table) -> bool:
        name = self.dialect.identifier_preparer.format_table(table)
        return bool(connection.scalar(select(func.row_security_active(func.to_regclass(name)))))

    def has_written(self, connection: Connection) -> bool:
        return bool(connection.scalar(self._WRITTEN))

    def as_first_write(self, locking: Select[Any]) -> Select[Any]:
        return _as_first_write(locking)

    def is_contention(self, error: Any) -> bool:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        if error.args and isinstance(error.args[0], dict):  # pg8000 gives the server's fields
            state = error.args[0].get("C")
        return state in ("40001", "40P01", "55P03")

    def document_spellings(self, stored_as: TypeEngine[Any]) -> DocumentSpellings | None:
        return _IN_JSONB if isinstance(stored_as, postgresql.JSONB) else None

    def for_large_value(self, connection: Connection, save: Update) -> Update:
        """Most of its time is compression. A column's own choice of that still comes first."""
        if self.dialect not in _uses_lz4:
            _uses_lz4[self.dialect] = bool(
                connection.scalar(_MAY_READ_SETTINGS) and connection.scalar(_MAY_USE_LZ4)
            )
        return _with_lz4(save) if _uses_lz4[self.dialect] else save

    def upsert(self, table: Table, changing: Sequence[str]) -> Insert:
        statement = postgresql.insert(table)
        changes = {name: statement.excluded[name] for name in changing}
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    def catch_up_sequence(self, connection: Connection, table: Table) -> None:
        if (column := table.autoincrement_column) is None:
            return
        name = self.dialect.identifier_preparer.format_table(table)
        sequence = func.pg_get_serial_sequence(name, column.name).cast(postgresql.REGCLASS)
        highest = select(func.max(column)).scalar_subquery()
        is_behind = highest > func.coalesce(func.pg_sequence_last_value(sequence), 0)
        connection.execute(select(func.setval(sequence, highest)).where(is_behind))

    def terms_index(self, table: str, schema: str | None) -> SearchIndex:
        name, target = index_names(self.dialect, table, schema, "terms")
        return SearchIndex(name.strip('"'), (f"CREATE INDEX {name} ON {target} USING gin (terms)",))

    def holds_any(self, passages: Table, terms: Sequence[str]) -> ColumnElement[bool]:
        # A subquery is parsed once, where a cast is for each passage. The outer function keeps the
        # planner from seeing that the index would serve.
        holds = passages.c.terms.bool_op("@@")(select(_any_of(terms)).scalar_subquery())
        return func.coalesce(holds, False)

    def matches_any(
        self, passages: Table, terms: Sequence[str], has_written: Callable[[], bool]
    ) -> ColumnElement[bool]:
        return passages.c.terms.bool_op("@@")(_any_of(terms))


@lru_cache(maxsize=256)
def _with_lz4(save: Update) -> Update:
    return save.where(_USE_LZ4)


@lru_cache(maxsize=256)
def _as_first_write(locking: Select[Any]) -> Select[Any]:
    """It is asked once and first, since even a lock that finds no row may count as a write."""
    asking = select(func.pg_current_xact_id_if_assigned().is_(None).label("is_first"))
    before = asking.cte("sa_agent_before").prefix_with("MATERIALIZED")
    found = locking.where(before.c.is_first).correlate(before).lateral("sa_agent_found")
    return select(before.c.is_first, *found.c).select_from(before.outerjoin(found, true()))


def _any_of(terms: Sequence[str]) -> ColumnElement[Any]:
    return cast(literal(" | ".join(terms)), postgresql.TSQUERY)


class PgVectorSupport:
    enable = "CREATE EXTENSION IF NOT EXISTS vector"

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def index(self, table: str, schema: str | None, size: int) -> SearchIndex:
        name, target = index_names(self._dialect, table, schema, f"hnsw_{size}")
        create = (
            f"CREATE INDEX IF NOT EXISTS {name} ON {target} USING hnsw "
            f"((CAST(embedding AS halfvec({size}))) halfvec_cosine_ops) WHERE dimensions = {size}"
        )
        drop = f"DROP INDEX IF EXISTS {schema_prefix(self._dialect, schema)}{name}"
        return SearchIndex(name.strip('"'), (create,), (drop,))

    def negated_cosine(self, stored: Any, query: Sequence[float]) -> ColumnElement[float]:
        return _apply("<#>", stored, bindparam("query_vector", query, Embedding))

    def indexed_distance(self, stored: Any, query: Sequence[float]) -> ColumnElement[float]:
        half = PgVector(f"halfvec({len(query)})")
        given = cast(bindparam("query_vector", query, Embedding), PgVector())
        return _apply("<=>", cast(stored, half), cast(given, half))

    def keep_scanning(self, connection: Connection) -> None:
        connection.execute(text("SELECT set_config('hnsw.iterative_scan', 'relaxed_order', true)"))


def _apply(operator: str, left: ColumnElement[Any], right: Any) -> ColumnElement[float]:
    return left.op(operator, return_type=Float)(right)


def gin_index(name: str, column: Column[Any]) -> Index:
    """No other database creates it."""
    return Index(name, column, postgresql_using="gin").ddl_if(dialect="postgresql")


def reflect_vectors() -> None:
    """Or reflecting a table with vectors would warn of an unknown type."""
    compat.add_postgresql_type("vector", PgVector)


def _set_local(connection: Connection, **settings: str) -> None:
    connection.execute(select(*(func.set_config(*pair, True) for pair in settings.items())))


def _milliseconds(seconds: float) -> str:
    """0 would mean no limit."""
    return str(min(max(round(seconds * 1000), 1), 2**31 - 1))
