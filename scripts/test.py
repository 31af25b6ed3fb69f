"""Set up everything the tests need, then run the linters and the tests.

Usage: python3 scripts/test.py [pytest arguments]

Only --matrix=full installs and starts MySQL.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from scripts import ROOT, SetupError, node_packages, servers
from scripts.commands import run, run_main, say
from scripts.environment import Virtualenv
from scripts.install import install
from scripts.programs import (
    CHROMIUM,
    LLAMA,
    MARIADB,
    MYSQL,
    NPM,
    PGBOUNCER,
    POSTGRES,
    REDIS,
    Program,
)

VENV = Virtualenv(ROOT / ".venv")
EXTRAS = [
    "postgres",
    "openai",
    "anthropic",
    "google",
    "bedrock",
    "huggingface",
    "mcp",
    "celery",
    "web",
]
LINTERS = ["ruff check", "ruff format --check", "mypy", "lint-imports"]
OLD_SQLALCHEMY = VENV.path / "sqlalchemy-2.0"
NO_TESTS_COLLECTED = 5


def main(arguments: list[str]) -> int:
    wanted = [POSTGRES, MARIADB, REDIS, LLAMA, *([MYSQL] if is_full_matrix(arguments) else [])]
    set_up(wanted)
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        linters = {name: pool.submit(lint, name) for name in LINTERS}
        variables = VENV.variables() | start_servers(wanted, stack)
        failed = [] if core_tests_pass(arguments, variables) else ["the tests on SQLAlchemy 2.0"]
        for name, linter in linters.items():
            problems = linter.result()
            say(problems or f"{name}: ok")
            if problems:
                failed.append(name)
        if failed:
            say(f"FAILED, whatever the tests below say: {', '.join(failed)}")
        say("All tests")
        return pytest(arguments, variables) or int(bool(failed))


def is_full_matrix(arguments: list[str]) -> bool:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--matrix")
    return bool(parser.parse_known_args(arguments)[0].matrix == "full")


def set_up(wanted: list[Program]) -> None:
    # Tests that crash PostgreSQL start their own, even where the environment names one.
    programs = [each for each in wanted if each is POSTGRES or not each.running_url]
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(install, [*programs, PGBOUNCER, CHROMIUM, NPM])
        VENV.install_project(EXTRAS, group="test")
        VENV.install("--target", OLD_SQLALCHEMY, "--no-deps", "sqlalchemy==2.0.*")
        if not NPM.find():
            installing.result()
        node_packages.install()
        installing.result()


def start_servers(wanted: list[Program], stack: ExitStack) -> dict[str, str]:
    """Start one of each for all the test workers, and return the variables that name them."""
    enter = stack.enter_context
    starters: dict[Program, Callable[[], str]] = {
        POSTGRES: lambda: enter(servers.postgres()).url,
        MARIADB: lambda: enter(servers.mariadb()),
        MYSQL: lambda: enter(servers.mysql()),
        REDIS: lambda: enter(servers.redis()),
        LLAMA: lambda: enter(servers.llama(python=VENV.python, threads=1)),
    }
    urls = {}
    for program in wanted:
        if program.url_variable and not program.running_url:
            try:
                urls[program.url_variable] = starters[program]()
                say(f"Started {program.find()}")
            except SetupError as error:
                say(f"{error}\nThe tests that need {program.name} will fail; the rest still run.")
    return urls


def lint(command: str) -> str | None:
    """Return the linter's complaints, if it has any."""
    name, *options = command.split()
    try:
        run([VENV.program(name), *options], VENV.variables())
    except SetupError as error:
        return str(error)
    return None


def core_tests_pass(arguments: list[str], variables: dict[str, str]) -> bool:
    path = filter(None, [str(OLD_SQLALCHEMY), variables.get("PYTHONPATH")])
    variables = variables | {"PYTHONPATH": os.pathsep.join(path)}
    probe = "import sqlalchemy; print(sqlalchemy.__version__)"
    version = run([VENV.python, "-c", probe], variables).strip()
    if not version.startswith("2.0."):
        raise SetupError(f"Expected SQLAlchemy 2.0 in {OLD_SQLALCHEMY}, but imported {version}.")
    say(f"Core tests on SQLAlchemy {version}")
    status = pytest(["--matrix=one", *only_core(arguments)], variables)
    # The user's own selection may hold no core test.
    return status == 0 or (status == NO_TESTS_COLLECTED and bool(arguments))


def only_core(arguments: list[str]) -> list[str]:
    """pytest obeys only the last `-m`, so fold the user's into ours."""
    if "-m" in arguments[:-1]:
        return [*arguments, "-m", f"core and ({arguments[arguments.index('-m') + 1]})"]
    return [*arguments, "-m", "core"]


def pytest(arguments: list[str], variables: dict[str, str]) -> int:
    options = ["--quiet", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"]
    command = [str(VENV.python), "-m", "pytest", *options, *arguments]
    return subprocess.run(command, cwd=ROOT, env=variables).returncode


if __name__ == "__main__":
    run_main(main)
