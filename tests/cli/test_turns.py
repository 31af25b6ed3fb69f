import getpass
import json
import logging
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from . import desk as desks


@pytest.mark.core
def test_an_approval_pays_once_and_a_denial_never(desk):
    desk.say(1, "refund 500")
    desk.say(3, "refund 70")
    first, second = desk.json("pending")
    assert (first["key"], first["name"], first["args"]) == (1, "refund", {"cents": 500})
    assert desk.json("pending 3") == desk.json("pending --owner Ana") == [second]
    for _ in range(2):
        out = desk(f"approve 1 {first['id']} --by maria")
        assert out == "Approved for Ticket 1\n    The tool said: paid 500\n"
    assert "too much" in desk.json(f"deny 3 {second['id']} --reason 'too much'")["text"]
    assert (desk.refunded(1), desk.refunded(3)) == (500, 0)
    assert "already approved by maria" in desk.fails(f"deny 1 {first['id']}")
    assert f"denied by {getpass.getuser()}" in desk("show 3")
    assert desk("pending") == "Nothing waits for approval.\n"


def test_chat_streams_and_asks_about_approvals(desk):
    typed = "\ufeffHi there\r\n\nrefund 5\nwhat?\ny\nrefund 6\nno\nrefund 7\n\n/exit\nunsent\n"
    status, out, err = desk.run("chat 4", typed)
    assert (status, err.count("Approve?")) == (0, 4)
    assert out.startswith('    Heard Hi there\n  calls refund {"cents":5}\nWaiting for approval ')
    assert out.count("The tool said: paid 5\n") == 1
    assert desk.refunded(4) == 5
    assert "unsent" not in desk.texts(4)
    assert "paid 7" in desk("chat 4", "yes\n")
    assert desk.refunded(4) == 12


def test_resume_sweeps_and_goes_on_past_a_failure(one_desk):
    assert one_desk("resume") == "No turn is unfinished.\n"
    Path("down").touch()
    assert "`sa-agent resume` continues it: ModelHTTPError" in one_desk.fails("chat 1", typed="One")
    one_desk.interrupt(3, "Three")
    assert "would continue 2 turns" in one_desk("check")
    Path("down").touch()
    assert one_desk.fails("resume").count("503") == 2
    Path("down").unlink()
    assert one_desk("resume 3") == "Resumed Ticket 3\n    Heard Three\n"
    assert [(done["key"], done["text"]) for done in one_desk.json("resume")] == [(1, "Heard One")]


def test_one_rows_bug_does_not_stop_the_sweep(one_desk):
    one_desk.interrupt(1, "One")
    one_desk.interrupt(3, "Three")
    Path("bug").touch()
    status, out, err = one_desk.run("resume --json")
    assert (status, [done["key"] for done in json.loads(out)]) == (1, [3])
    assert "Ticket 1 failed" in err


def test_a_busy_row_has_a_status_of_its_own(one_desk):
    one_desk.sql("UPDATE tickets SET data_lease = '2999-01-01 00:00:00.000000' WHERE id = 1")
    for line in "resume 1", "erase 1 --yes", "prune 1 --keep 0 --yes":
        assert "pass a longer --wait" in one_desk.fails(f"{line} --wait 0", 4)
    assert "0.05 s" in one_desk.fails("resume 1 --wait 0.05", 4)
    assert "not a number of seconds" in one_desk.fails("resume 1 --wait soon", 2)


