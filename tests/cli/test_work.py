"""``work``, ``queued``, ``unqueue`` and ``requeue``."""

import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from tests.support.queues import until


@pytest.fixture
def desk_options():
    return "queue=True"


@pytest.fixture
def one_desk(make_desk):
    return make_desk("queue=True")


def queue(desk, id, *prompts, **options):
    with desk.row(id) as ticket:
        return [ticket.agent.later(prompt, **options) for prompt in prompts][-1]


def test_once_answers_all_that_is_due(desk):
    queue(desk, 3, "a", "b", "refund 5")
    queue(desk, 4, "c", "d")
    timer = queue(desk, 4, "later \x1b[2J", after="1h", actor=7)
    listed = [(each["key"], each["prompt"]) for each in desk.json("queued")]
    assert listed == [(3, "a"), (3, "b"), (3, "refund 5"), (4, "c"), (4, "d"), (4, timer.prompt)]
    said = sorted(desk("work --once").splitlines())
    assert said == [*["Answered Ticket 3"] * 2, *["Answered Ticket 4"] * 2, "Paused Ticket 3"]
    assert (desk.texts(4), desk.texts(3)[-3]) == (["c", "Heard c", "d", "Heard d"], "Heard b")

    assert "later \\u001b[2J" in desk("queued 4")
    assert "Removed" in desk(f"unqueue 4 {timer.id}")
    assert "no waiting or failed prompt" in desk.fails(f"unqueue 4 {timer.id}")
    assert (desk.json("queued"), desk("work --once")) == ([], "")


def test_a_turn_that_waits_for_a_result_has_paused(one_desk):
    queue(one_desk, 4, "check")
    assert one_desk("work --once") == "Paused Ticket 4\n"


def test_failures_are_listed_and_stop_no_worker(one_desk):
    Path("bug").touch()
    queue(one_desk, 4, "One", "Two")
    assert one_desk("work --once") == "Answered Ticket 4\n"
    [failed] = one_desk.json("queued --status failed")
    assert (failed["prompt"], failed["error"]) == ("One", "KeyError")
    Path("bug").unlink()
    assert one_desk("requeue") == "1 prompt will be tried again.\n"
    queue(one_desk, 1, "Fine")
    queue(one_desk, 2, "Stuck")
    one_desk.sql("""UPDATE tickets SET data = '{"sa_agent": 99}' WHERE id = 2""")
    assert "format 99" in one_desk.fails("work --once")
    assert (one_desk.texts(1)[-1], one_desk.texts(4)[-1]) == ("Heard Fine", "Heard One")


def test_the_queue_is_changed_from_a_script(one_desk):
    Path("bug").touch()
    prompt = queue(one_desk, 4, "One")
    one_desk("work --once")
    assert one_desk.json("requeue --wait 1") == {"prompts": 1, "skipped": 0}
    one_desk("work --once")
    assert one_desk.json(f"unqueue 4 {prompt.id} --wait 1") == {"key": 4, "id": prompt.id}
    assert one_desk.json("queued") == []


def test_mistakes_are_named(make_desk):
    desk = make_desk()
    for line in ("work", "queued", "unqueue 1 x", "requeue"):
        assert "Give it queue=True" in desk.fails(line)
    for flag in ("--concurrency 0", "--concurrency 9999", "--interval 0", "--grace nan"):
        assert flag.split()[0] in desk.fails(f"work {flag}", status=2)
    desk.shell.edit(desk.shell.models, "facts=True", "facts=True, queue=True")
    assert "sa-agent migration" in desk.fails("work")


def test_erasing_an_owner_reaches_a_row_that_has_only_a_queue(one_desk):
    one_desk.sql("UPDATE tickets SET customer = 'bo' WHERE id = 4")
    queue(one_desk, 4, "secret")
    assert "(1 conversation)" in one_desk("erase --owner bo --yes")
    assert one_desk.sql("SELECT * FROM tickets_agent_queue") == []


def while_it_works(desk, line, script):
    """The command runs here, where the signals arrive, and ``script`` in a thread."""
    errors = []

    def run():
        try:
            script()
        except BaseException as error:
            errors.append(error)
            os.kill(os.getpid(), signal.SIGTERM)

    (thread := threading.Thread(target=run)).start()
    result = desk.run(line)
    thread.join()
    assert errors == []
    return result


def hold_the_model(desk, monkeypatch):
    """Each request notes its prompt, and waits until the gate opens."""
    asked, gate = [], threading.Event()
    monkeypatch.setattr(sys, "hold", lambda r: (asked.append(r.prompt), gate.wait(60)), False)
    old = "def respond(request):\n"
    desk.shell.edit(desk.shell.models, old, f"{old}    __import__('sys').hold(request)\n")
    return asked, gate


@pytest.mark.one_kind
def test_sigterm_lets_the_running_turns_end_and_takes_no_more(desk, monkeypatch):
    asked, gate = hold_the_model(desk, monkeypatch)

    def script():
        for id in (1, 2, 3):
            queue(desk, id, f"first {id}", f"second {id}")
        until(lambda: len(asked) == 2)
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Timer(0.2, gate.set).start()

    status, out, _ = while_it_works(desk, "work --concurrency 2 --interval 0.02", script)
    assert (status, sorted(asked), len(out.splitlines())) == (0, ["first 1", "first 2"], 2)
    assert (desk.texts(1)[-1], len(desk.json("queued"))) == ("Heard first 1", 4)


@pytest.mark.parametrize("driver", ["sqlite", "sqlite+aiosqlite"])
def test_after_the_grace_a_turn_is_left_for_the_next_worker(make_desk, monkeypatch, driver):
    desk = make_desk("queue=True", command_url=f"{driver}:///app.db")
    asked, gate = hold_the_model(desk, monkeypatch)
    queue(desk, 4, "Slow")

    def script():
        until(lambda: asked)
        os.kill(os.getpid(), signal.SIGTERM)
        until(lambda: desk.sql("SELECT data_lease FROM tickets WHERE id = 4") == [(None,)])
        gate.set()

    assert while_it_works(desk, "work --grace 0", script)[:2] == (0, "")
    assert (desk("work --once"), desk.texts(4)) == ("Answered Ticket 4\n", ["Slow", "Heard Slow"])


def test_it_outlasts_an_outage(one_desk):
    failures = []

    def fail(state):
        if len(failures) < 3 and "wake_at" in str(state.statement):
            failures.append(1)
            raise OperationalError("", None, OSError("the database is away"))

    def script():
        until(lambda: one_desk.texts(4)[1:])
        os.kill(os.getpid(), signal.SIGINT)

    queue(one_desk, 4, "Hi")
    event.listen(Session, "do_orm_execute", fail)
    try:
        status, _, err = while_it_works(one_desk, "work --interval 0.01", script)
    finally:
        event.remove(Session, "do_orm_execute", fail)
    assert (status, len(failures), err.count("Waiting for the database")) == (0, 3, 1)


def test_a_locked_row_with_a_long_queue_hides_no_other(make_desk, postgres_database):
    desk = make_desk("queue=True", postgres_database.render_as_string(hide_password=False))
    queue(desk, 1, *"abcd")
    queue(desk, 4, "Behind")
    with desk.engine.connect() as connection:
        connection.exec_driver_sql("UPDATE tickets SET refunded = 1 WHERE id = 1")
        assert desk("work --once --concurrency 1 --interval 60") == "Answered Ticket 4\n"
