"""What each route of ``chat_app`` does."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote
from uuid import UUID

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ..api.turns import import_pydantic_ai
from ..state.encoding import checked_actor
from ..state.message import Attachment
from . import answers, asks, problems, prompts, stopping, watching
from .answering import Answering
from .chat import Chat
from .exchanges import PREFIX, name_in
from .options import Options
from .protocol import ChatProtocol, media_type_of
from .rows import Rows
from .scene import Scene


@dataclass(frozen=True)
class Routes:
    rows: Rows
    protocol: ChatProtocol
    options: Options
    authorize: Callable[..., Any]
    may_approve: Callable[..., Any] | None
    answering: Answering
    max_body: int

    async def send(self, request: Request, stack: AsyncExitStack) -> Response:
        body = await asks.body_of(request, self.max_body)
        ask = await asyncio.to_thread(lambda: self.protocol.parse(asks.loaded(body)))
        chat = await self._open(_with_body(request, body), ask.chat_id, stack)
        await import_pydantic_ai()
        try:
            wanted = await answers.store(chat, ask)
            if ask.regenerates:
                wanted += await prompts.regenerate_late(chat, ask.within)
            elif ask.said:
                wanted += await prompts.store(chat, ask.said, is_alone=not wanted)
        finally:  # part of it may be stored
            chat.wake()
        if not (wanted or ask.may_rejoin):
            raise HTTPException(409, problems.NOT_WAITING)
        rejoins = not wanted
        wanted = wanted or await chat.read(partial(watching.live, since=None))
        return self.protocol.stream(chat, wanted, ask, rejoins=rejoins)

    async def history(self, request: Request, stack: AsyncExitStack) -> Response:
        chat = await self._open(request, request.path_params["id"], stack)
        before = request.query_params.get("before")
        if before and not (before.isascii() and before.isdigit() and len(before) < 10):
            raise asks.invalid("before must be the seq of a message.")
        page = await chat.page(max(int(before), 1) if before else None)
        if any(exchange.is_live for exchange in page.exchanges):
            chat.wake()
        earlier = {"Link": f'<?before={page.first}>; rel="prev"'} if page.first else None
        return JSONResponse(self.protocol.messages(page.exchanges), headers=earlier)

    async def rejoin(self, request: Request, stack: AsyncExitStack) -> Response:
        # A client whose `api` ends in a slash adds another.
        chat = await self._open(request, request.path_params["id"].removeprefix("/"), stack)
        since = name_in(request.query_params.get("from", ""))
        if not (wanted := await chat.read(partial(watching.live, since=since))):
            return Response(status_code=204)
        return self.protocol.stream(chat, wanted, None, rejoins=True)

    async def stop(self, request: Request, stack: AsyncExitStack) -> Response:
        asks.refuse_forms(request)
        chat = await self._open(request, request.path_params["id"], stack)
        reply = request.query_params.get("reply")
        if reply is not None and name_in(reply) is None:
            raise asks.invalid("reply must be the id of a reply.")
        await stopping.stop(chat, name_in(reply or ""))
        chat.wake()
        return Response(status_code=204)

    async def file(self, request: Request, stack: AsyncExitStack) -> Response:
        named = request.path_params
        chat = await self._open(request, named["id"], stack)
        name = name_in(PREFIX + named["name"])

        def read(scene: Scene) -> list[Attachment]:
            return scene.files_of(found) if name and (found := scene.named(name)) else []

        files = {str(at): file for at, file in enumerate(await chat.read(read))}
        if (file := files.get(named["position"])) is None or file.data is None:
            raise HTTPException(404, "There is no such file.")
        # A user's file must not run as a page of the app's.
        filename = quote(file.name or "", safe="")
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{filename}",
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        return Response(file.data, headers=headers, media_type=media_type_of(file))

    async def _open(self, request: Request, id: str, stack: AsyncExitStack) -> Chat:
        key = self.rows.key(id)
        row = await stack.enter_async_context(self.rows.open(key))
        actor = await row.consult(self.authorize, request, row.row)
        if actor is False:  # nobody means that as an actor
            raise HTTPException(403, "You may not use this chat.")
        actor = checked_actor(str(actor) if isinstance(actor, UUID) else actor)
        path = f"{quote(request.scope.get('root_path', ''))}/{quote(str(key), safe='')}"
        may_approve = self.may_approve and partial(self.may_approve, request, row.row)
        wake = partial(self.answering.wake, row.place)
        label = f"{self.rows.model.__name__} {key}"
        return Chat(id, path, label, row, actor, self.options, may_approve, wake)


def _with_body(request: Request, body: bytearray) -> Request:
    """One whose body the app's functions can read again."""

    async def receive() -> Any:
        return {"type": "http.request", "body": bytes(body)}

    return Request(request.scope, receive)
