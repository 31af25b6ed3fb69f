"""The real clients, in one Node process, behind one interface."""

import base64
import json
import select
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

from scripts import node_packages
from tests.support.queues import until

KINDS = ["ai6", "ai7", "ag-ui"]


@contextmanager
def node_process():
    """Gives a function that sends it a command."""
    folder, script = node_packages.FOLDER, Path(__file__).with_name("clients") / "driver.mjs"
    assert (folder / "node_modules").exists(), "scripts/test.py installs the clients"
    program = [node_packages.node(), "--input-type=module", "--eval", script.read_text()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, cwd=folder, text=True, **pipes) as process:

        def command(*words):
            print(json.dumps(words), file=process.stdin, flush=True)
            if not select.select([process.stdout], [], [], 60)[0]:
                process.kill()
                raise AssertionError(f"the client hangs at {words}")
            answer = json.loads(process.stdout.readline())
            assert "failure" not in answer, answer["failure"]
            return answer.get("value")

        try:
            yield command
        finally:
            process.kill()  # a forked server may hold its stdin open


def file(name, type, data):
    return {"name": name, "type": type, "data": base64.b64encode(data).decode()}


class FrontEnd:
    """``tab.send("Hi")`` waits for the reply, and ``tab.start("send", "Hi")`` does not."""

    def __init__(self, command, kind, api, id, user):
        self.kind, self._command, self._name = kind, command, uuid.uuid4().hex
        options = {"kind": kind, "api": api, "id": str(id), "headers": {"user": user}}
        command("open", self._name, options)

    def start(self, method, *args):
        self._command("start", self._name, method, args)
        return self

    def settle(self):
        self._command("settle", self._name)
        assert not self.state.get("wouldLoop") or self.error, "useChat would send again by itself"
        return self

    def close(self):
        self._command("close", self._name)

    def __getattr__(self, method):
        return lambda *args: self.start(method, *args).settle()

    def approve(self, **more):
        return self.decide([{"id": id, "approved": True, **more} for id in self.approvals])

    @property
    def state(self):
        return self._command("state", self._name)

    messages = property(lambda self: self.state["messages"])
    error = property(lambda self: self.state.get("error"))
    #: The ids of the approvals that it may decide, and of the calls that it was asked to run.
    approvals = property(lambda self: self.state["approvals"])
    asked = property(lambda self: self.state["asked"])

    @property
    def ids(self):
        return [message["id"] for message in self.messages if message.get("content") != ""]

    @property
    def shown(self):
        return shown(self.messages)

    def sees(self, line):
        until(lambda: line in self.shown)
        return self


def shown(messages):
    """A line for each thing that a page would show, the same in both protocols."""
    lines, results = [], {m["toolCallId"]: m for m in messages if m["role"] == "tool"}
    for message in messages:
        mark = {"user": "> ", "reasoning": "~ "}.get(message["role"], "")
        content = message.get("parts", message.get("content", []))
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in sorted(parts, key=lambda part: mark and part["type"] == "text"):
            lines += [mark + line for line in _lines(part) if message["role"] != "tool"]
        for call in message.get("toolCalls", ()):
            name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
            lines.append(_call(name, args, results.get(call["id"], {}).get("content")))
    return lines


def _lines(part):
    kind, state = part["type"], part.get("state")
    if kind in ("text", "reasoning"):
        yield from ["~ " * (kind == "reasoning") + part["text"]] if part["text"] else []
    elif kind.startswith("tool-"):
        output = part.get("output")
        result = {
            "output-available": output if isinstance(output, str) else _json(output),
            "output-error": part.get("errorText"),
            "output-denied": "The tool call was denied.",
        }
        yield _call(kind.removeprefix("tool-"), part["input"], result.get(state))
    elif kind == "file":
        yield f"[{part.get('filename')}] {base64.b64decode(part['url'].partition(',')[2])!r}"
    elif "source" in part:
        name = part.get("metadata", {}).get("filename")
        yield f"[{name}] {base64.b64decode(part['source']['value'])!r}"


def _json(value):
    return json.dumps(value, separators=(",", ":"))


def _call(name, args, result):
    listed = ", ".join(f"{key}={value}" for key, value in args.items())
    return f"{name}({listed})" + ("" if result is None else f" -> {result}")
