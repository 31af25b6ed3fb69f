"""List the tool calls that wait for a result."""

from __future__ import annotations

import argparse

from ...api.handles import Handle
from .. import tables, waiting
from ..database import on_rows
from ..rows import Rows

add_arguments = waiting.add_arguments


@on_rows("Cannot list the deferred calls")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    found = waiting.calls(rows, arguments, rows.queries.awaiting_result, Handle.deferred)
    tables.show(found, as_json=arguments.json, empty="Nothing waits for a result.")
