"""An app for the commands to work on: its models in the shell's folder, and its database."""

import io
import json
import sys
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

MODELS = '''\
from decimal import Decimal
from pathlib import Path

from pydantic_ai.exceptions import ModelHTTPError
from sqlalchemy import String
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sa_agent import Storage, acts_as_agent, tool
from sa_agent.testing import ScriptedModel, call

print("loading the models")

def respond(request):
    if Path("down").exists():
        return ModelHTTPError(503, "scripted", "overloaded")
    if Path("bug").exists() and request.prompt == "One":
        return KeyError("the app's own")
    if request.results:
        return f"The tool said: {request.results[0]}"
    verb, _, rest = request.prompt.partition(" ")
    if verb == "refund":
        return call("refund", cents=int(rest))
    return call(verb) if verb in ("jam", "check") else f"Heard {request.prompt}"

class Base(DeclarativeBase):
    pass

@acts_as_agent(model=ScriptedModel(default=respond), owner="customer", facts=True, OPTIONS)
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str | None] = mapped_column(String(20))
    refunded: Mapped[int] = mapped_column(default=0)

    @tool(confirm=True)
    def refund(self, cents: int) -> str:
        """Refund the customer."""
        self.refunded += cents
        if cents == 13:
            raise RuntimeError("unlucky")
        return f"paid {cents}"

    @tool(deferred=True)
    def check(self) -> None:
        """Ask the bureau."""

    @tool
    def jam(self) -> str:
        """Always fails."""
        raise RuntimeError("paper \\x1b[2J jam")
'''


class Desk:
    """Tickets 1 and 2 are ana's, 3 is Ana's, and 4 has never been talked to."""

    def __init__(self, shell, monkeypatch, url, options, command_url=None):
        self.shell, self._monkeypatch = shell, monkeypatch
        monkeypatch.setenv("DATABASE_URL", command_url or url)
        shell.models.write_text(MODELS.replace("OPTIONS", options))
        namespace = {"__name__": __name__, "print": lambda _: None}
        exec(shell.models.read_text(), namespace)
        self.Ticket, self.engine = namespace["Ticket"], create_engine(url)
        self.Ticket.metadata.create_all(self.engine)
        with Session(self.engine) as session, session.begin():
            owners = enumerate(["ana", "ana", "Ana", None], 1)
            session.add_all(self.Ticket(id=id, customer=owner) for id, owner in owners)
        self.say(1, "My parcel is late", "It was 100% paid")
        self.say(2, "Ödön wants a Parcel")
        self.say(3, "Hello")

    def close(self):
        self.Ticket.metadata.drop_all(self.engine)
        self.engine.dispose()

    @contextmanager
    def row(self, id):
        with Session(self.engine) as session:
            yield session.get(self.Ticket, id)

    def say(self, id, *prompts):
        with self.row(id) as ticket:
            return [ticket.talk(prompt, commit=True) for prompt in prompts][-1]

    def interrupt(self, id, prompt):
        Path("down").touch()
        try:
            self.say(id, prompt)
        except Exception:
            Path("down").unlink()

    def texts(self, id):
        with self.row(id) as ticket:
            return [message.text for message in ticket.agent.messages()]

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement))
            return result.all() if result.returns_rows else None

    def refunded(self, id):
        return self.sql(f"SELECT refunded FROM tickets WHERE id = {id}")[0][0]

    def run(self, line, typed=""):
        """``run("show 1")`` gives the status, the output, and the lines of standard error."""
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        command, _, rest = line.partition(" ")
        status, out, err = self.shell.run(f"sa-agent {command} app.models:Ticket {rest}")
        assert "Traceback" not in err
        return status, out, err.replace("loading the models\n", "")

    def __call__(self, line, typed=""):
        status, out, err = self.run(line, typed)
        assert status == 0, out + err
        return out

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def fails(self, line, status=1, typed=""):
        found, _, err = self.run(line, typed)
        assert found == status, err
        return err
