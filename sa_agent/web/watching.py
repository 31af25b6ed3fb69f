"""Following an exchange from any process, by the looks that ``follow()`` takes."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial

from starlette.exceptions import HTTPException

from ..queue.follow import Lookout, first_unsure
from ..queue.protocols import Status
from ..queue.replay import merged
from . import problems
from .chat import Chat
from .exchanges import Exchange, Step
from .scene import Scene

#: The seconds between two wake-ups for work that is due.
_WAKE_EVERY = 1.0
#: The least seconds for which a stream waits for a worker, or for a try that gets on.
LEAST_PATIENCE = 10.0


@dataclass(frozen=True)
class Wanted:
    """An exchange that a response is to follow to its end."""

    name: str
    #: The client has its steps up to this ``seq``.
    known: int = 0
    #: The ids of the calls that it has just answered.
    answered: frozenset[str] = frozenset()
    #: Of a regenerate() or an edit(): where its messages begin.
    replaced_from: int = 0
    #: False of the turn that a late outcome may get.
    is_sure: bool = True


def live(scene: Scene, since: str | None) -> list[Wanted]:
    """What a client that rejoins is to follow, also what has ended ``since`` its reload."""
    decided = [request.id for request in scene.document.approvals if request.decision]
    if not (since or scene.status.is_running or scene.status.idle_for is not None):
        return []
    exchanges = scene.page(files=False).exchanges
    names = [exchange.name for exchange in exchanges]
    missed = names[names.index(since) :] if since in names else []
    wanted = [Wanted(e.name) for e in exchanges if e.is_live or e.name in missed]
    return wanted + [Wanted(id, is_sure=False) for id in decided]


async def watch(chat: Chat, wanted: Wanted) -> AsyncGenerator[Exchange, None]:
    """The exchange each time it has changed, with its text in flight, until it is not live."""
    lease = chat.row.lease()
    config, replaced_from = lease.spec.config, wanted.replaced_from
    lookout, looked, woken = Lookout(lease, config.wait), time.monotonic(), -_WAKE_EVERY
    # For how many seconds no turn has been running, since the exchange's last message.
    idle, last = 0.0, 0
    seen: object = None
    exchange: Exchange | None = None
    given: Exchange | None = None

    def sign(status: Status) -> object:
        places = status.resume_at, status.retry_at, status.first_due, status.parked
        return status.revision, status.is_running, places, first_unsure(status, config)

    while True:
        if seen is None or sign(status := await lookout.look()) != seen:
            status, exchange, staged = await chat.read(partial(_read, wanted.name))
            if exchange is None and not (wanted.is_sure or given):
                return
            if exchange is None or (not staged and _last(exchange) < replaced_from):
                raise HTTPException(
                    409, problems.NOT_REPLACED if replaced_from else problems.MOVED_ON
                )
            await chat.mark_permitted([exchange])
            seen, replaced_from = sign(status), staged or replaced_from
        assert exchange is not None
        if (latest := _with_text_in_flight(exchange, status)) != given:
            yield (given := latest)
        if not exchange.is_live:
            return
        looked, since = time.monotonic(), looked
        if _last(exchange) != last:
            idle, last = 0, _last(exchange)
        elif not status.is_running:
            idle += looked - since
        if idle > max(config.wait, LEAST_PATIENCE) or lookout.is_over(status):
            raise HTTPException(503, problems.DELAYED)
        if not status.is_running and time.monotonic() - woken > _WAKE_EVERY:
            woken = time.monotonic()
            chat.wake()
        await lookout.pause(status)


def _read(name: str, scene: Scene) -> tuple[Status, Exchange | None, int]:
    """The last is where its messages begin, while it is a replacement that may be given up."""
    exchange, turn = scene.named(name), scene.document.turn
    replacing = turn.replacing if turn and exchange and exchange.is_open else None
    return scene.status, exchange, replacing.first if replacing else 0


def _last(exchange: Exchange) -> int:
    return max([exchange.turn or 0, exchange.about.get("seq", 0)])


def _with_text_in_flight(exchange: Exchange, status: Status) -> Exchange:
    text = status.in_flight
    if not (text and status.is_running and exchange.is_open and text.seq > _last(exchange)):
        return exchange
    step = Step(text.seq, merged(text.pieces), is_stored=False)
    return replace(exchange, steps=[*exchange.steps, step])
