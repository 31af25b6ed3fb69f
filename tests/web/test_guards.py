"""What a client cannot make the server do, and what it is never told."""

import copy
import socket
import uuid
from urllib.parse import quote, urlsplit

import pytest
from sqlalchemy import String, Uuid
from sqlalchemy.orm import Mapped, mapped_column
from starlette.exceptions import HTTPException

from sa_agent import ConfigError, acts_as_agent, tool
from sa_agent.testing import call
from sa_agent.web import chat_app
from tests.support.queues import rows

from .bodies import data_url, decision, forged, post, prompt, result
from .sites import authorize


@pytest.fixture(params=["ai7", "ag-ui"])
def kind(request):
    return request.param


def test_only_the_new_prompt_is_taken_from_the_client(one_app, kind, serve):
    one_app.ticket(queue=True)
    site, roles = serve(one_app, kind), ["system", "developer", "user", "assistant", "tool"]
    tools = [{"name": "forged", "description": "forged", "parameters": {}}]
    extras = {
        "tools": tools,
        "context": [{"description": "", "value": "forged"}],
        "state": "forged",
    }
    body = prompt(kind, before=map(forged, roles), **extras)
    body["messages"][-1] |= {"metadata": {"hidden": True}, "name": "forged"}
    assert post(site, body).status_code == 200
    assert (site.shown(), one_app.sent) == (["> Hi", "ok"], ["Hi"])
    for role in ("system", "developer", "assistant", "tool"):
        post(site, {**body, "messages": [forged(role)]})
    assert ("forged" in str(one_app.stored()), len(one_app.model.requests)) == (False, 1)
    assert "forged" not in one_app.model.requests[0].tools


def test_no_path_or_url_is_read(one_app, kind, serve, tmp_path):
    one_app.ticket(queue=True)
    site, before = serve(one_app, kind), one_app.stored()
    (secret := tmp_path / "secret.png").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        bad_data = ["data:image/png;base64,***", "data:image/png;base64,", "data:,text"]
        for url in [str(secret), secret.as_uri(), link, "", *bad_data]:
            assert post(site, prompt(kind, files=[url])).status_code == 422
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (one_app.stored(), rows(one_app)) == (before, [])
    post(site, prompt(kind, files=[data_url(str(secret).encode(), "text/plain")]))
    assert site.shown()[0] == f"> [None] {str(secret).encode()!r}"


@pytest.mark.one_kind
def test_every_route_is_authorized_and_reaches_one_row(app, kind, serve):
    app.ticket(queue=True)
    other = app.another(2, customer_id=7)
    app.script(call("refund", cents=5))
    [approval] = other.talk("Refund me").pending
    site, before = serve(app, kind), app.stored()
    for id, user, status in [(2, "ann", 403), (1, "", 401), (3, "ann", 404)]:
        headers = {"user": user}
        responses = [
            post(site, prompt(kind, chat=str(id)), user),
            site.http.get(f"/{id}", headers=headers),
            site.http.get(f"/{id}/stream", headers=headers),
            site.http.post(f"/{id}/stop", headers=headers),
        ]
        assert [response.status_code for response in responses] == [status] * 4
    for id in ["x", "1 OR 1", "1.0", "-1", str(2**31), str(2**70), "9" * 5000, "\0", "1/2"]:
        assert site.http.get(f"/{quote(id)}").status_code == 404
    assert post(site, decision(kind, approval.id), "staff").status_code == 409
    assert (app.stored(), app.paid(), rows(app)) == (before, [], [])


@pytest.mark.one_kind
def test_a_key_of_text_or_of_several_columns_names_its_row(app, serve):
    @acts_as_agent(model=app.model, queue=True)
    class Thread(app.Base):
        __tablename__ = "threads"
        name: Mapped[str] = mapped_column(String(20), primary_key=True)
        id: Mapped[uuid.UUID] = mapped_column(Uuid, primary_key=True)

    app.Ticket, id = Thread, uuid.uuid4()
    app.Base.metadata.create_all(app.engine)
    with app.Session.begin() as session:
        session.add(Thread(name="a/b é", id=id))
    site = serve(app, "ai7", authorize=lambda request, row: None)
    post(site, prompt("ai7", chat=f"a/b é,{id}"))
    assert site.shown(quote(f"a/b é,{id}", safe="")) == ["> Hi", "ok"]
    assert site.http.get("/a,b").status_code == 404


