"""What importing does, each time in a new process, and what the packages may know."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sa_agent

PACKAGE = Path(sa_agent.__file__).parent

PRELUDE = """
from sqlalchemy import Column, Integer, Table, create_engine, select, update
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, Mapper, Session, sessionmaker

types = set(postgresql.base.ischema_names)

def hooks():
    engine = create_engine("sqlite://")
    targets = [t.dispatch for t in (engine.dialect, engine, Session(), Plain.__mapper__)]
    found = {name for t in targets for name in t._event_names if len(getattr(t, name))}
    return found | set(postgresql.base.ischema_names) - types

class Base(DeclarativeBase): ...

class Plain(Base):
    __tablename__ = "plain"
    id = Column(Integer, primary_key=True)

before = hooks()
"""
COLUMNS = """
    __tablename__ = "chats"
    id = Column(Integer, primary_key=True)
"""
FIRST_CLASSES = {
    "decorator": f"@acts_as_agent\nclass Chat(Base):{COLUMNS}",
    "mixin first": f"class Chat(AgentMixin, Base):{COLUMNS}",
    "mixin last": f"class Chat(Base, AgentMixin):{COLUMNS}",
    "config alone": f"class Chat(Base):{COLUMNS}    __agent__ = AgentConfig()",
    "reflected later": """
from sqlalchemy.ext.declarative import DeferredReflection
class Chat(AgentMixin, DeferredReflection, Base):
    __tablename__ = "chats"
with engine.begin() as connection:
    connection.exec_driver_sql("CREATE TABLE chats (id INTEGER PRIMARY KEY)")
Chat.prepare(engine)
Chat.__table__.drop(engine)
""",
    "by the app's listener": f"""
from sqlalchemy import event
def decorate(mapper, cls):
    acts_as_agent(cls)
event.listen(Mapper, "after_mapper_constructed", decorate)
class Chat(Base):{COLUMNS}""",
    "mapped later": """
@acts_as_agent
class Chat: ...
table = Table("chats", Base.metadata, Column("id", Integer, primary_key=True))
Base.registry.map_imperatively(Chat, table)
""",
}


def run(*code):
    subprocess.run([sys.executable, "-W", "error", "-c", "\n".join([PRELUDE, *code])], check=True)


def test_importing_hooks_nothing():
    run(
        "import alembic.autogenerate, sys",
        "import sa_agent.cli, sa_agent.importers, sa_agent.migrations, sa_agent.stores.sql",
        "assert hooks() == before, hooks() - before",
        "assert not {'pydantic', 'pydantic_ai', 'rich'} & set(sys.modules)",
    )


@pytest.mark.core
@pytest.mark.parametrize("how", FIRST_CLASSES)
def test_the_first_agent_class_hooks_engines_and_sessions_made_before_it(how):
    run(
        "from sa_agent import AgentConfig, AgentMixin, acts_as_agent",
        "engine = create_engine('sqlite://')",
        "sessions = sessionmaker(engine)",
        "Base.metadata.create_all(engine)",
        FIRST_CLASSES[how],
        """
assert hooks() - before >= {"do_execute", "handle_error", "after_begin", "vector"}
Base.metadata.create_all(engine)
with sessions.begin() as session:
    session.add(chat := Chat())
with sessions() as session:
    chat = session.get(Chat, 1)
    chat.agent.add([{"role": "user", "text": "committed"}])
    session.execute(update(Plain).values(id=2))
    chat.agent.add([{"role": "user", "text": "joined"}])
    session.rollback()
    assert [message.text for message in chat.agent.messages()] == ["committed"]
""",
    )


def test_a_transaction_older_than_the_first_agent_class_is_the_callers():
    run(
        "from sa_agent import acts_as_agent",
        "session = Session(create_engine('sqlite://'))",
        "session.connection().exec_driver_sql("
        "'CREATE TABLE chats (id INTEGER PRIMARY KEY, data, data_revision, data_lease)')",
        "session.connection().exec_driver_sql('INSERT INTO chats (id) VALUES (1)')",
        FIRST_CLASSES["decorator"],
        "session.get(Chat, 1).agent.add([{'role': 'user', 'text': 'joined'}])",
        "session.rollback()",
        "assert session.get(Chat, 1) is None",
    )


def sources(*left_out):
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if not name.startswith(left_out):
            yield name, path.read_text(encoding="utf-8")


def test_only_sql_and_migrations_ask_which_database_it_is():
    asks = re.compile(
        r"""(dialect|engine)\.name|get_backend_name|MYSQL|["'](postgresql|sqlite)["']"""
    )
    assert [name for name, text in sources("sql/", "migrations/") if asks.search(text)] == []


def test_only_compat_modules_use_other_libraries_private_names():
    trees = {name: ast.parse(text) for name, text in sources()}
    nodes = [(name, node) for name, tree in trees.items() for node in ast.walk(tree)]
    ours = {"_asdict"}  # public, as a named tuple's
    for name, node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store) and "compat" not in name:
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))

    def private_names(node):
        if isinstance(node, ast.ImportFrom) and not node.level:
            internal = node.module.startswith(("sqlalchemy.util", "celery.utils"))
            return [alias.name for alias in node.names if internal or alias.name[0] == "_"]
        name = node.arg if isinstance(node, ast.keyword) else getattr(node, "attr", None)
        return [name] if name and re.match("_[a-z]", name) and name not in ours else []

    found = {(name, used) for name, node in nodes for used in private_names(node)}
    assert {(name, used) for name, used in found if not name.endswith("compat.py")} == set()
    assert ("sql/compat.py", "_autobegin_t") in found


@pytest.mark.parametrize("missing", ["ag_ui", "starlette"])
def test_without_the_web_extra_the_error_names_it(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "sa_agent.web", raising=False)
    with pytest.raises(ImportError, match=r"sa-agent\[web\]"):
        importlib.import_module("sa_agent.web")
