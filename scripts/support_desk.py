"""Set up a virtualenv and serve examples/support_desk from it, on 127.0.0.1.

Usage: python3 scripts/support_desk.py [--url URL] [--port N] [--model NAME]

--url    the database, as in postgresql://localhost/desk (default: a SQLite file)
--port   default: 8000; 0 picks a free one
--model  as in anthropic:claude-sonnet-4-6 (default: a scripted stand-in, which needs no key)
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from scripts import ROOT
from scripts.commands import run_main
from scripts.demo import provider_extras
from scripts.environment import Virtualenv

VENV = Virtualenv(ROOT / ".venv-support-desk")


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(__doc__)
        return 0
    VENV.install_project(["postgres", "web", *provider_extras(arguments)], group="support-desk")
    variables = VENV.variables() | {"PYTHONPATH": str(ROOT / "examples" / "support_desk")}
    # -P, or a folder named desk in the current one would be run instead.
    os.execve(VENV.python, [str(VENV.python), "-P", "-m", "desk", *arguments], variables)


if __name__ == "__main__":
    run_main(main)
