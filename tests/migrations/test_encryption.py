"""An encrypted conversation moves between column and table with no key at hand."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from sa_agent import tool
from sa_agent.testing import ScriptedModel, call, use_model
from tests.encryption.helpers import NEW, OLD

from .project import AWKWARD, model


def test_there_and_back(project, database):
    keys = []

    def version(**options):
        def refund(self, cents: int) -> str:
            return AWKWARD

        columns = {"refund": tool(confirm=True)(refund)}
        return model(columns=columns, encryption_keys=lambda row: keys, **options)

    def migrate(cls):
        held, keys[:] = list(keys), []
        project.migrate(database, cls)
        keys[:] = held

    project.migrate(database, model())
    project.check(database, in_column := version())
    keys.append(OLD)
    scripted = ScriptedModel("One", call("refund", cents=5))
    with use_model(in_column, scripted), database.row(in_column) as ticket:
        ticket.ask(AWKWARD, key="once", attachments=b"a,b", metadata={"a": AWKWARD})
        [approval] = ticket.talk("Refund me").pending
        messages = ticket.agent.messages(files=True)

    migrate(in_table := version(history="table"))
    keys.insert(0, NEW)
    with Session(database.engine) as session:
        assert session.execute(in_table.agent.stats()).one().tool_calls == 1
        [ticket] = session.scalars(select(in_table).where(in_table.agent.awaiting_approval))
        assert ticket.agent.messages(files=True) == messages
        assert ticket.ask(AWKWARD, key="once", attachments=b"a,b") == "One"
        ticket.agent.approve(approval.id)
        messages = ticket.agent.messages(files=True)

    migrate(in_column)
    with database.row(in_column) as ticket:
        assert ticket.agent.rekey()
        del keys[1]
        assert ticket.agent.messages(files=True) == messages

    migrate(in_table)
    with database.row(in_table) as ticket:
        assert not ticket.agent.rekey()
        assert ticket.agent.messages(files=True) == messages
