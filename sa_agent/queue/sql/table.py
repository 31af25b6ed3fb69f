"""``<table>_agent_queue``: a row for each queued prompt, and one for an unfinished turn.

That one row holds the turn's next try and its text in flight. With it, one index on ``wake_at``
finds all that is due, however much waits for later.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    Row,
    Select,
    String,
    Table,
    and_,
    bindparam,
    delete,
    func,
    select,
    tuple_,
    update,
)

from ...sql.expressions import DatabaseNow, StatementTime
from ...sql.names import QUEUE, child_name, name_on
from ...sql.tables import Key, by_key, child_table, key_values, parent_key
from ...sql.types import UtcDateTime, long_text
from ...state.cipher import CLEAR, Cipher, key_id_of
from ...state.entry import Entry
from ..protocols import InFlight, Item, Status

#: The ``id`` and the ``status`` of a turn's row.
TURN = "turn"
OPEN = ("waiting", "started")


class QueueTable:
    def __init__(self, parent: Table, key: Sequence[Column[Any]]) -> None:
        name = child_name(parent, QUEUE)
        self.parent_key, to_parent = parent_key(name, key, primary=True)
        self.table = child_table(
            parent,
            name,
            *self.parent_key,
            Column("id", String(32), primary_key=True),
            Column("status", String(8), nullable=False),
            Column("wake_at", UtcDateTime),
            Column("due_at", UtcDateTime),
            Column("created_at", UtcDateTime),
            Column("seq", Integer),
            Column("attempts", Integer, nullable=False),
            Column("error", long_text()),
            Column("content", long_text()),
            Column("files", long_text()),
            Column("parked", String(32)),
            Column("writer", String(32)),
            Column("followed_until", UtcDateTime),
            to_parent,
        )
        Index(name_on(name, "ix_", "_wake_at"), self.table.c.wake_at)
        #: By class, of a row and a delay: sends for a worker once the row's session commits.
        self.wakers: dict[type, Callable[[Any, float], None]] = {}
        self._key = key
        self.mine = by_key(self.parent_key)
        self.this = and_(self.mine, self.table.c.id == bindparam("item"))

    def waker_of(self, cls: type) -> Callable[[Any, float], None] | None:
        return next(filter(None, map(self.wakers.get, cls.__mro__)), None)

    # For `Model.agent`, whose ``key`` may be an alias's.

    def is_of(self, key: Sequence[Any], table: Any = None) -> ColumnElement[bool]:
        columns = (self.table if table is None else table).c
        pairs = zip(self.parent_key, key, strict=True)
        return and_(*(columns[ours.name] == theirs for ours, theirs in pairs))

    def has(self, key: Sequence[Any], *where: ColumnElement[bool]) -> ColumnElement[bool]:
        return tuple_(*key).in_(select(*self.parent_key).where(*where).correlate(None))

    def is_awake(self) -> ColumnElement[bool]:
        """Of the table's rows: those whose time has come, unless a retry comes first."""
        turn, c = self.table.alias(), self.table.c
        backoff = select(turn.c.id).where(
            self.is_of(self.parent_key, turn), turn.c.id == TURN, turn.c.wake_at > StatementTime()
        )
        return and_(c.wake_at <= StatementTime(), ~backoff.correlate(self.table).exists())

    # For one row.

    def status_query(self, peek: Any, *, to_add: bool) -> Select[Any]:
        """``peek`` selects the parent's ``revision``, and whether its lease is ``free``."""
        c, turn = self.table.c, self.table.alias()
        totals: dict[str, Any] = {"first_due": func.min(c.due_at)}
        if to_add:
            totals |= {"length": func.count(), "last_arrival": func.max(c.created_at)}
        of_prompts = (
            select(total).where(self.mine, c.status.in_(OPEN)).label(name)
            for name, total in totals.items()
        )
        of_turn = (turn.c[name] for name in ("id", "wake_at", "attempts", "followed_until", "seq"))
        query: Select[Any] = peek.add_columns(DatabaseNow().label("now"), *of_prompts, *of_turn)
        return (
            query.add_columns(turn.c.parked, turn.c.content)
            .select_from(self._key[0].table)
            .outerjoin(turn, and_(self.is_of(self._key, turn), turn.c.id == TURN))
        )

    def rows(self, *, files: bool) -> Select[Any]:
        c = self.table.c
        columns = [column for column in c if files or column is not c.files]
        return select(*columns).where(self.mine, c.status != TURN)

    @cached_property
    def first_due(self) -> Select[Any]:
        c = self.table.c
        due = select(c.id).where(self.mine, c.status.in_(OPEN), c.due_at <= DatabaseNow())
        return due.order_by(c.due_at, c.created_at, c.id).limit(1)

    def to_row(self, key: Key, item: Item, cipher: Cipher) -> dict[str, Any]:
        return {
            **key_values(self.parent_key, key),
            **{name: getattr(item, name) for name in ("id", "status", "due_at", "created_at")},
            "wake_at": item.due_at,
            "seq": item.seq,
            "attempts": 0,
            **_content(item, cipher),
        }

    def rewritten(self, row: Row[Any], cipher: Cipher) -> dict[str, Any]:
        """Its texts as ``cipher`` writes them. No turn is running, so none is in flight."""
        if row.status == TURN:
            return {"seq": None, "content": None}
        item = to_item(row, cipher)
        error = item.error and stored_error(item.error, item.id, cipher)
        return {**_content(item, cipher), "error": error}

    def update(
        self, connection: Connection, key: Key, id: str, *where: ColumnElement[bool], **values: Any
    ) -> bool:
        statement = update(self.table).where(self.this, *where).values(values)
        return connection.execute(statement, {**key, "item": id}).rowcount > 0

    def delete(self, connection: Connection, key: Key, *where: ColumnElement[bool]) -> bool:
        return connection.execute(delete(self.table).where(self.mine, *where), key).rowcount > 0


def _content(item: Item, cipher: Cipher) -> dict[str, str | None]:
    stored = item.entry.dump() if item.entry else {}
    files = stored.pop("files", None)
    return {
        "content": cipher.dumps(stored, "prompt", item.id) if stored else None,
        "files": cipher.dumps(files, "prompt files", item.id) if files else None,
    }


def stored_error(error: str, id: str, cipher: Cipher) -> str:
    return cipher.seal(error, "error", id) if cipher.encrypts else error


def to_item(row: Row[Any], cipher: Cipher) -> Item:
    entry, error = None, row.error
    if row.content:
        files = cipher.loads(getattr(row, "files", None) or "[]", "prompt files", row.id)
        entry = Entry.load({**cipher.loads(row.content, "prompt", row.id), "files": files})
    if key_id_of(error) != CLEAR:
        error = cipher.unseal(error, "error", row.id)
    names = ("id", "status", "due_at", "created_at", "seq", "attempts")
    return Item(entry=entry, error=error, **{name: getattr(row, name) for name in names})


def to_status(row: Row[Any], cipher: Cipher | None) -> Status:
    """With a ``cipher``, it has the text in flight."""
    held = cipher.loads(row.content, "in flight", row.seq) if cipher and row.content else []
    pieces = [(kind, text) for kind, text in held]
    return Status(
        now=row.now,
        revision=abs(row.revision or 0),
        is_running=not row.free,
        first_due=row.first_due,
        length=getattr(row, "length", 0),
        last_arrival=getattr(row, "last_arrival", None),
        has_turn=row.id is not None,
        resume_at=row.wake_at,
        parked=row.parked,
        attempts=row.attempts or 0,
        followed_until=row.followed_until,
        in_flight=InFlight(row.seq, pieces) if pieces else None,
    )
