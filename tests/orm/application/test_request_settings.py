"""PostgreSQL settings that a request makes for its transaction."""

import copy

import pytest
from sqlalchemy import NullPool, create_engine, event, func, select, text
from sqlalchemy.orm import object_session, sessionmaker

from sa_agent import ConfigError, tool
from sa_agent.testing import call

KINDS = ["psycopg-table", "psycopg2-column", "asyncpg-table"]
TENANT = {
    "literal": text("SELECT set_config('app.tenant', '7', true)"),
    "bound": select(func.set_config("app.tenant", "7", True)),
    "SET": text("SET LOCAL app.tenant = '7'"),
}


@tool
def tenant(self) -> str:
    return object_session(self).scalar(text("SELECT current_setting('app.tenant', true)"))


@pytest.fixture(params=KINDS)
def app(request, make_app):
    return make_app(request.param)


def with_policy(app):
    ticket = app.ticket(call("tenant"), members={"tenant": tenant})
    object_session(ticket).commit()
    app.sql("CREATE POLICY mine ON tickets USING (current_setting('app.tenant') = '7')")
    return ticket


@pytest.mark.parametrize("commit", [True, "strict"])
@pytest.mark.parametrize("way", TENANT)
def test_a_setting_that_our_commit_drops_is_named_before_the_model_is_paid(app, way, commit):
    ticket = with_policy(app)
    object_session(ticket).execute(TENANT[way])
    with pytest.raises(ConfigError, match=r"drops the app\.tenant .* after_begin"):
        ticket.ask("hi", commit=commit)
    assert (app.texts(), app.model.requests) == ([], [])


@pytest.mark.parametrize(
    ("name", "value"), [("search_path", "acme, public"), ("role", "pg_write_all_data")]
)
def test_a_search_path_or_a_role_needs_no_policy_to_matter(app, name, value):
    ticket = app.ticket()
    object_session(ticket).execute(select(func.set_config(name, value, True)))
    with pytest.raises(ConfigError, match=f"drops the {name} "):
        ticket.ask("hi")
    assert not app.model.requests


def test_a_setting_of_the_connection_is_missed_when_the_pool_gives_another(app):
    def think(request):
        app.engine.dispose(close=False)
        return call("pay", cents=5)

    ticket = app.ticket(think)
    session = object_session(ticket)
    session.execute(select(func.set_config("search_path", "acme, public", False)))
    with pytest.raises(ConfigError, match="drops the search_path "):
        ticket.ask("hi")
    assert app.paid() == []


@pytest.mark.parametrize(("way", "commit"), [("bound", "auto"), ("SET", "strict")])
def test_an_after_begin_hook_sets_it_for_every_step(app, way, commit):
    with_policy(app)
    event.listen(app.Session, "after_begin", lambda _, __, on: on.execute(TENANT[way]))
    assert app.load().ask("hi", commit=commit) == "ok"
    assert app.texts() == ["hi", "", "7", "ok"]


def test_a_joined_turn_keeps_it(app):
    ticket = with_policy(app)
    object_session(ticket).execute(TENANT["bound"])
    ticket.ask("hi", commit=False)
    object_session(ticket).commit()
    assert app.texts() == ["hi", "", "7", "ok"]


def test_a_setting_that_no_policy_reads_is_no_error(app):
    ticket = app.ticket()
    object_session(ticket).execute(TENANT["bound"])
    assert ticket.ask("hi") == "ok"


def test_a_setting_for_an_audit_trigger_is_no_error_beside_a_policy(app):
    ticket = with_policy(app)
    object_session(ticket).execute(select(func.set_config("app.request_id", "1", True)))
    assert ticket.ask("hi") == "ok"


def test_a_policy_may_read_the_setting_through_a_function(app):
    ticket = app.ticket()
    object_session(ticket).commit()
    body = "SELECT current_setting(''jwt.who'')"
    app.sql(f"CREATE FUNCTION who() RETURNS text LANGUAGE sql AS '{body}'")
    try:
        app.sql("CREATE POLICY mine ON tickets USING (who() = '7')")
        object_session(ticket).execute(select(func.set_config("jwt.who", "7", True)))
        with pytest.raises(ConfigError, match=r"drops the jwt\.who "):
            ticket.ask("hi")
    finally:
        app.close_sessions()
        app.sql("DROP FUNCTION who CASCADE")


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("edit", ["erase", "prune"])
def test_work_on_many_rows_stops_when_the_search_path_is_dropped(app, edit, is_local):
    session = object_session(app.ticket(owner="customer_id"))
    for id in 2, 3:
        app.another(id, customer_id=7).ask("hi")

    @event.listens_for(session, "after_transaction_end")
    def give_another_connection(session, transaction):
        app.engine.dispose()

    session.execute(select(func.set_config("search_path", "acme, public", is_local)))
    options = {"keep": 0} if edit == "prune" else {}
    with pytest.raises(ConfigError, match="drops the search_path "):
        getattr(app.Ticket.agent, edit)(session, owner=7, **options)
    assert app.texts(2) == app.texts(3) == ["hi", "ok"]


def test_a_search_path_that_is_dropped_between_two_rows_is_missed(app):
    session = object_session(app.ticket(owner="customer_id"))
    direct = copy.copy(app)
    direct.Session = sessionmaker(create_engine(app.url, poolclass=NullPool))
    for id in 2, 3:
        app.another(id, customer_id=7).ask("hi")

    @event.listens_for(session, "after_transaction_end")
    def give_another_connection(session, transaction):
        if transaction.parent is None and "hi" not in str(direct.texts(2)):
            app.engine.dispose()

    app.close_sessions()
    app.engine.dispose()
    session.execute(select(func.set_config("search_path", "acme, public", False)))
    with session, pytest.raises(ConfigError, match="drops the search_path "):
        app.Ticket.agent.erase(session, owner=7)
    assert app.texts(3) == ["hi", "ok"]
