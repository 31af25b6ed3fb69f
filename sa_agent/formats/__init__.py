"""Other tools' conversations, to and from ours. Nothing here does I/O.

Most modules here import Pydantic AI, which takes seconds, so they wait until they are needed.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ..errors import InputError
from ..state.document import Document
from ..state.encoding import reading
from ..state.entry import Entry
from . import shapes

#: llm.rb keeps no times, and a column must read the same each time until a save converts it.
_NO_TIME = datetime(1970, 1, 1, tzinfo=UTC)


def open_column(stored: Any, label: str) -> Document:
    """What a data column holds, as JSON text or data: our own document, or llm.rb's."""
    with reading(label):
        data = json.loads(stored) if isinstance(stored, str) and stored.strip() else stored
    # With any other field it may be the app's own JSON, and the next save would lose that field.
    if not (shapes.is_llmrb(data) and data.keys() <= shapes.LLMRB_FIELDS):
        return Document.load(data if isinstance(data, dict) else stored, label)
    from .readers import convert

    return convert(data, label, _NO_TIME).document


def export(entries: Sequence[Entry], format: str) -> str:
    if format == "markdown":
        from .to_markdown import write
    elif format == "openai":
        from .to_openai import write
    else:
        raise InputError(f'export() writes "markdown" or "openai", not {format!r}.')
    with reading("the conversation to export"):
        return write(entries)
