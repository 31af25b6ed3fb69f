import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile

import pytest

from scripts import ROOT
from scripts.servers import LOCAL_MODEL
from tests.support.providers import API_KEY, HttpError

PACKAGED = ("sa_agent", "migrations_templates", "pyproject.toml", "README.md", "LICENSE")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def second_answer(output):
    return output.partition('ask("What is my name?")')[2].partition("\n5. ")[0].strip()


def test_help_imports_neither_pydantic_ai_nor_alembic():
    result = run(sys.executable, "-X", "importtime", "-m", "sa_agent.cli", "--help")
    assert re.findall(r"^    (\w+)", result.stdout, re.MULTILINE)[:2] == ["init", "migration"]
    assert not re.search(r"\| +(pydantic_ai|alembic)$", result.stderr, re.MULTILINE)


def test_a_real_model_remembers(llama_url):
    options = ("--model", f"openai-chat:{LOCAL_MODEL}", "--base-url", llama_url)
    output = run(sys.executable, "-m", "sa_agent.cli", "demo", *options).stdout
    assert "scripted" not in output
    assert "Robert" in second_answer(output)
    assert "From here on a stand-in" in output.partition("\n6. ")[2]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--base-url {url}", "needs --model"),
        ("--model nobody:nothing", "cannot be used"),
        ("--model openai-chat:absent --base-url {url}", "did not answer.*400"),
    ],
)
def test_a_mistake_leaves_no_litter(shell, monkeypatch, provider_server, arguments, said):
    provider_server.always(HttpError(400))
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    arguments = arguments.format(url=provider_server.base_url("openai-chat"))
    assert re.search(said, shell.fails(f"sa-agent demo {arguments}"))
    assert os.listdir() == ["app"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, source):
    copy, venv, empty = tmp_path / "copy", tmp_path / "venv", tmp_path / "empty"
    copy.mkdir()
    empty.mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    shutil.copy(ROOT / ".gitignore", copy)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"UV_CACHE_DIR": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    run("uv", "venv", "--python", sys.executable, venv, env=variables)
    # Borrow the dependencies. A folder named in a .pth file has its own .pth files ignored, so
    # this does not bring the editable checkout along.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--python", venv / "bin" / "python", "--no-build-isolation")
    if source == "wheel":
        run("uv", "build", "--wheel", *options, cwd=copy, env=variables)
        [requirement] = copy.glob("dist/*.whl")
    else:
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            run("git", *command, cwd=copy, env=variables)
        requirement = f"git+{copy.as_uri()}"
    run("uv", "pip", "install", "--no-deps", *options, requirement, cwd=empty, env=variables)
    shutil.rmtree(copy)

    variables |= {"TMPDIR": str(empty), "DATABASE_URL": "sqlite:///not-for-the-demo.db"}
    result = run(venv / "bin" / "sa-agent", "demo", cwd=empty, env=variables)
    assert "scripted model" in result.stdout
    assert second_answer(result.stdout) == "Your name is Robert."
    for line in ("You are Ana.", "You have spent $36.50, on 2 orders.", "Refunded 500 cents."):
        assert f"   {line}\n" in result.stdout
    assert re.findall(r"orders 7: refunded (.*)", result.stdout) == ["0 → 500", *["100 → 600"] * 2]
    assert len(set(re.findall(r"process (\d+)", result.stdout))) == 2
    assert (result.stderr, list(empty.iterdir())) == ("", [])
