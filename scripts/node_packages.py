"""The real chat clients from npm, which only the tests use."""

import shutil
from pathlib import Path

from scripts import ROOT, SetupError
from scripts.commands import run, say
from scripts.programs import NPM

WANTED = ROOT / "tests" / "web" / "clients" / "package.json"
FOLDER = ROOT / ".venv" / "node"


def install() -> None:
    """Without npm, it says so, and the tests that need the clients fail."""
    done = FOLDER / "installed.json"
    if done.exists() and done.read_bytes() == WANTED.read_bytes():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.copy(WANTED, FOLDER)
    options = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
    try:
        say("Installing the chat clients with npm")
        run([node(), NPM.require(), "install", "--ignore-scripts", *options, "--prefix", FOLDER])
    except SetupError as error:
        say(f"{error}\nThe tests that need them will fail; the rest still run.")
    else:
        shutil.copy(WANTED, done)


def node() -> Path:
    """The one that came with npm."""
    return NPM.require().with_name("node")
