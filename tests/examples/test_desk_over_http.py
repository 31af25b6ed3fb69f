"""The support desk's guards, its command and its migrations."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import httpx
import pytest
import uvicorn
from alembic import command
from alembic.config import Config

from desk.__main__ import main
from desk.database import PROJECT, async_url, migrate, seed
from tests.support.apps import new_database
from tests.support.queues import until
from tests.web.bodies import decision, prompt
from tests.web.front_ends import shown

from .serving import PATIENCE


def client_of(address):
    headers = {"Origin": address}
    return httpx.Client(base_url=address, headers=headers, timeout=PATIENCE, trust_env=False)


@pytest.fixture
def client(desk):
    with client_of(desk) as client:
        yield client


def say(client, text, ticket=1, key=None):
    response = client.post("/chat/", json=prompt("ai7", text, key or text, chat=str(ticket)))
    chunks = re.findall(r"^data: ({.*)", response.raise_for_status().text, re.M)
    return "".join(json.loads(chunk).get("delta", "") for chunk in chunks)


def shown_in(client, ticket=1):
    return shown(client.get(f"/chat/{ticket}").json())


def approvals(client):
    return re.findall(r'action="([^"]*/approve)"', client.get("/inbox").text)


def refunded(client, ticket=1):
    return re.findall(r"(\$[\d.]+) refunded", client.get(f"/tickets/{ticket}").text)


def at_once(function, arguments):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, arguments))


def test_a_message_or_an_approval_sent_twice_at_once_happens_once(client):
    first, second = at_once(lambda text: say(client, text), ["Hello"] * 2)
    assert first == second
    assert shown_in(client) == ["> Hello", first]

    say(client, "Refund $5 of order 1001")
    [approve] = approvals(client)
    assert [answer.status_code for answer in at_once(client.post, [approve] * 2)] == [303, 303]
    too_late = client.post(approve.removesuffix("approve") + "deny")
    assert (too_late.status_code, "already approved" in too_late.text) == (409, True)
    assert refunded(client) == ["$5.00"]


def test_an_approved_refund_pays_only_for_the_customers_own_order_and_at_most_its_price(client):
    for text, outcome in [
        ("Refund $5 of order 1003", "have no order 1003"),
        ("Refund $24.01 of order 1001", "has $24.00 left"),
    ]:
        assert (outcome in say(client, text), approvals(client)) == (True, [])
    assert refunded(client, 1) == refunded(client, 2) == []


def test_a_refund_that_another_has_overtaken_is_shown_again_or_refused(client):
    for ticket, amount in enumerate((5, 6, 20), 4):
        client.post("/customers/1/tickets", data={"subject": "The teapot"})
        say(client, f"Refund ${amount} of order 1001", ticket)
    first, second, third = approvals(client)
    client.post(first)
    inbox = client.post(second, follow_redirects=True).text
    for words in ("Nothing was paid", "refunded_cents 500 → 1100", "more than is left"):
        assert inbox.count(words) == 1
    client.post(third)
    until(lambda: "has $19.00 left" in shown_in(client, 6)[-1])
    assert refunded(client) == ["$5.00"]
    client.post(*approvals(client))
    assert refunded(client) == ["$11.00"]


def test_other_sites_can_change_nothing(client, desk):
    say(client, "Refund order 1001")
    [approve] = approvals(client)
    form = {"subject": "Hi"}
    deny = approve.removesuffix("approve") + "deny"
    for origin in ("http://other.test", "http://127.0.0.1:1", "null"):
        other = {"Origin": origin}
        for path in (approve, deny, "/tickets/1/thumbs/1", "/customers/1/tickets"):
            assert client.post(path, data=form, headers=other).status_code == 403
        for path in ("/chat/", "/chat/1/stop"):
            assert client.post(path, json=prompt("ai7"), headers=other).status_code == 403
    as_customer = decision("ai7", approve.split("/")[-2])
    assert client.post("/chat/", json=as_customer).status_code == 403
    rebound = {"Host": "other.test", "Origin": "http://other.test"}
    assert client.post(approve, headers=rebound).status_code == 400
    assert client.get("/inbox", headers=rebound).status_code == 400
    del client.headers["Origin"]
    assert client.post(approve).status_code == 403
    assert approvals(client) == [approve]
    assert "frame-ancestors 'none'" in client.get("/inbox").headers["Content-Security-Policy"]


def test_bad_input_gets_a_page(client):
    for response, status in [
        (client.get("/tickets/99"), 404),
        (client.get(f"/tickets/{2**70}"), 422),
        (client.post("/customers/99/tickets", data={"subject": "Hi"}), 404),
        *(
            (client.post("/customers/1/tickets", data={"subject": subject}), 422)
            for subject in ("a\0", "", " \t", "\u200b\u3164", "x" * 101)
        ),
        (client.post("/tickets/1/thumbs/1", data={"thumb": "up"}), 409),
        (client.post("/tickets/1/approvals/unknown/approve"), 409),
    ]:
        assert (response.status_code, "That did not work" in response.text) == (status, True)
        assert not re.search(r"Ticket \d|\w\(\)", response.text.partition("<main>")[2])


def check_migrations():
    """`alembic check`, on the database that DATABASE_URL names."""
    config = Config()
    config.set_main_option("script_location", str(PROJECT / "migrations"))
    command.check(config)
    return config


def test_the_migrations_match_the_models_and_can_be_undone(tmp_path):
    migrate(async_url(f"sqlite:///{tmp_path}/desk.db"))
    command.downgrade(check_migrations(), "base")


def test_a_second_start_changes_nothing(seeded_file):
    before, url = seeded_file.read_bytes(), async_url(f"sqlite:///{seeded_file}")
    migrate(url)
    asyncio.run(seed(url))
    assert seeded_file.read_bytes() == before


def test_the_command_serves_from_a_plain_postgresql_url(postgres_url, model, monkeypatch, capsys):
    started, run = SimpleQueue(), uvicorn.Server.run
    monkeypatch.setattr(
        uvicorn.Server, "run", lambda server, sockets: (started.put(server), run(server, sockets))
    )
    with new_database(postgres_url) as database, ThreadPoolExecutor() as pool:
        url = database.set(drivername="postgresql").render_as_string(hide_password=False)
        running = pool.submit(main, ["--port", "0", "--url", url])
        running.add_done_callback(lambda _: started.put(None))
        server = started.get(timeout=PATIENCE) or running.result()
        try:
            [address] = re.findall(r"http://127\.0\.0\.1:\d+", capsys.readouterr().out)
            with client_of(address) as client:
                client.post("/customers/1/tickets", data={"subject": "The same teapot"})
                at_once(lambda ticket: say(client, "Refund $20 of order 1001", ticket), [1, 4])
                answers = at_once(client.post, approvals(client))
                assert [answer.status_code for answer in answers] == [303, 303]
                assert refunded(client) == ["$20.00"]
                until(lambda: "$0.0120" in client.get("/costs").text)
        finally:
            server.should_exit = True
        running.result()
        check_migrations()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--port {taken}", "Cannot listen on port .*in use"),
        ("--url postgresql://me:secret@127.0.0.1:{deaf}/desk", "Cannot set up the .*refused"),
        ("--url nonsense", "Cannot set up the database: .*URL"),
        ("--model nobody:nothing", "Cannot use the model nobody:nothing"),
    ],
)
def test_a_mistake_is_one_line(arguments, said, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        arguments = arguments.format(taken=taken.getsockname()[1], deaf=deaf.getsockname()[1])
        with pytest.raises(SystemExit, match=said) as stopped:
            main(["--port", "0", "--url", f"sqlite:///{tmp_path}/desk.db", *arguments.split()])
    assert not re.search("\n|secret", str(stopped.value))
