import re
import sys

import pytest

from scripts.commands import run

from .apps import ASYNC, SYNC
from .matrix import covers, traits


def test_every_choice_has_each_database_history_and_style_and_every_kind_is_chosen():
    choices = covers((*SYNC, *ASYNC))
    everything = {"sqlite", "postgresql", "mysql", "column", "table", "sync", "async"}
    assert all(len(choice) == 3 and traits(choice) == everything for choice in choices)
    assert {kind for choice in choices for kind in choice} == {*SYNC, *ASYNC}


def collected(*arguments):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *arguments]
    return set(re.findall(r"\[(\S+)\]$", run(command), re.MULTILINE))


def test_psycopg2_and_mysql_run_only_in_the_full_matrix_or_by_name():
    test = "tests/support/test_matrix.py::test_a_kind_is_on_the_server_and_driver_it_names"
    assert collected(test, "--matrix=full") == {*SYNC, *ASYNC, "pg8000-column", "pg8000-table"}
    assert collected(f"{test}[mysql8-table]") == {"mysql8-table"}
    by_default = collected(test)
    assert len(by_default) == 5
    assert not [kind for kind in by_default if kind.startswith(("psycopg2", "mysql8"))]


@pytest.mark.parametrize("kind", [*SYNC, *ASYNC, "pg8000-column", "pg8000-table"])
def test_a_kind_is_on_the_server_and_driver_it_names(make_app, kind):
    app = make_app(kind)
    assert app.run(lambda: app.ticket("hello").ask("hi")) == "hello"
    if app.dialect == "mysql":
        assert app.engine.dialect.is_mariadb == (not kind.startswith("mysql8"))
    if kind.startswith(("psycopg2", "pg8000")):
        assert app.engine.driver == kind.partition("-")[0]
