import re

from sqlalchemy import NullPool, create_engine

from sa_agent.cli.commands import COMMANDS
from scripts import ROOT
from tests.migrations.project import Database


def test_the_commands_in_the_manual_work(shell):
    page = (ROOT / "docs" / "migrations.md").read_text(encoding="utf-8")
    models, *sessions, with_history = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    shell.models.write_text(models)
    for line in "".join(sessions).splitlines():
        shell(line)
    shell.edit(shell.models, "@acts_as_agent(", '@acts_as_agent(history="table", ')
    for line in with_history.splitlines():
        shell(line)
    assert any("move_messages_to_table('tickets')" in p.read_text() for p in shell.revisions())
    assert Database("sqlite:///app.db").tables() == {"tickets"}


def test_the_operators_commands_in_the_manual_work(make_desk):
    one_desk = make_desk("queue=True")
    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    one_desk.Ticket.metadata.create_all(create_engine("sqlite:///migrated.db", poolclass=NullPool))
    ids = [one_desk.say(key, "refund 5").pending[0].id for key in (1, 2)]
    ids.append(one_desk.say(3, "check").deferred[0].id)
    with one_desk.row(4) as ticket:
        ids.append(ticket.agent.later("Follow up", after="2d").id)
    for line in lines:
        line = line.removeprefix("sa-agent ").replace(" app.models:Ticket", "")
        if "ID" in line.split():
            line = line.replace("ID", ids.pop(0))
        one_desk(line, typed="later\n" if "chat" in line else "yes\n")
    assert (one_desk.refunded(1), one_desk.refunded(2), one_desk.texts(1)) == (4, 0, [])
    names = {module.__name__.rpartition(".")[2].rstrip("_") for module in COMMANDS}
    assert names - {line.split()[1] for line in lines} == {
        "init",
        "migration",
        "reindex",
        "rekey",
        "demo",
    }
