import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sa_agent.cli import tables

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold red]x[/]\r\u202eevil\n#9 2026-01-01 00:00 system"
DAMAGE = """UPDATE tickets SET data = '{"sa_agent": 1, "messages": 7}' WHERE id = 2"""


def test_show_tells_what_is_withheld_or_truncated(one_desk):
    with one_desk.row(1) as ticket:
        state = json.loads(ticket.agent.save())
        state["messages"][0]["marks"] = {"refused": {"openai:gpt-5": "all"}}
        state["messages"][1]["body"] = {"finish_reason": "length"}
        state["messages"][2]["marks"] = {"withheld": "files"}
        ticket.agent.restore(data=state)
    headings = [line for line in one_desk("show 1").splitlines() if line.startswith("#")]
    assert [line.split(", ")[-1] for line in headings[:3]] == [
        "all withheld from openai:gpt-5",
        "truncated",
        "files withheld from every model",
    ]


@pytest.mark.core
def test_list_tells_the_state_of_each_conversation(desk, limits):
    limits(rows_in_a_batch=2)
    reply = desk.say(1, "refund 500")
    desk.interrupt(3, "Anyone?")
    desk.sql(DAMAGE)
    listed = desk.json("list")
    assert [(row["key"], row["owner"], row["messages"], row["status"]) for row in listed] == [
        (1, "ana", 6, "awaiting_approval"),
        (2, "ana", None, "unreadable"),
        (3, "Ana", 3, "unfinished"),
    ]
    assert listed[0]["total_tokens"] > reply.usage.total_tokens
    desk.sql("UPDATE tickets SET data_lease = '2999-01-01 00:00:00.000000' WHERE id = 3")
    header, only = desk("list --owner Ana").splitlines()
    assert header.split()[:3] == ["KEY", "OWNER", "MESSAGES"]
    assert only.index("running") == header.index("STATUS")


def test_a_table_is_one_page_and_json_is_everything(one_desk, limits):
    limits(rows_on_a_page=2)
    _, out, err = one_desk.run("list")
    assert (len(out.splitlines()), "first 2" in err) == (3, True)
    assert len(one_desk.json("list")) == 3
    assert len(one_desk.json("list --limit 1")) == 1


def test_show(one_desk):
    with one_desk.row(1) as ticket:
        ticket.agent.remember("currency", "EUR")
    (approval,) = one_desk.say(1, "refund 500").pending
    out = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", one_desk("show 1 --limit 2"))
    assert out.splitlines()[1:] == [
        'Fact {"currency":"EUR"}',
        "",
        "#5 TIME user",
        "    refund 500",
        "",
        "#6 TIME assistant, scripted",
        '  calls refund {"cents":500}',
        "",
        f'Waiting for approval {approval.id}: refund {{"cents":500}}',
    ]
    shown = one_desk.json("show 1 --role user --since 1h")
    assert [message["seq"] for message in shown["messages"]] == [1, 3, 5]
    assert (shown["facts"], shown["pending"][0]["id"]) == ({"currency": "EUR"}, approval.id)
    assert "No messages." in one_desk("show 4")


@pytest.mark.core
def test_search_is_literal_and_ignores_case(desk):
    def found(line):
        return [(hit["key"], hit["seq"]) for hit in desk.json(f"search {line}")]

    assert found("PARCEL --role user") == [(1, 1), (2, 1)]
    assert found("öDÖN") == [(2, 1), (2, 2)]
    assert found("% --limit 1") == [(1, 3)]
    assert found("p_rcel") == found("p.rcel") == found("parcel --owner Ana") == []
    assert "My parcel is late" in desk("search late")


