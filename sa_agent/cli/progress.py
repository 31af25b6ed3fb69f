"""Rich's progress bar on standard error, drawn only if that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: list[Progress] = []


def clear() -> None:
    """Make way for other output. The bar returns with its next step."""
    for bar in _bars:
        bar.live.stop()


@contextmanager
def counting(total: int | None, things: str = "rows") -> Iterator[Callable[[], None]]:
    """Gives the function that counts one more. Without a ``total`` there is only the count."""
    if total == 0 or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    of = "" if total is None else "/{task.total:,}"
    bar = Progress(
        *([] if total is None else [BarColumn(30)]),
        f"{{task.completed:,}}{of} {things}",
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # results must not end up on standard error
        redirect_stderr=False,
    )
    task = bar.add_task(things, total=total)

    def show() -> None:
        bar.start()
        bar.console.show_cursor()  # or a kill would leave it hidden

    def advance() -> None:
        bar.advance(task)
        if not bar.live.is_started:
            show()

    _bars.append(bar)
    try:
        show()
        yield advance
    finally:
        bar.live.stop()
        _bars.remove(bar)