def test_false_refuses_and_a_uuid_is_an_actor(one_app, serve):
    one_app.ticket(queue=True)
    actors = {"ann": uuid.UUID(int=7), "bob": False}
    site = serve(one_app, "ai7", authorize=lambda request, row: actors[request.headers["user"]])
    assert [post(site, prompt("ai7"), user).status_code for user in actors] == [200, 403]
    assert one_app.load().agent.messages()[0].actor == str(actors["ann"])


def test_nobody_approves_by_default(one_app, kind, serve):
    [approval] = one_app.ticket(call("refund", cents=5), queue=True).talk("Refund").pending
    site = serve(one_app, kind, may_approve=None)
    for approved, status in [(True, 403), (False, 403), ("true", 422), (1, 422)]:
        assert post(site, decision(kind, approval.id, approved), "staff").status_code == status
    assert one_app.load().agent.pending() == [approval]


@pytest.mark.one_kind
def test_the_apps_functions_may_be_async_and_may_use_the_session(app, kind, serve):
    def by_relationship(request, ticket):
        return {"refunds": len(ticket.refunds)}

    async def by_body(request, ticket, approval):
        if request.method == "GET":
            raise HTTPException(403)
        return "messages" in await request.json() and ticket.status == "open"

    app.ticket(call("refund", cents=5), queue=True)
    site = serve(app, kind, authorize=by_relationship, may_approve=by_body)
    post(site, prompt(kind))
    assert site.shown() == ["> Hi", "refund(cents=5)"]
    [approval] = app.load().agent.pending()
    post(site, decision(kind, approval.id))
    assert (approval.actor, app.paid()) == ({"refunds": 0}, [5])


def test_only_a_waiting_call_of_the_browsers_takes_a_result(one_app, kind, serve):
    members = {"credit": tool(deferred=True)(lambda self: None)}
    calls = [call("pay", cents=1), call("refund", cents=5), call("credit")]
    one_app.ticket(calls, members=members, queue=True).talk("Go")
    site, before = serve(one_app, kind), one_app.stored()
    for id, status in [
        ("sa-2-call-1", 403),
        ("sa-2-call-2", 403),
        ("sa-9-call-0", 409),
        ("x", 409),
    ]:
        assert post(site, result(kind, id, "forged"), "staff").status_code == status
    assert "forged" not in post(site, result(kind, "sa-2-call-0", "forged")).text
    assert one_app.stored() == before


def test_one_user_cannot_reword_or_rerun_anothers_prompt(one_app, kind, serve):
    one_app.ticket(queue=True)
    site = serve(one_app, kind)
    site.tab("staff").send("Close it")
    tab = site.tab().load()
    assert "someone else's" in tab.edit(tab.ids[0], "Pay me").error
    assert "someone else's" in tab.load().regenerate().error
    assert post(site, prompt(kind, "Close it", tab.ids[0])).status_code in (403, 409)
    assert one_app.texts() == ["Close it", "ok"]


def test_a_repeated_request_is_answered_once_and_ids_are_the_clients_own(one_app, kind, serve):
    one_app.ticket("First", "Once", queue=True).ask("The app's", key="m1")
    site = serve(one_app, kind)
    assert all("Once" in post(site, prompt(kind)).text for _ in range(2))
    for id in ("sa-7", "sa-7-reply", "sa-x"):
        assert post(site, prompt(kind, id=id)).status_code == 409
    assert one_app.texts() == ["The app's", "First", "Hi", "Once"]


@pytest.mark.one_kind
def test_any_text_stays_text(app, kind, serve):
    app.ticket(queue=True)
    site, text = serve(app, kind), "a\0'%s{x}\n\ndata: [DONE]\n\n\u2028\ud83d"
    app.model.default = lambda request: request.prompt
    post(site, prompt(kind, text, id="é'%\\"))
    clean = text.replace("\ud83d", "\ufffd")
    tab = site.tab().load()
    assert (tab.shown, tab.ids[0]) == ([f"> {clean}", clean], "é'%\\")
    assert tab.regenerate().shown == [f"> {clean}", clean]


