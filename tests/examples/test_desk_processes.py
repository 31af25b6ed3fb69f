"""The support desk's command as a process that is killed, stopped and started, seen in Chromium."""

import os
import shutil
import signal
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect
from sqlalchemy import create_engine, event

from desk.__main__ import main
from desk.models import Order
from desk.stand_in import HELP
from tests.support.apps import new_database
from tests.support.queues import until
from tests.support.workers import context

from .browsing import button, chromium, last_reply, lines, say, send, tab_of
from .serving import PATIENCE


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Desk:
    def __init__(self, stack, path):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._stack, self.path, self.url = stack, path, f"sqlite:///{path}"

    def start(self, prepare=lambda: None):
        def run():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            prepare()
            main(["--port", str(self.port), "--url", self.url])

        (process := context.Process(target=run, daemon=True)).start()
        self._stack.callback(process.kill)
        until(self._is_listening)
        return process

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def lease_ends(self):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("UPDATE tickets SET data_lease = '2001-01-01 00:00:00.000000'")


@pytest.fixture
def desk(seeded_file, tmp_path, model, limits):
    limits(follow_interval=0.02, sweep_interval=0.1, grace=0.1)
    with ExitStack() as stack:
        yield Desk(stack, shutil.copy(seeded_file, tmp_path))


@pytest.fixture
def page(browser, desk):
    with tab_of(browser, f"http://127.0.0.1:{desk.port}") as (page, surprises):
        yield page
    assert surprises == []


def test_a_crash_just_after_approve_still_pays_the_refund_once(page, desk):
    def die_in_the_real_refund():
        previews = iter(range(1))
        event.listen(
            Order,
            "after_update",
            lambda *_: next(previews, None) is None and os.kill(os.getpid(), signal.SIGKILL),
        )

    first = desk.start(die_in_the_real_refund)
    page.goto("/tickets/1")
    say(page, "Refund $5 of order 1001")
    page.goto("/inbox")
    button(page, "Approve").click()
    first.join(PATIENCE)
    assert first.exitcode == -signal.SIGKILL

    desk.lease_ends()
    desk.start()
    with closing(sqlite3.connect(desk.path)) as database:  # with nobody looking
        until(lambda: database.execute("SELECT 1 FROM orders WHERE refunded_cents").fetchall())
    page.goto("/tickets/1")
    expect(page.locator(".approved")).to_have_text(
        ["Refund of $5.00 for order 1001 paid", "$5.00 refunded"]
    )
    expect(last_reply(page)).to_have_text("Refunded $5.00 for order 1001.")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
def test_after_a_restart_in_mid_reply_the_open_page_goes_on(page, desk, model, how):
    hung = desk.start(model.gate.clear)
    page.goto("/tickets/1")
    send(page, "One")
    expect(lines(page)).to_have_text(["One", "You"])
    os.kill(hung.pid, how)
    hung.join(PATIENCE)
    assert hung.exitcode == (0 if how == signal.SIGINT else -how)
    expect(page.get_by_role("alert")).to_have_text("The desk cannot be reached.")

    desk.start()
    send(page, "Two")
    if how == signal.SIGKILL:
        expect(lines(page).last).to_have_text("Waiting for its turn")
        desk.lease_ends()
    said = [line for text in ("One", "Two") for line in (text, f"You wrote “{text}”. {HELP}")]
    expect(lines(page)).to_have_text(said)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_database_that_restarts_costs_only_the_requests_meanwhile(
    page, desk, postgres_url, limits
):
    limits(sweep_interval=60)  # or that would be the first to meet the closed connections
    admin = create_engine(postgres_url, isolation_level="AUTOCOMMIT")
    with new_database(postgres_url) as url, admin.connect() as connection:

        def restart(comes_back):
            connection.exec_driver_sql(
                f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS {comes_back}"
            )
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                f"WHERE datname = '{url.database}'"
            )

        desk.url = url.render_as_string(hide_password=False)
        desk.start()
        page.goto("/inbox")
        restart(comes_back=True)
        assert page.goto("/costs").status == 200
        restart(comes_back=False)
        assert page.goto("/costs").status == 503
        expect(page.get_by_role("alert")).to_contain_text("cannot reach its database")
        restart(comes_back=True)
        page.goto("/tickets/1")
        say(page, "Hello")
    admin.dispose()
