"""Index and embed the texts that recall cannot find yet.

It does only what is missing, so it can be stopped and run again, also while the app runs.
"""

from __future__ import annotations

import argparse
import traceback

from ...errors import AgentError, ConfigError
from ...memory.embedders import calls
from .. import options, terminal
from ..database import on_rows
from ..errors import described
from ..rows import Row, Rows

# Seconds; a busy row can be left for the next run.
_MOST_WAIT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--everything", action="store_true", help="embed every text anew")


@on_rows("Cannot reindex")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    if rows.binding.schema.passages is None:
        raise ConfigError(
            f'{rows.name} has no recall. It takes history="table" and recall=Recall().'
        )
    wait = min(rows.binding.spec.config.wait, _MOST_WAIT)

    def reindex(row: Row) -> int:
        try:
            return row.agent.reindex(everything=arguments.everything, commit=True, wait=wait)
        except Exception as error:
            if not _is_the_embedders(error):
                raise
            raise AgentError(
                f"The embedder failed at {row.label}: {described(error).rstrip('.')}. "
                "What was indexed so far is kept; run this again to go on."
            ) from error

    counts = list(rows.each(reindex))
    texts = terminal.some(sum(counts), "text")
    terminal.say(f"Indexed {texts} in {terminal.some(len(counts), 'row')}.{rows.skipped_note}")


def _is_the_embedders(error: Exception) -> bool:
    """An embedder may raise anything, so only the traceback tells."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is calls.embed.__code__ for frame, _ in frames)
