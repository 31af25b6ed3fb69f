"""Write conversations out, by default all of them whole, as JSON Lines that import reads."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...errors import AgentError
from ...files import is_sqlite, replacing
from ...formats.controls import spell_out
from ...state.encoding import dumps
from .. import options, terminal
from ..database import on_rows
from ..errors import UsageError
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    options.add_owner(parser)
    formats = ("jsonl", "openai", "markdown")
    parser.add_argument("--format", choices=formats, default="jsonl", help="(default: jsonl)")
    options.add_json(parser)
    about = "replaced only by a whole export (default: standard output)"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=about)


@on_rows("Cannot export")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    if arguments.json and arguments.format == "markdown":
        raise UsageError("Give either --json or --format markdown.")
    written = 0

    def text_of(row: Row) -> str:
        nonlocal written
        text = _text(arguments.format, row)
        written += 1
        return text

    texts = rows.each_chosen(text_of, arguments.key, arguments.owner)
    if arguments.json and arguments.key is None:
        texts = _as_array(texts)
    path = arguments.output
    if path in (None, Path("-"), Path("/dev/stdout")):
        for text in texts:
            terminal.write(text)
        return
    _check_target(path)
    with replacing(path) as file:
        file.writelines(text.encode() for text in texts)
        if path.exists() and (rows.skipped or not written):
            why = "some rows were skipped" if rows.skipped else "there is nothing to export"
            raise AgentError(f"Kept {path} as it was, since {why}.")
    terminal.say(f"Wrote {terminal.some(written, 'conversation')} to {path}.{rows.skipped_note}")


def _text(format: str, row: Row) -> str:
    if format == "markdown":
        name = spell_out(row.label, also="`<>")
        return f"# `{name}`\n\n{row.agent.export('markdown')}\n"
    line = row.agent.save() if format == "jsonl" else row.agent.export("openai")
    return spell_out(dumps({"id": str(row.key), **json.loads(line)})) + "\n"


def _as_array(lines: Iterable[str]) -> Iterator[str]:
    yield "[\n"
    for at, line in enumerate(lines):
        yield f",{line}" if at else line
    yield "]\n"


def _check_target(path: Path) -> None:
    is_stream = path.absolute().parts[1:3] in (("dev", "fd"), ("dev", "stderr"), ("proc", "self"))
    if is_stream or not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise UsageError(f"Cannot write {path}: it must be a plain file in a folder that exists.")
    if is_sqlite(path):
        raise UsageError(f"{path} is a database. Name another file for the export.")
