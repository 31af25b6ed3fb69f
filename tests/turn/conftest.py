import pytest

from tests.support.providers import APIS


@pytest.fixture
def server(provider_server, monkeypatch):
    for name, value in provider_server.environment().items():
        monkeypatch.setenv(name, value)
    yield provider_server
    assert provider_server.rejections == []


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[None, len], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["at once", "after another prompt"])
def moved_on(request):
    return request.param
