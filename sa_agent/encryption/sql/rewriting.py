"""Rewriting a row's stored values under the key that encrypts, or in the clear."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from ...sql.expressions import key_id_in
from ...sql.history import to_entry
from ...sql.tables import Key, by_key
from ...state.codec import Codec
from ...state.encoding import reading
from .usage import Tables

#: The most messages, and the most passages, for which the row is held at a time.
PAGE = 200
_REWRITTEN = ("text", "name", "tool_names", "metadata", "turn_key", "detail", "files")


class Rewriting:
    """One ``rekey()``. ``check_size`` refuses the values of a statement that is too long."""

    def __init__(
        self, tables: Tables, codec: Codec, check_size: Callable[[Iterable[Any]], None]
    ) -> None:
        self._tables = tables
        self._codec = codec
        self._cipher = codec.cipher
        self._check_size = check_size
        #: The last message and passage that were tried. Looking from the start would be quadratic.
        self._after = (0, 0)

    def some(self, connection: Connection, key: Key, *, in_table: bool) -> bool:
        """With the row claimed. True if none is left."""
        tables, (seq, id), self._after = self._tables, self._after, (0, 0)
        seqs = self._messages(connection, key, seq) if in_table else []
        ids = []
        if passages := tables.passages:
            is_other = passages.tables.key_id != self._cipher.key_id
            ids = passages.index_anew(connection, key, self._cipher, is_other, id, PAGE)
        if PAGE in (len(seqs), len(ids)):
            self._after = max([seq, *seqs]), max([id, *ids])
        elif not (seq or id):  # else a turn between two pages may have rewritten an earlier one
            self._prompts(connection, key)
            return True
        return False

    def _messages(self, connection: Connection, key: Key, after: int) -> list[int]:
        if (history := self._tables.history) is None:
            return []
        c, mine, codec = history.table.c, by_key(history.parent_key), self._codec
        page = (
            select(*history.text_columns, c.files.is_not(None).label("has_files"))
            .where(mine, c.seq > after, history.key_id != self._cipher.key_id)
            .order_by(c.seq)
            .limit(PAGE)
        )
        # Locked, since annotate() takes no lease.
        rows = connection.execute(page.with_for_update(), key).mappings().all()
        this = mine & (c.seq == bindparam("message"))
        its_files, change = select(c.files).where(this), update(history.table).where(this)
        for row in rows:
            which = {**key, "message": row["seq"]}
            files = connection.scalar(its_files, which) if row["has_files"] else None
            with reading(self._cipher.label()):
                stored = to_entry({**row, "files": files})
                if not codec.expects([stored]):
                    raise self._cipher.altered()
                entry = codec.opened_entry(stored)
            new = history.to_row(key, codec.stored_entry(entry))
            self._check_size(new.values())
            connection.execute(change, which | {name: new[name] for name in _REWRITTEN})
        return [row["seq"] for row in rows]

    def _prompts(self, connection: Connection, key: Key) -> None:
        if (queue := self._tables.queue) is None:
            return
        c, cipher = queue.table.c, self._cipher
        one, other = (
            column.is_not(None) & (key_id_in(column) != cipher.key_id)
            for column in (c.content, c.error)
        )
        ids = connection.scalars(select(c.id).where(queue.mine, one | other), key).all()
        for id in ids:
            query = select(queue.table).where(queue.this).with_for_update()
            if row := connection.execute(query, {**key, "item": id}).first():
                with reading(cipher.label()):
                    values = queue.rewritten(row, cipher)
                self._check_size(values.values())
                queue.update(connection, key, id, **values)
