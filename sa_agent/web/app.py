"""``chat_app``: its options, and what every response has in common."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from ..approval import Approval
from ..config import check_count, check_takes
from ..errors import ConfigError
from ..orm.binding import binding_of
from ..queue.protocols import no_queue
from . import problems
from .answering import Answering
from .options import Options
from .protocol import ChatProtocol
from .routes import Routes
from .rows import Rows, Sessions

Row = TypeVar("Row")
Handler = Callable[[Request, AsyncExitStack], Awaitable[Response]]

# For proxies too: one person's conversation is not to be kept, nor a stream held back.
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Accel-Buffering": "no",
}
#: For a sync session's calls, beside those of the turns.
_REQUEST_THREADS = 16
#: The seconds for which a stream's client may read nothing.
SEND_PATIENCE = 60.0


def chat_app(
    model: type[Row],
    sessions: Sessions,
    *,
    protocol: Literal["vercel", "ag-ui"] = "vercel",
    authorize: Callable[[Request, Row], Any],
    may_approve: Callable[[Request, Row, Approval], bool | Awaitable[bool]] | None = None,
    client_tools: Collection[str] = (),
    hide_tools: Collection[str] | bool = False,
    show_metadata: Collection[str] = (),
    sdk_version: Literal[6, 7] = 6,
    work: bool | None = None,
    concurrency: int = 50,
    max_body: int = 20_000_000,
) -> ChatApp:
    """An ASGI app in which each row of ``model``, which has ``queue=True``, is a chat.

    ``authorize`` runs on every route. It returns the actor, or raises ``HTTPException``.
    Nobody decides an approval unless ``may_approve`` says so. Either may be async.

    The browser gives the results of the deferred ``client_tools`` and of no others, and is not
    sent the arguments and results of ``hide_tools``. This process takes the turns, ``concurrency``
    at a time, unless ``work`` is False or, by default, the model has an ``AgentJobs``.
    """
    spec = binding_of(model).spec
    if not spec.config.queue:
        raise no_queue(spec.name)
    for name, function in {"sessions": sessions, "authorize": authorize}.items():
        if not callable(function):
            raise ConfigError(f"{name} of chat_app() must be callable, not {function!r}.")
    if hasattr(sessions, "registry"):
        raise ConfigError(
            "A scoped session would be shared between requests. Give chat_app() a sessionmaker."
        )
    if not (may_approve is None or callable(may_approve)):
        raise ConfigError(f"may_approve must be a function, not {may_approve!r}.")
    check_takes("authorize", authorize, "request", "row")
    if may_approve:
        check_takes("may_approve", may_approve, "request", "row", "approval")
    if not isinstance(work, bool | None):
        raise ConfigError(f"work must be True, False or None, not {work!r}.")
    check_count("concurrency", concurrency or 0)
    check_count("max_body", max_body or 0)
    options = Options.checked(client_tools, hide_tools, show_metadata)
    options.check_names(
        [binding_of(m.class_).spec for m in binding_of(model).mapper.self_and_descendants]
    )
    rows = Rows(model, sessions, concurrency + _REQUEST_THREADS)
    answering = Answering(rows, work=work, concurrency=concurrency)
    speaks = _protocol(protocol, sdk_version)
    return ChatApp(Routes(rows, speaks, options, authorize, may_approve, answering, max_body))


def _protocol(name: str, sdk_version: Literal[6, 7]) -> ChatProtocol:
    if sdk_version not in (6, 7):
        raise ConfigError(f"sdk_version must be 6 or 7, not {sdk_version!r}.")
    if name == "vercel":
        from .vercel import Vercel

        return Vercel(sdk_version)
    if name == "ag-ui":
        from .ag_ui import AgUi

        return AgUi()
    raise ConfigError(f'protocol must be "vercel" or "ag-ui", not {name!r}.')


class ChatApp:
    """What `chat_app` returns."""

    def __init__(self, routes: Routes) -> None:
        self._answering = routes.answering
        endpoint = partial(_Endpoint, routes.rows.model.__name__)
        paths = [
            Route("/", endpoint(routes.send), methods=["POST"]),
            Route("/{id:path}/stream", endpoint(routes.rejoin), methods=["GET"]),
            Route("/{id:path}/files/{name}/{position}", endpoint(routes.file), methods=["GET"]),
            Route("/{id:path}/stop", endpoint(routes.stop), methods=["POST"]),
            Route("/{id:path}", endpoint(routes.history), methods=["GET"]),
        ]
        self._router = Router(paths, lifespan=self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """For the app that mounts this one. Within it, timers and what a crash has left are
        answered without a request, and at its end the running turns get a few seconds."""
        async with self._answering.sweeping():
            yield


class _Endpoint:
    """Keeps the request's session until the response has ended."""

    def __init__(self, label: str, handler: Handler) -> None:
        self._label = label
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            async with AsyncExitStack() as stack:
                try:
                    response = await self._handler(Request(scope, receive), stack)
                except ClientDisconnect:
                    raise
                except Exception as error:
                    response = _refused(problems.as_refusal(error, self._label))
                if isinstance(response, StreamingResponse):
                    body: Any = response.body_iterator
                    await stack.enter_async_context(aclosing(body))
                    send = partial(_send_in_time, send)
                response.headers.update(_HEADERS)
                await response(scope, receive, send)


async def _send_in_time(send: Send, message: Message) -> None:
    """Behind a WSGI adapter, a client that has left looks like one that never reads."""
    try:
        async with asyncio.timeout(SEND_PATIENCE):
            await send(message)
    except TimeoutError:
        raise ClientDisconnect from None


def _refused(refusal: HTTPException) -> Response:
    """As text, which both protocols' clients show as the error's message."""
    kind = PlainTextResponse if isinstance(refusal.detail, str) else JSONResponse
    return kind(refusal.detail, refusal.status_code, refusal.headers)
