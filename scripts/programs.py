"""Where the server programs are, and how to get the ones that are missing."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from scripts import SetupError
from scripts.commands import run


def cache_directory() -> Path:
    """Where downloaded programs and the model file are kept, for every checkout to share."""
    if chosen := os.environ.get("SA_AGENT_TEST_CACHE"):
        return Path(chosen).resolve()
    # Root runs the databases as another user, who cannot read root's home.
    if os.geteuid() == 0 and sys.platform == "linux":
        return Path("/var/cache/sa-agent")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sa-agent"


@dataclass(frozen=True)
class Program:
    """A server's executable and the packages that provide it."""

    name: str
    homebrew: str
    debian: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    url_variable: str | None = None
    other_ways: tuple[str, ...] = ()
    #: What `--version` must say, where another program goes by the same name.
    version: str | None = None

    @property
    def conda_prefix(self) -> Path:
        return cache_directory() / self.name

    @property
    def running_url(self) -> str | None:
        """The URL of a server that is already running, if the environment names one."""
        return (os.environ.get(self.url_variable) or None) if self.url_variable else None

    def find(self) -> Path | None:
        # Debian keeps servers off an ordinary user's PATH.
        versioned = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=_version, reverse=True)
        directories = [self.conda_prefix / "bin", *os.get_exec_path(), *versioned, "/usr/sbin"]
        found = filter(None, (shutil.which(self.name, path=str(each)) for each in directories))
        return next(filter(self._has_version, map(Path, found)), None)

    def _has_version(self, executable: Path) -> bool:
        try:
            return self.version is None or self.version in run([executable, "--version"])
        except SetupError:
            return False

    def require(self) -> Path:
        if found := self.find():
            return found
        raise SetupError(self.how_to_install())

    def how_to_install(self) -> str:
        ways = []
        if self.debian:
            ways.append(f"sudo apt-get install {' '.join(self.debian)}")
        if self.conda:
            packages = shlex.join(self.conda)
            ways.append(f"conda create -p {self.conda_prefix} -c conda-forge {packages}")
        ways += [f"brew install {self.homebrew}", *self.other_ways]
        if self.url_variable:
            ways.append(f"set {self.url_variable} to the URL of a running server")
        return "\n    ".join([f"{self.name} is not installed. Do one of these:", *ways])


def _version(directory: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", directory.parent.name)]


POSTGRES = Program(
    "postgres",
    homebrew="postgresql@18 pgvector && brew link postgresql@18",
    debian=("postgresql",),
    conda=("postgresql", "pgvector"),
    url_variable="SA_AGENT_TEST_POSTGRES_URL",
)
MARIADB = Program(
    "mariadbd",
    homebrew="mariadb",
    # The core packages have the programs without a system service.
    debian=("mariadb-server-core", "mariadb-client-core"),
    url_variable="SA_AGENT_TEST_MARIADB_URL",
)
MYSQL = Program(
    "mysqld",
    homebrew="mysql@8.4  (then put its mysqld on PATH)",
    conda=("mysql-server=8",),
    url_variable="SA_AGENT_TEST_MYSQL_URL",
    # MariaDB installs a mysqld too.
    version=" Ver 8.",
)
CHROMIUM = Program("chromium", homebrew="--cask chromium", debian=("chromium",))
NPM = Program("npm", homebrew="node", debian=("nodejs", "npm"), conda=("nodejs=22",))
PGBOUNCER = Program("pgbouncer", homebrew="pgbouncer", debian=("pgbouncer",))
REDIS = Program(
    "redis-server",
    homebrew="redis",
    debian=("redis-server",),
    conda=("redis-server",),
    url_variable="SA_AGENT_TEST_REDIS_URL",
)
LLAMA = Program(
    "llama-server",
    homebrew="llama.cpp",
    # Left to choose, conda takes a CUDA build of several gigabytes on a machine with a GPU.
    conda=("llama.cpp=*=cpu*",),
    url_variable="SA_AGENT_TEST_LLAMA_URL",
    other_ways=(
        "sudo apt-get install llama.cpp  (only newer Debian and Ubuntu releases have it)",
        "unpack a release of the ggml-org/llama.cpp project and put its llama-server on PATH",
    ),
)
