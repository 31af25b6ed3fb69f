"""One mapped class as an agent: its options, its columns and its statements."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import Column, Connection, Row, Select, inspect, select, type_coerce
from sqlalchemy.orm import InstanceState, Mapper

from ..core.outbox import ConversationId
from ..core.spec import Spec
from ..errors import ConfigError
from ..sql.tables import Key, by_key, key_parameters
from ..sql.types import UnlessNull
from ..state.encoding import dumps
from ..turn.window import page_for
from .schema import AgentSchema, private_attributes
from .statements import Statements

if TYPE_CHECKING:
    from ..encryption.sql.usage import Tables
    from ..rows.sql.options import RowOptions

ATTRIBUTE = "__agent_binding__"


@dataclass(eq=False)
class Binding:
    mapper: Mapper[Any]
    spec: Spec
    schema: AgentSchema

    @cached_property
    def statements(self) -> Statements:
        return Statements(self.schema)

    @cached_property
    def row_options(self) -> RowOptions:
        from ..rows.sql.options import RowOptions

        return RowOptions(self.mapper, self.spec, private_attributes)

    def sources(self) -> list[Any]:
        return [reader.source for reader in self.row_options.readers.values()]

    @cached_property
    def usual_columns(self) -> dict[str, Column[Any]] | None:
        """What loading a row reads, by attribute. None if some of it is not in our table."""
        usual = {
            prop.key: prop.columns[0] for prop in self.mapper.column_attrs if not prop.deferred
        }
        own = {
            name: column
            for name, column in usual.items()
            if isinstance(column, Column) and column.table is self.schema.table
        }
        return own if len(own) == len(usual) else None

    @cached_property
    def all_values(self) -> Select[Any]:
        """Reads what loading rows does, in all their tables, under the names of the attributes."""
        usual = (prop for prop in self.mapper.column_attrs if not prop.deferred)
        stored = (p.columns[0].label(p.key) for p in usual if isinstance(p.columns[0], Column))
        return select(*stored).select_from(self.mapper.persist_selectable)

    @cached_property
    def own_values(self) -> Select[Any]:
        """The same for one row."""
        return self.all_values.where(by_key(self.schema.key))

    @cached_property
    def tables(self) -> Tables:
        from ..encryption.sql.usage import Tables

        schema, name = self.schema, self.spec.config.owner
        owner = (
            None if name is None else self.own_values.with_only_columns(self.mapper.columns[name])
        )
        own = schema.history, schema.passages, schema.queue, schema.facts
        return Tables(self.statements.load, owner, *own)

    @cached_property
    def tail_length(self) -> int | None:
        """How many of a large column's messages to read at first. None where all are needed."""
        window, compact = self.spec.window, self.spec.config.compact
        if self.schema.history or not (window or compact):
            return None
        return page_for(window) if window and not compact else 1

    @cached_property
    def claim(self) -> Select[Any]:
        """Also reads the row's own columns, which mostly spares a refresh."""
        columns = (self.usual_columns or {}).values()
        statements = self.statements
        claimed: Select[Any] = (
            statements.claimed_if_small if self.tail_length else statements.claimed
        )
        values = (type_coerce(column, UnlessNull(column.type)) for column in columns)
        return claimed.add_columns(*(value.label(f"c{at}") for at, value in enumerate(values)))

    @cached_property
    def locking_claim(self) -> Select[Any]:
        # key_share gives FOR NO KEY UPDATE, which lets others insert rows that refer to this one.
        return self.claim.where(self.statements.free).with_for_update(
            key_share=True, skip_locked=True
        )

    def agrees(self, row: Any, claimed: Row[Any], everything: bool) -> bool:
        """Whether ``claimed`` shows the row's columns fresh; or all that it has loaded."""
        columns, loaded = self.usual_columns, inspect(row).dict
        if columns is None:
            return False
        if everything:
            mapped = loaded.keys() & self.mapper.attrs.keys()
            if mapped - {*columns, *self.schema.attributes}:
                return False
        stored = zip(columns, claimed[-len(columns) :], strict=True)
        return all(name in loaded and _is_same(loaded[name], value) for name, value in stored)

    @cached_property
    def on_update(self) -> list[str]:
        """The attributes that the database changes with each save, such as ``updated_at``."""
        return self._names_of(self.statements.on_update)

    @cached_property
    def identity_names(self) -> list[str]:
        """The attributes of the mapper's primary key."""
        return self._names_of(self.mapper.primary_key)

    @cached_property
    def key_names(self) -> list[str]:
        """Those of the key of the table that has the conversation."""
        return self._names_of(self.schema.key)

    def _names_of(self, columns: Iterable[Any]) -> list[str]:
        return [self.mapper.get_property_by_column(column).key for column in columns]

    @property
    def key_attributes(self) -> list[Any]:
        return [getattr(self.mapper.class_, name) for name in self.key_names]

    def key_of(self, state: InstanceState[Any]) -> dict[str, Any]:
        """From the identity where possible, since the attributes may be expired."""
        known = dict(zip(self.identity_names, state.identity or (), strict=False))
        values = [known[n] if n in known else state.attrs[n].value for n in self.key_names]
        return key_parameters(values)

    def tenant(self, connection: Connection) -> str | None:
        """The schema that a ``schema_translate_map`` puts the table in."""
        translation = connection.get_execution_options().get("schema_translate_map") or {}
        return translation.get(self.schema.table.schema)

    def conversation_id(self, key: Key, tenant: str | None, owner: Any) -> ConversationId:
        parts = [str(value) for value in key.values()]
        conversation = parts[0] if len(parts) == 1 else dumps(parts)
        return ConversationId(
            self.agent_name(tenant), conversation, None if owner is None else str(owner)
        )

    def agent_name(self, tenant: str | None) -> str:
        return self.spec.name if tenant is None else f"{tenant}.{self.spec.name}"

    def label(self, state: InstanceState[Any]) -> str:
        if state.identity is None:
            return f"a new {self.spec.name}"
        return f"{self.spec.name} {', '.join(repr(part) for part in state.identity)}"

    @property
    def migration_advice(self) -> str:
        cls = self.spec.cls
        return (
            f"The database lacks the agent's schema for {cls.__name__}. Run `sa-agent migration "
            f"{cls.__module__}:{cls.__name__}` (or `alembic revision --autogenerate`), then "
            "`alembic upgrade head`."
        )


def _is_same(loaded: Any, stored: Any) -> bool:
    """Equal is not enough: so are 1 and True, or an enum's member and its value."""
    return (loaded == stored) is True and repr(loaded) == repr(stored)


def binding_of(cls: Any) -> Binding:
    binding = getattr(cls, ATTRIBUTE, None)
    if not isinstance(binding, Binding):
        name = getattr(cls, "__name__", repr(cls))
        raise ConfigError(f"{name} is not an agent model. Map it, and add @acts_as_agent(...).")
    return binding
