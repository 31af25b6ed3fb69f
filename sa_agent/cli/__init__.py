"""The ``sa-agent`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..errors import AgentError, Busy
from . import terminal
from .commands import COMMANDS
from .errors import NoSuchRow, Status, UsageError, described

__all__ = ["main"]

_STATUS = {UsageError: Status.USAGE, NoSuchRow: Status.NO_SUCH_ROW, Busy: Status.BUSY}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        terminal.warn(f"{message}. See `{self.prog} --help`.", self.prog)
        self.exit(Status.USAGE.value)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    try:
        with terminal.prepared(tracebacks=arguments.traceback):
            return int(arguments.run(arguments) or Status.DONE)
    except AgentError as error:
        if arguments.traceback:
            raise
        terminal.warn(described(error))
        known = (status for kind, status in _STATUS.items() if isinstance(error, kind))
        return int(next(known, Status.FAILED))
    except KeyboardInterrupt:
        return int(Status.INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more as it ends, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(Status.READER_LEFT)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sa-agent", description="acts_as_agent for SQLAlchemy.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name, about = module.__name__.rpartition(".")[2].rstrip("_"), module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show an error's origin")
        command.set_defaults(run=module.run)
    return parser
