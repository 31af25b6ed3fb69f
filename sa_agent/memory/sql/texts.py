"""The texts that passages stand for. A message's is in the history table, and any other's here."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, select

from ...sql.history import HistoryTable, unsealed
from ...state.cipher import CLEAR, PREFIX, Cipher, key_id_of
from ...state.encoding import dumps, pack, reading, unpack
from ..search import MESSAGE
from .tables import RecallTables


class Text(NamedTuple):
    id: int
    kind: str
    seq: int | None
    created_at: datetime
    #: A message's role, and otherwise the kind.
    source: str
    name: str | None
    text: str
    #: Of what is no message, with its key.
    metadata: dict[str, Any]


def query(
    tables: RecallTables, history: HistoryTable, is_message: ColumnElement[bool]
) -> Select[Any]:
    """Of all passages, for `read`."""
    c, said = tables.passages.c, history.table.c
    own = c.id, c.kind, c.created_at, c.seq.label("own_seq"), *own_columns(tables)
    theirs = [column for column in history.said if column is not said["metadata"]]
    return select(*tables.parent_key, *own, *theirs, said.name, said.text).select_from(
        tables.passages.outerjoin(history.table, is_message)
    )


def own_columns(tables: RecallTables) -> tuple[ColumnElement[Any], ...]:
    """With ``kind`` and ``created_at``, what `noted` takes."""
    c = tables.passages.c
    return c.text.label("own_text"), c["metadata"].label("own_metadata")


def read(row: Row[Any], cipher: Cipher) -> Text:
    """``cipher`` is that of the passage's row."""
    about = row.id, row.kind, row.own_seq, row.created_at
    if row.kind != MESSAGE:
        return Text(*about, row.kind, None, *noted(row, cipher))
    held = unsealed(row, cipher)
    name, text = (row.name, row.text) if held is None else (held.get("name"), held.get("text"))
    return Text(*about, row.role or row.kind, name, text or "", {})


def noted(row: Row[Any], cipher: Cipher) -> tuple[str, dict[str, Any]]:
    """The text and the metadata of a note or a summary."""
    with reading(cipher.label()):
        if key_id_of(row.own_text) == CLEAR:
            return json.loads(row.own_text), unpack(row.own_metadata) or {}
        held = cipher.unseal(row.own_text, *_place(row.kind, row.created_at))
        return held["text"], held["metadata"]


def to_store(held: Text, cipher: Cipher) -> dict[str, Any]:
    """The columns ``text`` and ``metadata``."""
    if held.kind == MESSAGE:
        return {"text": f"{PREFIX}{cipher.key_id}:" if cipher.encrypts else None, "metadata": None}
    if not cipher.encrypts:
        return {"text": dumps(held.text), "metadata": pack(held.metadata, ordered=False) or None}
    secret = {"text": held.text, "metadata": held.metadata}
    return {"text": cipher.seal(secret, *_place(held.kind, held.created_at)), "metadata": None}


def _place(kind: str, created_at: datetime) -> tuple[str, ...]:
    return "passage", kind, f"{created_at:%Y-%m-%dT%H:%M:%S.%f}"
