"""What to tell the app when a conversation grows large."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

from ..errors import InputError
from ..sql.dialects.mysql import statement_size
from ..state.document import Document, Tail
from ..state.encoding import MAX_DOCUMENT, dumps
from .schema import AgentSchema
from .transactions import Transactions

log = logging.getLogger("sa_agent")

#: Past this many characters a turn's cost is mostly rewriting the column.
_LARGE = 1_000_000

_advised: WeakSet[AgentSchema] = WeakSet()


def check_statements(transactions: Transactions, rows: Iterable[Iterable[Any]]) -> None:
    """MySQL drops the connection on a statement that is too long."""
    for row in rows:
        texts = [value for value in row if isinstance(value, str)]
        if sum(map(len, texts)) < _LARGE // 8:
            continue
        if (limit := transactions.dialect.statement_limit(transactions.connection())) is None:
            return
        if (size := statement_size(texts)) > limit:
            raise InputError(
                f"Saving {transactions.label} takes a statement of {size:,} bytes, and the "
                f'server\'s max_allowed_packet is {limit:,}. Raise that, or use history="table".'
            )


def has_room(transactions: Transactions, document: Document, tail: Tail) -> bool:
    """Whether one with a tail is far from every limit, so that its exact size does not matter."""
    size = 2 * (tail.size + len(dumps(document.dump()).encode()))
    if size >= MAX_DOCUMENT:
        return False
    if size < _LARGE // 4:
        return True
    limit = transactions.dialect.statement_limit(transactions.connection())
    return limit is None or size < limit


def advise_table(schema: AgentSchema, size: int, label: str) -> None:
    if schema.history is None and size > _LARGE and schema not in _advised:
        _advised.add(schema)
        log.warning(
            "The conversation of %s is past 1 MB, which the database rewrites at each step. "
            'history="table" makes a turn cost the same at any length; `sa-agent migration` moves '
            "the rows. This is logged once for each model.",
            label,
        )
