import pytest
from sqlalchemy.orm import object_session

from sa_agent import InputError, Recall, Storage, tool
from sa_agent.testing import call

from .helpers import bag_of_words, everything_stored, found


def test_one_note_is_replaced_or_removed_everywhere(table_app):
    app, storage = table_app, Storage([{"type": "memory"}])
    ticket = app.ticket(recall=Recall(bag_of_words), storage=storage)
    made_up = ticket.agent.note("parrot Kiwi")
    assert ticket.agent.note("parrot Coco", key="pet's\x00", metadata={"a": 1}) == "pet's\x00"
    ticket.agent.note("parrot Mango", "pets", key="pet's\x00", metadata={"b": 2})
    hits = {(hit.text, hit.note_key, *hit.metadata) for hit in ticket.agent.recall("parrot")}
    assert hits == {("parrot Kiwi", made_up), ("parrot Mango", "pet's\x00", "b")}

    assert [ticket.agent.remove_note(made_up) for _ in range(2)] == [True, False]
    assert found(ticket, "parrot", 10) == ["parrot Mango"]
    stored = everything_stored(app)
    assert len(stored["tickets_agent_vectors"]) == 1
    kept = str([stored, storage.records()])
    assert ["Kiwi" in kept, "Coco" in kept, "Mango" in kept] == [False, False, True]


def test_a_key_is_its_own_rows(table_app):
    table_app.ticket(recall=Recall(), owner="customer_id")
    one, other = (table_app.another(id, customer_id=7) for id in (2, 3))
    one.agent.note("parrot Kiwi", key="pet")
    assert other.agent.remove_note("pet") is False
    other.agent.note("parrot Coco", key="pet")
    assert [one.agent.remove_note(key) for key in ("PET", "#1", "pet")] == [False, False, True]
    assert found(table_app.load(2), "parrot", 10) == ["parrot Coco"]


def test_changes_to_notes_commit_or_roll_back_with_their_step(table_app):
    @tool
    def revise(self, fail: bool) -> list[bool]:
        self.agent.note("parrot draft", key="pet")
        self.agent.note("parrot Coco", key="pet")
        self.agent.note("parrot scrap", key="scrap")
        removed = [self.agent.remove_note(key) for key in ("scrap", "scrap", "old")]
        if fail:
            raise RuntimeError
        return removed

    app = table_app
    ticket = app.ticket(call("revise", fail=True), recall=Recall(k=0), members={"revise": revise})
    ticket.agent.note("parrot Kiwi", key="pet")
    ticket.agent.note("parrot old", key="old")
    ticket.ask("Go")
    ticket.agent.remove_note("pet", commit=False)
    object_session(ticket).rollback()
    assert sorted(found(ticket, "parrot", 10, kinds="note")) == ["parrot Kiwi", "parrot old"]
    app.script(call("revise", fail=False))
    ticket.ask("Go")
    assert app.model.requests[-1].results == [[True, False, True]]
    assert found(ticket, "parrot", 10, kinds="note") == ["parrot Coco"]


def test_mistakes_are_named(sqlite):
    agent = sqlite.ticket(recall=Recall()).agent
    for key in ("", 7, "k" * 501):
        with pytest.raises(InputError, match="A note's key"):
            agent.note("parrot", key=key)
    with pytest.raises(InputError, match="A note's key"):
        agent.remove_note(None)
    with pytest.raises(InputError, match="sa_agent's own"):
        agent.note("parrot", metadata={"sa_agent.key": "pet"})


@pytest.mark.parametrize("kind", ["pymysql-table", "psycopg-table"])
def test_a_note_from_after_a_transaction_began_is_still_replaced(make_app, kind):
    app = make_app(kind)
    early = app.ticket(recall=Recall())
    app.load().agent.note("parrot Kiwi", key="pet")
    early.agent.note("parrot Coco", key="pet", commit=False)
    object_session(early).commit()
    assert found(early, "parrot", 10) == ["parrot Coco"]
