"""Stopping a reply: as ``cancel()`` does, but also one that no worker has got to yet."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ..core.lease import Lease
from ..errors import Busy
from ..queue import prompts
from ..queue.protocols import required_queue
from ..state.turn_state import TurnState
from ..turn import start
from .chat import Chat
from .exchanges import PREFIX, Exchange
from .scene import Scene

_TRIES = 3


async def stop(chat: Chat, name: str | None) -> None:
    """The exchange of that name, or else the first that has more to come."""
    for left in reversed(range(_TRIES)):  # a worker may take the row, or leave it, at any point
        exchange, is_running = await chat.read(partial(_find, name))
        if exchange is None:
            return
        lease, name = chat.row.lease(), exchange.name
        if not is_running:
            with suppress(*(Busy,) if left else ()):
                return await lease.edit(partial(_close, lease, exchange), wait=0)
        elif await (lease.request_cancel() if exchange.is_open else prompts.unqueue(lease, name)):
            return


def _find(name: str | None, scene: Scene) -> tuple[Exchange | None, bool]:
    found = [scene.named(name)] if name else scene.page(files=False).exchanges
    live = [e for e in found if e and e.is_live and (e.is_open or _is_from_a_browser(e))]
    # A call that waits for a person or a webhook is not the browser's to end.
    asking = [e for e in found if e and e.is_open and _waits_for(e) == {"client"}]
    first = min(live or asking, key=lambda exchange: not exchange.is_open, default=None)
    return first, scene.status.is_running


def _is_from_a_browser(exchange: Exchange) -> bool:
    prompt = exchange.prompt
    return exchange.status != "running" and prompt is not None and not prompt.id.startswith(PREFIX)


def _waits_for(exchange: Exchange) -> set[str]:
    return {call.state for call in exchange.calls if not call.has_ended}


def _close(lease: Lease, exchange: Exchange, state: TurnState) -> None:
    """A prompt that is still queued goes into the history unanswered, so its text is not lost."""
    queue, turn = required_queue(lease), state.document.turn
    item = queue.get(exchange.name)
    if exchange.is_open and turn and turn.seq == exchange.turn:
        if turn.paused == (exchange.status == "paused"):  # or else it has paused since
            state.cancel()
    elif item and item.status != "failed":
        queue.remove(item.id, item.status)
        is_retried = turn and not turn.paused and turn.id != queue.status().parked
        if item.entry and not is_retried:
            start.with_prompt(item.entry, item.id, lease.repository, state, None)
            state.cancel()
