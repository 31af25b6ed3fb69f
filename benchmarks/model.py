"""A Chat Completions server that answers at once, or after the delay that its URL names.

It speaks HTTP on bare asyncio streams, since a framework's cost would be added to every turn.
"""

import asyncio
import json
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from benchmarks import workload
from benchmarks.workload import Said
from scripts import ROOT
from scripts.daemon import HOST, Daemon

_READY = "The model is listening."


@contextmanager
def serving() -> Iterator[str]:
    """Run the server in another process, and give its address."""
    program = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as m; m.main()"
    with Daemon("model") as daemon:
        daemon.start([sys.executable, "-c", program, ROOT, str(daemon.port)], ready=_READY)
        yield f"http://{HOST}:{daemon.port}"


def base_url(address: str, delay: float = 0) -> str:
    return f"{address}/{delay}/v1"


def main() -> None:
    asyncio.run(_listen(int(sys.argv[-1])))


async def _listen(port: int) -> None:
    server = await asyncio.start_server(_serve, HOST, port, backlog=1024)
    print(_READY, flush=True)
    await server.serve_forever()


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
            headers = dict(line.split(": ", 1) for line in lines if line)
            request = json.loads(await reader.readexactly(int(headers["content-length"])))
            if delay := float(first.split("/")[1]):
                await asyncio.sleep(delay)
            completion = _completion(request)
            kind, body = b"application/json", json.dumps(completion).encode()
            if request.get("stream"):
                events = [*map(json.dumps, _chunks(completion)), "[DONE]"]
                kind, body = (
                    b"text/event-stream",
                    "".join(map("data: {}\n\n".format, events)).encode(),
                )
            head = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ncontent-length: %d\r\n\r\n"
            writer.write(head % (kind, len(body)) + body)


def _completion(request: dict[str, Any]) -> dict[str, Any]:
    sent = [Said(message["role"], _text(message.get("content"))) for message in request["messages"]]
    message: dict[str, Any] = {"role": "assistant", "content": None}
    name = workload.order_status.__name__
    is_offered = any(tool["function"]["name"] == name for tool in request.get("tools", ()))
    if is_offered and sent[-1].text.startswith(workload.WANTS_TOOL):
        function = {"name": name, "arguments": json.dumps({"order_id": workload.ORDER})}
        call_id = f"call_{uuid.uuid4().hex[:24]}"
        message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    else:
        message["content"] = workload.reply(sent).text
    read, written = sum(len(said.text) for said in sent) // 4, len(message["content"] or "") // 4
    finish = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex[:29]}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


def _chunks(completion: dict[str, Any]) -> Iterator[dict[str, Any]]:
    [choice], usage = completion.pop("choices"), completion.pop("usage")
    text, chunk = choice["message"]["content"], {**completion, "object": "chat.completion.chunk"}
    size = workload.REPLY_LENGTH // workload.CHUNKS
    deltas = [{"content": text[at : at + size]} for at in range(0, len(text or ""), size)]
    calls = choice["message"].get("tool_calls", ())
    for delta in (*deltas, *({"tool_calls": [{**call, "index": 0}]} for call in calls)):
        yield {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    yield {
        **chunk,
        "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}],
    }
    yield {**chunk, "choices": [], "usage": usage}


def _text(content: str | list[dict[str, str]] | None) -> str:
    return (
        content
        if isinstance(content, str)
        else "".join(part.get("text", "") for part in content or ())
    )
