import asyncio
import gc
import inspect
import itertools
import os

import pytest

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
# At Python's default, collecting takes a third of the time that importing the SDKs does.
gc.set_threshold(100_000)

_tests_begun = itertools.count(1)

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("servers", "providers", "apps", "matrix", "limits", "proxy", "clock")
]


def pytest_configure():
    """Keep a worker's threads on one core, where they wake each other sooner. Its forks get all."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER", None)) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) == int(os.environ["PYTEST_XDIST_WORKER_COUNT"]):
            os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
            os.register_at_fork(after_in_child=lambda: os.sched_setaffinity(0, cores))


def pytest_ignore_collect(collection_path, config):
    """Spare a run of the core tests the imports of all the others."""
    if config.getoption("markexpr") == "core" and collection_path.match("test_*.py"):
        return "mark.core" not in collection_path.read_text(encoding="utf-8") or None
    return None


def pytest_runtest_logstart():
    """Keep each collection to one test's objects. Over the whole heap it takes seconds."""
    if next(_tests_begun) % 250 == 0:  # or gigabytes of garbage would slow every fork
        gc.unfreeze()
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run ``async def`` tests, and run sync ones on an async driver inside its greenlet."""
    test = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    app = next((value for value in arguments.values() if hasattr(value, "runner")), None)
    if inspect.iscoroutinefunction(test):
        (app.runner.run if app else asyncio.run)(test(**arguments))
    elif app:
        app.run(lambda: test(**arguments))
    else:
        return None
    return True


@pytest.fixture(params=[False, True], ids=["at once", "after another prompt"])
def moved_on(request):
    return request.param


@pytest.fixture
def server(provider_server, monkeypatch):
    for name, value in provider_server.environment().items():
        monkeypatch.setenv(name, value)
    yield provider_server
    assert provider_server.rejections == []
