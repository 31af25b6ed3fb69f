import base64
import re

from sqlalchemy import inspect
from sqlalchemy.orm import DeclarativeBase

from sa_agent import Recall
from tests.support.apps import declare

OLD, NEW, OTHER = (bytes([n]) * 16 + bytes(range(n, n + 16)) for n in (1, 2, 3))
ENVELOPE = re.compile(r"sa1:([0-9a-f]{16}):([A-Za-z0-9+/]*)")


def features(app, **options):
    """All that the app's kind of history allows."""
    recall = Recall() if app.history == "table" else None
    return {"owner": "customer_id", "facts": True, "queue": True, "recall": recall, **options}


def filled(app, id=2, customer_id=7):
    """A ticket with a value of each kind."""
    ticket = app.another(id, customer_id=customer_id)
    ticket.ask("The parcel was crushed", key="k", attachments=b"a,b", metadata={"a": 1})
    ticket.agent.remember("colour", "teal", metadata={"b": 2})
    ticket.agent.later("Any news?", after="2d", attachments=b"c,d")
    if app.history == "table":
        ticket.agent.note("Ring twice", key="bell", metadata={"c": 3})
    return ticket


def contents(ticket):
    """All that `filled` stored, as the app reads it."""
    agent = ticket.agent
    found = [agent.messages(files=True), agent.fact("colour"), agent.queued()]
    if type(ticket).__agent__.recall:
        hits = (hit for query in ("parcels", "ring") for hit in agent.recall(query, scope="row"))
        found += [(hit.text, hit.metadata, hit.note_key, hit.score) for hit in hits]
    return found


def redeclared(app, **options):
    """The Ticket of another deploy."""
    base = type("Base", (DeclarativeBase,), {})
    return declare(base, app.history, model=app.model, **options)[0]


def dump(app):
    """Every value in the database, by table."""
    quote = app.engine.dialect.identifier_preparer.quote
    return {
        name: sorted(repr(tuple(row)) for row in app.sql(f"SELECT * FROM {quote(name)}"))
        for name in inspect(app.engine).get_table_names()
    }


def key_ids(app):
    return {id for id, _ in ENVELOPE.findall(str(dump(app)))}


def spellings(text):
    """As it could stand in a dump, in lower case."""
    found = {text}
    for raw in (text.encode(), text.encode("utf-16-le"), text.encode("utf-16-be")):
        found |= {raw.hex(), raw.decode("latin-1"), repr(raw)[2:-1]}
        for shift in range(3):
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                found.add(encode(b"x" * shift + raw).decode()[4:-4])
    return {each.lower() for each in found}


def shows(stored, text):
    stored = str(stored).lower()
    return any(each in stored for each in spellings(text))
