"""An ASGI app on a real loopback port, so that a client can really disconnect."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

#: The longest that any condition is waited for, in seconds.
PATIENCE = 30


def listening():
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each reply takes 40 ms
    return listener


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with listening() as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
