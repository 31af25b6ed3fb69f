"""The stores lose the conversations of exactly those rows that go with their owner."""

import pytest
from sqlalchemy import ForeignKey, ForeignKeyConstraint, event
from sqlalchemy.orm import Mapped, mapped_column, relationship, with_loader_criteria

from sa_agent import Storage, acts_as_agent

pytestmark = pytest.mark.core

CASCADES = {
    "database": ("CASCADE", None),
    "orm": (None, {"cascade": "all, delete"}),
    "passive": ("CASCADE", {"cascade": "all, delete", "passive_deletes": True}),
}


@pytest.fixture
def storage():
    return Storage([{"type": "memory"}])


def said(storage):
    return [message.text for message in storage.messages(roles="user")]


def shop(app, storage, ondelete, related):
    """Chat 1 began without an owner, 2 came from customer 8, and 3 has gone there from 7."""

    class Customer(app.Base):
        __tablename__ = "customers"
        id: Mapped[int] = mapped_column(primary_key=True)
        if related is not None:
            chats = relationship("Chat", **related)

    @acts_as_agent(model=app.model, history=app.history, owner="customer_id", storage=storage)
    class Chat(app.Base):
        __tablename__ = "chats"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int | None] = mapped_column(ForeignKey(Customer.id, ondelete=ondelete))

    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        session.add_all([Customer(id=7), Customer(id=8)])
        session.commit()
        for id, owners in {1: (None, 7), 2: (8, 7), 3: (7, 8)}.items():
            session.add(chat := Chat(id=id))
            for owner in owners:
                chat.customer_id = owner
                chat.ask(f"{id} with {owner}", commit=True)
    return Customer, Chat


@pytest.mark.parametrize("cascade", CASCADES)
def test_all_that_its_rows_said_goes_with_an_owner(app, storage, cascade):
    Customer, _ = shop(app, storage, *CASCADES[cascade])
    with app.Session() as session:
        for end, left in (session.rollback, 6), (session.commit, 1):
            session.delete(session.get(Customer, 7))
            session.flush()
            end()
            assert len(said(storage)) == left
    assert said(storage) == ["3 with 8"]


def test_loader_criteria_hide_no_row_from_it(app, storage):
    Customer, Chat = shop(app, storage, "CASCADE", {"cascade": "all, delete"})
    with app.Session() as session:

        @event.listens_for(session, "do_orm_execute")
        def hide(state):
            state.statement = state.statement.options(with_loader_criteria(Chat, Chat.id != 1))

        session.delete(session.get(Customer, 7))
        session.commit()
    assert said(storage) == ["3 with 8"]


def test_a_row_that_joined_the_owner_after_the_sessions_first_read_goes_too(app, storage):
    Customer, _ = shop(app, storage, "CASCADE", None)
    with app.Session() as session:
        customer = session.get(Customer, 7)
        app.sql("UPDATE chats SET customer_id = 7 WHERE id = 3")
        session.delete(customer)
        session.commit()
    assert said(storage) == []


@pytest.mark.parametrize("related", [None, {}], ids=["database", "orm"])
def test_rows_that_outlive_their_owner_keep_their_records(app, storage, related):
    Customer, _ = shop(app, storage, "SET NULL" if related is None else None, related)
    with app.Session.begin() as session:
        session.delete(session.get(Customer, 7))
    assert len(said(storage)) == 6


def test_an_owner_whose_key_has_two_columns_takes_only_its_own_rows(app, storage):
    class Customer(app.Base):
        __tablename__ = "customers"
        shop: Mapped[int] = mapped_column(primary_key=True)
        id: Mapped[int] = mapped_column(primary_key=True)

    @acts_as_agent(model=app.model, history=app.history, owner="customer_id", storage=storage)
    class Chat(app.Base):
        __tablename__ = "chats"
        shop: Mapped[int] = mapped_column(primary_key=True)
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int]
        __table_args__ = (
            ForeignKeyConstraint(
                ["shop", "customer_id"], [Customer.shop, Customer.id], ondelete="CASCADE"
            ),
        )

    app.Base.metadata.create_all(app.engine)
    with app.Session() as session:
        for number in 1, 2:
            session.add(Customer(shop=number, id=7))
            session.flush()
            session.add(chat := Chat(shop=number, id=1, customer_id=7))
            chat.ask(f"in shop {number}", commit=True)
        session.delete(session.get(Customer, (1, 7)))
        session.commit()
    assert said(storage) == ["in shop 2"]
