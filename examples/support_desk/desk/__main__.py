"""Migrate the database, seed it if it is empty, and serve the support desk on 127.0.0.1."""

import argparse
import asyncio
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from pydantic_ai.models import infer_model
from sqlalchemy.exc import DBAPIError

from .app import create_app
from .database import DEFAULT_URL, async_url, migrate, seed
from .models import MODEL_VARIABLE


@contextmanager
def or_exit(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        first_sentence = re.split(r"\n|(?<=\.) ", str(cause))[0]
        sys.exit(f"{problem}: {first_sentence}")


def is_no_cancellation(record: logging.LogRecord) -> bool:
    """Cutting a stream at shutdown is no error."""
    is_cut = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (is_cut or "graceful shutdown" in record.getMessage())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="support_desk.py", description=__doc__)
    parser.add_argument("--url", default=DEFAULT_URL, help="the database (default: a SQLite file)")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    parser.add_argument("--model", help="as in anthropic:claude-sonnet-4-6 (default: a stand-in)")
    arguments = parser.parse_args(argv)

    if model := arguments.model or os.environ.get(MODEL_VARIABLE):
        with or_exit(f"Cannot use the model {model}"):
            infer_model(model)
        os.environ[MODEL_VARIABLE] = model
    with or_exit(f"Cannot listen on port {arguments.port}; choose another with --port"):
        listener = socket.create_server(("127.0.0.1", arguments.port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        with or_exit("Cannot set up the database"):
            url = async_url(arguments.url)
            migrate(url)
            asyncio.run(seed(url))
        print(f"Model: {model or 'a scripted stand-in. For a real one, pass --model.'}")
        print(f"The support desk is at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        with suppress(KeyboardInterrupt):
            # Without the timeout, Ctrl-C would wait for every stream, however hung its model.
            config = uvicorn.Config(create_app(url), log_config=None, timeout_graceful_shutdown=1)
            logging.getLogger("uvicorn.error").addFilter(is_no_cancellation)
            uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
