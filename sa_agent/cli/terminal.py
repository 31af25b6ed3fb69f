"""All that the commands print and ask. Whatever passes through here has its controls spelled out.

Results go to standard output; questions, warnings and progress to standard error.
"""

from __future__ import annotations

import io
import json
import logging
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from typing import Any

from ..errors import AgentError
from ..formats.controls import spell_out
from ..orm.keys import text_for
from . import progress
from .errors import described


def write(text: str) -> None:
    progress.clear()
    print(spell_out(text), end="", flush=True)


def say(line: str = "") -> None:
    write(f"{line}\n")


def heading(line: str) -> None:
    progress.clear()
    line = one_line(line)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from rich.style import Style

        line = Style(bold=True).render(line)
    print(line, flush=True)


def say_json(value: Any) -> None:
    say(json.dumps(value, ensure_ascii=False, indent=2, default=as_json))


def as_json(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return text_for(value)


def warn(message: str, program: str = "sa-agent") -> None:
    progress.clear()
    print(f"{program}: {one_line(message)}", file=sys.stderr, flush=True)


def width() -> int | None:
    """The terminal's. A pipe or a file has none, and gets whole lines."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def wrapped(text: str, columns: int) -> str:
    from rich.console import Console
    from rich.text import Text

    lines = Text(text).wrap(Console(), max(columns, 20), overflow="fold")
    return "\n".join(line.plain.rstrip() for line in lines)


def one_line(text: str) -> str:
    return spell_out(" ".join(text.split()))


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ask(question: str) -> str | None:
    """None at the end of the input."""
    progress.clear()
    question = spell_out(question)
    try:
        with _interruptible():
            if sys.stdin.isatty() and sys.stdout.isatty():
                return input(question)
            print(question, end="", file=sys.stderr, flush=True)
            answer = input().lstrip("\ufeff").rstrip("\r")
    except EOFError:
        print(file=sys.stderr)
        return None
    if not sys.stdin.isatty():
        print(file=sys.stderr)
    return answer


def confirm(question: str) -> None:
    answer = ask(f"{question} This cannot be undone. [y/N] ")
    if (answer or "").strip().lower() not in ("y", "yes"):
        hint = " Pass --yes where nobody can answer." if answer is None else ""
        raise AgentError(f"Nothing was changed.{hint}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Inside ``asyncio.run``, Ctrl-C would only cancel a task, and leave ``input()`` waiting."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        warn(f"{record.getMessage()} {described(error) if error else ''}")


@contextmanager
def prepared(*, tracebacks: bool) -> Iterator[None]:
    """Pipes and files get UTF-8, and the library's log gets one line for each record."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    previous = logging.lastResort
    if not tracebacks:
        logging.lastResort = _Warnings(logging.WARNING)
    try:
        yield
    finally:
        progress.clear()
        logging.lastResort = previous
