"""``<table>_agent_messages``: one row a message, keyed by the parent's key and ``seq``."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Delete,
    Index,
    Integer,
    Numeric,
    Row,
    Select,
    String,
    Table,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.orm import Mapper, deferred

from ..errors import ConfigError
from ..state import codec, quotes
from ..state.cipher import CLEAR, Cipher
from ..state.document import SEALED, Document
from ..state.encoding import dumps, pack, reading, unpack, without_empty
from ..state.entry import Entry
from ..state.message import COST_PLACES, COUNTS, ToolCall, Usage
from ..state.query import Query
from .dialects import support_for
from .expressions import contains, key_id_in
from .names import MESSAGES, child_name, name_on
from .tables import Key, by_key, child_table, key_values, parent_key
from .types import UtcDateTime, data_type, long_text

_TEXTS = ("text", "name", "model")
_BATCH = 1000
#: The columns that an encrypted message leaves empty, or has its envelopes in.
_SECRET = ("text", "name", "tool_names", "metadata", "detail", "files")


def message_columns() -> list[Column[Any]]:
    return [
        Column("seq", Integer, primary_key=True, autoincrement=False),
        Column("turn", Integer, nullable=False),
        Column("created_at", UtcDateTime, nullable=False),
        Column("role", String(16), nullable=False),
        Column("text", long_text(), nullable=False),
        Column("name", long_text()),
        Column("model", long_text()),
        Column("tool_names", long_text()),
        Column("tool_call_count", Integer),
        *(Column(name, Integer) for name in COUNTS),
        Column("cost", Numeric(20, COST_PLACES)),
        Column("metadata", data_type("auto")),
        Column("turn_key", String(32)),
        Column("detail", long_text()),
        Column("files", long_text()),
    ]


class HistoryTable:
    mapped: Any

    def __init__(self, table: Table) -> None:
        self.table = table
        self.parent_key = [column for column in table.primary_key if column.name != "seq"]
        self._mine = by_key(self.parent_key)
        self.text_columns = [c for c in table.c if not c.name.startswith(("parent_", "files"))]

    @classmethod
    def beside(cls, parent: Table, key: Sequence[Column[Any]]) -> HistoryTable:
        name = child_name(parent, MESSAGES)
        ours, to_parent = parent_key(name, key, primary=True)
        table = child_table(parent, name, *ours, *message_columns(), to_parent)
        keyed = table.c.turn_key.is_not(None)
        only_keyed = {"postgresql_where": keyed, "sqlite_where": keyed}
        Index(name_on(name, "ix_", "_turn_key"), table.c.turn_key, *ours, **only_keyed)  # type: ignore[arg-type]
        Index(name_on(name, "ix_", "_created_at"), table.c.created_at)
        return cls(table)

    def map_in(self, parent: Mapper[Any], *, is_encrypted: bool) -> None:
        """Map a class to the table, in the registry of its parent."""
        namespace = {"__module__": parent.class_.__module__, "__doc__": "A message. Read only."}
        self.mapped = type(f"{parent.class_.__name__}AgentMessage", (), namespace)
        hidden = _SECRET if is_encrypted else ()
        large = {n: deferred(self.table.c[n]) for n in ("detail", "files") if n not in hidden}
        parent.registry.map_imperatively(
            self.mapped, self.table, properties=large, exclude_properties=hidden
        )
        for name in hidden:
            setattr(self.mapped, name, _Encrypted(parent.class_.__name__, name))

    @cached_property
    def key_id(self) -> ColumnElement[str]:
        """Of a message's envelopes. The name of that mark sorts first in every database's JSON."""
        return key_id_in(self.table.c.detail, f'{{"marks":{{"{SEALED}":"')

    @cached_property
    def said(self) -> list[ColumnElement[Any]]:
        """What `unsealed` takes, which has no more of a clear message than its metadata."""
        c = self.table.c
        detail = case((self.key_id != CLEAR, c.detail)).label("sealed_detail")
        return [c.seq, c["metadata"], c.turn, c.role, detail]

    def conditions(self, query: Query) -> list[ColumnElement[bool]]:
        c = self.table.c
        wanted: tuple[tuple[Any, Any], ...] = (
            (query.after or None, c.seq.__gt__),
            (query.before, c.seq.__lt__),
            (query.turn, (func.abs(c.turn) if query.superseded else c.turn).__eq__),
            (None if query.superseded else 0, c.turn.__ge__),
            (None if query.stored_key else query.key, c.turn_key.__eq__),
            (query.stored_key and [query.key, query.stored_key], c.turn_key.in_),
            (query.since, c.created_at.__ge__),
            (query.until, c.created_at.__lt__),
            (None if query.roles is None else sorted(query.roles), c.role.in_),
            (query.contains or None, lambda text: contains(c.text, _storable(text))),
        )
        return [test(value) for value, test in wanted if value is not None]

    def statement(self, query: Query, without: Sequence[tuple[int, int]] = ()) -> Select[Any]:
        files = [self.table.c.files] if query.with_files else []
        seq = self.table.c.seq
        return (
            select(*self.text_columns, *files)
            .where(self._mine, *self.conditions(query))
            .where(*(~seq.between(*span) for span in without))
            .order_by(seq if query.oldest else seq.desc())
            .limit(query.limit)
            .offset(query.offset or None)
        )

    def statement_beside(
        self, document: Document, query: Query
    ) -> tuple[Select[Any], dict[str, Any]]:
        """With its parameters: the rows that, with the document's own, answer ``query``."""
        # A turn may have added to the table since the document was read.
        stored = replace(query, before=document.seq + 1) if query.before is None else query
        if any(map(query.matches, document.messages)):
            limit = None if query.limit is None else query.limit + query.offset
            stored = replace(stored, limit=limit, offset=0)
        bounds: dict[str, Any] = {"after": stored.after, "before": stored.before}
        dropped = document.changes.dropped
        if stored.limit and not dropped and stored == Query(**bounds, limit=stored.limit):
            return self._window, {**bounds, "most": stored.limit}
        return self.statement(stored, dropped), {}

    @cached_property
    def _window(self) -> Select[Any]:
        """What every turn reads, built once: the ``most`` messages between two ``seq``."""
        seq = self.table.c.seq
        between = seq > bindparam("after"), seq < bindparam("before")
        return self.statement(Query()).where(*between).limit(bindparam("most", type_=Integer))

    @cached_property
    def _delete_all(self) -> Delete:
        return delete(self.table).where(self._mine)

    def count(self, connection: Connection, key: Key, query: Query) -> int:
        counting = select(func.count()).where(self._mine, *self.conditions(query))
        return connection.execute(counting, key).scalar_one()

    def insert(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        for start in range(0, len(rows), _BATCH):
            connection.execute(insert(self.table), rows[start : start + _BATCH])

    def delete(self, connection: Connection, key: Key, span: tuple[int, int] | None = None) -> None:
        doomed = (
            self._delete_all.where(self.table.c.seq.between(*span)) if span else self._delete_all
        )
        connection.execute(doomed, key)

    def locked(self, connection: Connection, key: Key, seq: int) -> Entry | None:
        """A message as it is stored, without its files."""
        c = self.table.c
        change = update(self.table).where(self._mine, c.seq == seq)
        # Writing locks it on every database. A first try misses one that a turn is writing anew.
        if not any(connection.execute(change.values(role=c.role), key).rowcount for _ in range(2)):
            return None
        query = Query.at(seq, with_files=False)
        rows = connection.execute(self.statement(query).with_for_update(), key)
        return to_entry(rows.mappings().one())

    def put_metadata(self, connection: Connection, key: Key, stored: Entry) -> None:
        name = "detail" if codec.is_sealed(stored) else "metadata"
        change = update(self.table).where(self._mine, self.table.c.seq == stored.seq)
        connection.execute(change.values({name: self.to_row(key, stored)[name]}), key)

    def keep_annotations(
        self, connection: Connection, key: Key, document: Document, cipher: Cipher
    ) -> None:
        """For entries that are about to be written again, as they were read some time ago."""
        if not (rewritten := set(document.changes.rewritten)):
            return
        c = self.table.c
        among = c.seq.between(min(rewritten), max(rewritten))
        if not support_for(connection.dialect).locks_rows:  # then only a write keeps others out
            connection.execute(update(self.table).where(self._mine, among).values(role=c.role), key)
        query = select(*self.said).where(self._mine, among)
        rows = connection.execute(query.with_for_update(), key)
        stored = {
            row.seq: metadata_in(row, cipher) | document.changes.annotated.get(row.seq, {})
            for row in rows
            if row.seq in rewritten
        }
        for entries in (document.messages, document.changes.written):
            entries[:] = [e.annotated(stored[e.seq]) if e.seq in stored else e for e in entries]

    def to_row(self, key: Key, entry: Entry, calls: Sequence[ToolCall] = ()) -> dict[str, Any]:
        entry = quotes.as_stored(entry)
        calls, usage = calls or entry.function_calls, entry.usage
        texts = {name: getattr(entry, name) for name in _TEXTS}
        exact = {name: pack(text) for name, text in texts.items() if text and "\x00" in text}
        detail = without_empty({"body": entry.body, "marks": entry.marks, **exact})
        return {
            **key_values(self.parent_key, key),
            **{name: text and _storable(text) for name, text in texts.items()},
            **{name: getattr(usage, name, None) for name in (*COUNTS, "cost")},
            "seq": entry.seq,
            "turn": entry.stored_turn,
            "created_at": entry.created_at,
            "role": entry.role,
            "tool_names": _storable(",".join(call.name for call in calls)) or None,
            "tool_call_count": len(calls) or entry.marks.get("tool_calls"),
            "metadata": pack(entry.metadata, ordered=False) or None,
            "turn_key": entry.key,
            "detail": dumps(detail) if detail else None,
            "files": dumps(entry.files) if entry.files else None,
        }


class _Encrypted:
    """In the place of a column, on which a query would find nothing."""

    def __init__(self, model: str, name: str) -> None:
        self._problem = (
            f"{model} has encryption_keys, so SQL cannot read a message's {name}. Use a row's "
            "messages() or recall()."
        )

    def __get__(self, row: object, cls: type) -> None:
        raise EncryptedColumnError(self._problem)


class EncryptedColumnError(ConfigError, AttributeError):
    """So that ``dir()`` and admin pages can pass it by."""


def unsealed(row: Row[Any], cipher: Cipher) -> dict[str, Any] | None:
    """Of a result that has `HistoryTable.said`: what its envelope holds, if it has one."""
    if row.sealed_detail is None:
        return None
    with reading(cipher.label()):
        envelope = json.loads(row.sealed_detail)["marks"][SEALED]
    held: dict[str, Any] = cipher.unseal(envelope, *codec.place_of(row.seq, row.turn, row.role))
    return held


def metadata_in(row: Row[Any], cipher: Cipher) -> dict[str, Any]:
    held = unsealed(row, cipher)
    return (unpack(row.metadata) if held is None else held.get("metadata")) or {}


def to_entry(row: Mapping[Any, Any]) -> Entry:
    detail = json.loads(row["detail"]) if row["detail"] else {}
    texts = {name: unpack(detail[name]) if name in detail else row[name] for name in _TEXTS}
    usage = None
    if row["requests"] is not None:
        usage = Usage(**{name: row[name] for name in COUNTS}, cost=row["cost"].normalize())
    return Entry(
        role=row["role"],
        seq=row["seq"],
        turn=abs(row["turn"]),
        superseded=row["turn"] < 0,
        created_at=row["created_at"],
        usage=usage,
        metadata=unpack(row["metadata"]) or {},
        key=row["turn_key"],
        body=detail.get("body", {}),
        marks=detail.get("marks", {}),
        files=json.loads(row["files"]) if row.get("files") else [],
        **texts,
    ).checked()


def _storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL; ``detail`` then has the exact value."""
    return text.replace("\x00", "\ufffd")
