import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import event
from sqlalchemy.orm import Session, with_loader_criteria

HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.core
def test_an_export_imports_whole(desk):
    desk.say(2, "a\x00b \u2028 \x1b")
    before = [desk.json(f"show {id}") for id in (1, 2, 3)]
    exported = desk("export")
    assert [json.loads(line)["id"] for line in exported.splitlines()] == ["1", "2", "3"]
    assert desk("export 2") == desk("export --owner ana").splitlines(keepends=True)[1]
    desk("erase --owner ana --yes")
    desk.sql("DELETE FROM tickets WHERE id = 2")

    status, out, err = desk.run("import - --dry-run", exported)
    assert (status, out) == (1, "Would import 4 messages in 1 conversation. Skipped 2.\n")
    assert "no Ticket with id 2. --create would add it" in err
    assert "Ticket 3 already has a conversation" in err
    assert desk.texts(1) == []

    _, out, _ = desk.run("import - --create --json", exported)
    assert json.loads(out)["imported"] == {"1": 4, "2": 4}
    assert [desk.json(f"show {id}") for id in (1, 2, 3)] == before
    desk.sql("INSERT INTO tickets (refunded) VALUES (0)")  # its key comes after the imported ones


def test_other_formats_and_files(one_desk):
    line = json.loads(one_desk("export 3 --format openai"))
    assert (line["id"], line["messages"][0]) == ("3", {"role": "user", "content": "Hello"})
    assert one_desk("export 3 --format markdown").startswith("# `Ticket 3`\n\n## User")
    assert one_desk("export -o all.jsonl") == "Wrote 3 conversations to all.jsonl.\n"
    assert Path("all.jsonl").read_text(encoding="utf-8") == one_desk("export")
    assert "no Ticket 9" in one_desk.fails("export 9 -o all.jsonl", 3)
    assert len(Path("all.jsonl").read_text(encoding="utf-8").splitlines()) == 3
    assert "a folder that exists" in one_desk.fails("export -o no/all.jsonl", 2)


def test_an_export_replaces_neither_a_database_nor_a_better_export(one_desk):
    assert "app.db is a database" in one_desk.fails("export -o app.db", 2)
    assert one_desk("export -o /dev/stdout") == (whole := one_desk("export"))
    one_desk("export -o all.jsonl")
    assert "nothing to export" in one_desk.fails("export --owner typo -o all.jsonl")
    one_desk.sql("UPDATE tickets SET data = '{\"sa_agent\": 1' WHERE id = 2")
    assert "rows were skipped" in one_desk.fails("export -o all.jsonl")
    assert Path("all.jsonl").read_text(encoding="utf-8") == whole


def test_an_export_as_one_json_value_imports_too(one_desk):
    assert [row["id"] for row in one_desk.json("export")] == ["1", "2", "3"]
    assert (one_desk.json("export 2")["id"], one_desk.json("export --owner x")) == ("2", [])
    exported = one_desk("export --owner ana --json")
    one_desk("erase --owner ana --yes")
    assert "source of one conversation" in one_desk.fails("import - --key 4", 2, exported)
    assert one_desk.texts(4) == []
    assert "6 messages in 2 conversations" in one_desk("import -", exported)


def test_a_damaged_row_is_left_out_and_fails_the_export(one_desk):
    one_desk.sql("UPDATE tickets SET data = '{\"sa_agent\": 1' WHERE id = 2")
    status, out, err = one_desk.run("export")
    assert (status, len(out.splitlines()), "Ticket 2 is damaged" in err) == (1, 2, True)


def test_import_onto_a_named_row_or_by_another_column(one_desk):
    Path("chat.json").write_text(json.dumps(HI))
    err = one_desk.fails("import chat.json")
    assert "id is of type int, and 'chat' is not" in err
    assert "Name the column that holds such ids with --match." in err
    assert one_desk("import chat.json --key 4") == "Imported 1 message in 1 conversation.\n"
    assert one_desk.texts(4) == ["Hi"]

    with closing(sqlite3.connect("old.db")) as old, old:
        old.execute("CREATE TABLE message_store (id INTEGER PRIMARY KEY, session_id, message)")
        message = json.dumps({"type": "human", "data": {"content": "Hej"}})
        rows = [(name, message) for name in ("bo", "ana")]
        old.executemany("INSERT INTO message_store VALUES (NULL, ?, ?)", rows)
    err = one_desk.fails("import sqlite:///old.db --match customer --create")
    assert "more than one Ticket with customer ana" in err
    assert [hit["text"] for hit in one_desk.json("search hej --owner bo")] == ["Hej"]
    assert "no column 'colour'" in one_desk.fails("import chat.json --match colour", 2)
    assert "no Ticket 99" in one_desk.fails("import chat.json --key 99", 3)
    assert "a sync driver" in one_desk.fails("import sqlite+aiosqlite:///old.db")
    assert "There is nothing in" in one_desk.fails("import -")
    assert "no such file" in one_desk.fails("import missing.json")


