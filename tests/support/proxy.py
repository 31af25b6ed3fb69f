"""A loopback proxy in front of a test's own server, which loses messages or is away."""

import socket
import threading
from contextlib import ExitStack, closing, suppress

import pytest
from sqlalchemy import event, make_url

_POSTGRES_COMMITTED, _MYSQL_COMMIT = b"C\0\0\0\x0bCOMMIT\0", b"\x03COMMIT"


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, url):
        self._server = make_url(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.url = self._server.set(port=self.port).render_as_string(hide_password=False)
        #: Called with each message, and the socket that it is for. True hangs up in its place.
        self.loses = lambda data, target: False
        self._is_away = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._is_away:
                    _hang_up(client)
                    client.close()
                    continue
                try:
                    server = socket.create_connection((self._server.host, self._server.port))
                except OSError:
                    _hang_up(client)  # a forked worker may have the socket too
                    client.close()
                    continue
                self._sockets += [client, server]
                for ends in (client, server), (server, client):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.loses(data, target):
                target.sendall(data)
        _hang_up(source, target)

    def lose_answer_to_commit(self, then=lambda: None):
        """Of the next COMMIT. ``then`` is called once the server has made it."""
        asked = []

        def loses(data, target):
            if _POSTGRES_COMMITTED in data or (asked and target is not asked[0]):
                self.loses = lambda data, target: False
                then()
                return True
            if data.upper().endswith(_MYSQL_COMMIT):
                asked.append(target)
            return False

        self.loses = loses

    def hang_up_on_client_of(self, server):
        """The server hears nothing of it."""
        at = self._sockets.index(server)
        self._sockets[at - 1].shutdown(socket.SHUT_WR)

    def go_away(self):
        self._is_away = True
        _hang_up(*self._sockets)

    def come_back(self):
        self._is_away = False

    def close(self):
        _hang_up(self._listener, *self._sockets)
        for each in [self._listener, *self._sockets]:
            each.close()


@pytest.fixture
def proxies():
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Proxy(url)))


@pytest.fixture
def proxy(proxies, server_app):
    """Between ``server_app`` and its database."""
    proxy = proxies(server_app.url)

    @event.listens_for(server_app.engine, "do_connect")
    def reroute(dialect, record, arguments, parameters):
        parameters["port"] = proxy.port

    yield proxy
    proxy.loses = lambda data, target: False
    proxy.come_back()
    server_app.run(lambda: (server_app.close_sessions(), server_app.engine.dispose()))
    proxy.port = make_url(server_app.url).port
