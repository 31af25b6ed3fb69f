"""What an agent adds to the app's metadata: three columns, and perhaps tables."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import JSON, BigInteger, Column, Connection, Index, String, Table, TypeDecorator
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Mapper, deferred

from ..config import AgentConfig, given_options
from ..errors import ConfigError
from ..memory.sql.tables import RecallTables, facts_table
from ..sql import compat
from ..sql.dialects import postgresql
from ..sql.history import HistoryTable
from ..sql.names import name_on
from ..sql.tables import Key, is_child
from ..sql.types import UtcDateTime, data_type
from ..state.codec import Codec
from ..state.entry import Entry

if TYPE_CHECKING:
    from ..memory.sql.passages import Passages
    from ..queue.sql.table import QueueTable

#: The key in ``Table.info`` of the `AgentSchema` objects on that table, by data column name.
INFO_KEY = "sa_agent"

_STORAGE_OPTIONS = (
    "data_column", "format", "gin_index", "history", "recall", "queue", "encrypted_as",
)  # fmt: skip
_MISSING = re.compile(
    "no such (?:column|table)|has no column named|does not exist|Unknown column|doesn't exist"
)


@dataclass(eq=False)
class AgentSchema:
    """Shared by all classes whose conversations are in the same columns."""

    config: AgentConfig[Any]
    table: Table
    key: list[Column[Any]]
    data: Column[Any]
    revision: Column[Any]
    lease: Column[Any]
    gin_index: Index | None
    history: HistoryTable | None
    facts: Table | None = None
    passages: Passages | None = None
    queue: QueueTable | None = None

    def __post_init__(self) -> None:
        #: The mapped names of the three columns.
        self.attributes = attribute_names(self.config)
        self.holds_json = isinstance(_plain_type(self.data), JSON)

    @property
    def own_tables(self) -> list[Table]:
        """The tables that the agent adds, each after those it refers to."""
        tables = [self.history.table] if self.history else []
        tables += self.passages.tables.tables if self.passages else []
        tables += [self.queue.table] if self.queue else []
        return tables if self.facts is None else [*tables, self.facts]

    def is_missing_in(self, error: DBAPIError) -> bool:
        """Whether the database says that the table, or something that we add, is not there."""
        message = str(error.orig).partition("\n")[0]
        tables, statement = (self.table, *self.own_tables), error.statement or ""
        if not _MISSING.search(message) or not any(table.name in statement for table in tables):
            return False
        names = {self.data.name, self.revision.name, self.lease.name}
        names |= {table.name for table in self.own_tables}
        if not re.search("column", message, re.IGNORECASE):
            names.add(self.table.name)
        return not names.isdisjoint(re.findall(r"\w+", message))

    def message_rows(self, key: Key, entries: list[Entry], codec: Codec) -> list[dict[str, Any]]:
        """For the history table, if there is one."""
        if not (self.history and entries):
            return []
        if self.passages and self.passages.tables.has_tool and codec.cipher.encrypts:
            from ..memory.sql.quotes import without_copies

            entries = list(map(without_copies, entries))
        return [self.history.to_row(key, codec.stored_entry(entry)) for entry in entries]

    def delete_messages(
        self, connection: Connection, key: Key, span: tuple[int, int] | None = None
    ) -> None:
        """From the history table and the recall index."""
        if self.passages:
            self.passages.delete(connection, key, span)
        if self.history:
            self.history.delete(connection, key, span)

    def delete_children(self, connection: Connection, key: Key) -> None:
        """All that the foreign keys would, where they may be off."""
        self.delete_messages(connection, key)
        if self.queue:
            self.queue.delete(connection, key)

    def check_shared(self, cls: type, config: AgentConfig[Any]) -> None:
        if (config.encryption_keys is None) != (self.config.encryption_keys is None):
            raise ConfigError(
                f"{cls.__name__} and the other classes on {self.table.name} must all have "
                "encryption_keys, or none. Set it on the class that first makes the columns."
            )
        shares_facts = self.facts is not None or (config.facts and config.owner)
        for name in (*_STORAGE_OPTIONS, *(("facts", "owner") if shares_facts else ())):
            if getattr(config, name) != getattr(self.config, name):
                raise ConfigError(
                    f"{cls.__name__} cannot have {name}={getattr(config, name)!r}: its columns "
                    f"on {self.table.name} were made with {getattr(self.config, name)!r}. Set it "
                    "on the class that first makes them, or in __agent__ = AgentConfig(...)."
                )


def attribute_names(config: AgentConfig[Any]) -> tuple[str, str, str]:
    return config.data_column, f"{config.data_column}_revision", f"{config.data_column}_lease"


def gin_name(data: Column[Any]) -> str:
    return name_on(data.table.name, "ix_", f"_{data.name}_gin")


def schemas_of(table: object) -> list[AgentSchema]:
    return list(table.info.get(INFO_KEY, {}).values()) if isinstance(table, Table) else []


def private_attributes(mapper: Mapper[Any]) -> set[str]:
    """Those that hold a conversation."""
    return {name for table in mapper.tables for s in schemas_of(table) for name in s.attributes}


def private_columns(table: Table) -> frozenset[str]:
    """The same by column name. Of a table that an agent has added, all."""
    if is_child(table):
        return frozenset(column.name for column in table.c)
    return frozenset(c.name for s in schemas_of(table) for c in (s.data, s.revision, s.lease))


def add_schema(mapper: Mapper[Any], config: AgentConfig[Any]) -> AgentSchema:
    """Give the mapper the three columns, making them unless a sibling class has."""
    table = mapper.local_table
    if not isinstance(table, Table):
        raise ConfigError(f"{mapper.class_.__name__} must be mapped to one table to be an agent.")
    schema: AgentSchema | None = table.info.get(INFO_KEY, {}).get(config.data_column)
    if schema is None:
        schema = _make(mapper, table, config)
        table.info.setdefault(INFO_KEY, {})[config.data_column] = schema
    schema.check_shared(mapper.class_, config)
    columns = (schema.data, schema.revision, schema.lease)
    for name, column in zip(schema.attributes, columns, strict=True):
        # Deferred, so that listing rows loads no transcript, and works before the migration.
        group = f"sa_agent_{config.data_column}"
        if mapper.has_property(name):
            compat.defer(mapper, name, group)
        else:
            mapper.add_property(name, deferred(column, group=group))
    return schema


def _make(mapper: Mapper[Any], table: Table, config: AgentConfig[Any]) -> AgentSchema:
    if config.recall and config.history != "table":
        raise ConfigError(f'{mapper.class_.__name__} has recall=, which needs history="table".')
    names = attribute_names(config)
    data, revision, lease = (_declared(mapper, table, name) for name in names)
    taken = [name for name in names if _is_taken(mapper, table, name)]
    if data is not None and "data_column" in given_options(config):
        _check_adoptable(mapper, data, config)
        taken.remove(names[0])
        if revision is not None and lease is not None:  # a reflected table has all three
            taken = []
    if taken:
        adopt = (
            f', or data_column="{names[0]}" to keep it in that column' if data is not None else ""
        )
        raise ConfigError(
            f"{mapper.class_.__name__} already has {taken[0]!r}. Pass "
            f'data_column="agent_{names[0]}" to keep the conversation under another name'
            f"{adopt if taken[0] == names[0] else ''}."
        )
    if data is None:
        table.append_column(data := Column(names[0], data_type(config.format)))
    if revision is None or lease is None:
        table.append_column(revision := Column(names[1], BigInteger))
        table.append_column(lease := Column(names[2], UtcDateTime))
    key: list[Any] = list(table.primary_key) or list(mapper.primary_key)
    gin_index = None
    if config.gin_index:
        gin_index = postgresql.gin_index(gin_name(data), data)
    history = HistoryTable.beside(table, key) if config.history == "table" else None
    schema = AgentSchema(config, table, key, data, revision, lease, gin_index, history)
    if history:
        history.map_in(mapper, is_encrypted=config.encryption_keys is not None)
    if history and config.recall:
        from ..memory.sql.passages import Passages

        schema.passages = Passages(RecallTables(table, key, config.recall), history)
    if config.facts and config.owner:
        schema.facts = facts_table(table, mapper.columns[config.owner])
    if config.queue:
        from ..queue.sql.table import QueueTable

        schema.queue = QueueTable(table, key)
    return schema


def _declared(mapper: Mapper[Any], table: Table, name: str) -> Column[Any] | None:
    column = mapper.columns.get(name)
    return column if isinstance(column, Column) and column.table is table else None


def _is_taken(mapper: Mapper[Any], table: Table, name: str) -> bool:
    in_table = any(column.name.lower() == name.lower() for column in table.columns)
    return in_table or inspect.getattr_static(mapper.class_, name, table) is not table


def _plain_type(column: Column[Any]) -> Any:
    return column.type.impl_instance if isinstance(column.type, TypeDecorator) else column.type


def _check_adoptable(mapper: Mapper[Any], column: Column[Any], config: AgentConfig[Any]) -> None:
    kind, plain = type(column.type), _plain_type(column)
    converts = issubclass(kind, TypeDecorator) and (
        kind.process_bind_param is not TypeDecorator.process_bind_param
    )
    problem = None
    if converts or not isinstance(plain, JSON | String) or getattr(plain, "length", None):
        problem = f"is {column.type!r}, not plain JSON, JSONB or Text"
    elif config.format != "auto" and (config.format == "string") == isinstance(plain, JSON):
        problem = f"is {column.type!r}, which is not format={config.format!r}"
    if problem:
        raise ConfigError(
            f"{mapper.class_.__name__}.{config.data_column} {problem}. Change its type, or "
            "remove its declaration and let the agent add the column. To encrypt it, use "
            "encryption_keys=."
        )