@pytest.mark.core
def test_stats_agree_with_the_rows_whatever_the_history(desk):
    desk.say(3, "refund 5")
    with desk.row(3) as ticket:
        usage = ticket.agent.usage()
    (everything,) = desk.json("stats")
    assert (everything["messages"], everything["tool_calls"]) == (10, 1)
    by_model = desk.json("stats --by model --owner Ana")
    assert {row["model"]: (row["messages"], row["total_tokens"]) for row in by_model} == {
        None: (2, 0),
        "scripted": (2, usage.total_tokens),
    }
    by_row = desk.json("stats --by agent,owner --role user")
    assert [(row["agent"], row["owner"], row["messages"]) for row in by_row] == [
        (1, "ana", 2),
        (2, "ana", 1),
        (3, "Ana", 2),
    ]
    assert desk("stats --by day").startswith("DAY ")


@pytest.mark.core
def test_check_finds_damage_and_stale_leases_and_resume_frees_those(desk):
    assert desk("check") == "Checked 3 rows: no problems.\n"
    desk.sql("UPDATE tickets SET data_lease = '2020-01-01 00:00:00.000000' WHERE id = 1")
    desk.sql(DAMAGE)
    before = desk.sql("SELECT data_revision, data_lease FROM tickets ORDER BY id")
    status, out, _ = desk.run("check --json")
    problems = [(problem["problem"], problem["key"]) for problem in json.loads(out)["problems"]]
    assert (status, problems) == (1, [("unreadable", 2), ("stale_lease", 1)])
    assert desk.sql("SELECT data_revision, data_lease FROM tickets ORDER BY id") == before
    desk("resume")
    desk("erase 2 --yes")
    assert "no problems" in desk("check")


def test_a_missing_migration_is_named(one_desk):
    one_desk.sql("ALTER TABLE tickets DROP COLUMN data_lease")
    status, out, _ = one_desk.run("check")
    assert (status, "Missing: column tickets.data_lease." in out) == (1, True)
    for line in ("list", "show 1", "stats", "import x.json", "resume"):
        assert "`sa-agent migration app.models:Ticket`" in one_desk.fails(line)


def test_stored_text_never_acts_on_the_terminal(one_desk):
    one_desk.say(3, HOSTILE)
    with one_desk.row(3) as ticket:
        ticket.agent.remember(HOSTILE, HOSTILE)
        ticket.agent.add([{"role": "user", "text": "named", "name": HOSTILE}])
    one_desk.sql("UPDATE tickets SET customer = 'a' || char(27) || '[1m' || char(10) WHERE id = 2")
    lines = ["show 3", "show 3 --json", "search evil", "list", "stats --by owner", "export"]
    for out in [
        *map(one_desk, [*lines, "export --format markdown"]),
        one_desk("chat 3", "\x1b[2J"),
    ]:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", out)
    shown = one_desk("show 3")
    assert "[bold red]x[/]" in shown
    assert "\n#9 " not in shown
    assert one_desk.json("show 3")["messages"][2]["text"] == HOSTILE


@pytest.mark.parametrize("narrow", [False, True])
def test_a_cell_is_never_markup_and_never_cut(capsys, terminal, monkeypatch, narrow):
    monkeypatch.setenv("FORCE_COLOR", "1")
    if narrow:
        terminal(sys.stdout)
    text = "[bold]x[/] [/nothing] :smile: [link=https://a.example]y \\[z] " + "w" * 300
    tables.show([{"key": 1, "text": text}], as_json=False, empty="")
    out = capsys.readouterr().out
    assert "".join(text.split()) in "".join(out.split())
    assert (len(out.splitlines()) > 2, "\x1b" in out) == (narrow, False)