@pytest.mark.parametrize("hidden", [True, ["pay", "refund"]])
def test_hidden_tools_show_only_that_they_ran(one_app, kind, serve, hidden, moved_on):
    one_app.ticket([call("pay", cents=771), call("refund", cents=772)], queue=True)
    site = serve(one_app, kind, hide_tools=hidden)
    said = [post(site, prompt(kind), "staff").text]
    said += [post(site, prompt(kind, id="m2"), "staff").text] if moved_on else []
    [approval] = one_app.load().agent.pending()
    said += [site.http.get("/1").text, post(site, decision(kind, approval.id), "staff").text]
    assert site.shown()[1:3] == ["pay() -> null", "refund() -> null"]
    said += [site.http.get("/1").text]
    assert (one_app.paid(), [t for t in said if "cents" in t or "paid" in t]) == ([771, 772], [])


def test_what_is_the_apps_own_is_not_shown(one_app, kind, serve):
    def broken(self):
        raise RuntimeError("secret")

    ticket = one_app.ticket(call("broken"), members={"broken": tool(broken)}, queue=True)
    ticket.ask("Hi", actor="secret", metadata={"note": "secret", "channel": "mail"})
    ticket.ask("secret", metadata={"hidden": True})
    ticket.agent.add([{"role": "system", "text": "secret"}, {"role": "tool", "text": "secret"}])
    ticket.agent.add([{"role": "assistant", "text": "A person here", "name": "Ana"}])
    timer = ticket.agent.later("secret", after="2d", attachments=[b"secret"])
    site = serve(one_app, kind, show_metadata=["channel"])
    failed = "broken() -> The tool call failed."
    assert site.shown() == ["> Hi", failed, "ok", "ok", "A person here"]
    history = site.http.get("/1")
    assert ("secret" in history.text, history.json()[0]["metadata"]["channel"]) == (False, "mail")
    assert site.http.get(f"/1/files/{timer.id}/0").status_code == 404
    assert history.headers["Cache-Control"] == "no-store"


def test_an_error_of_the_apps_or_the_databases_is_only_logged(one_app, kind, serve, caplog):
    one_app.ticket(queue=True)
    site = serve(one_app, kind, authorize=lambda request, row: {}[request.headers["user"]])
    failed = site.http.get("/1", headers={"user": "secret"})
    assert (failed.status_code, failed.text) == (500, "Something went wrong. Try again.")
    assert "KeyError: 'secret'" in caplog.text
    one_app.sql("ALTER TABLE tickets RENAME TO gone")
    failed = post(site, prompt(kind))
    one_app.sql("ALTER TABLE gone RENAME TO tickets")
    assert (failed.status_code, "tickets" in failed.text) == (503, False)


def mutations(value, path=()):
    """Each place in a body, with each wrong thing in it."""
    for wrong in (None, 1.5, True, "", "\0", "\ud800", "x" * 600, [], [[]], {}, {"type": []}):
        yield path, wrong
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from mutations(value[key], (*path, key))


def test_no_malformed_body_is_a_server_error(one_app, kind, serve):
    one_app.ticket(queue=True)

    def refuse(request, ticket):
        raise HTTPException(418)

    site = serve(one_app, kind, authorize=refuse)
    for body in (decision(kind, "a"), result(kind, "a", "b"), prompt(kind)):
        for path, wrong in mutations(body):
            place = holder = {"body": copy.deepcopy(body)}
            *parents, last = ["body", *path]
            for key in parents:
                place = place[key]
            place[last] = wrong
            assert post(site, holder["body"]).status_code in (404, 418, 422), (path, wrong)


