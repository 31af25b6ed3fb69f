"""The code in docs/front-ends.md, as it stands there: React in Chromium, AG-UI, and Flask."""

import asyncio
import json
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from fastapi.responses import HTMLResponse, Response
from playwright.sync_api import expect
from werkzeug.serving import make_server

from sa_agent import tool
from sa_agent.testing import call, use_model
from sa_agent.web import chat_app
from scripts import ROOT, node_packages
from tests.support.queues import gated_model, until
from tests.test_docs import blocks
from tests.web.bodies import prompt

from .browsing import button, chromium
from .serving import PATIENCE, serving

PAGE = ROOT / "docs/front-ends.md"
QUICK_START, _, FLASK = blocks(PAGE, "python")
MAIN = """
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";

function Tools() {
  const chat = useChatWithTools("2");
  const texts = chat.messages.flatMap((message) => message.parts.map((part) => part.text));
  const ask = () => chat.sendMessage({ text: "When?" });
  return <button id="tools" onClick={ask}>Ask {texts}</button>;
}
const root = createRoot(document.querySelector("main"));
root.render(<StrictMode><Chat id="1" /><Tools /></StrictMode>);
"""


@pytest.fixture(autouse=True)
def _quick(limits):
    limits(follow_interval=0.02, heartbeat=0.05, grace=0)


def node(*arguments, **options):
    command = [node_packages.node(), *arguments]
    options |= {"cwd": node_packages.FOLDER, "capture_output": True, "text": True, "timeout": 60}
    done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def user_of(request):
    return SimpleNamespace(id=7, is_staff="staff" in request.cookies)


def test_the_quick_start_is_under_15_lines():
    assert len([line for line in QUICK_START.splitlines() if line]) < 15


def test_react(one_app):
    app, gate = one_app, threading.Event()
    app.ticket(members={"time_zone": tool(deferred=True)(lambda self: None)}, queue=True)
    app.another(2)
    app.sql("UPDATE tickets SET customer_id = 7")
    names = {"Ticket": app.Ticket, "Session": app.Session, "user_of": user_of}
    exec(QUICK_START.replace("sdk_version=7", 'sdk_version=7, client_tools=["time_zone"]'), names)
    options = ["--bundle", "--minify", "--loader=jsx", "--jsx=automatic", "--log-level=error"]
    options.append('--define:process.env.NODE_ENV="development"')  # where effects run twice
    script = node("node_modules/.bin/esbuild", *options, input="".join(blocks(PAGE, "jsx")) + MAIN)
    names["api"].get("/app.js")(lambda: Response(script, media_type="text/javascript"))
    names["api"].get("/")(lambda: HTMLResponse('<main></main><script src="/app.js"></script>'))

    with serving(names["api"]) as address, chromium() as browser:
        page, errors = browser.new_page(timezone_id="Europe/Lisbon"), []
        page.on("pageerror", errors.append)
        lines = page.locator("article p")

        def send(text):
            page.get_by_label("Message").fill(text)
            button(page, "Send").click()

        page.goto(address)
        with use_model(
            app.Ticket, gated_model(["One", gate, " two"], ["Three", threading.Event()])
        ):
            send("Count")
            expect(lines).to_have_text(["Count", "One"])
            page.reload()
            expect(lines).to_have_text(["Count", "One"])
            gate.set()
            expect(lines).to_have_text(["Count", "One two"])
            send("On")
            expect(lines.last).to_have_text("Three")
            button(page, "Stop").click()
            expect(page.locator("small").last).to_have_text("stopped")

        app.script(call("refund", cents=5), "Refunded", "It is refunded")
        send("Refund me")
        expect(lines.last).to_have_text('tool-refund {"cents":5}: approval-requested')
        page.context.add_cookies([{"name": "staff", "value": "1", "url": address}])
        page.reload()
        button(page, "Approve").click()
        expect(lines.last).to_have_text("Refunded")
        button(page, "Regenerate").click()
        said = ["Count", "One two", "On", "Three", "Refund me"]
        said += ['tool-refund {"cents":5}: output-available', "It is refunded"]
        expect(lines).to_have_text(said)

        app.script(call("time_zone"), lambda request: f"In {request.results[0]}")
        page.locator("#tools").click()
        expect(page.locator("#tools")).to_have_text("Ask When?In Europe/Lisbon")
        expect(page.get_by_role("alert")).to_have_count(0)
    assert (app.paid(), errors, len(app.model.requests)) == ([5], [], 5)


def test_ag_ui(one_app):
    app = one_app
    app.ticket("Hello", call("refund", cents=5), "Refunded", queue=True).ask("Hi")
    anyone = {"authorize": lambda *_: None, "may_approve": lambda *_: True}
    [example] = blocks(PAGE, "js")
    with serving(chat_app(app.Ticket, app.Session, protocol="ag-ui", **anyone)) as address:
        example += f'console.log(JSON.stringify(await askAndApprove("{address}/", "1", "Refund")))'
        messages = json.loads(node("--input-type=module", "--eval", example))
    said = [message.get("content") for message in messages]
    assert said == ["Hi", "Hello", "Refund", None, "paid 5", "Refunded"]


@contextmanager
def serving_wsgi(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()


def test_flask(one_app, limits):
    limits(send_patience=1)
    app, gate = one_app, threading.Event()
    app.ticket(model=gated_model(["One", gate, " two"]), queue=True)
    app.sql("UPDATE tickets SET customer_id = 7")
    names = {
        "Ticket": app.Ticket,
        "Session": app.Session,
        "chat_app": chat_app,
        "__name__": "example",
    }
    exec(FLASK, names)
    web = names["web"]
    web.secret_key = "test"
    web.get("/sign-in")(lambda: names["cookie"].update(user_id=7) or "")

    with (
        serving_wsgi(web) as address,
        httpx.Client(base_url=address, timeout=PATIENCE, trust_env=False) as http,
    ):
        assert http.post("/chat/", json=prompt("ai7")).status_code == 403
        http.get("/sign-in")
        with http.stream("POST", "/chat/", json=prompt("ai7")) as left_early:
            assert any('"One"' in line for line in left_early.iter_lines())
        with http.stream("GET", "/chat/1/stream") as rejoined:
            gate.set()
            assert rejoined.read().endswith(b"data: [DONE]\n\n")
        [_, reply] = http.get("/chat/1").json()
        assert reply["parts"][-1]["text"] == "One two"
        assert http.post("/chat/1/stop").status_code == 204
        # Nothing is left of the stream whose client went away.
        until(lambda: not asyncio.all_tasks(web.wsgi_app.mounts["/chat"].loop))
