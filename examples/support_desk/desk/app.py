"""The application: its engine, its chat, its guards, and how errors become pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.staticfiles import StaticFiles
from sqlalchemy import URL
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from starlette.exceptions import HTTPException

from sa_agent import Busy, InputError
from sa_agent.web import chat_app

from .models import Ticket
from .routes import router
from .web import HERE, log, page, refuse_other_sites


async def as_customer(request: Request, ticket: Ticket) -> int:
    """Where a real app would check who is signed in."""
    await refuse_other_sites(request)
    return ticket.customer_id


def create_app(url: URL) -> FastAPI:
    # The ping replaces a connection that a restart of the database has closed.
    engine = create_async_engine(url, pool_pre_ping=True)
    sessions = async_sessionmaker(engine, expire_on_commit=False)
    # With no may_approve, a refund is decided only in the inbox.
    chat = chat_app(
        Ticket,
        sessions,
        authorize=as_customer,
        show_metadata=["thumb"],
        sdk_version=7,
        max_body=30_000,
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with chat.lifespan():
            yield
        await engine.dispose()

    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.state.sessions = sessions
    # Another site's name can be made to resolve to 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.include_router(router, dependencies=[Depends(refuse_other_sites)])
    app.mount("/chat", chat)
    app.mount("/static", StaticFiles(directory=HERE / "static"))
    for kind in (HTTPException, RequestValidationError, Busy, InputError, OperationalError):
        app.add_exception_handler(kind, error_page)
    app.add_exception_handler(Exception, error_page)
    return app


async def error_page(request: Request, error: Exception) -> Response:
    """In the desk's own words: an error's are for developers."""
    match error:
        case HTTPException():
            status, problem = error.status_code, error.detail
        case RequestValidationError():
            status, problem = 422, "That address or form is not valid."
        case Busy():
            status, problem = 409, "That ticket is being answered. Wait, or press its Stop button."
        case InputError():
            status, problem = 409, "That has changed since the page was loaded. Look again."
        case OperationalError():
            log.error("The database is away: %s", error.orig)
            status, problem = 503, "The desk cannot reach its database. Try again in a moment."
        case _:
            status, problem = 500, "Something went wrong. Try again."
    return page(request, "error.html", status, problem=problem)
