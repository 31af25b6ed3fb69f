"""A key for each tenant, and rows that change theirs."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import ForeignKey, Integer, String, Uuid, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import joinedload, mapped_column, object_session, relationship

from sa_agent import StateError, acts_as_agent, tool
from sa_agent.testing import call

from .helpers import NEW, OLD, OTHER, contents, dump, features, filled, key_ids, shows

KEYS = {None: [], 1: [OLD], 2: [NEW], 3: [OTHER]}
STRANDED = "could leave Ticket .* without the key"


def of_tenant(ticket):
    return KEYS[ticket.tenant] + KEYS[ticket.moved_from]


def tenants(app, members=None, **options):
    columns = {"tenant": mapped_column(Integer, default=1), "moved_from": mapped_column(Integer)}
    options = features(app, encryption_keys=of_tenant, **options)
    return app.ticket(members=columns | (members or {}), **options)


def change(app, id, /, **values):
    with app.Session.begin() as session:
        ticket = session.get(app.Ticket, id)
        for name, value in values.items():
            setattr(ticket, name, value)


@pytest.mark.core
def test_a_row_moves_with_its_old_keys_and_cannot_drop_them_too_soon(app):
    tenants(app)
    expected, [first] = contents(filled(app)), key_ids(app)
    app.close_sessions()
    with pytest.raises(StateError, match=STRANDED):
        change(app, 2, tenant=2)
    change(app, 2, tenant=2, moved_from=1)
    with pytest.raises(StateError, match=STRANDED):
        change(app, 2, moved_from=None)
    assert app.load(2).agent.rekey()
    change(app, 2, moved_from=None)
    assert contents(app.load(2)) == expected
    assert first not in key_ids(app)


@pytest.mark.parametrize("holds", ["a prompt", "a fact", "nothing"])
def test_whatever_is_held_counts(one_app, holds):
    tenants(one_app)
    ticket = one_app.another(2, customer_id=7)
    if holds == "nothing":
        ticket.ask("Hello")
        ticket.agent.erase()
        change(one_app, 2, tenant=2)
        assert ticket.ask("Hello") == "ok"
        return
    if holds == "a prompt":
        ticket.agent.later("Hello")
    else:
        one_app.another(3, customer_id=7).agent.remember("colour", "teal")
    with pytest.raises(StateError, match=STRANDED):
        change(one_app, 2, tenant=2)


def test_a_stale_row_uses_the_keys_of_the_tenant_that_it_has_now(app):
    tenants(app)
    stale = [app.load() for _ in range(4)]
    for ticket in stale:
        object_session(ticket).expire_on_commit = False
        object_session(ticket).commit()
    change(app, 1, tenant=2)
    stale[0].agent.later("One", after="2d")
    stale[1].agent.add([{"role": "user", "text": "Two"}])
    assert [message.text for message in stale[2].agent.messages()] == ["Two"]
    stale[3].ask("Three")
    assert app.texts() == ["Two", "Three", "ok"]
    assert len(key_ids(app)) == 1


def test_a_change_that_is_not_flushed_yet_counts_for_the_first_turn(app):
    ticket = tenants(app)
    ticket.tenant = 2
    ticket.ask("Hello")
    object_session(ticket).commit()
    assert app.texts() == ["Hello", "ok"]


def test_a_tool_that_would_strand_its_row_is_undone(app, caplog):
    @tool
    def hand_over(self) -> None:
        self.tenant = 2

    ticket = tenants(app, {"hand_over": hand_over})
    app.script(call("hand_over"))
    ticket.ask("Pass me on")
    assert caplog.records[-1].exc_info[0] is StateError
    assert (app.load().tenant, app.texts()[0]) == (1, "Pass me on")


def test_a_move_waits_for_a_prompt_that_is_being_queued(sync_app):
    ticket = tenants(sync_app)
    ticket.agent.later("Hello", commit=False)
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(change, sync_app, 1, tenant=2)
        with pytest.raises(TimeoutError):
            moving.result(0.3)
        object_session(ticket).commit()
        with pytest.raises(StateError, match=STRANDED):
            moving.result()


def test_a_move_by_sql_is_mended_by_giving_the_old_keys(one_app):
    tenants(one_app).ask("Hello")
    one_app.sql("UPDATE tickets SET tenant = 2")
    with pytest.raises(StateError, match="does not give"):
        one_app.texts()
    change(one_app, 1, moved_from=1)
    assert one_app.texts() == ["Hello", "ok"]


def test_fork_and_restore_go_from_one_tenant_to_another(app):
    tenants(app)
    source = filled(app)
    expected = source.agent.messages(files=True)
    source.agent.fork(app.another(3, tenant=2))
    app.another(4, tenant=3).agent.restore(string=source.agent.save())
    with app.Session.begin() as session:
        session.add(source.agent.fork(app.Ticket(id=5, tenant=2)))
    source.agent.erase()
    for id in (3, 4, 5):
        assert app.load(id).agent.messages(files=True) == expected
        assert app.load(id).ask("The parcel was crushed", key="k", attachments=b"a,b") == "ok"
    assert len(app.model.requests) == 1
    assert not shows(dump(app), "crushed")


def test_a_new_row_keeps_its_turns_when_its_insert_fails(app):
    tenants(app)
    ticket = app.Ticket(id=1)
    ticket.ask("Hello")
    with app.Session() as session:
        for id, tenant, error in ((1, 1, IntegrityError), (2, 9, StateError)):
            ticket.id, ticket.tenant = id, tenant
            session.add(ticket)
            with pytest.raises(error):
                session.commit()
            session.rollback()
        ticket.tenant = 1
        session.add(ticket)
        session.commit()
    assert app.texts(2) == ["Hello", "ok"]


def test_the_primary_key_changes_only_while_nothing_is_encrypted(one_app):
    one_app.ticket(encryption_keys=[NEW]).ask("Hello")
    with pytest.raises(StateError, match="primary key of Ticket 1 cannot change"):
        change(one_app, 1, id=2)
    one_app.load().agent.rekey(decrypt=True)
    one_app.close_sessions()
    change(one_app, 1, id=2)
    assert one_app.texts(2) == ["Hello", "ok"]


@pytest.mark.core
@pytest.mark.parametrize("lazy", ["select", "raise"])
def test_the_keys_may_come_from_a_related_row(app, lazy):
    class Tenant(app.Base):
        __tablename__ = "tenants"
        id = mapped_column(String(8), primary_key=True)
        key = mapped_column(String(64))

    @acts_as_agent(
        history=app.history, encryption_keys=lambda chat: [bytes.fromhex(chat.tenant.key)]
    )
    class Chat(app.Base):
        __tablename__ = "chats"
        id = mapped_column(Uuid(as_uuid=False), primary_key=True)
        tenant_id = mapped_column(ForeignKey("tenants.id"))
        tenant = relationship(Tenant, lazy=lazy)

    app.Base.metadata.create_all(app.engine)
    chat = Chat(id=str(uuid.uuid4()), tenant=Tenant(id="a", key=OLD.hex()))
    chat.ask("Hello", model=app.model)
    with app.Session.begin() as session:
        session.add_all([chat, Tenant(id="b", key=NEW.hex())])
    loading = select(Chat).options(joinedload(Chat.tenant))
    for name, value in (("tenant_id", "b"), ("tenant", Tenant(id="c", key=OTHER.hex()))):
        with app.Session() as session:
            setattr(session.scalar(loading), name, value)
            with pytest.raises(StateError, match="could leave Chat"):
                session.commit()
    with app.Session() as session:
        assert session.scalar(loading).ask("Again", model=app.model) == "ok"
    assert app.sent == ["Hello", "ok", "Again"]


def test_later_and_rekey_go_by_the_callers_changes_too(one_app):
    ticket = tenants(one_app)
    ticket.tenant = 2
    ticket.agent.later("Hello")
    ticket.tenant, ticket.moved_from = 3, 2
    assert ticket.agent.rekey()
    ticket.moved_from = None
    object_session(ticket).commit()
    assert [queued.prompt for queued in one_app.load().agent.queued()] == ["Hello"]


def test_an_owners_rows_move_together_or_part(app):
    tenants(app)
    for id in (2, 3, 4):
        app.another(id, customer_id=7).ask("Hello")
    app.load(2).agent.remember("colour", "teal")
    app.another(5, customer_id=8, tenant=3).ask("Hello")
    app.close_sessions()
    for id, values in ((2, {"tenant": 2, "moved_from": 1}), (5, {"customer_id": 7})):
        with pytest.raises(StateError, match="the rows of customer_id 7 different keys"):
            change(app, id, **values)
    change(app, 4, tenant=2, moved_from=1, customer_id=9)
    with app.Session.begin() as session:
        for ticket in session.scalars(select(app.Ticket).filter_by(customer_id=7)).all():
            ticket.tenant, ticket.moved_from = 2, 1
    assert [app.load(id).agent.rekey() for id in (2, 3, 4)] == [True] * 3
    for id in (2, 3, 4):
        change(app, id, moved_from=None)
    assert [app.load(id).agent.facts() for id in (3, 4)] == [{"colour": "teal"}, {}]


def test_a_row_with_other_keys_than_its_owners_stores_nothing(table_app):
    tenants(table_app)
    table_app.another(2, customer_id=7).ask("My parcel is late")
    stranger, before = table_app.another(3, customer_id=7, tenant=2), dump(table_app)
    with pytest.raises(StateError, match="All rows of one owner need the same keys"):
        stranger.ask("Mine too")
    assert dump(table_app) == before


def test_pruning_goes_past_a_tenant_whose_keys_are_gone(one_app, monkeypatch):
    tenants(one_app).ask("Hello")
    one_app.another(2, tenant=2).ask("Hello")
    monkeypatch.delitem(KEYS, 1)
    with one_app.Session() as session, pytest.raises(StateError, match="had 2 messages to prune"):
        one_app.Ticket.agent.prune(session, keep=0)
    assert one_app.texts(2) == []
