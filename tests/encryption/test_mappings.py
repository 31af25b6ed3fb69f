"""The ways in which an app's mappings can give a row other keys."""

from dataclasses import dataclass

import pytest
from sqlalchemy import ForeignKey, Integer, String, select
from sqlalchemy.orm import aliased, composite, joinedload, mapped_column, relationship

from sa_agent import StateError, acts_as_agent
from sa_agent.orm.binding import binding_of
from sa_agent.orm.encryption import owners

from .helpers import NEW, OLD, OTHER

KEYS = {"a": [OLD], "b": [NEW]}
pytestmark = pytest.mark.core


@dataclass
class Scope:
    tenant: str
    region: int


def chats(app, keys, members, **options):
    """Chat 1 has a conversation, under the keys of tenant "a"."""

    class Tenant(app.Base):
        __tablename__ = "tenants"
        id = mapped_column(String(8), primary_key=True)

    own = {"id": mapped_column(Integer, primary_key=True), "title": mapped_column(String(8))}
    chat = type("Chat", (app.Base,), {"__tablename__": "chats", **own, **members})
    Chat = acts_as_agent(model=app.model, encryption_keys=keys, **options)(chat)
    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        session.add_all([Tenant(id="a"), Tenant(id="b")])
        session.commit()
        session.add(Chat(id=1))
        session.commit()
        session.scalar(select(Chat).options(joinedload("*"))).ask("Hello")
    return Chat, Tenant


def linked(**options):
    link = {"tenant_id": mapped_column(ForeignKey("tenants.id"), default="a")}
    return link | {"tenant": relationship("Tenant", **options)}


def text(**options):
    return mapped_column(String(8), default="a", **options)


WAYS = {
    "deferred": lambda: (lambda c: KEYS[c.tenant], {"tenant": text(deferred=True)}, "tenant", "b"),
    "composite": lambda: (
        lambda c: KEYS[c.scope.tenant],
        {
            "scope": composite(
                Scope, text(name="tenant"), mapped_column("region", Integer, default=1)
            )
        },
        "scope",
        Scope("b", 1),
    ),
    "cannot load": lambda: (lambda c: KEYS[c.tenant.id], linked(lazy="raise"), "tenant_id", "b"),
    "post_update": lambda: (lambda c: KEYS[c.tenant.id], linked(post_update=True), "tenant", None),
    "no such tenant": lambda: (lambda c: KEYS[c.tenant], {"tenant": text()}, "tenant", "c"),
}


@pytest.mark.parametrize("way", WAYS)
def test_only_the_change_that_takes_the_key_is_refused(one_app, way):
    keys, members, name, value = WAYS[way]()
    Chat, Tenant = chats(one_app, keys, members)
    with one_app.Session() as session:
        session.get(Chat, 1).title = "New"
        session.commit()
        value = value or session.get(Tenant, "b")
        setattr(session.get(Chat, 1), name, value)
        with pytest.raises(StateError, match="could leave Chat 1 without the key"):
            session.commit()


def test_while_the_key_service_is_away_a_row_is_updated_but_not_moved(one_app):
    vault = dict(KEYS)
    Chat, _ = chats(one_app, lambda chat: vault[chat.tenant], {"tenant": text()})
    vault.clear()
    with one_app.Session() as session:
        session.get(Chat, 1).title = "New"
        session.commit()
        session.get(Chat, 1).tenant = "b"
        with pytest.raises(StateError, match="could leave"):
            session.commit()


def test_a_relationship_to_an_alias_is_no_obstacle(one_app):
    Chat, Tenant = chats(one_app, lambda chat: [OLD], linked())
    alias = aliased(Tenant, select(Tenant).subquery())
    Chat.alias = relationship(alias, primaryjoin=Chat.tenant_id == alias.id, viewonly=True)
    with one_app.Session() as session:
        chat = session.get(Chat, 1)
        chat.title = chat.alias.id
        session.commit()
        assert (chat.alias.id, chat.ask("Again")) == ("a", "ok")


def test_each_class_of_a_table_has_its_own_keys(one_app):
    members = {"kind": mapped_column(String(8)), "user": mapped_column(Integer, default=1)}
    members["__mapper_args__"] = {"polymorphic_on": "kind", "polymorphic_identity": "chat"}
    Chat, _ = chats(one_app, [OLD], members, owner="user", facts=True)
    legal = type("Legal", (Chat,), {"__mapper_args__": {"polymorphic_identity": "legal"}})
    Legal = acts_as_agent(encryption_keys=[NEW, OTHER])(legal)
    with one_app.Session() as session:
        session.get(Chat, 1).agent.remember("colour", "teal")
        assert owners.rewrite(session, binding_of(Legal), 1, decrypt=False) == 0
        session.get(Chat, 1).kind = "legal"
        with pytest.raises(StateError, match="could leave"):
            session.commit()


def test_a_key_given_as_text_is_the_same_key(one_app):
    Chat, _ = chats(one_app, [OLD], {})
    with one_app.Session.begin() as session:
        session.merge(Chat(id="1", title="New"))
    with one_app.Session() as session:
        assert session.get(Chat, 1).ask("Again") == "ok"


@pytest.mark.parametrize("format", ["json", "string"])
def test_a_bulk_save_cannot_store_a_new_rows_turns_in_the_clear(app, format):
    app.ticket(encryption_keys=[OLD], format=format)
    ticket = app.Ticket(id=2)
    ticket.ask("Hello")
    with app.Session() as session:
        with pytest.raises(Exception, match=r"NotEncryptedUntilFlushed|session\.add"):
            session.bulk_save_objects([ticket])
        session.rollback()
        session.add(ticket)
        session.commit()
    assert app.texts(2) == ["Hello", "ok"]
