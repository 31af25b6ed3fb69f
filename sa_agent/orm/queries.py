"""``Model.agent``: SQL over all of a model's conversations.

Most are expressions and statements for the caller to run, so they serve ``Session`` and
``AsyncSession`` alike and compose with the app's own. Those that take a session go through `bulk`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Unpack

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Numeric,
    Select,
    and_,
    bindparam,
    cast,
    func,
    or_,
    select,
    tuple_,
    type_coerce,
)
from sqlalchemy.orm import Session

from ..config import Commit
from ..errors import ConfigError, InputError, StateError
from ..sql.expressions import StartOfDay, StartOfHour, has_document, number_in, same
from ..sql.history import HistoryTable
from ..sql.types import python_type_of
from ..state.document import milliseconds
from ..state.encoding import now
from ..state.message import COST_PLACES
from ..state.query import Filters, Moment, Query
from ..state.record import Erasure
from . import bulk
from .binding import binding_of
from .bulk import erase_shared
from .statements import is_free

if TYPE_CHECKING:
    from ..queue.sql.table import QueueTable

#: The default of ``owner=``. None would be a row's missing owner, which matches nothing.
_ANY: Any = object()


class ModelQueries:
    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._binding = binding_of(cls)

    def __get__(self, row: None, alias: Any) -> ModelQueries:
        """``aliased(Model).agent`` comes here."""
        return ModelQueries(alias)

    def _number(self, *path: str) -> ColumnElement[Any]:
        data = getattr(self._cls, self._binding.schema.attributes[0])
        return func.coalesce(number_in(data.expression, *path), 0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the three mapped columns, for an admin page or a schema to leave out."""
        return self._binding.schema.attributes

    @property
    def awaiting_approval(self) -> ColumnElement[bool]:
        """True of rows with a call that waits for a decision."""
        until = self._number("pending_until")
        at = bindparam(None, callable_=lambda: milliseconds(now()), type_=BigInteger)
        return and_(self._number("pending") > 0, or_(until == 0, until > at))

    @property
    def awaiting_result(self) -> ColumnElement[bool]:
        """True of rows with a deferred call that waits for ``resolve()``."""
        return self._number("results") > 0

    @property
    def unfinished(self) -> ColumnElement[bool]:
        """True of rows where ``resume()`` has work to do and no live worker is doing it."""
        lease = getattr(self._cls, self._binding.schema.attributes[2])
        return and_(is_free(lease), self._number("unfinished") > 0)

    @property
    def due(self) -> ColumnElement[bool]:
        """True of rows where ``work()`` has something to do and no live worker is doing it."""
        lease, queue = getattr(self._cls, self._binding.schema.attributes[2]), self._queue
        return and_(queue.has(self._key(), queue.is_awake()), is_free(lease))

    @property
    def failed(self) -> ColumnElement[bool]:
        """True of rows with a queued prompt that was given up."""
        return self._queue.has(self._key(), self._queue.table.c.status == "failed")

    @property
    def total_tokens(self) -> ColumnElement[int]:
        tokens = self._number("usage", "input_tokens") + self._number("usage", "output_tokens")
        return cast(tokens, BigInteger)

    @property
    def cost(self) -> ColumnElement[Decimal]:
        return type_coerce(self._number("usage", "cost"), Numeric(30, COST_PLACES))

    @property
    def Message(self) -> Any:
        """The mapped class of the history table."""
        return self._history.mapped

    @property
    def last_active(self) -> ColumnElement[datetime]:
        """When the row's last message was written; NULL if it has none."""
        c = self._history.table.c
        last = select(c.created_at).where(self._is_parent()).order_by(c.seq.desc()).limit(1)
        return last.correlate(self._cls).scalar_subquery()

    def messages(self, *, owner: Any = _ANY, **filters: Unpack[Filters]) -> Select[Any]:
        """Selects ``Message`` objects of all rows, oldest first. Filters are as on a row."""
        history, query = self._history, Query.of(**filters)
        key = list(history.table.primary_key)
        order = [history.table.c.created_at, *key]
        if query.limit is None and not query.offset:
            return self._from_messages(select(history.mapped), query, owner).order_by(*order)
        page = (
            self._from_messages(select(*key), query, owner)
            .order_by(*(column.desc() for column in order))
            .limit(query.limit)
            .offset(query.offset or None)
            .subquery()
        )
        on_page = and_(*(column == page.c[column.name] for column in key))
        return select(history.mapped).join(page, on_page).order_by(*order)

    def recent(
        self, *, since: Moment | None = None, limit: int | None = 10, owner: Any = _ANY
    ) -> Select[Any]:
        """Selects the rows that have messages, the most recently active first."""
        history, query = self._history, Query.of(since=since, limit=limit)
        active = select(*history.parent_key).where(*history.conditions(query))
        return (
            select(self._cls)
            .where(tuple_(*self._key()).in_(active), *self._has_conversation(owner))
            .order_by(self.last_active.desc(), *self._key())
            .limit(query.limit)
        )

    def stats(
        self, by: str | Sequence[str] = (), *, owner: Any = _ANY, **filters: Unpack[Filters]
    ) -> Select[Any]:
        """Selects totals, grouped ``by`` any of agent, owner, model, hour and day (in UTC)."""
        c, query = self._history.table.c, replace(Query.of(**filters), superseded=True)
        groups = [
            column for name in ([by] if isinstance(by, str) else by) for column in self._group(name)
        ]

        def total(column: Any) -> ColumnElement[int]:
            return cast(func.coalesce(func.sum(column), 0), BigInteger)

        totals = select(
            *groups,
            func.count().label("messages"),
            total(c.input_tokens).label("input_tokens"),
            total(c.output_tokens).label("output_tokens"),
            total(c.input_tokens + c.output_tokens).label("total_tokens"),
            func.coalesce(func.sum(c.cost), 0).label("cost"),
            total(c.tool_call_count).label("tool_calls"),
        )
        grouped = self._from_messages(totals, query, owner).group_by(*groups).order_by(*groups)
        return grouped.limit(query.limit).offset(query.offset or None)

    def prune(
        self,
        session: Session,
        *,
        older_than: Moment | None = None,
        keep: int | None = None,
        dry_run: bool = False,
        owner: Any = _ANY,
        commit: Commit | None = None,
    ) -> int:
        """``prune()`` every row, one at a time. Returns how many messages went."""
        pruned, unreadable = 0, None
        for agent in bulk.agents(session, self._cls, self._has_conversation(owner)):
            try:
                pruned += agent.prune(
                    older_than=older_than, keep=keep, dry_run=dry_run, commit=commit
                )
            except StateError as error:  # it must not keep the others' messages for ever
                unreadable = unreadable or error
        if unreadable:
            unreadable.add_note(f"The rows that can be read had {pruned:,} messages to prune.")
            raise unreadable
        return pruned

    def erase(self, session: Session, *, owner: Any, commit: Commit | None = None) -> Erasure:
        """``erase()`` every row of an owner, hidden ones too, and then its facts."""
        agents = bulk.all_agents(session, self._cls, self._has_conversation(owner))
        erasures = [agent.erase(commit=commit) for agent in agents]
        remaining = {name: why for done in erasures for name, why in done.remaining.items()}
        remaining |= erase_shared(self._binding, session, owner, commit)
        return Erasure(len(erasures), remaining)

    def sync(self, session: Session, *, owner: Any = _ANY) -> int:
        """``sync()`` every row. Returns how many records were sent."""
        agents = bulk.agents(session, self._cls, self._has_conversation(owner))
        return sum(agent.sync() for agent in agents)

    @property
    def _history(self) -> HistoryTable:
        if (history := self._binding.schema.history) is None:
            raise ConfigError(
                f'Queries over all {self._binding.spec.name} messages need history="table".'
            )
        return history

    @property
    def _queue(self) -> QueueTable:
        return queue_table(self._cls)

    def _key(self) -> list[Any]:
        return [getattr(self._cls, name) for name in self._binding.key_names]

    def _is_parent(self) -> ColumnElement[bool]:
        pairs = zip(self._history.parent_key, self._key(), strict=True)
        return and_(*(ours == theirs for ours, theirs in pairs))

    def _has_message(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        """For ``sa-agent search``."""
        return select(self._history.table).where(self._is_parent(), condition).exists()

    def _owner(self) -> Any:
        return owner_column(self._cls)

    def _has_conversation(self, owner: Any) -> list[ColumnElement[bool]]:
        if owner is None:
            raise InputError("owner cannot be None: rows without an owner belong to nobody.")
        if owner is not _ANY:
            check_owner(self._cls, owner)
        begun = has_begun(self._cls)
        return [begun] if owner is _ANY else [begun, same(self._owner(), owner)]

    def _from_messages(self, statement: Select[Any], query: Query, owner: Any) -> Select[Any]:
        history, spec = self._history, self._binding.spec
        if query.contains and spec.is_encrypted:
            raise ConfigError(
                f"{spec.name} has encryption_keys, so SQL cannot test contains=. Use a row's "
                "messages(contains=) or recall()."
            )
        return (
            statement.select_from(history.mapped)
            .join(self._cls, self._is_parent())
            .where(*self._has_conversation(owner), *history.conditions(query))
        )

    def _group(self, name: str) -> list[Any]:
        c, key = self._history.table.c, self._history.parent_key
        if name == "agent":
            return [key[0].label("agent")] if len(key) == 1 else list(key)
        if name == "owner":
            return [self._owner().label("owner")]
        by_time = {"hour": StartOfHour(c.created_at), "day": StartOfDay(c.created_at)}
        if (column := {"model": c.model, **by_time}.get(name)) is None:
            raise InputError(f"by can hold agent, owner, model, hour and day, not {name!r}.")
        return [column.label(name)]


def queue_table(cls: Any) -> QueueTable:
    from ..queue.protocols import no_queue

    if (queue := binding_of(cls).schema.queue) is None:
        raise no_queue(binding_of(cls).spec.name)
    return queue


def longest_due(cls: Any, most: int) -> Select[Any]:
    """The keys of the rows that are due, by the index alone. One may come up more than once."""
    binding, queue = binding_of(cls), queue_table(cls)
    return (
        select(*(getattr(cls, name) for name in binding.identity_names))
        .join_from(cls, queue.table, queue.is_of(binding.key_attributes))
        .where(queue.is_awake(), is_free(getattr(cls, binding.schema.attributes[2])))
        .order_by(queue.table.c.wake_at)
        .limit(most)
    )


def has_begun(cls: Any) -> ColumnElement[bool]:
    """True of rows for which anything is held."""
    binding = binding_of(cls)
    begun = has_document(getattr(cls, binding.schema.attributes[0]))
    if queue := binding.schema.queue:
        return or_(begun, queue.has([getattr(cls, name) for name in binding.key_names]))
    return begun


def owner_column(cls: type) -> Any:
    spec = binding_of(cls).spec
    if spec.config.owner is None:
        raise ConfigError(f'{spec.name} has no owner. Name its column, as in owner="user_id".')
    return getattr(cls, spec.config.owner)


def check_owner(cls: type, owner: Any) -> None:
    """MySQL would compare 7 with "7f3a" as numbers, and find them equal."""
    wanted = python_type_of(owner_column(cls).type)
    if not isinstance(owner, wanted) or (isinstance(owner, bool) and wanted is not bool):
        raise InputError(
            f"owner must be of type {wanted.__name__}, as its column is, not {owner!r}."
        )
