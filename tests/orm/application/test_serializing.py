"""Web frameworks send ``vars(row)``, so a conversation stays out of it."""

import pickle
from copy import deepcopy

import pytest
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, object_session

from sa_agent import acts_as_agent
from sa_agent.testing import ScriptedModel, call

pytestmark = pytest.mark.core

OPERATIONS = {
    "ask": lambda ticket: ticket.ask("secret"),
    "joined": lambda ticket: (ticket.ask("secret", commit=False), object_session(ticket).flush()),
    "loaded before": lambda ticket: (ticket.data, ticket.ask("secret")),
    "add": lambda ticket: ticket.agent.add([{"role": "user", "text": "secret"}]),
}


def in_vars(row):
    return sorted(vars(row).keys() & type(row).agent.columns)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_nothing_is_left_in_vars_and_all_is_readable_with_no_query(app, operation):
    ticket = app.ticket(call("pay", cents=5))
    OPERATIONS[operation](ticket)
    session = object_session(ticket)
    session.expunge(ticket)
    session.commit()
    stored = app.load()
    for name in app.Ticket.agent.columns:
        assert getattr(ticket, name) == getattr(stored, name)
    assert (ticket.data["seq"] > 0, in_vars(ticket)) == (True, [])


async def test_the_data_is_readable_in_async_code(async_app):
    app = async_app
    await app.aticket()
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        await ticket.aask("hi")
        assert (ticket.data["seq"], ticket.data_lease, in_vars(ticket)) == (2, None, [])


@pytest.mark.parametrize("how", ["commit", "rollback", "expire", "refresh", "populate", "by name"])
def test_it_goes_stale_no_longer_than_any_attribute(one_app, how):
    app = one_app
    ticket = app.ticket()
    ticket.ask("first")
    app.load().ask("second")
    session, again = object_session(ticket), select(app.Ticket)
    session.scalars(again).all()
    assert ticket.data["seq"] == 2
    {
        "commit": session.commit,
        "rollback": session.rollback,
        "expire": session.expire_all,
        "refresh": lambda: session.refresh(ticket),
        "populate": lambda: session.scalars(again.execution_options(populate_existing=True)).all(),
        "by name": lambda: session.expire(ticket, ["data"]),
    }[how]()
    assert ticket.data["seq"] == 4


def test_a_new_rows_turns_leave_vars_with_its_insert(app):
    app.ticket()
    ticket = app.Ticket(id=2)
    ticket.ask("secret")
    with app.Session(expire_on_commit=False) as session:
        session.add(ticket)
        session.commit()
    assert (ticket.data["seq"], in_vars(ticket), app.texts(2)) == (2, [], ["secret", "ok"])


class Base(DeclarativeBase):
    pass


@acts_as_agent(model=ScriptedModel(default="ok"))
class Chat(Base):
    __tablename__ = "chats"
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "chat"}


class Private(Chat):
    __mapper_args__ = {"polymorphic_identity": "private"}


@pytest.mark.parametrize("cls", [Chat, Private])
@pytest.mark.parametrize("copy", [deepcopy, lambda row: pickle.loads(pickle.dumps(row))])
def test_a_cached_copy_has_the_data_too(one_app, cls, copy):
    Base.metadata.create_all(one_app.engine)
    with one_app.Session() as session:
        session.add(chat := cls())
        session.commit()
        chat.ask("hi")
    assert (chat.data["seq"], copy(chat).data, in_vars(chat)) == (2, chat.data, [])
