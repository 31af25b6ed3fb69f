"""List the tool calls that wait for approval."""

from __future__ import annotations

import argparse

from ...api.handles import Handle
from ...change import describe
from .. import tables, waiting
from ..database import on_rows
from ..rows import Rows

add_arguments = waiting.add_arguments


@on_rows("Cannot list the approvals")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    having = rows.queries.awaiting_approval
    optional = ("actor", "expires_at", "changes", "tried")
    found = waiting.calls(rows, arguments, having, Handle.pending, *optional)
    if not arguments.json:
        found = [
            {**c, "changes": "; ".join(describe(c["changes"])) or None, "tried": c["tried"] or None}
            for c in found
        ]
        found = tables.without_blank(found, *optional)
    tables.show(found, as_json=arguments.json, empty="Nothing waits for approval.")
