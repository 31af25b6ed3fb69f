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
    Result,
    Select,
    String,
    Table,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.orm import Mapper, deferred

from ..state import quotes
from ..state.document import Document, reading
from ..state.encoding import dumps, pack, unpack, without_empty
from ..state.entry import Entry
from ..state.message import COST_PLACES, COUNTS, ToolCall, Usage
from ..state.query import Query
from .dialects import support_for
from .expressions import contains
from .names import MESSAGES, child_name, name_on
from .tables import Key, by_key, child_table, key_values, parent_key
from .types import UtcDateTime, data_type, long_text

_TEXTS = ("text", "name", "model")
_BATCH = 1000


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

    def map_in(self, parent: Mapper[Any]) -> None:
        """Map a class to the table, in the registry of its parent."""
        namespace = {"__module__": parent.class_.__module__, "__doc__": "A message. Read only."}
        self.mapped = type(f"{parent.class_.__name__}AgentMessage", (), namespace)
        large = {name: deferred(self.table.c[name]) for name in ("detail", "files")}
        parent.registry.map_imperatively(self.mapped, self.table, properties=large)

    def conditions(self, query: Query) -> list[ColumnElement[bool]]:
        c = self.table.c
        wanted: tuple[tuple[Any, Any], ...] = (
            (query.after or None, c.seq.__gt__),
            (query.before, c.seq.__lt__),
            (query.turn, (func.abs(c.turn) if query.superseded else c.turn).__eq__),
            (None if query.superseded else 0, c.turn.__ge__),
            (query.key, c.turn_key.__eq__),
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
        """With its parameters: the rows that `merged` needs to answer ``query``."""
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

    def annotate(
        self, connection: Connection, key: Key, seq: int, metadata: Mapping[str, Any]
    ) -> Entry | None:
        """None if there is no such message."""
        c = self.table.c
        change = update(self.table).where(self._mine, c.seq == seq)
        # Writing locks it on every database. A first try misses one that a turn is writing anew.
        if not any(connection.execute(change.values(role=c.role), key).rowcount for _ in range(2)):
            return None
        query = Query.at(seq, with_files=False)
        row = connection.execute(self.statement(query).with_for_update(), key).mappings().one()
        entry = to_entry(row).annotated(metadata)
        connection.execute(change.values(metadata=pack(entry.metadata, ordered=False)), key)
        return entry

    def keep_annotations(self, connection: Connection, key: Key, document: Document) -> None:
        """For entries that are about to be written again, as they were read some time ago."""
        if not (rewritten := set(document.changes.rewritten)):
            return
        c = self.table.c
        among = c.seq.between(min(rewritten), max(rewritten))
        if not support_for(connection.dialect).locks_rows:  # then only a write keeps others out
            connection.execute(update(self.table).where(self._mine, among).values(role=c.role), key)
        query = select(c.seq, c["metadata"]).where(self._mine, among)
        rows = connection.execute(query.with_for_update(), key)
        stored = {
            seq: (unpack(metadata) or {}) | document.changes.annotated.get(seq, {})
            for seq, metadata in rows
            if seq in rewritten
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
            "tool_call_count": len(calls) or None,
            "metadata": pack(entry.metadata, ordered=False) or None,
            "turn_key": entry.key,
            "detail": dumps(detail) if detail else None,
            "files": dumps(entry.files) if entry.files else None,
        }


def merged(result: Result[Any], document: Document, query: Query, label: str) -> list[Entry]:
    """The table's answer to ``query``, with the document's messages that are not in it yet."""
    names = list(result.keys())
    rows = [dict(zip(names, row, strict=True)) for row in result.all()]
    unsaved = [entry for entry in document.messages if query.matches(entry)]
    with reading(label):
        entries = sorted([*map(to_entry, rows), *unsaved], key=lambda entry: entry.seq)
    return query.apply(entries) if unsaved else entries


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
