"""OpenAI's embeddings route on loopback, with the limits of a self-hosted server."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from .loopback import serving

SIZE = 8


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        status, answer = self._answer(**body)
        data = json.dumps(answer if status == 200 else {"error": {"message": answer}}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _answer(self, model, input, encoding_format, dimensions=None):
        if self.server.outage:
            return self.server.outage, "Try later"
        if dimensions and not model.startswith("text-embedding-3"):
            return 400, "This model does not support specifying dimensions."
        if len(input) > 32:
            return 413, f"batch size {len(input)} > maximum allowed batch size 32"
        if any(not text.strip() or "poison" in text for text in input):
            return 400, f"Invalid input {input}"
        data = [
            {"object": "embedding", "index": at, "embedding": [1.0] * (dimensions or SIZE)}
            for at in range(len(input))
        ]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return 200, {"object": "list", "model": model, "data": data, "usage": usage}

    def log_message(self, *_):
        pass


@contextmanager
def embedding_server():
    """It has the ``requests`` so far, and answers all with the status ``outage`` if that is set."""
    with serving(_Handler) as server:
        server.requests, server.outage = [], None
        server.url += "/v1"
        yield server
