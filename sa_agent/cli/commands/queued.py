"""List the prompts that wait in a queue, have started, or have failed."""

from __future__ import annotations

import argparse
from itertools import chain
from typing import get_args

from ...orm.queries import queue_table
from ...state.queued import QueuedStatus
from .. import tables, waiting
from ..database import on_rows
from ..rows import Row, Rows

_OPTIONAL = ("actor", "attempts", "retry_at", "error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    waiting.add_arguments(parser)
    parser.add_argument("--status", choices=get_args(QueuedStatus), help="only such prompts")


@on_rows("Cannot list the queue")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    statuses = [arguments.status] if arguments.status else get_args(QueuedStatus)
    queue, fields = queue_table(rows.cls), ("id", "status", "due_at", "prompt", *_OPTIONAL)

    def of(row: Row) -> list[tables.Record]:
        prompts = chain.from_iterable(map(row.agent.queued, statuses))
        return [{"key": row.key, **{name: getattr(p, name) for name in fields}} for p in prompts]

    having = queue.has(rows.binding.key_attributes, queue.table.c.status.in_(statuses))
    each = rows.each_chosen(of, arguments.key, arguments.owner, having)
    found = sorted(chain.from_iterable(each), key=lambda prompt: prompt["due_at"])
    if not arguments.json:
        found = [{**prompt, "attempts": prompt["attempts"] or None} for prompt in found]
        found = tables.without_blank(found, *_OPTIONAL)
    tables.show(found, as_json=arguments.json, empty="No such prompt is in a queue.")
