"""The recipes in docs/existing-app.md do what that page says, on the real libraries."""

import flask_admin
import pytest
import sqladmin
from alembic.migration import MigrationContext
from alembic.operations import Operations
from fastapi import FastAPI
from fastapi.testclient import TestClient
from flask import Flask
from flask_admin.contrib.sqla import ModelView
from flask_sqlalchemy import SQLAlchemy
from marshmallow_sqlalchemy import SQLAlchemyAutoSchema
from sqlalchemy import create_engine, insert, select, text
from sqlalchemy.orm import DeclarativeBase, sessionmaker

from sa_agent.migrations import follow_row_security
from sa_agent.testing import ScriptedModel, call, use_model
from scripts import ROOT
from tests.migrations.roles import new_tenants
from tests.test_docs import blocks

EXAMPLES = blocks(ROOT / "docs/existing-app.md", "python")
SECRET = "my card is 4242"


class Page:
    """The page's model, with ticket 1, which has heard a secret."""

    def __init__(self, engine, history):
        self.engine, self.Session = engine, sessionmaker(engine)
        self.names = {"Base": type("Base", (DeclarativeBase,), {}), "Session": self.Session}
        exec(EXAMPLES[0].replace('history="table"', f"history={history!r}"), self.names)
        self.Ticket = self.names["Ticket"]
        self.Ticket.metadata.create_all(engine)
        with self.Session() as session:
            for id in 1, 2:
                session.add(ticket := self.Ticket(id=id, customer_id=7))
                session.commit()
                ticket.agent.add([{"role": "user", "text": SECRET}])

    def recipe(self, name, **names):
        [example] = [example for example in EXAMPLES if name in example]
        self.names |= names
        exec(example, self.names)
        return self.names[name]

    def texts(self, id=1):
        with self.Session() as session:
            return [message.text for message in session.get(self.Ticket, id).agent.messages()]

    def refunded(self):
        with self.engine.connect() as connection:
            return connection.scalar(text("SELECT refunded FROM tickets WHERE id = 1"))


@pytest.fixture
def model():
    with use_model(object, ScriptedModel(default="ok")) as model:
        yield model


@pytest.fixture
def page(request, tmp_path, model):
    engine = create_engine(f"sqlite:///{tmp_path / 'app.db'}")
    yield Page(engine, getattr(request, "param", "column"))
    engine.dispose()


def test_a_returned_row_has_only_the_apps_columns(page):
    response = TestClient(page.recipe("api")).post("/tickets/1/triage")
    assert response.json() == {"id": 1, "customer_id": 7, "deleted": False, "refunded": 0}
    assert page.texts() == [SECRET, "Is this urgent?", "ok"]


@pytest.mark.parametrize("line", [True, False])
def test_sqladmin(page, line):
    class Default(sqladmin.ModelView, model=page.Ticket):
        pass

    sqladmin.Admin(api := FastAPI(), page.engine).add_view(
        page.recipe("TicketAdmin") if line else Default
    )
    client = TestClient(api, base_url="http://testserver/admin/ticket")
    for path in "list", "details/1", "edit/1", "create", "export/csv", "export/json":
        response = client.get(path)
        assert (response.status_code, SECRET in response.text) == (200, False)
        assert not (line and "data_lease" in response.text)
    form = {"customer_id": 7, "refunded": 5, "data": "{}", "data_revision": "", "data_lease": ""}
    for path in "edit/1", "create":
        assert client.post(path, data=form, follow_redirects=False).status_code == 302
    assert (page.refunded(), page.texts(), page.texts(3)) == (5, [SECRET], [])


