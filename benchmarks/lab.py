"""What a part measures against: a durable throwaway PostgreSQL and the loopback model."""

import itertools
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from benchmarks import model
from benchmarks.contenders import PACKAGES
from benchmarks.database import Database
from scripts import servers


class Lab:
    def __init__(self, cluster: servers.Postgres, model_url: str, *, quick: bool) -> None:
        self.quick = quick
        self.cluster = cluster
        self.server = Database(cluster.url)
        self._model_url = model_url
        self._numbers = itertools.count(1)

    def new_database(self) -> Database:
        return self.server.create(f"bench_{next(self._numbers)}")

    def model_url(self, delay: float = 0) -> str:
        return model.base_url(self._model_url, delay)

    def describe(self) -> str:
        """The hardware and the versions that the figures hold for."""
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
        software = [
            f"Python {platform.python_version()}",
            f"PostgreSQL {self.server.value('SHOW server_version').split()[0]}",
            *(f"{name} {version(name)}" for name in ("SQLAlchemy", *PACKAGES)),
        ]
        return (
            f"Measured on {os.cpu_count()} cores of {_processor()}, {memory:.0f} GiB, "
            f"{platform.system()}; {', '.join(software)}."
        )


@contextmanager
def open_lab(*, quick: bool) -> Iterator[Lab]:
    with servers.postgres(durable=True) as cluster, model.serving() as model_url:
        yield Lab(cluster, model_url, quick=quick)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.machine()
