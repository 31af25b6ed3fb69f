"""Bring conversations in from an export or from another tool.

A row that has had a message is left alone, so an import can be run again.
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import Table, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ...errors import InputError
from ...orm.keys import Key
from ...sql.dialects import support_for
from ...sql.expressions import same
from .. import options, terminal
from ..database import on_rows
from ..errors import UsageError, described
from ..progress import counting
from ..rows import Rows

if TYPE_CHECKING:
    from ...importers import ImportReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    about = "files, a folder, the URL of a database, or - for standard input"
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help=about)
    onto = parser.add_mutually_exclusive_group()
    about = "the column that holds the conversations' ids (default: the primary key)"
    onto.add_argument("--match", metavar="COLUMN", help=about)
    onto.add_argument("--key", help="the row for a source of one conversation, whatever its id")
    parser.add_argument("--create", action="store_true", help="add the rows that are missing")
    about = "the owner of the rows that --create adds; others' rows are skipped"
    parser.add_argument("--owner", help=about)
    parser.add_argument("--table", help="the source's table, if it was renamed")
    parser.add_argument("--dry-run", action="store_true", help="say what would come, and stop")
    options.add_json(parser)


@on_rows("Cannot import")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    from ...importers import import_conversations

    columns = _columns(rows, arguments.match)
    owner = None if arguments.owner is None else rows.owner_named(arguments.owner)
    rows.require_schema()

    def row_for(id: str) -> Any:
        advance()
        key = _key_for(id, columns, arguments)
        return _find(session, rows, columns, key, create=arguments.create)

    with (
        _source(arguments.sources) as source,
        rows.session() as session,
        counting(None, "read") as advance,
        _asking_for_owner(rows, arguments),
    ):
        if arguments.key is not None:
            _check_single(session, source, rows, arguments)
        report = import_conversations(
            session, source, row_for, table=arguments.table, owner=owner, dry_run=arguments.dry_run
        )
        if arguments.create and report.imported and not arguments.dry_run:
            connection = session.connection(bind_arguments={"mapper": rows.binding.mapper})
            for table in rows.binding.mapper.tables:
                support_for(connection.dialect).catch_up_sequence(connection, cast(Table, table))
            session.commit()
    _tell(rows, report, arguments)


def _check_single(session: Session, source: Any, rows: Rows, arguments: argparse.Namespace) -> None:
    from ...importers.sources import conversations

    with closing(conversations(session, source, arguments.table)) as found:
        if len(list(islice(found, 2))) > 1:
            raise UsageError("--key is for a source of one conversation, and this has more.")
    if not arguments.create:
        with rows.one(arguments.key):
            pass  # it is there


def _columns(rows: Rows, match: str | None) -> list[Any]:
    if match is None:
        return rows.key_columns
    if match not in rows.binding.mapper.columns:
        raise UsageError(f"{rows.name} has no column {match!r}.")
    return [getattr(rows.cls, match)]


def _key_for(id: str, columns: list[Any], arguments: argparse.Namespace) -> Key:
    if arguments.key is not None:
        return Key.parse(arguments.key, columns)
    try:
        return Key.parse(id, columns)
    except InputError as error:
        raise InputError(f"{error} Name the column that holds such ids with --match.") from None


def _find(session: Session, rows: Rows, columns: list[Any], key: Key, *, create: bool) -> Any:
    matching = select(rows.cls).where(*map(same, columns, key.parts)).limit(2)
    found = session.scalars(matching).unique().all()
    which = f"with {','.join(column.key for column in columns)} {key}"
    if len(found) > 1:
        raise InputError(f"There is more than one {rows.name} {which}.")
    if found:
        return found[0]
    if not create:
        raise InputError(f"There is no {rows.name} {which}. --create would add it.")
    return rows.cls(**{column.key: part for column, part in zip(columns, key.parts, strict=True)})


@contextmanager
def _asking_for_owner(rows: Rows, arguments: argparse.Namespace) -> Iterator[None]:
    """Not checked beforehand, since the model's own code may give a new row its owner."""
    try:
        yield
    except DBAPIError as error:
        if arguments.create and arguments.owner is None and rows.owner:
            column = rows.binding.mapper.columns[rows.owner]
            # PostgreSQL's further lines quote the row.
            cause = described(error).partition("\n")[0]
            if not column.nullable and re.search(rf"\b{re.escape(column.name)}\b", cause):
                advice = f"A new {rows.name} needs its {rows.owner}. Give it with --owner"
                raise UsageError(f"{advice} ({cause}).") from error
        raise


@contextmanager
def _source(given: list[str]) -> Iterator[str | list[str]]:
    if given != ["-"]:
        yield given[0] if len(given) == 1 else given
        return
    # The readers go through a file twice.
    with tempfile.TemporaryDirectory(prefix="sa-agent-") as folder:
        path = Path(folder, "stdin.json")
        with path.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield str(path)


def _tell(rows: Rows, report: ImportReport, arguments: argparse.Namespace) -> None:
    for id, warnings in report.warnings.items():
        for warning in warnings:
            terminal.warn(f"{id}: {warning}")
    for id, why in report.skipped.items():
        rows.skip(f"{id}: {why}")
    if arguments.json:
        fields = {name: getattr(report, name) for name in ("imported", "skipped", "warnings")}
        terminal.say_json({**fields, "dry_run": arguments.dry_run})
        return
    messages = terminal.some(sum(report.imported.values()), "message")
    conversations = terminal.some(len(report.imported), "conversation")
    verb = "Would import" if arguments.dry_run else "Imported"
    terminal.say(f"{verb} {messages} in {conversations}.{rows.skipped_note}")
