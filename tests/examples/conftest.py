import asyncio
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from unittest.mock import patch

import pytest

from desk.app import create_app
from desk.database import async_url, migrate, seed
from desk.models import Ticket
from desk.stand_in import StandIn
from sa_agent.testing import use_model
from tests.support.queues import until

from .serving import serving


class GatedStandIn(StandIn):
    """Answers at once, but stops after its next word for as long as `gate` is clear."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()
        self.gate.set()

    async def pause(self):
        while not self.gate.is_set():
            await asyncio.sleep(0.005)


@pytest.fixture(autouse=True)
def _own_environment():
    """The desk sets variables, as a process of its own may."""
    with patch.dict(os.environ):
        os.environ.pop("SUPPORT_DESK_MODEL", None)
        yield


@pytest.fixture(scope="session")
def seeded_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("desk") / "seeded.db"
    url = async_url(f"sqlite:///{path}")
    with patch.dict(os.environ):
        migrate(url)
    asyncio.run(seed(url))
    return path


@pytest.fixture
def model():
    with use_model(Ticket, GatedStandIn()) as model:
        yield model


@pytest.fixture(scope="module")
def server(seeded_file, tmp_path_factory):
    path = shutil.copy(seeded_file, tmp_path_factory.mktemp("desk"))
    with serving(create_app(async_url(f"sqlite:///{path}"))) as address:
        yield address, path


@pytest.fixture
def desk(server, seeded_file, model, limits):
    """The address of a desk as it was seeded. Tickets 1, 2 and 3 are Ada's, Bo's and Cy's."""
    address, path = server
    limits(follow_interval=0.02, heartbeat=0.05, first_pause=0.05, sweep_interval=0.1)
    with closing(sqlite3.connect(seeded_file)) as seeded, closing(sqlite3.connect(path)) as live:
        seeded.backup(live)
    yield address
    model.gate.set()
    with closing(sqlite3.connect(path)) as live:  # or a turn would go on into the next test
        until(
            lambda: not live.execute("SELECT 1 FROM tickets_agent_queue WHERE wake_at").fetchall()
        )
