"""The manual's Python examples run, in order, page by page.

A page may assume an app: ``Base``, ``Ticket``, ``Session``, ``session`` and ``ticket``. An example
that declares a model gets a new database with that model's tables and its row 1.
"""

import importlib
import re
import secrets
from operator import attrgetter
from pathlib import Path
from unittest.mock import Mock

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, sessionmaker

from sa_agent import Agent
from sa_agent.testing import ScriptedModel, call, use_model
from tests.support.apps import declare

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *ROOT.glob("examples/*/README.md"),
    *sorted((ROOT / "docs").glob("*.md")),
]
# The migration commands need a project on disk; tests/migrations runs that page.
WITH_EXAMPLES = [p for p in PAGES if "```python" in p.read_text() and p.stem != "migrations"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


CALLS = {
    "Refund me": call("refund", cents=500),
    "Refund order": call("refund", order_id=7, cents=500),
    "Check my credit": call("check_credit"),
    "Send it again": call("ask_customer", question="To which address?"),
    "Close this": call("close"),
    "I was charged": call("hand_to_billing"),
}


def plausible(request):
    if request.instructions == "You handle payments." and "refunded" not in request.results:
        return call("refund", cents=500)
    for words, asked in CALLS.items():
        if request.prompt.startswith(words) and request.texts[-1] == request.prompt:
            return asked
    return {"team": "shipping"} if request.prompt.startswith("Triage") else "Of course."


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for tenant in ("acme", "bolt"):
        monkeypatch.setenv(f"KEYS_{tenant}", secrets.token_hex(32))
    names = {"__name__": "example", "BROKER_URL": "memory://"}
    names |= {"payments": Mock(), "bureau": Mock()}

    def new_base():
        names["Base"] = type("Base", (DeclarativeBase,), {})

    def new_database(number):
        engine = create_engine(f"sqlite:///{tmp_path}/{number}.db")
        names["Base"].metadata.create_all(engine)
        names["Session"] = sessionmaker(engine)
        names["session"] = session = names["Session"]()
        names["ticket"] = names["Ticket"](id=1)
        if hasattr(names["Ticket"], "customer_id"):
            names["ticket"].customer_id = 7
        session.add(names["ticket"])
        session.commit()

    new_base()
    names["Ticket"], _ = declare(names["Base"], "column", queue=page.stem == "front-ends")
    new_database("app")
    with use_model(object, ScriptedModel(default=plausible, cost="0.25")):
        for number, example in enumerate(blocks(page, "python")):
            declares = "__tablename__" in example
            if declares:
                new_base()
            exec(compile(example, f"{page.name}, example {number + 1}", "exec"), names)
            if declares:
                new_database(number)
    names["session"].close()


def test_the_sample_document_opens():
    [sample] = blocks(ROOT / "docs/format.md", "json")
    agent = Agent()
    agent.restore(string=sample)
    assert [message.text for message in agent.messages()] == ["Hi", "Hello"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            slugs = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
            assert anchor in [slug.replace(" ", "-") for slug in slugs]


def test_the_architecture_names_what_exists():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "sa_agent"
    places = re.findall(r"`([\w.]+)` in `([\w/]+)\.py`", page)
    assert len(places) > 15
    for name, path in places:
        attrgetter(name)(importlib.import_module(f"sa_agent.{path.replace('/', '.')}"))
    for path in re.findall(r"`(\w+/[\w/]*\.py)`", page):
        assert (package / path).exists() or (ROOT / path).exists(), path
    for path in package.glob("[a-z]*"):
        if path.is_dir() or path.suffix == ".py":
            assert re.search(f"`{path.stem}/?`", page), path.name
