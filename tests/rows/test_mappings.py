"""Attributes and relationships that are not quite what their columns hold."""

import json
import uuid
from dataclasses import dataclass

import pytest
from sqlalchemy import JSON, ForeignKey, String, Uuid
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, object_session, relationship, synonym

from sa_agent import ConfigError, acts_as_agent
from sa_agent.testing import call

from .shop import where

pytestmark = pytest.mark.core

TOKEN = str(uuid.UUID(int=10))


@dataclass
class Box:
    inside: object


def open_account(app, **options):
    class Plan(app.Base):
        __tablename__ = "plans"
        id: Mapped[int] = mapped_column(primary_key=True)
        account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
        card: Mapped[str] = mapped_column(String(20), default="4111-secret")
        terms: Mapped[dict | None] = mapped_column(JSON)
        token: Mapped[str] = mapped_column(
            String(2000).with_variant(Uuid(as_uuid=False), "postgresql"), default=TOKEN
        )
        last_four = synonym("card", descriptor=property(lambda self: self.card[:4]))

        @hybrid_property
        def holder(self):
            return Account.name

    @acts_as_agent(model=app.model, history=app.history, **options)
    class Account(app.Base):
        __tablename__ = "accounts"
        id: Mapped[int] = mapped_column(primary_key=True)
        name: Mapped[str] = mapped_column(String(20), default="Ana")
        plans: Mapped[list[Plan]] = relationship()
        latest: Mapped[Plan] = relationship(order_by=Plan.id.desc(), uselist=False, viewonly=True)

        @property
        def boxed(self):
            return {"plans": [Box(self.plans[0])]}

    app.Ticket = Account
    app.Base.metadata.create_all(app.engine)
    with app.Session.begin() as session:
        plans = [Plan(id=1, terms=None), Plan(id=2, terms={"a": 1}), Plan(id=3)]
        session.add(Account(id=1, plans=plans))
    return app.load()


def test_the_first_of_several_a_synonym_a_variant_and_json_null(app):
    sees = ["latest.id", "latest.last_four", "latest.token"]
    account = open_account(app, sees=sees, reads={"plans": ["terms"], "latest": ["id"]})
    app.script(call("read_plans", where=where(("terms", "=", None)), count=True))
    app.script(call("read_latest"))
    account.ask("Hi")
    assert app.sent[0].endswith(
        f'{{"latest.id":3,"latest.last_four":"4111","latest.token":"{TOKEN}"}}'
    )
    assert app.model.requests[1].results == [{"count": 2}]
    assert app.model.requests[2].results == [{"rows": [{"id": 3}], "more": False}]


@pytest.mark.parametrize(
    ("name", "said"), [("holder", "needs a join"), ("last_four", "is a synonym")]
)
def test_what_would_read_more_than_it_says_is_refused(one_app, name, said):
    with pytest.raises(ConfigError, match=said):
        open_account(one_app, reads={"plans": [name]})


def test_so_is_a_property_that_gives_a_whole_row(one_app):
    account = open_account(one_app, sees=["boxed"])
    with pytest.raises(ConfigError, match=r"of Account has .* gives a Plan with all its columns"):
        account.ask("Hi")
    assert one_app.model.requests == []


def test_a_value_that_is_nested_too_deep_is_shown_as_text(one_app):
    account = open_account(one_app, sees=["latest.terms"])
    object_session(account).get(type(account).plans.mapper, 3).terms = json.loads(
        "[" * 300 + "]" * 300
    )
    object_session(account).commit()
    account.ask("Hi")
    assert '{"latest.terms":"[[[[' in one_app.sent[0]