@pytest.mark.parametrize("line", [True, False])
def test_flask_admin(page, line):
    web = Flask(__name__)
    web.config.update(SECRET_KEY="test", SQLALCHEMY_DATABASE_URI=str(page.engine.url))
    db = SQLAlchemy(web)
    base = page.recipe("TicketView") if line else ModelView
    view = type("View", (base,), {"can_view_details": True, "can_export": True})
    flask_admin.Admin(web).add_view(view(page.Ticket, db))
    client = web.test_client()
    for path in "", "details/?id=1", "edit/?id=1":
        response = client.get(f"/admin/ticket/{path}")
        assert (response.status_code, SECRET in response.text) == (200, not line)
    heading = client.get("/admin/ticket/export/csv/").text.splitlines()[0]
    assert ("Refunded" in heading, "Data" in heading) == (True, not line)
    form = {"customer_id": 7, "refunded": 5, "data": '{"a": 1}', "data_revision": 1}
    response = client.post("/admin/ticket/edit/?id=1", data=form)
    assert (page.refunded(), page.texts()) == (5 if line else 0, [SECRET])
    assert line or "cannot be assigned" in response.text
    with web.app_context():
        db.engine.dispose()


def test_marshmallow(page):
    class Default(SQLAlchemyAutoSchema):
        class Meta:
            model = page.Ticket

    with page.Session() as session:
        ticket = session.get(page.Ticket, 1)
        dumped = page.recipe("TicketSchema")().dump(ticket)
        assert dumped == {"id": 1, "customer_id": 7, "deleted": False, "refunded": 0}
        assert SECRET in str(Default().dump(ticket))


def test_replicas(page, model, tmp_path):
    replica = create_engine(f"sqlite:///{tmp_path / 'replica.db'}")
    page.Ticket.metadata.create_all(replica)
    with replica.begin() as connection:
        connection.execute(insert(page.Ticket).values(id=1, customer_id=7, refunded=-100))
    model.replies.append(call("refund", cents=5))
    with page.recipe("RoutingSession", primary=page.engine, replica=replica)() as session:
        ticket = session.get(page.Ticket, 1)
        assert ticket.refunded == -100
        ticket.agent.approve(ticket.talk("Refund me").pending[0].id)
    assert (page.refunded(), model.requests[0].texts) == (5, [SECRET, "Refund me"])
    replica.dispose()


@pytest.mark.parametrize("page", ["table"], indirect=True)
def test_soft_deletion(page):
    agent = page.Ticket.agent
    page.recipe("hide_deleted")
    with page.Session() as session:
        session.get(page.Ticket, 2).deleted = True
        session.commit()
        session.expunge_all()
        assert [message.parent_id for message in session.scalars(agent.messages())] == [1]
        assert [ticket.id for ticket in session.scalars(agent.recent())] == [1]
        assert session.execute(agent.stats()).one().messages == 1
        assert agent.prune(session, keep=0, dry_run=True) == 1
        assert len(session.scalars(select(agent.Message)).all()) == 2
        assert agent.erase(session, owner=7).conversations == 2
        assert session.scalars(select(agent.Message)).all() == []


def test_row_level_security(postgres_url, model):
    with new_tenants(postgres_url) as tenants:
        page = Page(tenants.owner.engine, "table")
        tenants.owner.sql("ALTER TABLE tickets ADD tenant TEXT")
        tenants.owner.sql("UPDATE tickets SET tenant = CASE id WHEN 1 THEN 'acme' ELSE 'other' END")
        tenants.protect("tickets")
        with tenants.owner.engine.begin() as connection, operating(connection):
            follow_row_security("tickets")
        page.Session.configure(bind=tenants.acting("app").engine)
        page.recipe("set_tenant")
        model.replies.append(call("refund", cents=5))
        with page.Session(info={"tenant": "acme"}) as session:
            ticket = session.get(page.Ticket, 1)
            ticket.agent.approve(ticket.talk("Refund me").pending[0].id)
            seen = session.scalars(select(page.Ticket.agent.Message.parent_id)).all()
            assert (seen, ticket.refunded) == ([1] * 5, 5)


def operating(connection):
    return Operations.context(MigrationContext.configure(connection))
