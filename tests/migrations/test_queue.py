"""The queue going on and off."""

import pytest
from sqlalchemy import Integer, Text, select
from sqlalchemy.orm import Session, mapped_column

from .conftest import DIALECTS
from .project import AWKWARD, model
from .test_memory import shape
from .test_row_security import CUSTOMERS, talk, tenants, version  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def queued(database, cls):
    with database.row(cls) as ticket:
        return [each.prompt for each in ticket.agent.queued()]


@pytest.mark.parametrize("author", [pytest.param("sqlite", marks=pytest.mark.core), "postgres"])
def test_files_written_against_one_database_run_on_all(project, make_database, author):
    project.options.update(render_as_batch=True, compare_server_default=True)
    plain, on = (model(columns={"note": mapped_column(Integer)}, queue=q) for q in (False, True))
    rebuilt = model(columns={"note": mapped_column(Text)}, queue=True)
    written_on, off = make_database(author), model(columns={"note": mapped_column(Text)})
    sources = [project.migrate(written_on, cls) for cls in (plain, on, rebuilt, off)]
    assert "This deletes the prompts that are still queued" in sources[-1]

    for database in map(make_database, DIALECTS):
        project.upgrade(database, "+2")
        with database.row(on) as ticket:
            ticket.agent.later(AWKWARD)
        project.upgrade(database, "+1")
        with_queue = shape(database)
        assert queued(database, rebuilt) == [AWKWARD]
        with database.row(rebuilt) as ticket:
            assert [reply.text for reply in ticket.agent.work()] == ["ok"]
        project.upgrade(database)
        assert (database.tables(), database.texts(off)) == ({"tickets"}, [AWKWARD, "ok"])
        project.downgrade(database)
        assert shape(database) == with_queue


def test_the_queue_follows_row_level_security(project, tenants):  # noqa: F811
    project.migrate(tenants.owner, version())
    tenants.protect("tickets")
    project.migrate(tenants.owner, cls := version(queue=True))
    acme, bolt = (tenants.acting("app", tenant) for tenant in CUSTOMERS)
    talk(bolt, cls, "bolt")
    with Session(bolt.engine) as session:
        session.get(cls, "bolt").agent.later("bolt's")
        assert session.scalars(select(cls.id).where(cls.agent.due)).all() == ["bolt"]
    assert acme.sql("SELECT * FROM tickets_agent_queue") == []
