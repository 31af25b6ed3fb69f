"""Lets one module-level model or provider serve every event loop and forked process.

A provider's pooled connections belong to the loop and the process that opened them, but sync
calls, each ``asyncio.run`` and each forked worker bring another. A client that the app passed
to the provider is the app's own, and is left alone.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import Any


class _SendPerLoop:
    def __init__(
        self, client: Any, factory: Callable[[], Any], loop: asyncio.AbstractEventLoop
    ) -> None:
        self._factory = factory
        self._senders = {(os.getpid(), loop): client.send}

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        here = (os.getpid(), asyncio.get_running_loop())
        if (send := self._senders.get(here)) is None:
            for closed in [key for key in list(self._senders) if key[1].is_closed()]:
                self._senders.pop(closed, None)
            send = self._senders[here] = self._factory().send
        return await send(*args, **kwargs)


def share(model: object, loop: asyncio.AbstractEventLoop) -> None:
    """Pydantic AI has no public way to this, so where these names are missing it does nothing."""
    fields = vars(model)
    for inner in (*fields.get("models", ()), fields.get("wrapped")):
        if inner is not None:
            share(inner, loop)
    provider = fields.get("_provider")
    client = getattr(provider, "_own_http_client", None)
    factory = getattr(provider, "_http_client_factory", None)
    if client is not None and factory is not None and "send" not in vars(client):
        client.send = _SendPerLoop(client, factory, loop)
