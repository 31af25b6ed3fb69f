"""The hosted mem0 API on loopback, with the routes and fields of ``mem0.client``.

Where the client's source leaves the service's behaviour open, this takes the harshest reading:
small metadata, only the user's messages, repeated texts dropped, and no ids from an add.
"""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from .loopback import serving

KEY = "m0-a-secret-key"
IDS = {"user_id", "run_id"}


class Refusal(Exception):
    pass


def require(condition, detail, status=400):
    if not condition:
        raise Refusal(status, detail)


def words(text):
    return {word.rstrip("s") for word in re.findall(r"\w{3,}", text.lower())}


class Mem0Service:
    def __init__(self):
        self.url = None
        self.memories = []
        #: The name of each call: ping, add, list, search or delete.
        self.calls = []
        #: Called with that name before each call is served. It may make calls of its own.
        self.before = lambda name: None
        #: How many listings miss a memory after it is added.
        self.lag = 0
        self._queued = []
        self._lock = threading.Lock()

    def answer(self, method, path, query, token, body):
        require(token == f"Token {KEY}", f"Invalid {token}", 401)
        name = {
            ("GET", "/v1/ping/"): "ping",
            ("POST", "/v3/memories/add/"): "add",
            ("POST", "/v3/memories/"): "list",
            ("POST", "/v3/memories/search/"): "search",
        }.get((method, path))
        if method == "DELETE" and (found := re.fullmatch(r"/v1/memories/([\w-]+)/", path)):
            name, body = "delete", {"id": found[1]}
        require(name, "No such route", 404)
        self.before(name)
        with self._lock:
            self.calls.append(name)
            try:
                return getattr(self, f"_{name}")(**query, **body)
            except TypeError as error:
                raise Refusal(400, str(error)) from None

    def _ping(self):
        return {"org_id": "org", "project_id": "project", "user_email": "ana@example.com"}

    def _add(self, messages, metadata, infer, **ids):
        require(ids and set(ids) <= IDS, "At least one entity ID is required")
        require(infer is False, "There is no language model here")
        require(len(json.dumps(metadata)) <= 2000, "Metadata is too large")
        for message in messages:
            text = message["content"]
            require(text.strip() and "\x00" not in text, "Invalid content")
            said = {"memory": text, **ids}
            repeat = any(said.items() <= memory.items() for memory in self.memories)
            if message["role"] == "user" and not repeat:
                memory = {"id": str(uuid.uuid4()), "metadata": metadata, **said}
                self._queued.append((self.calls.count("list") + self.lag, memory))
        self._publish()
        return {"status": "PENDING", "event_id": str(uuid.uuid4())}

    def _publish(self):
        now = self.calls.count("list")
        self.memories += [memory for due, memory in self._queued if due <= now]
        self._queued = [(due, memory) for due, memory in self._queued if due > now]

    def _select(self, filters):
        require(set(filters) == {"AND"}, "Unknown filter")
        conditions = [condition for each in filters["AND"] for condition in each.items()]
        require({name for name, _ in conditions} <= {*IDS, "metadata"}, "Unknown filter")
        require(any(name in IDS for name, _ in conditions), "At least one entity ID is required")

        def meets(memory, name, value):
            if name == "metadata":
                return value.items() <= memory["metadata"].items()
            return value in (memory.get(name), "*")

        return [m for m in self.memories[::-1] if all(meets(m, *each) for each in conditions)]

    def _list(self, filters, page, page_size):
        found, end = self._select(filters), int(page) * int(page_size)
        self._publish()
        results = found[end - int(page_size) : end]
        require(results or page == "1", "Invalid page", 404)
        following = f"{self.url}/v3/memories/?page={int(page) + 1}" if end < len(found) else None
        return {"count": len(found), "next": following, "previous": None, "results": results}

    def _search(self, query, filters, top_k):
        require(1 <= top_k <= 1000, "Invalid top_k")
        scored = [
            {**memory, "score": len(words(query) & words(memory["memory"]))}
            for memory in self._select(filters)
        ]
        return {"results": sorted(scored, key=lambda memory: -memory["score"])[:top_k]}

    def _delete(self, id):
        require(any(memory["id"] == id for memory in self.memories), "Memory not found", 404)
        self.memories = [memory for memory in self.memories if memory["id"] != id]
        return {"message": "Memory deleted successfully!"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        request = self.command, url.path, dict(parse_qsl(url.query)), self.headers["Authorization"]
        try:
            status, answer = 200, self.server.service.answer(*request, body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"detail": refusal.args[1]}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


@contextmanager
def mem0_service():
    with serving(_Handler) as server:
        server.service = service = Mem0Service()
        service.url = server.url
        yield service
