from contextlib import ExitStack

import pytest

from tests.celery.conftest import start  # noqa: F401

from .front_ends import KINDS, node_process
from .sites import Server, Site, forked


@pytest.fixture(scope="session")
def node():
    with node_process() as command:
        yield command


@pytest.fixture(scope="module")
def web_server():
    with Server().running() as server:
        yield server


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def stack(make_app, limits):
    """Ends before the app's tables go."""
    limits(follow_interval=0.01, heartbeat=0.05, first_pause=0.02, sweep_interval=0.05, grace=0)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, web_server, node):
    """``serve(app, kind, **options of chat_app)``"""

    def site(app, kind, **options):
        address = stack.enter_context(web_server.serving(app, kind, **options))
        return Site(stack, node, kind, address)

    return site


@pytest.fixture
def serve_apart(stack, node):
    """The same in a process of its own, which is the site's ``process``."""

    def site(app, kind, **options):
        address, process = stack.enter_context(forked(app, kind, **options))
        reached = Site(stack, node, kind, address)
        reached.process = process
        return reached

    return site