def test_wide_letters_keep_a_table_straight(capsys):
    tables.show([{"a": "日本", "b": "x"}, {"a": "e\u0301", "b": "y"}], as_json=False, empty="")
    assert capsys.readouterr().out == "A     B\n日本  x\ne\u0301     y\n"


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("show 99", 3, "There is no Ticket 99."),
        ("show abc", 2, "id is of type int, and 'abc' is not."),
        ("show 1 --since yesterday", 2, "a period such as 7d"),
        ("erase 1 --yes --url ''", 2, "--url is not a database URL"),
        ("list --url postgresql+pg8000://x/y", 1, "pip install pg8000"),
        ("list --limit -1", 2, "not a whole number"),
        ("stats --by colour", 2, "none of agent, owner"),
        ("search ' '", 2, "QUERY is empty"),
        ("export 1 --owner ana", 2, "either KEY or --owner"),
        ("approve 1 nothing", 1, "no approval 'nothing'. See `sa-agent pending`."),
        ("list --url sqlite:///typo.db", 1, "no database file typo.db"),
        ("list --url postgresql+psycopg://me:secret@127.0.0.1:1/x", 1, "OperationalError"),
    ],
)
def test_a_mistake_is_one_line_and_a_status(one_desk, monkeypatch, line, status, cause):
    monkeypatch.setitem(sys.modules, "pg8000", None)  # as if it were not installed
    (message,) = one_desk.fails(line, status).splitlines()
    assert cause in message
    assert "secret" not in message
    assert not Path("typo.db").exists()


def test_a_key_past_its_columns_range_is_no_row(desk):
    for key in 10**11, 10**30:
        assert f"There is no Ticket {key}." in desk.fails(f"show {key}", 3)


def test_nothing_is_wider_than_the_terminal(one_desk, terminal):
    (approval,) = one_desk.say(1, "word " * 40, "refund 500").pending
    terminal(sys.stdout)
    outputs = [one_desk(line) for line in ("pending", "search word", "show 1 --role user")]
    assert max(len(line) for out in outputs for line in out.splitlines()[:-1]) <= 60
    assert f"ID            {approval.id}\n" in outputs[0]
    assert outputs[2].count("word") == 40


def test_wide_letters_are_wrapped_by_their_width(one_desk, terminal):
    one_desk.say(3, "語" * 60)
    terminal(sys.stdout)
    lines = one_desk("show 3 --role user --limit 1").splitlines()
    assert [line for line in lines if "語" in line] == ["    " + "語" * n for n in (28, 28, 4)]


def test_composite_keys_and_the_url_in_alembic_ini(shell):
    shell.edit(shell.models, "from sqlalchemy import ForeignKey", "from uuid import UUID")
    key = "tenant: Mapped[str] = mapped_column(primary_key=True)\n    id: Mapped[UUID]"
    shell.edit(shell.models, '"tickets"\n    id: Mapped[int]', f'"tickets"\n    {key}')
    shell.edit(shell.models, "agent()", 'agent(history="table", accessor="bot")')
    Path("alembic.ini").write_text("[alembic]\nsqlalchemy.url = sqlite:///app.db\n")
    exec(shell.models.read_text(), namespace := {"__name__": __name__})
    engine, id = create_engine("sqlite:///app.db"), uuid.uuid4()
    namespace["Base"].metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(ticket := namespace["Ticket"](tenant="Acme, Inc", id=id))
        ticket.bot.add([{"role": "user", "text": "Hi"}])
    engine.dispose()
    written = f'"Acme, Inc",{id}'
    assert written in shell("sa-agent list app.models:Ticket")
    assert written in shell("sa-agent stats app.models:Ticket --by agent")
    shown = json.loads(shell(f"sa-agent show app.models:Ticket '{written}' --json"))
    assert (shown["key"], shown["messages"][0]["text"]) == (["Acme, Inc", str(id)], "Hi")
    assert "2 parts, as in tenant,id" in shell.fails("sa-agent show app.models:Ticket Acme")


def test_a_reader_that_leaves_is_no_error(one_desk):
    one_desk.shell.models.write_text(
        re.sub(
            "from (pydantic_ai|sa_agent.testing).*|model=\\S+|print.*",
            "",
            one_desk.shell.models.read_text(),
        )
    )
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "sa_agent.cli", "export", "app.models:Ticket"]
    result = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, check=False)
    os.close(write)
    assert (result.returncode, result.stderr) == (141, b"")
