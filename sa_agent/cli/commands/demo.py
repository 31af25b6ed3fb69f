"""Watch a row remember across processes, with no server and no key.

Creates a SQLite database by a generated migration in a temporary folder, talks to a row, and
asks it again from a second process. Then shows an agent that reads its row, and a previewed refund.
"""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import indent

from ...errors import AgentError, ConfigError
from .. import project, terminal
from . import migration

_APP = "sa_agent.cli.demo_app"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="as in openai:gpt-5 (default: a scripted stand-in)")
    parser.add_argument("--base-url", help="a local server that has the model")


def run(arguments: argparse.Namespace) -> None:
    from .. import demo_app, demo_shop

    model, base_url = arguments.model, arguments.base_url
    if base_url and not model:
        raise ConfigError("--base-url needs --model, as in --model openai-chat:NAME.")
    os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    if model:
        print(f"Using {model}{f' at {base_url}' if base_url else ''}.")
    else:
        print("Using a scripted model, not a real one: it answers from the history it is sent.")
        print("For a real one, pass --model.")

    _heading("1. An ordinary model, with one decorator")
    print(indent(inspect.getsource(demo_app.Ticket), "   "), end="")
    with tempfile.TemporaryDirectory(prefix="sa-agent-demo-") as name:
        url = f"sqlite:///{Path(name, 'demo.db')}"
        _heading("2. A SQLite database, made by a generated migration")
        _migrate(Path(name), url)
        _heading(f"3. Tell ticket 1 something (process {os.getpid()})")
        demo_app.introduce(url, model, base_url)
        _heading("4. Ask it from a second process, which has only the database")
        second = [sys.executable, "-m", _APP, url, model or "", base_url or ""]
        result = subprocess.run(second, stderr=subprocess.PIPE, text=True, check=False)
        if result.returncode:
            raise AgentError(f"The second process failed. {result.stderr.strip()[-500:]}")
        _heading("5. What the row holds: ticket.agent.messages()")
        demo_app.show_messages(url)
    with contextlib.closing(demo_shop.Shop()) as shop:
        _heading("6. An agent that knows its row")
        shop.introduce()
        _heading("7. It sees the name, and reads Ana's orders alone")
        shop.read()
        _heading("8. An approval shows what it will write, and writes nothing else")
        shop.refund()
    print("\nThe temporary folder is gone. For your own model, start with `sa-agent init`.")


def _heading(text: str) -> None:
    terminal.say()
    terminal.heading(text)


def _migrate(folder: Path, url: str) -> None:
    from alembic import command
    from sqlalchemy import create_engine, pool
    from sqlalchemy import inspect as inspect_database

    from ...migrations.environment import write_environment

    ini, model = str(folder / "alembic.ini"), f"{_APP}:Ticket"
    with contextlib.chdir(folder):
        print("   $ sa-agent init")
        write_environment(Path(ini), Path("migrations"), url=url, models=None, is_async=False)
        print(f"   $ sa-agent migration {model}")
        print(f"   Wrote migrations/versions/{migration.write(model, url, ini).name}")
        print("   $ alembic upgrade head")
        config = project.alembic_config(ini)
        with project.running_env(config, url):
            command.upgrade(config, "head")
    columns = inspect_database(create_engine(url, poolclass=pool.NullPool)).get_columns("tickets")
    print(f"   Created tickets({', '.join(column['name'] for column in columns)})")
