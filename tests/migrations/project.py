"""A project with Alembic's stock env.py, whose models and options a test changes as it goes."""

import io
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, String, create_engine, event, inspect, text
from sqlalchemy.orm import DeclarativeBase, Session, mapped_column

from sa_agent import acts_as_agent
from sa_agent.testing import ScriptedModel

#: Text that a careless conversion, or a latin1 column, would change.
AWKWARD = "caf\u00e9 \U0001f600 \x00 'q' \"q\" \\n 100% :name"


def model(*, columns=None, metadata=None, table_args=None, agent=True, **options):
    """One version of the app's Ticket."""
    base = type("Base", (DeclarativeBase,), {"metadata": metadata or MetaData()})
    members = {"__tablename__": "tickets", "__table_args__": table_args or {}}
    members |= {"id": mapped_column(String(20), primary_key=True), **(columns or {})}
    ticket = type("Ticket", (base,), {k: v for k, v in members.items() if v is not None})
    options = {"model": ScriptedModel(default="ok"), **options}
    return acts_as_agent(**options)(ticket) if agent else ticket


class Database:
    def __init__(self, url):
        self.url = url
        self.engine = create_engine(url)
        self.dialect = self.engine.dialect.name

    @property
    def is_mysql8(self):
        return self.dialect == "mysql" and "MariaDB" not in self.sql("SELECT version()")[0][0]

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    def tables(self):
        return set(inspect(self.engine).get_table_names()) - {"alembic_version"}

    def columns(self, table="tickets"):
        return {column["name"]: column for column in inspect(self.engine).get_columns(table)}

    def indexes(self, table="tickets"):
        return {index["name"] for index in inspect(self.engine).get_indexes(table)}

    def kind(self, column="data"):
        if self.dialect == "mysql":
            definition = self.sql("SHOW CREATE TABLE tickets")[0][1]
            is_json = "json_valid" in definition or f"`{column}` json" in definition
            return "JSON" if is_json else "TEXT"
        return str(self.columns()[column]["type"])

    @contextmanager
    def row(self, cls, key="a"):
        """The row with that key, added if need be."""
        with Session(self.engine) as session:
            if session.get(cls, key) is None:
                names = [column.key for column in inspect(cls).primary_key]
                values = key if isinstance(key, tuple) else [key]
                session.add(cls(**dict(zip(names, values, strict=True))))
                session.commit()
            yield session.get(cls, key)

    def say(self, cls, *texts, key="a"):
        with self.row(cls, key) as row:
            row.agent.add([{"role": "user", "text": text} for text in texts])

    def messages(self, cls, key="a"):
        with self.row(cls, key) as row:
            return row.agent.messages()

    def texts(self, cls, key="a"):
        return [message.text for message in self.messages(cls, key)]


class Project:
    def __init__(self, folder: Path, template="generic", **options):
        self.folder = folder / "migrations"
        self.options = options
        self.metadata = None
        command.init(Config(folder / "alembic.ini"), str(self.folder), template)
        env = (self.folder / "env.py").read_text()
        env = env.replace("target_metadata = None", "target_metadata = config.attributes['models']")
        env = env.replace("=target_metadata", "=target_metadata, **config.attributes['options']")
        (self.folder / "env.py").write_text(env)

    def config(self, url, **more):
        attributes = {"models": self.metadata, "options": self.options}
        config = Config(attributes=attributes, stdout=io.StringIO(), **more)
        config.set_main_option("script_location", str(self.folder))
        config.set_main_option("sqlalchemy.url", url.replace("%", "%%"))
        return config

    def generate(self, database, cls):
        self.metadata = cls.metadata
        return command.revision(self.config(database.url), "change", autogenerate=True)

    def migrate(self, database, cls):
        """Generate a revision, run it, and see that nothing is left. Returns its source."""
        script = self.generate(database, cls)
        self.upgrade(database)
        self.check(database, cls)
        return Path(script.path).read_text()

    def upgrade(self, database, to="head"):
        command.upgrade(self.config(database.url), to)

    def downgrade(self, database, to="-1"):
        command.downgrade(self.config(database.url), to)

    def check(self, database, cls):
        self.metadata = cls.metadata
        command.check(self.config(database.url))

    def offline(self, database, span, direction=command.upgrade):
        output = io.StringIO()
        direction(self.config(database.url, output_buffer=output), span, sql=True)
        return output.getvalue()


def run_script(database, script):
    """Run the output of ``--sql``, as the database's own client would."""
    lines = (line for line in script.splitlines() if not line.startswith("--"))
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        cursor = connection.connection.cursor()
        for statement in "\n".join(lines).split(";\n"):
            if statement.strip():
                cursor.execute(statement)


@contextmanager
def listening(name, listener, target):
    event.listen(target, name, listener)
    try:
        yield
    finally:
        event.remove(target, name, listener)