def test_a_failing_tool_is_one_line(one_desk, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sa_agent"), "propagate", False)  # past pytest's handler
    status, _, err = one_desk.run("chat 1", "jam")
    assert status == 0
    assert "RuntimeError: paper \\u001b[2J jam" in err


def test_commands_commit_for_a_class_that_never_does(make_desk):
    desk = make_desk("commit=False")
    (approval,) = desk.say(1, "refund 5").pending
    desk(f"approve 1 {approval.id}")
    assert desk.refunded(1) == 5
    with desk.row(1) as ticket:
        ticket.agent.remember("name", "Ana", commit=True)
    desk("erase --owner ana --yes")
    assert desk.texts(1) == desk.sql("SELECT * FROM tickets_agent_facts") == []


def test_the_classs_own_stream_stays_out_of_the_output(make_desk):
    desk = make_desk("stream=print")
    (approval,) = desk.say(1, "refund 5").pending
    assert desk.json(f"approve 1 {approval.id}")["text"] == "The tool said: paid 5"


def test_async_tools_have_their_async_session(make_desk):
    desk = make_desk(command_url="sqlite+aiosqlite:///app.db")
    (approval,) = desk.say(1, "refund 5").pending
    edit, models = desk.shell.edit, desk.shell.models
    edit(models, "import String", "import *\nfrom sqlalchemy.ext.asyncio import *")
    edit(models, "def refund", "async def refund")
    edit(models, "+= cents", "+= await async_object_session(self).scalar(select(cents * 2))")
    assert json.loads(desk(f"approve 1 {approval.id} --json"))["pending"] == []
    assert desk.refunded(1) == 10


def test_one_ctrl_c_ends_a_chat_that_waits_for_a_prompt(make_desk):
    make_desk(command_url="sqlite+aiosqlite:///app.db")
    command = [sys.executable, "-m", "sa_agent.cli", "chat", "app.models:Ticket", "4"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as chat:
        try:
            assert chat.stderr.readline() + chat.stderr.read(2) == b"loading the models\n> "
            chat.send_signal(signal.SIGINT)
            assert (chat.wait(30), chat.stderr.read()) == (130, b"")
        finally:
            chat.kill()


def test_approve_takes_other_arguments_and_fails_with_its_tool(one_desk):
    desk = one_desk
    desk("chat 1 --actor '{\"id\": 7}'", typed="refund 500\nlater\n")
    [waiting] = desk.json("pending")
    assert (waiting["actor"], waiting["expires_at"]) == ({"id": 7}, None)
    assert "expires" not in desk("pending").lower()
    approve = f"approve 1 {waiting['id']} --args"
    assert "is not JSON" in desk.fails(f"{approve} cents=5", status=2)
    assert "valid integer" in desk.fails(f"""{approve} '{{"cents": "x"}}'""")
    assert "its tool did not succeed" in desk.fails(f"""{approve} '{{"cents": 13}}' --by ana""")
    shown = desk("show 1")
    assert 'approved by ana with {"cents":13}' in shown
    assert 'asked by {"id":7}' in shown


def test_a_failed_reply_says_that_the_approved_tool_ran(one_desk):
    [approval] = one_desk.say(1, "refund 5").pending
    Path("down").touch()
    assert "refund has run" in one_desk.fails(f"approve 1 {approval.id}")


def test_deferred_calls_are_listed_resolved_and_cancelled(desk):
    ids = [desk.say(key, "check").deferred[0].id for key in (1, 2, 3)]
    assert [call["id"] for call in desk.json("deferred")] == ids
    assert {row["status"] for row in desk.json("list")} == {"awaiting_result"}
    assert f"Waiting for result {ids[0]}" in desk("show 1")
    desk.fails(f"resolve 1 {ids[0]}", status=2)
    assert desk.json(f"resolve 1 {ids[0]} --result null")["text"] == "The tool said: None"
    assert "The tool said: closed" in desk(f"resolve 2 {ids[1]} --error closed")
    assert [desk.json("cancel 3")["cancelled"] for _ in range(2)] == [True, False]
    assert "was cancelled" in desk.fails(f"resolve 3 {ids[2]} --result 1")
    assert desk("deferred") == "Nothing waits for a result.\n"


def test_redact_asks_first_and_show_has_what_was_replaced(one_desk):
    desk = one_desk
    with desk.row(3) as ticket:
        ticket.agent.edit(1, "Goodbye")
    shown = ["Hello" in desk(f"show 3 {flag}") for flag in ("", "--with-superseded")]
    assert shown == [False, True]
    assert "has no message 9" in desk.fails("redact 3 9 --yes")
    desk.fails("redact 3 1", typed="no\n")
    assert "Would redact message 1" in desk("redact 3 1 --dry-run")
    assert "redacted" not in desk("show 3 --with-superseded")
    desk("redact 3 1", typed="yes\n")
    assert "user, superseded, redacted" in desk("show 3 --with-superseded")


def test_the_sweeper_passes_over_a_row_that_has_no_budget(make_desk):
    desk = make_desk("budget=lambda row: 0 if Path('poor').exists() and row.id == 1 else None")
    for key in 1, 2:
        desk.interrupt(key, "Again")
    Path("poor").touch()
    assert "used up its budget" in desk.fails("resume")
    assert desk.texts(2)[-1] == "Heard Again"


def test_changes_are_shown_before_and_after(make_desk, monkeypatch):
    monkeypatch.setattr(desks, "MODELS", desks.MODELS.replace("confirm=", "preview=True, confirm="))
    desk = make_desk("audit=True")
    desk.say(1, "refund 500")
    [old] = desk.json("pending")
    change = {"action": "update", "table": "tickets", "key": 1, "column": "refunded"}
    assert old["changes"] == [{**change, "old": 0, "new": 500}]
    assert desk("pending").endswith("tickets 1: refunded 0 → 500\n")
    desk.sql("UPDATE tickets SET refunded = 7")
    status, out, err = desk.run(f"approve 1 {old['id']}")
    assert (status, out.splitlines()[0]) == (1, "Not written for Ticket 1")
    assert "new approval" in err
    desk.sql("UPDATE tickets SET refunded = 8")
    shown = [line for line in desk("chat 1", "y\ny\n").splitlines() if "would write" in line]
    assert shown == [f"  would write tickets 1: refunded {n} → {n + 500}" for n in (7, 8)]
    assert "    paid 500\n  wrote tickets 1: refunded 8 → 508\n" in desk("show 1")
    assert desk.json("show 1")["messages"][-2]["changes"] == [{**change, "old": 8, "new": 508}]
