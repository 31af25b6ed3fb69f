import json
import sys
from pathlib import Path

import pytest

from tests.encryption.helpers import NEW, OLD
from tests.test_docs import ROOT, blocks

# One word a line: "clear", or a key in hex. An owner's own file comes first.
KEYS = (
    "encryption_keys=lambda ticket: [k if k == 'clear' else bytes.fromhex(k) "
    "for k in Path(f'keys {ticket.customer}' if Path(f'keys {ticket.customer}').exists() "
    "else 'keys').read_text().split()]"
)


def give(*keys, file="keys"):
    Path(file).write_text("\n".join(key if key == "clear" else key.hex() for key in keys))


@pytest.fixture
def desk_options(shell):
    give("clear", OLD)
    return KEYS


@pytest.fixture
def keyed_desk(make_desk, desk_options):
    return make_desk(f'history="table", {desk_options}')


def counts(desk):
    found = desk.json("check")["encryption"]
    return [tuple(found[lag].values()) for lag in ("clear", "older_key")]


def test_encrypting_rotating_and_decrypting(desk):
    for id in (1, 3):
        with desk.row(id) as ticket:
            ticket.agent.remember("colour", "teal")
    desk.sql("DELETE FROM tickets WHERE id = 3")
    texts = desk.texts(1)
    give(OLD)
    assert counts(desk) == [(2, 2), (0, 0)]
    assert desk("rekey") == "Rekeyed 2 of 2 rows, and 1 fact of other owners.\n"
    assert desk("rekey") == "Rekeyed 0 of 2 rows.\n"
    assert "None of what can be read is in the clear" in desk("check")
    assert [hit["key"] for hit in desk.json("search PARCEL")] == [1, 1, 2, 2]

    give(NEW, OLD)
    assert desk.json("rekey 2") == {"rows": 1, "rewritten": 1, "other_facts": 0, "skipped": 0}
    assert desk("check").endswith("Under an older key: 1 row and 1 shared fact.\n")
    desk("rekey --owner Ana")
    assert counts(desk) == [(0, 0), (1, 0)]
    desk("rekey")
    give(NEW)
    assert (counts(desk), desk.texts(1)) == ([(0, 0), (0, 0)], texts)

    assert desk("rekey --decrypt").startswith("Decrypted 2 of 2 rows")
    give("clear")
    assert (counts(desk), desk.texts(1)) == ([(2, 2), (0, 0)], texts)


def test_a_row_with_no_key_is_skipped_and_can_be_erased(keyed_desk):
    desk = keyed_desk
    give(OLD)
    with desk.row(3) as ticket:
        ticket.agent.remember("colour", "teal")
    desk("rekey")
    give(NEW, OLD)
    give(file="keys Ana")
    status, out, err = desk.run("rekey")
    assert (status, out) == (1, "Rekeyed 2 of 2 rows. Skipped 2.\n")
    assert "Ticket 3" in err
    problems = json.loads(desk.run("check --json")[1])["problems"]
    assert [(each["problem"], each["key"]) for each in problems] == [
        ("unreadable", 3),
        ("unreadable", None),
    ]
    desk("erase --owner Ana --yes")
    assert desk("rekey") == "Rekeyed 0 of 3 rows.\n"
    assert counts(desk) == [(0, 0), (0, 0)]


def test_the_keys_of_an_owner_with_no_row_are_not_guessed(make_desk, desk_options):
    desk = make_desk(desk_options.replace("ticket.customer", "ticket.refunded"))
    with desk.row(3) as ticket:
        ticket.agent.remember("colour", "teal")
    desk.sql("DELETE FROM tickets WHERE id = 3")
    give(OLD)
    assert "'Ana' has facts, but no Ticket to ask for its keys with" in desk.fails("rekey")
    assert desk.sql("SELECT value FROM tickets_agent_facts") == [('"teal"',)]


def test_it_shows_its_progress_and_leaves_a_busy_row(keyed_desk, terminal):
    give(OLD)
    keyed_desk.sql("UPDATE tickets SET data_lease = '2999-01-01 00:00:00.000000' WHERE id = 2")
    terminal(sys.stderr)
    status, out, err = keyed_desk.run("rekey --wait 0")
    assert (status, out) == (1, "Rekeyed 2 of 2 rows. Skipped 1.\n")
    assert "/3 rows" in err


def test_a_model_with_no_keys(one_desk):
    assert "has no encryption_keys" in one_desk.fails("rekey --decrypt")
    assert "encryption" not in one_desk.json("check")


def test_check_finds_facts_that_are_still_encrypted_once_the_option_is_gone(keyed_desk, shell):
    give(OLD)
    with keyed_desk.row(3) as ticket:
        ticket.agent.remember("colour", "teal")
        ticket.agent.erase()
    shell.edit(shell.models, KEYS, "")
    [problem] = json.loads(keyed_desk.run("check --json")[1])["problems"]
    assert "the owner 'Ana' of Ticket 3 is encrypted" in problem["detail"]


def test_the_commands_in_the_manual_work(keyed_desk, shell):
    give(OLD)
    [commands] = blocks(ROOT / "docs/encryption.md", "sh")
    said = [shell(line.partition("#")[0]) for line in commands.splitlines()]
    assert [line.split()[0] for line in said] == ["Rekeyed", "Checked", "Decrypted"]
