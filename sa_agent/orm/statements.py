"""The Core statements on an agent's three columns, built once for each table.

They bypass the ORM's flush, which would trip the app's ``version_id_col``.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Insert,
    Integer,
    Text,
    bindparam,
    case,
    cast,
    func,
    insert,
    literal_column,
    null,
    or_,
    select,
    type_coerce,
    update,
)
from sqlalchemy.types import UserDefinedType

from ..sql import documents
from ..sql.expressions import DatabaseNow
from ..sql.tables import by_key
from ..sql.types import UtcDateTime
from .schema import AgentSchema

#: The bytes from which a document is better left in the database, as far as it can be.
LARGE = 32_000


class _AsIs(UserDefinedType[str]):
    """JSON text bound with no cast, so the database reads it as whatever the column is."""

    cache_ok = True


def is_free(lease: Any) -> ColumnElement[bool]:
    return or_(lease.is_(None), lease <= DatabaseNow())


class Statements:
    def __init__(self, schema: AgentSchema) -> None:
        table, data, revision, lease = schema.table, schema.data, schema.revision, schema.lease
        this_row, free = by_key(schema.key), is_free(lease)
        text = cast(data, Text).label("text")
        self.load = select(text).where(this_row)
        self.peek: Any = select(free.label("free"), revision.label("revision")).where(this_row)
        standing = (
            func.coalesce(revision, 0).label("revision"),
            type_coerce(lease, UtcDateTime).label("lease"),
            DatabaseNow().label("now"),
            free.label("free"),
        )
        self.claimed: Any = select(text, *standing).where(this_row)
        size = documents.Size(data)
        #: The same without the text of a large document, of which it gives the ``size``.
        self.claimed_if_small: Any = select(
            case((size >= LARGE, null()), else_=cast(data, Text)).label("text"),
            size.label("size"),
            *standing,
        ).where(this_row)
        last = documents.LastMessages(data, bindparam("most", type_=Integer))
        self.tail = select(documents.Head(data), last).where(this_row)
        key = bindparam("message_key", type_=Text)
        self.mentions = select(documents.Mentions(data, key)).where(this_row)
        self.free = free
        if queue := schema.queue:
            self.queue_status = queue.status_query(self.peek, to_add=False)
            self.queue_status_to_add = queue.status_query(self.peek, to_add=True)

        # Only a real change should move the app's updated_at.
        self.on_update = [c for c in table.c if c.onupdate is not None]
        pinned: dict[Any, Any] = {column: column for column in self.on_update}
        self.touch = update(table).where(this_row, free).values({lease: null(), **pinned})
        self.await_step: Any = (
            select(revision).where(this_row, lease.is_not(None)).with_for_update(key_share=True)
        )
        self.request_cancel = (
            update(table).where(this_row, ~free).values({revision: -func.abs(revision), **pinned})
        )

        # The fence has the lease too, since a new row can have a deleted one's key and revision.
        fenced = update(table).where(
            this_row,
            func.coalesce(revision, 0) == bindparam("had_revision", type_=BigInteger),
            lease.is_not_distinct_from(bindparam("had_lease", type_=UtcDateTime)),
        )
        moved: dict[Any, Any] = {
            revision: bindparam("sa_agent_revision", type_=BigInteger),
            lease: bindparam("sa_agent_lease", type_=UtcDateTime),
        }
        self.move_lease = fenced.values({**moved, **pinned})
        self.save = fenced.values({**moved, data: bindparam("sa_agent_data", type_=_AsIs())})
        self.save_unnoticed = self.save.values(pinned) if pinned else self.save
        parts = (bindparam(name, type_=Text) for name in ("sa_agent_data", "sa_agent_messages"))
        self.append = fenced.values({**moved, data: documents.Appended(data, *parts)})

        #: PostgreSQL saves the document and one new message in one round trip.
        self.save_with_message: Insert | None = None
        if history := schema.history:
            saved = self.save.returning(literal_column("1")).cte("saved")
            values = [cast(bindparam(f"m_{c.name}", type_=c.type), c.type) for c in history.table.c]
            self.save_with_message = (
                insert(history.table)
                .from_select(list(history.table.c), select(*values).select_from(saved))
                .execution_options(preserve_rowcount=True)
            )
