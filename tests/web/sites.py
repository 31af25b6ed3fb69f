"""`chat_app` behind uvicorn: in this process, or in forked ones."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

import httpx
import uvicorn
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from sa_agent.web import chat_app
from tests.examples.serving import PATIENCE, listening
from tests.support.workers import context

from .front_ends import FrontEnd, shown


def authorize(request, ticket):
    """Anyone who has a name may use ticket 1, and only its customer another."""
    if not (user := request.headers.get("user")):
        raise HTTPException(401, "Sign in.")
    if ticket.id != 1 and user != f"customer-{ticket.customer_id}":
        raise HTTPException(403, "That is not your ticket.")
    return user


def may_approve(request, ticket, approval):
    return request.headers["user"] == "staff" and approval.args.get("cents", 0) <= 1000


def build(app, kind, pool=(), **options):
    """With an engine of its own, since an async one belongs to one event loop."""
    engine = (create_async_engine if app.is_async else create_engine)(app.url, **dict(pool))
    sessions = (async_sessionmaker if app.is_async else sessionmaker)(engine)
    speaks = {"protocol": "ag-ui"} if kind == "ag-ui" else {"sdk_version": int(kind[-1])}
    options = {"authorize": authorize, "may_approve": may_approve, **speaks, **options}
    chat = chat_app(app.Ticket, sessions, **options)
    return engine, chat, Starlette(routes=[Mount("/chat", chat)], lifespan=chat.lifespan)


class Server:
    """One for a module, since starting and stopping uvicorn takes longer than most tests."""

    app = None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(PATIENCE)

    @contextmanager
    def running(self):
        config = uvicorn.Config(self, log_config=None, ws="none", lifespan="off", interface="asgi3")
        server = uvicorn.Server(config)
        with listening() as listener, asyncio.Runner() as runner:
            self.loop, self.requests = runner.get_loop(), server.server_state.tasks
            self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=runner.run, args=[server.serve([listener])])
            thread.start()
            try:
                yield self
            finally:
                server.should_exit = server.force_exit = True
                thread.join(PATIENCE)

    @contextmanager
    def serving(self, app, kind, **options):
        self.engine, self.chat, self.app = build(app, kind, **options)
        stack = AsyncExitStack()

        async def end():
            for request in self.requests:
                request.cancel()
            await asyncio.gather(*self.requests, return_exceptions=True)
            await stack.aclose()
            await self.engine.dispose() if app.is_async else self.engine.dispose()

        self.run(stack.enter_async_context(self.chat.lifespan()))
        try:
            yield self.address
        finally:
            self.run(end())


@contextmanager
def forked(app, kind, **options):
    """Gives its address and its process."""

    def main():
        app.engine.dispose(close=False)
        config = uvicorn.Config(build(app, kind, **options)[2], log_config=None, ws="none")
        # In a thread, since this one may believe that it still runs the parent's loop.
        server = threading.Thread(target=uvicorn.Server(config).run, args=[[listener]])
        server.start()
        server.join()

    build(app, kind, **options)  # its imports, once
    with listening() as listener:
        (process := context.Process(target=main, daemon=True)).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield address, process
    finally:
        process.kill()
        process.join()


class Site:
    """One server, as its clients reach it."""

    def __init__(self, stack, node, kind, address):
        self.kind, self.api, self._stack, self._node = kind, f"{address}/chat", stack, node
        options = {"headers": {"user": "ann"}, "timeout": PATIENCE, "trust_env": False}
        self.http = stack.enter_context(httpx.Client(base_url=self.api, verify=False, **options))

    def tab(self, user="ann", id=1):
        tab = FrontEnd(self._node, self.kind, self.api, id, user)
        self._stack.callback(tab.close)
        return tab

    def shown(self, id=1):
        return shown(self.http.get(f"/{id}").raise_for_status().json())

    def statuses(self):
        metadata = (message.get("metadata", {}) for message in self.http.get("/1").json())
        return [each["status"] for each in metadata if "status" in each]

    def stop(self):
        assert self.http.post("/1/stop").status_code == 204

    def check_reload(self, tab, lines):
        """A new page shows what the open one does, under the same ids."""
        reloaded = self.tab().load()
        assert (tab.error, tab.shown, reloaded.shown) == (None, lines, lines)
        assert sorted(reloaded.ids) == sorted(tab.ids)