def chats(*ids):
    return "".join(json.dumps({"id": id, "messages": HI}) + "\n" for id in ids)


@pytest.mark.core
def test_import_gives_new_rows_their_owner_and_leaves_others_rows(desk):
    status, out, err = desk.run("import - --create --owner bo", chats(4, 5, 6))
    assert (status, out) == (1, "Imported 2 messages in 2 conversations. Skipped 1.\n")
    assert "4: Its row's customer is None, not 'bo'" in err
    assert (desk.texts(4), len(desk.json("search hi --owner bo"))) == ([], 2)


def test_import_asks_for_an_owner_that_the_table_needs(desk):
    desk.shell.edit(desk.shell.models, "Mapped[str | None]", "Mapped[str]")
    desk.Ticket.metadata.drop_all(desk.engine)
    desk.Ticket.__table__.c.customer.nullable = False
    desk.Ticket.metadata.create_all(desk.engine)
    assert "needs its customer. Give it with --owner" in desk.fails(
        "import - --create", 2, chats(1)
    )
    desk("import - --create --owner bo", chats(1))
    assert desk.sql("SELECT customer FROM tickets") == [("bo",)]


@pytest.mark.core
def test_prune_asks_first(desk):
    assert desk("prune --keep 2 --dry-run") == "Would delete 2 messages from 1 row.\n"
    assert "Delete 2 messages from 1 row in " in desk.fails("prune --keep 2", typed="n\n")
    assert "Pass --yes" in desk.fails("prune --keep 2")
    assert len(desk.texts(1)) == 4
    assert desk("prune --keep 2", "y\n") == "Deleted 2 messages from 1 row.\n"
    assert desk.texts(1) == ["It was 100% paid", "Heard It was 100% paid"]
    assert desk.json("prune --older-than 1d")["messages"] == 0
    assert desk.json("prune --older-than 0s --owner ana --yes")["rows"] == 2
    assert (desk.texts(1), len(desk.texts(3))) == ([], 2)
    assert "--older-than or --keep" in desk.fails("prune --yes", 2)


@pytest.mark.core
def test_erase_asks_first_and_stays_with_its_owner(desk):
    for id in (1, 3):
        with desk.row(id) as ticket:
            ticket.agent.remember("name", id)
    assert "customer ana (2 conversations)" in desk("erase --owner ana --dry-run --yes")
    assert "Nothing was changed" in desk.fails("erase --owner ana", typed="\n")
    assert "either KEY or --owner" in desk.fails("erase --yes", 2)
    assert desk("erase 1", "yes\n").startswith("Erased all that is held for Ticket 1")
    assert (desk.texts(1), len(desk.texts(2))) == ([], 2)
    desk("erase --owner ana --yes")
    assert (desk.texts(2), len(desk.texts(3))) == ([], 2)
    assert desk.sql("SELECT owner FROM tickets_agent_facts") == [("Ana",)]


def test_erase_reaches_rows_that_the_app_hides(desk):
    def hide(state):
        model = state.bind_mapper and state.bind_mapper.class_
        if model and state.is_select:
            state.statement = state.statement.options(with_loader_criteria(model, model.id < 2))

    event.listen(Session, "do_orm_execute", hide)
    try:
        assert "no Ticket 2" in desk.run("show 2")[2]
        assert desk.json("erase --owner ana --yes")["conversations"] == 2
        desk("erase 3 --yes")
    finally:
        event.remove(Session, "do_orm_execute", hide)
    assert [desk.texts(id) for id in (1, 2, 3)] == [[], [], []]


def test_erase_fails_while_a_copy_remains(make_desk):
    desk = make_desk('storage=Storage([{"type": "text_file", "path": "log.txt"}])')
    status, out, err = desk.run("erase 1 --yes")
    assert (status, "but not all" in out, "Still in text_file" in err) == (1, True, True)


def test_long_work_has_a_progress_bar_on_a_terminal(one_desk, terminal):
    assert one_desk.run("export")[2] == ""
    terminal(sys.stderr)
    _, out, err = one_desk.run("export")
    assert (f"{'━' * 30} 3/3 rows" in err, "rows" in out) == (True, False)
    assert "0 read" in one_desk.run("import -", out)[2]
