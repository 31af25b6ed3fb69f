"""The ``recall`` tool's result is stored without the texts that it quotes."""

import asyncio

import pytest
from pydantic_ai.capabilities import Hooks
from sqlalchemy import delete, event
from sqlalchemy.orm import object_session

from sa_agent import ApprovalNeeded, Compact, Recall, Storage, tool
from sa_agent.testing import ScriptedModel, call

from .helpers import everything_stored, said

pytestmark = pytest.mark.core

SECRET, OTHER = 'The parrot is called "Zeppelin"', "A parrot eats walnuts"
SEARCH = call("recall", query="parrot")


def siblings(app, recall=None, **options):
    """One with a secret, and one that is about to search."""
    app.ticket(recall=recall or Recall(k=0), owner="customer_id", **options)
    source, third, asker = (app.another(id, customer_id=7) for id in (2, 3, 4))
    source.agent.add(said(SECRET, name="Zeppelin's owner"))
    third.agent.add(said(OTHER))
    return source, asker


def quoted(app):
    """In the asker's next request."""
    app.load(4).ask("And then?")
    [result] = [
        part
        for m in app.model.requests[-1].messages
        for part in m.parts
        if part.part_kind == "tool-return"
    ]
    return sorted(each["text"] for each in result.content)


def remove(app, source, how):
    session = object_session(source)
    {
        "erase": source.agent.erase,
        "redact": lambda: source.agent.redact(1),
        "delete": lambda: session.delete(source),
        "clear": source.agent.clear,
        "bulk": lambda: session.execute(delete(app.Ticket).filter_by(id=2)),
        "give away": lambda: setattr(source, "customer_id", 8),
    }[how]()
    session.commit()


@pytest.mark.parametrize("how", ["erase", "redact", "delete", "clear", "bulk", "give away"])
@pytest.mark.one_kind
def test_a_text_goes_from_a_siblings_result_with_its_source(table_app, how):
    app, storage = table_app, Storage([{"type": "memory"}])
    source, asker = siblings(app, storage=storage)
    app.script(SEARCH)
    asker.ask("Go")
    assert quoted(app) == [OTHER, SECRET]
    assert "Zeppelin" in app.texts(4)[2]
    stored = [row for row in everything_stored(app)["tickets_agent_messages"] if row[0] == 4]
    asker.agent.sync()
    assert "Zeppelin" not in str([stored, storage.records(conversation=4), asker.agent.save()])

    remove(app, source, how)
    assert quoted(app) == [OTHER, "[not kept here; search again]"]
    assert "Zeppelin" not in str(app.texts(4))


def test_later_requests_have_the_result_as_it_was_first_sent(table_app):
    app = table_app
    source, asker = siblings(app)
    source.agent.note("é " * 3000 + "a parrot\n in the middle " + "z " * 3000)
    app.script(SEARCH, call("refund", cents=5))
    [approval] = pause(asker)
    first = app.model.requests[-1].messages[2].parts[0].model_response_str()
    app.load(4).agent.approve(approval.id)
    assert app.model.requests[-1].messages[2].parts[0].model_response_str() == first
    assert "in the middle" in first


def pause(row):
    with pytest.raises(ApprovalNeeded):
        row.ask("Go")
    return row.agent.pending()


def test_an_erasure_during_the_siblings_turn_is_not_undone_by_it(make_app):
    async def erase_meanwhile(ctx, *, result, **_):
        """After the search, and before its result is saved."""
        assert "Zeppelin" in str(result)
        await asyncio.to_thread(source.agent.erase)
        return result

    app = make_app("psycopg-table")
    source, asker = siblings(app, capabilities=[Hooks(after_tool_execute=erase_meanwhile)])
    app.script(SEARCH)
    asker.ask("Go")
    assert source.agent.messages() == []
    assert "Zeppelin" not in str(everything_stored(app))


def test_no_summary_or_notice_copies_the_texts(table_app):
    app, writer = table_app, ScriptedModel(default="Summary")
    _, asker = siblings(app, confirm=["recall"], compact=Compact(model=writer))
    app.script(SEARCH)
    [approval] = pause(asker)
    asker.ask("Meanwhile")
    asker.agent.approve(approval.id)
    assert "Zeppelin" in app.sent[-1]
    asker.agent.compact()
    assert "Zeppelin" not in str([request.texts for request in writer.requests])
    stored = everything_stored(app)["tickets_agent_messages"]
    assert {row[0] for row in stored if "Zeppelin" in str(row)} == {2}
    assert [hit.row_key for hit in asker.agent.recall("Zeppelin", min_relevance=1)] == [2]


def test_what_a_capability_has_masked_stays_masked(sqlite):
    async def mask(ctx, *, result, **_):
        for each in result:
            each["text"] = each["text"].replace("Zeppelin", "***")
        return result[::-1]

    _, asker = siblings(sqlite, capabilities=[Hooks(after_tool_execute=mask)])
    sqlite.script(SEARCH)
    asker.ask("Go")
    assert quoted(sqlite) == [OTHER, 'The parrot is called "***"']
    assert str(everything_stored(sqlite)).count(OTHER) == 1


@pytest.mark.parametrize("how", ["erase", "redact", "delete"])
def test_a_result_that_was_stored_with_its_texts_loses_them_too(table_app, how):
    @tool
    def recall(self, query: str) -> list[dict]:
        """As the first release answered."""
        hits = self.agent.recall(query)
        return [{"date": str(h.created_at.date()), "from": "user", "text": h.text} for h in hits]

    app = table_app
    source, asker = siblings(app, Recall(k=0, tool=False), members={"recall": recall})
    app.script(SEARCH)
    asker.ask("Go")
    assert "Zeppelin" in str(app.sql("SELECT text FROM tickets_agent_messages WHERE parent_id = 4"))
    remove(app, source, how)
    assert "Zeppelin" not in str(app.sql("SELECT text, detail FROM tickets_agent_messages"))
    assert quoted(app) == [OTHER, "[not kept here; search again]"]


def test_an_apps_own_tool_of_that_name_keeps_its_results(sqlite):
    def recall(query: str) -> list[dict]:
        """Looks up product recalls."""
        return [{"date": "2024-01-01", "from": "the maker", "text": "The kettle may leak"}]

    source, asker = siblings(sqlite, Recall(k=0, tool=False), tools=[recall])
    sqlite.script(SEARCH)
    asker.ask("Go")
    source.agent.erase()
    assert quoted(sqlite) == ["The kettle may leak"]


def test_deleting_many_rows_reads_their_owners_messages_once(sqlite):
    source, _ = siblings(sqlite)
    session, statements = object_session(source), []
    event.listen(sqlite.engine, "before_cursor_execute", lambda *call: statements.append(call[3]))
    for id in (2, 3, 4):
        session.delete(session.get(sqlite.Ticket, id))
    session.commit()
    assert sum('"quotes"' in parameters for parameters in statements) == 1
