"""How a command ends: its exit status, and any failure as the one line that ``main`` prints."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from sqlalchemy.exc import StatementError

from ..errors import AgentError, ConfigError, mentioned


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    NO_SUCH_ROW = 3
    BUSY = 4
    # The last two are what a shell reports for SIGINT and SIGPIPE.
    INTERRUPTED = 130
    READER_LEFT = 141


class UsageError(AgentError):
    """The arguments cannot be right, whatever the database holds."""


class NoSuchRow(AgentError):
    """No row has the key."""


class TurnFailed(AgentError):
    """The provider, the model or the app's code ended one row's turn. Its steps are stored."""


@contextmanager
def explained(what: str, kind: type[AgentError] = ConfigError) -> Iterator[None]:
    """``what`` begins the message, as in "Cannot import app.models"."""
    try:
        yield
    except (AgentError, BrokenPipeError):
        raise
    except Exception as error:
        raise kind(f"{what}: {described(error)}{_where(error)}") from error


def described(error: BaseException) -> str:
    notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
    if isinstance(error, AgentError):
        return _for_the_shell(error) + notes
    cause = error.orig if isinstance(error, StatementError) and error.orig else error
    return f"{type(cause).__name__}: {cause}".removesuffix(": ") + notes


def _for_the_shell(error: AgentError) -> str:
    """An option that the advice names is a flag here, and a method a command."""
    if (name := mentioned(error)) is None:
        return str(error)
    spelled = f"--{name[:-1]}" if name.endswith("=") else f"`sa-agent {name.removesuffix('()')}`"
    return spelled.join(str(error).rsplit(name, 1))


def _where(error: Exception) -> str:
    """The last line of the project's own that ran."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename).absolute()
        installed = "site-packages" in path.parts or path.is_relative_to(Path(__file__).parents[1])
        if path.is_relative_to(Path.cwd()) and path.is_file() and not installed:
            return f" ({path.relative_to(Path.cwd())}, line {frame.lineno})"
    return ""
