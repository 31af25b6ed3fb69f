"""The further stores follow what is annotated, superseded and redacted."""

import threading

import pytest

from sa_agent import Agent, Storage, tool
from sa_agent.testing import ScriptedModel, call


@tool(confirm=True)
def wire(card: str) -> str:
    return "wired"


def test_a_store_lists_what_the_row_does(one_app, provider):
    storage = Storage([provider])
    ticket = one_app.ticket("parrots", "walnuts", RuntimeError(), storage=storage)
    ticket.ask("Hi")
    ticket.agent.annotate(ticket.agent.regenerate().seq, thumb="up")
    with pytest.raises(RuntimeError):
        ticket.agent.edit(1, "Never kept")
    assert [(r.text, r.metadata) for r in storage.messages(limit=2)] == [
        ("Hi", {}),
        ("walnuts", {"thumb": "up"}),
    ]
    assert [r.text for r in storage.messages(superseded=True)] == ["Hi", "parrots", "walnuts"]
    assert "parrots" not in [record.text for record in storage.search("parrots")]
    assert storage.stats()[0].messages == 3


def test_redact_reaches_a_store_with_its_summaries_and_decisions(one_app, provider, tmp_path):
    storage = Storage([provider])
    ticket = one_app.ticket(
        call("wire", card="secret"), "Done", "A secret", tools=[wire], storage=storage
    )
    reply = ticket.talk("Wire")
    ticket.agent.approve(reply.pending[0].id)
    ticket.agent.compact()
    assert sum("secret" in str(record) for record in storage.records()) == 5
    remaining = ticket.agent.redact(reply.seq).remaining
    assert list(remaining) == ["mem0"] * (provider["type"] == "mem0")
    assert "secret" not in str(storage.records())
    assert [record.text for record in storage.messages()] == ["Wire", "[redacted]", "wired", "Done"]
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in files)


@pytest.mark.parametrize("format", ["chronological", "conversations"])
def test_a_text_log_is_redacted_or_says_that_it_is_not(tmp_path, format):
    log = tmp_path / "log.txt"
    storage = Storage([{"type": "text_file", "path": log, "format": format}])
    agent = Agent(model=ScriptedModel("ok"), storage=storage)
    agent.ask("secret")
    remaining = agent.redact(1).remaining
    assert ("secret" in log.read_text()) == bool(remaining) == (format == "chronological")


def test_a_record_that_another_process_had_queued_does_not_undo_a_redaction(one_app, make_provider):
    settings, may_write = make_provider("jsonl"), threading.Event()
    ours, theirs = Storage([settings]), Storage([settings])
    write = theirs["file"].write
    theirs["file"].write = lambda records: may_write.wait(60) and write(records)
    ticket = one_app.ticket(storage=theirs)
    ticket.ask("secret")
    type(ticket).__agent_binding__.spec.sink = ours._sink
    ticket.agent.redact(1)
    may_write.set()
    assert theirs.flush()
    assert "secret" not in settings["path"].read_text()
    assert ours.messages()[-1].text == "ok"


def test_a_named_agent_keeps_its_state_through_a_redaction(make_provider):
    options = {"name": "bot", "storage": Storage([make_provider("sqlite")])}
    Agent(model=ScriptedModel("ok"), **options).ask("secret")
    Agent(**options).redact(1)
    assert [m.text for m in Agent(**options).messages()] == ["[redacted]", "ok"]
    assert [r.text for r in options["storage"].messages()] == ["[redacted]", "ok"]


def test_redact_reaches_the_reason_of_a_denial(one_app):
    storage = Storage([{"type": "memory"}])
    ticket = one_app.ticket(call("refund", cents=5), storage=storage)
    [approval] = ticket.talk("Refund").pending
    ticket.agent.deny(approval.id, "secret")
    ticket.agent.redact(ticket.agent.outcome(approval.id).seq)
    assert "secret" not in str([storage.records(), one_app.stored()])