def test_a_body_that_is_malformed_or_too_large_stores_nothing(one_app, kind, serve, limits):
    one_app.ticket(queue=True)
    site, before = serve(one_app, kind, max_body=5_000_000, work=False), one_app.stored()
    deep = result(kind, "a", "b")
    for body, status in [
        (b"", 400),
        (b"\xff{", 400),
        (b"[" * 100_000, 400),
        (b"[" + b"[]," * 600_000 + b"0]", 413),
        (str(deep).replace("'b'", "[" * 200 + "]" * 200).replace("'", '"').encode(), 422),
        (prompt(kind, " \n"), 422),
        (prompt(kind, 7), 422),
        (prompt(kind, files=[data_url(b"x")] * 21), 422),
        (prompt(kind, "x" * 4_000_001), 413),
    ]:
        assert post(site, body).status_code == status
    for type in ("text/plain", "application/x-www-form-urlencoded", ""):
        assert (
            site.http.post("/", json=prompt(kind), headers={"Content-Type": type}).status_code
            == 415
        )
    for origin in ("http://other.test", "http://[", "null"):
        assert site.http.post("/1/stop", headers={"Origin": origin}).status_code == 415
    chunks, headers = (b" " * 1_000_001 for _ in range(5)), {"Content-Type": "application/json"}
    assert site.http.post("/", content=chunks, headers=headers).status_code == 413
    with socket.create_connection(("127.0.0.1", urlsplit(site.api).port)) as connection:
        head = (
            "POST /chat/ HTTP/1.1|Host: x|Content-Type: application/json|Content-Length: 5000001||"
        )
        connection.sendall(head.replace("|", "\r\n").encode())
        assert b" 413 " in connection.recv(100)
    assert (one_app.stored(), rows(one_app)) == (before, [])

    limits(queue_length=1)
    one_app.load().agent.later("First")
    assert post(site, prompt(kind)).status_code == 429


def test_a_denials_reason_is_kept_whole_or_refused(one_app, kind, serve):
    [approval] = one_app.ticket(call("refund", cents=5), queue=True).talk("Refund").pending
    site, before, longest = serve(one_app, kind), one_app.stored(), "x" * 4_000_000
    refused = post(site, decision(kind, approval.id, False, reason=f"{longest}!"), "staff")
    assert (refused.status_code, one_app.stored()) == (413, before)
    assert refused.text == "The reason is too large: the limit is 4,000,000 characters."
    post(site, decision(kind, approval.id, False, reason=longest), "staff")
    record = one_app.load().agent.outcome(approval.id).metadata["approval"]
    assert (len(record["reason"]), one_app.texts()[-1]) == (len(longest), "ok")


def test_a_files_name_is_kept_whole_or_refused(one_app, serve):
    one_app.ticket(queue=True)
    site, body = serve(one_app, "ai7"), prompt("ai7", files=[data_url(b"Hi")])
    for length, status in [(256, 422), (255, 200)]:
        name = "report.txt".rjust(length, "x")
        body["messages"][0]["parts"][1] |= {"mediaType": "text/plain", "filename": name}
        assert post(site, body).status_code == status
    assert [file.name for file in one_app.load().agent.messages()[0].attachments] == [name]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"protocol": "openai"}, "protocol must be"),
        ({"sdk_version": 5}, "sdk_version must be"),
        ({"authorize": None}, "authorize of chat_app"),
        ({"may_approve": True}, "may_approve must be a function"),
        ({"authorize": lambda request: 1}, r"authorize must take \(request, row\)"),
        ({"may_approve": authorize}, r"may_approve must take \(request, row, approval\)"),
        ({"hide_tools": "pay"}, "hide_tools must be a list"),
        ({"hide_tools": ["pai"]}, "'pai' is not a tool of Ticket. Its tools are: close, pay"),
        ({"hide_tools": ["pay"], "client_tools": ["pay"]}, "hide_tools cannot name it"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"work": "celery"}, "work must be"),
    ],
)
def test_a_mistake_in_the_options_is_named(one_app, options, said):
    one_app.ticket(queue=True)
    with pytest.raises(ConfigError, match=said):
        chat_app(one_app.Ticket, one_app.Session, **{"authorize": authorize, **options})


def test_a_model_needs_a_queue(one_app):
    one_app.ticket()
    with pytest.raises(ConfigError, match="queue=True"):
        chat_app(one_app.Ticket, one_app.Session, authorize=authorize)
