"""``LeaseLost`` is a ``Busy``, and so must mean that asking again repeats no tool."""

from __future__ import annotations

from contextlib import suppress

from ..core.lease import Lease
from ..errors import Busy, Cancelled, LeaseLost
from ..state.document import Document
from ..state.query import Query
from ..state.turn_state import TurnState


async def check_repeatable(lease: Lease, lost: LeaseLost) -> None:
    """For a turn with tools and no key, which the same prompt would not know once it has ended."""
    turn = lease.state.turn

    def is_open(document: Document) -> bool:
        return document.turn is not None and document.turn.id == turn.id

    def has_calls(document: Document) -> bool:
        query = Query(turn=turn.seq, with_files=False, superseded=True)
        return any(entry.tool_calls for entry in lease.repository.select(document, query))

    def close(state: TurnState) -> None:
        """Or a resume() could run its tools before the prompt comes again."""
        if is_open(state.document) and not has_calls(state.document):
            state.give_up()

    if not (turn.started or any(entry.role == "tool" for entry in lease.state.entries)):
        with suppress(Exception):  # what cannot be read is not known to be safe
            with suppress(Busy):
                await lease.edit(close, wait=0)
            if not await lease.read(lambda document: is_open(document) or has_calls(document)):
                return
    raise Cancelled(
        f"{lease.label} was taken over while this turn ran. Its tools may have run, so asking "
        "again could repeat them: read messages() first. With a key=, asking again is safe."
    ) from lost
