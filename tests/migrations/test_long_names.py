"""Tables whose names are as long as the database allows."""

import pytest
from alembic.util import CommandError
from sqlalchemy.schema import conv

from sa_agent import ConfigError, Recall

from .test_memory import EVERYTHING, best, fill, version

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def full_names():
    return {"info": {"sa_agent_full_names": True}}


def named(name, **options):
    return version(columns={"__tablename__": name}, **options)


def added(cls):
    return set(cls.metadata.tables) - {"customers", cls.__tablename__}


def assert_works(database, cls):
    with database.row(cls) as ticket:
        assert ticket.ask("Is the walrus well?") == "ok"
        ticket.agent.remember("currency", "EUR")
        ticket.agent.reindex()
        assert ticket.agent.facts() == {"currency": "EUR"}
    assert best(database, cls, "puppy") == ["We got a dog"]


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("postgres", "t" * 49),
        pytest.param("postgres", "t" * 63, marks=pytest.mark.core),
        ("postgres", "я" * 24),  # the tables' names fit, and their indexes' do not
        ("postgres", "t" + "я" * 31),
        ("mariadb", "t" * 64),
        ("mariadb", "я" * 64),
        ("sqlite", "t" * 63),
    ],
    ids=lambda value: value if len(value) < 10 else f"{len(value)}-{len(value.encode())}",
)
def test_everything_goes_on_and_off(project, make_database, dialect, name):
    database, plain = make_database(dialect), named(name)
    full = named(name, **EVERYTHING, gin_index=True)
    project.migrate(database, plain)
    fill(database, plain)
    project.migrate(database, full)
    assert_works(database, full)

    project.migrate(database, plain)
    assert database.tables() == {"customers", name}
    assert len(database.texts(plain)) == 5
    project.downgrade(database)
    assert_works(database, full)
    project.downgrade(database, "base")
    assert database.tables() == set()

    full.metadata.create_all(database.engine)
    fill(database, full)
    assert_works(database, full)


def test_a_name_is_shortened_only_if_it_fits_less_well_than_the_apps_own():
    ends = ("_agent_messages", "_agent_passages", "_agent_vectors", "_agent_facts")
    for name in ("t" * 48, "я" * 24, "я" * 49, "t" * 65):
        assert added(named(name, **EVERYTHING)) == {name + end for end in ends}
    # Databases hold these.
    assert added(named("t" * 50, **EVERYTHING)) == {
        *(f"{'t' * 25}_c76b8af7{end}" for end in ends[:3]),
        f"{'t' * 50}_agent_facts",
    }
    one, other = (added(named("t" * 62 + last, **EVERYTHING)) for last in "12")
    assert one.isdisjoint(other)


def test_indexes_keep_the_names_that_sqlalchemy_shortens(project, make_database):
    database, name = make_database("postgres"), "t" * 48
    project.migrate(database, named(name, history="table"))
    assert database.indexes(f"{name}_agent_messages") == {
        f"ix_{name}_age_d779",
        f"ix_{name}_age_080b",
    }


def test_a_missing_table_with_a_shortened_name_is_explained(project, make_database):
    database, cls = make_database("sqlite"), named("t" * 60, history="table")
    project.migrate(database, cls)
    database.say(cls, "Hello")
    database.sql(f"DROP TABLE {added(cls).pop()}")
    with pytest.raises(ConfigError, match="sa-agent migration"):
        database.texts(cls)


@pytest.mark.parametrize(("dialect", "length"), [("sqlite", 60), ("mariadb", 49)])
def test_tables_that_have_their_full_names_are_kept(project, make_database, dialect, length):
    database, name = make_database(dialect), "t" * length
    project.migrate(database, plain := named(name, table_args=full_names()))
    fill(database, plain)
    project.migrate(database, cls := named(name, **EVERYTHING, table_args=full_names()))
    assert f"{name}_agent_messages" in database.tables()
    assert_works(database, cls)

    database.engine.dispose()
    assert_works(database, named(name, **EVERYTHING))  # as it was mapped when it made them
    named(name, **EVERYTHING).metadata.create_all(database.engine)
    assert all(table.startswith((name, "customers")) for table in database.tables())

    for options in (EVERYTHING, {}):
        with pytest.raises(CommandError, match='"sa_agent_full_names": True'):
            project.generate(database, named(name, **options))
    project.migrate(database, plain)
    assert len(database.texts(plain)) == 7


@pytest.mark.parametrize("dialect", ["sqlite", "mariadb"])
def test_indexes_that_have_their_full_names_are_kept(project, make_database, dialect):
    database, name = make_database(dialect), "я" * 24
    old, new = (named(name, history="table", recall=Recall()) for _ in range(2))
    for table in (old.metadata.tables[each] for each in added(old)):
        for index in table.indexes:
            [column] = (c.name for c in index.columns if c.name != "parent_id")
            index.name = conv(f"ix_{table.name}_{column}")
    project.migrate(database, old)
    project.check(database, new)
